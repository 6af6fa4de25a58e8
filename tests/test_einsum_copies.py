"""An einsum of one operand that sums nothing, which runs as a copy."""

import math

import numpy as np
import pytest

import tilewright as tw
from tests.numerics import assert_exact, integers, place
from tests.test_einsum import expected, run
from tests.test_library import predict
from tilewright.kernels import lower
from tilewright.ops.einsum.requests import steps_of
from tilewright.ops.request import PLAIN, Options
from tilewright.problem import dtypes
from tilewright.runtime.arrays.numpy_arrays import NUMPY


def any_bits(rng, shape, dtype):
    """With -0 and infinities, which a product with ones would change. No NaN, as a backend may give back another."""
    dtype, real = dtypes.to_numpy(dtype), dtypes.to_numpy(dtypes.COMPLEX.get(dtype, dtype))
    parts = rng.integers(0, 256, math.prod(shape) * dtype.itemsize, np.uint8).view(real)
    with np.errstate(invalid="ignore"):
        parts[np.isnan(parts)] = 1
    parts[::3], parts[1::7] = -0.0, np.inf
    return parts.view(dtype).reshape(shape)


@pytest.mark.parametrize("dtype", ["bf16", "fp32", "fp64", "complex64", "complex128"])
@pytest.mark.parametrize("subscripts", ["abc->cba", "abc->bac", "abc", "aba->ba", "abz->ba", "->"])
def test_a_lone_permutation_keeps_every_bit(backend, rng, subscripts, dtype):
    x = any_bits(rng, [{"a": 9, "b": 8, "c": 7, "z": 1}[each] for each in subscripts.partition("->")[0]], dtype)
    want = np.einsum(subscripts.replace("z", ""), np.arange(x.size).reshape([n for n in x.shape if n > 1]))
    assert backend.get(tw.einsum(subscripts, backend.put(x))).tobytes() == x.ravel()[want].tobytes()


@pytest.mark.parametrize("offset", [0, 1])
def test_a_lone_permutation_may_write_over_its_operand(backend, rng, offset):
    values = place(any_bits(rng, (37, 37), "bf16"), offset=offset)
    want, x = values.T.tobytes(), backend.put(values)
    assert backend.get(tw.einsum("ab->ba", x, out=x)).tobytes() == want


@pytest.mark.parametrize(("source", "out"), [(slice(0, 20), slice(0, 40, 2)), (slice(0, 40, 2), slice(5, 25))], ids=str)
def test_a_lone_vector_may_overlap_an_out_with_another_stride(backend, source, out):
    want = np.arange(40, dtype="float32")
    x, want[out] = backend.put(want.copy()), want[source].copy()
    tw.einsum("a", x[source], out=x[out])
    assert_exact(backend.get(x), want)


def test_a_lone_permutation_is_a_product_only_when_more_is_asked(backend, rng):
    x = integers(rng, (5, 6), "bf16")
    cases = [({}, x.T), ({"alpha": 2}, 2 * x.T), ({"alpha": np.array(3, "float32")}, 3 * x.T), ({"alpha": 1.0}, x.T)]
    cases += [({"activation": "relu"}, np.maximum(x.T, 0)), ({"bias": x[:, 0].copy()}, x.T + x[:, 0])]
    cases += [({"out_scale": 2}, 2 * x.T), ({"out_dtype": "fp32"}, x.T)]
    for keywords, want in cases:
        assert_exact(run(backend, "ab->ba", x, **keywords), want.astype(float))
    with pytest.raises(tw.InvalidTypeError, match="real product"):
        run(backend, "ab->ba", x, alpha=1 + 0j)


def test_a_lone_permutation_is_one_launch_with_no_scratch_memory(rng):
    specs = [NUMPY.spec(NUMPY.read(np.zeros((5, 6, 7), "float32"), "a")[0], "a")]
    ((request, _),) = steps_of("abc->cba", specs, {}, Options(), PLAIN, True)
    recipe = lower(request.product, tw.suggest(request.problem, "h100-sxm", top=1)[0].config)
    (launch,) = recipe.steps
    assert launch.kernel.name.startswith("tilewright_permute_") and not recipe.scratch_bytes


def test_a_strict_library_serves_a_lone_permutation_once_its_miss_is_tuned(device, rng, tmp_path):
    x, path = integers(rng, (5, 6, 7), "bf16"), tmp_path / "a.twlib"
    site = {"gpu": device.gpu, "compiler": device.site.compiler}
    library = predict(path, tw.Problem(8, 8, 8), **site)
    with tw.use(library, strict=True), pytest.raises(tw.LibraryError, match="tilewright_permute_"):
        run(device, "abc->cba", x)
    with tw.use(predict(path, *library.misses, **site), strict=True):
        for alpha in (1, 2):
            assert_exact(run(device, "abc->cba", x, alpha=alpha), alpha * expected("abc->cba", x))
