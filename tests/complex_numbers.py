"""Complex test data on any backend, planar or interleaved."""

import numpy as np

import tilewright as tw
from tests.numerics import place
from tilewright.problem import dtypes


def gaussian_integers(rng, shape, most=2):
    return np.asarray(rng.integers(-most, most + 1, shape) + 1j * rng.integers(-most, most + 1, shape))


def put(backend, values, dtype, **placing):
    """A Planar if `dtype` is real."""
    element = dtypes.to_numpy(dtype)
    if dtype in dtypes.COMPLEX:
        return backend.put(place(values.astype(element), **placing))
    return tw.Planar(*(backend.put(place(part.astype(element), **placing)) for part in (values.real, values.imag)))


def get(backend, array):
    if isinstance(array, tw.Planar):
        return get(backend, array.real) + 1j * get(backend, array.imag)
    values = backend.get(array)
    return values.astype(complex if values.dtype.kind == "c" else float)


def assert_equal(backend, array, expected):
    found = get(backend, array)
    assert found.shape == np.shape(expected)
    np.testing.assert_array_equal(found, expected)
