"""Complex products on NumPy's BLAS."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import UnsupportedError
from tilewright.kernels.complex.parts import Parts
from tilewright.kernels.complex.rules import sum_type
from tilewright.ops.cpu_math import scaled, sum_in_order
from tilewright.ops.memory import array_at
from tilewright.ops.request import Options, Request
from tilewright.problem.complex import ComplexProduct, whole_of
from tilewright.problem.product import Scalar
from tilewright.problem.view import Slot, View
from tilewright.runtime.arrays import Kind


class ComplexCpuCall:
    """Like a GpuCall, it is given its scalars in parts, and the address of any imaginary plane of the result."""

    config = None

    def __init__(self, request: Request, options: Options, kind: Kind, like: Any, allocates: bool) -> None:
        if options.config is not None:
            raise UnsupportedError(f"config is {options.config}, but arrays on the CPU run no kernel: leave it out.")
        assert isinstance(request.product, ComplexProduct)
        self.request, self._product, self._kind, problem = request, request.product, kind, request.problem
        self._allocate = kind.allocator(like, request.shape, problem.out_dtype) if allocates else None
        self._sum_type = np.dtype("complex128" if sum_type(problem.dtype, problem.out_dtype) == "fp64" else "complex64")

    def explain(self) -> str:
        how = "adds in a fixed order" if self.request.problem.batch_invariant else "calls NumPy's BLAS"
        return f"{self.request.problem}\nruns on the CPU, which {how} and sums in {self._sum_type}"

    def run(self, values: list[Any], out: Any) -> Any:
        product, imag, result = self._product, self._product.imag, out
        if self._allocate is not None:
            result, values[Slot.D] = self._allocate()
        alpha, beta = _scalar(product.alpha, imag.alpha, values), _scalar(product.beta, imag.beta, values)
        with np.errstate(all="ignore"):  # a kernel gives inf and NaN without a word
            a = self._operand(Parts(product.a, imag.a, 1, product.signs[0]), values)
            b = self._operand(Parts(product.b, imag.b, 1, product.signs[1]), values)
            total = scaled(alpha, sum_in_order(a, b) if self.request.problem.batch_invariant else np.matmul(a, b))
            if product.bias is not None:
                total = total + joined(Parts(product.bias, imag.bias), values, self._sum_type)
            if product.c is not None and beta != 0:
                total = total + scaled(beta, joined(Parts(product.c, imag.c), values, self._sum_type))
            array_at(product.d, values)[...], array_at(imag.d, values)[...] = total.real, total.imag
        return self._kind.finish(result, self.request.shape, None, out is not None)

    def _operand(self, parts: Parts, values: Sequence[Any]) -> NDArray[Any]:
        """One that is shared along a leading axis is converted only once, and one that BLAS can read, never."""
        for axis, extent in enumerate(parts.real.shape[:-2]):
            if extent > 1 and not any(view.strides[axis] for view in parts.views):
                parts = parts.with_views(lambda view, axis=axis: view.sliced(axis, 0, 1))  # type: ignore[misc]
        if not self._product.planar and parts.imag_sign > 0:
            whole = whole_of(parts.real)
            if whole.has_rows or whole.transposed.has_rows:
                return array_at(whole, values).astype(self._sum_type, copy=False)
        return joined(parts, values, self._sum_type)


def joined(parts: Parts, values: Sequence[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A new interleaved array."""
    result = np.zeros(parts.real.shape, dtype)
    result.real = array_at(parts.real, values)
    if parts.imag is not None:
        result.imag = array_at(parts.imag, values)
    return np.conjugate(result, out=result) if parts.imag_sign < 0 else result


def _scalar(real: Scalar, imag: Scalar, values: Sequence[Any]) -> complex:
    def value(part: Scalar) -> Any:
        return (
            array_at(part, values).item()
            if isinstance(part, View)
            else values[part]
            if isinstance(part, Slot)
            else part
        )

    return complex(value(real), value(imag))
