"""Array exchange: one Kind for each library. None is imported until one of its arrays is seen."""

import sys
from typing import Any

import numpy as np

from tilewright.errors import InvalidTypeError
from tilewright.runtime.arrays.kind import Indirect, Kind, Spec

__all__ = ["KINDS", "Indirect", "Kind", "Spec", "find_kind", "kind_of"]

KINDS: dict[type, Kind] = {}  # by the array's class. An entry added here teaches the package a new kind of array


def find_kind(array: Any) -> Kind | None:
    if (kind := KINDS.get(type(array))) is None and (kind := _recognise(array)) is not None:
        KINDS[type(array)] = kind
    return kind


def kind_of(array: Any, name: str) -> Kind:
    if (kind := find_kind(array)) is None:
        raise InvalidTypeError(
            f"{name} is a {type(array).__name__}, but must be a NumPy, torch or CuPy array, or support DLPack."
        )
    return kind


def _recognise(array: Any) -> Kind | None:
    if isinstance(array, np.ndarray):
        from tilewright.runtime.arrays.numpy_arrays import NUMPY

        return NUMPY
    if isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ())):
        from tilewright.runtime.arrays.torch_tensors import TORCH

        return TORCH
    if isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ())):
        from tilewright.runtime.arrays.cupy_arrays import CUPY

        return CUPY
    if hasattr(array, "__dlpack__") or isinstance(array, getattr(sys.modules.get("jax"), "Array", ())):
        from tilewright.runtime.arrays.dlpack_arrays import DLPACK

        return DLPACK
    return None
