"""The CPU path: the semantics of the kernels, on NumPy's BLAS."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from tilewright.ops.request import Options, Request
from tilewright.problem import dtypes
from tilewright.problem.product import Scalar
from tilewright.problem.view import Slot, View
from tilewright.runtime.arrays import Kind

_REAL = ("fp16", "bf16", "fp32", "fp64")
_COMPLEX = ("complex64", "complex128")
_OUTPUTS = {"fp32": _REAL, "fp64": _REAL, "int32": ("int32", *_REAL), "complex64": _COMPLEX, "complex128": _COMPLEX}


class CpuCall:
    """One product on arrays in the host's memory, which it sees through their addresses as a kernel would."""

    config = None

    def __init__(self, request: Request, options: Options, kind: Kind, like: Any, allocates: bool) -> None:
        _check(request, options)
        self.request, self._kind = request, kind
        product = request.product
        self._allocate = kind.allocator(like, request.shape, product.d.dtype) if allocates else None
        self._sum_type = dtypes.to_numpy(dtypes.DTYPES[product.a.dtype].accumulator)
        if product.d.dtype in ("fp64", "complex128"):
            self._sum_type = dtypes.to_numpy(product.d.dtype)
        self._exact = product.d.dtype == "int32"

    def explain(self) -> str:
        how = "adds in a fixed order" if self.request.problem.batch_invariant else "calls NumPy's BLAS"
        return f"{self.request.problem}\nruns on the CPU, which {how} and sums in {self._sum_type}"

    def run(self, values: list[Any], out: Any) -> Any:
        product = self.request.product
        alpha, beta = self._scalar(product.alpha, values), self._scalar(product.beta, values)
        result = out
        if self._allocate is not None:
            result, values[Slot.D] = self._allocate()
        with np.errstate(all="ignore"):  # a kernel gives inf and NaN without a word
            total = self._multiply(_array(product.a, values), _array(product.b, values))
            if alpha != 1:
                total *= alpha
            if product.bias is not None:
                total += _array(product.bias, values).astype(total.dtype)
            if product.c is not None and beta != 0:
                total += beta * _array(product.c, values).astype(total.dtype)
            _array(product.d, values)[...] = _activate(total, product.activation)
        return self._kind.finish(result, self.request.shape, None, out is not None)

    def _multiply(self, a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
        integers = a.dtype == np.int8
        wide = np.dtype(np.float64) if integers else self._sum_type  # FP64 holds any sum of int8 products exactly
        a, b = _converted(a, wide), _converted(b, wide)
        in_order = self.request.problem.batch_invariant and not integers
        total: NDArray[Any] = _sum_in_order(a, b) if in_order else np.matmul(a, b)
        if total.shape != (shape := self.request.product.d.shape):
            total = np.broadcast_to(total, shape).copy()
        return total.astype(np.int64) if self._exact else total

    def _scalar(self, source: Scalar, values: Sequence[Any]) -> Any:
        value = _array(source, values).item() if isinstance(source, View) else values[int(source)]
        if isinstance(value, complex) and self._sum_type.kind != "c":
            raise InvalidTypeError(f"alpha or beta is {value}, but a real product needs real ones.")
        if self._exact and not (math.isfinite(value) and value == int(value) and abs(value) < 2**31):
            raise InvalidValueError(f"alpha or beta is {value}, but an int32 result needs whole numbers below 2^31.")
        return int(value) if self._exact else value


def _check(request: Request, options: Options) -> None:
    problem = request.problem
    if options.config is not None:
        raise UnsupportedError(f"config is {options.config}, but arrays on the CPU run no kernel: leave it out.")
    if problem.precision is not None:
        raise UnsupportedError(f"precision is {problem.precision!r}, but the CPU path has only one: leave it out.")
    if problem.dtype == "int32":
        raise UnsupportedError("the operands are int32, but integer products take int8.")
    outputs = _OUTPUTS[dtypes.DTYPES[problem.dtype].accumulator]
    if problem.out_dtype not in outputs:
        raise UnsupportedError(f"the output is {problem.out_dtype}, but {problem.dtype} gives {', '.join(outputs)}.")
    whole, is_complex = problem.out_dtype == "int32", problem.out_dtype in _COMPLEX
    for name, view in request.product.inputs.items():
        lost = view.dtype not in ("int8", "int32") if whole else view.dtype in _COMPLEX and not is_complex
        if lost and name in ("c", "bias"):
            raise InvalidTypeError(f"{name} is {view.dtype}, which a result of {problem.out_dtype} cannot hold.")
    activation = problem.epilogue.activation
    if activation and (is_complex or (whole and activation != "relu")):
        raise UnsupportedError(f"{activation} is not defined for a result of {problem.out_dtype}: leave it out.")


def _array(view: View, values: Sequence[Any]) -> NDArray[Any]:
    dtype = dtypes.to_numpy(view.dtype)
    if not view.size:
        return np.empty(view.shape, dtype)
    low, high = view.span
    memory: Any = (ctypes.c_char * (high - low)).from_address(values[view.slot] + low)
    strides = [stride * view.itemsize for stride in view.strides]
    return np.ndarray(view.shape, dtype, memory, view.offset - low, strides)


def _converted(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """In a form that BLAS takes, with a matrix that is shared along a batch axis converted only once."""
    array = array[tuple(slice(None if stride else 1) for stride in array.strides[:-2])]
    strided = array.itemsize not in array.strides[-2:] or min(array.strides[-2:]) <= 0
    return array.astype(dtype, copy=strided)


def _sum_in_order(a: NDArray[Any], b: NDArray[Any]) -> Any:
    """BLAS picks its order of summation by the shape. Here every element takes the same steps, one k at a time."""
    if a.dtype.kind == "c":  # NumPy's complex product fuses its roundings in some lanes and not in others
        real = _sum_in_order(a.real, b.real) - _sum_in_order(a.imag, b.imag)
        total = real.astype(a.dtype)
        total.imag = _sum_in_order(a.real, b.imag) + _sum_in_order(a.imag, b.real)
        return total
    total = np.matmul(a[..., :0], b[..., :0, :])
    for index in range(a.shape[-1]):
        total += a[..., index, None] * b[..., None, index, :]
    return total


def _activate(x: NDArray[Any], activation: str | None) -> Any:
    if activation is None:
        return x
    if activation == "relu":
        return np.maximum(x, 0)
    from scipy import special

    if activation == "gelu":
        return x * special.ndtr(x)
    if activation == "gelu_tanh":
        return x * special.expit(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
    return x * special.expit(x)
