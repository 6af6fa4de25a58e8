"""The CPU path: the semantics of the kernels, on NumPy's BLAS."""

import itertools
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tilewright.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from tilewright.kernels.operations import why_misplaced_precision
from tilewright.ops.cpu_math import activate, scaled, sum_in_order
from tilewright.ops.cpu_operands import operand_at
from tilewright.ops.memory import array_at
from tilewright.ops.operands import FP8, REAL
from tilewright.ops.request import Options, Request
from tilewright.ops.results import COMPLEX, check_epilogue, whole
from tilewright.problem import Problem, dtypes
from tilewright.problem.product import Product, Scalar
from tilewright.problem.view import Slot, View
from tilewright.runtime.arrays import Kind

_Values = Sequence[Any]


class CpuCall:
    """One product on arrays in the host's memory, which it sees through their addresses as a kernel would."""

    config = None

    def __init__(self, request: Request, options: Options, kind: Kind, like: Any, allocates: bool) -> None:
        _check(request.problem, options)
        check_epilogue(request)
        self.request, self._kind = request, kind
        problem = request.problem
        self._allocate = kind.allocator(like, request.shape, problem.out_dtype) if allocates else None
        self._sum_type = dtypes.to_numpy(_sum_type(problem))
        self._integers, self._exact = _has_integers(problem), problem.out_dtype == "int32"
        self._wide = np.dtype(np.float64) if self._integers else self._sum_type  # holds any sum of int8 products

    def explain(self) -> str:
        how = "adds in a fixed order" if self.request.problem.batch_invariant else "calls NumPy's BLAS"
        return f"{self.request.problem}\nruns on the CPU, which {how} and sums in {self._sum_type}"

    def run(self, values: list[Any], out: Any) -> Any:
        product = self.request.product
        alpha, beta = self._scalar(product.alpha, values), self._scalar(product.beta, values)
        result = self._result(values, out)
        d, bounds = array_at(product.d, values), None
        views = product.c, product.bias, product.aux, product.aux_out
        c, bias, aux, aux_out = (None if view is None else array_at(view, values) for view in views)
        past_the_groups: list[NDArray[Any]] = []
        with np.errstate(all="ignore"):  # a kernel gives inf and NaN without a word
            if product.offsets is None:
                total = self._multiply(self._a(product, values), self._b(product, values))
                shape = (*d.shape[:-1], product.n)
                total = total if total.shape == shape else np.broadcast_to(total, shape).copy()
            elif product.ragged == "k":
                bounds = _bounds(product.offsets, values, product.k, "columns")
                total = self._multiply_runs_of_k(bounds, values)
                bias = None if bias is None else bias[..., None, :]
            else:
                bounds = _bounds(product.offsets, values, product.m, "rows")
                total, end = self._multiply_runs_of_rows(bounds, values), bounds[-1]
                past_the_groups = [each[0, end:] for each in (d, aux_out) if each is not None]
                d = d[0, :end]
                c, aux, aux_out = (None if each is None else each[0, :end] for each in (c, aux, aux_out))
                bias = bias.repeat(np.diff(bounds), axis=0) if bias is not None and bias.ndim > 1 else bias
            total = scaled(alpha, total)
            if bias is not None:
                total += bias.astype(total.dtype)
            if c is not None and beta != 0:
                total += scaled(beta, c.astype(total.dtype))
            activated = activate(total, product.activation, aux)
            if product.bias_grad is not None:  # the first write, and the last read of an operand
                array_at(product.bias_grad, values)[...] = self._sums(activated, bounds, values)
            if aux_out is not None:
                aux_out[...] = total
            self._store(activated, d, values)
        for rows in past_the_groups:
            rows[...] = 0
        return self._kind.finish(result, self.request.shape, None, out is not None)

    def _result(self, values: list[Any], out: Any) -> Any:
        """`out`, or a new array, whose address goes in `values`."""
        if self._allocate is not None:
            out, values[Slot.D] = self._allocate()
        return out

    def _a(self, product: Product, values: _Values) -> NDArray[Any]:
        return operand_at(product.a, product.a_scaling, values, self._wide)

    def _b(self, product: Product, values: _Values) -> NDArray[Any]:
        return operand_at(product.b.transposed, product.b_scaling, values, self._wide).swapaxes(-1, -2)

    def _multiply(self, a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
        in_order = self.request.problem.batch_invariant and not self._integers
        total: NDArray[Any] = sum_in_order(a, b) if in_order else np.matmul(a, b)
        return total.astype(np.int64) if self._exact else total

    def _multiply_runs_of_rows(self, bounds: list[int], values: _Values) -> NDArray[Any]:
        """One group's weights are decoded at a time, and an empty group's never."""
        product = self.request.product
        a = self._a(product, values)[0]
        total = np.empty((bounds[-1], product.n), np.int64 if self._exact else self._wide)
        for group, (start, stop) in enumerate(itertools.pairwise(bounds)):
            if stop > start:
                b = self._b(product.sliced(0, group, group + 1), values)[0]
                total[start:stop] = self._multiply(a[start:stop], b)
        return total

    def _multiply_runs_of_k(self, bounds: list[int], values: _Values) -> NDArray[Any]:
        a, b = self._a(self.request.product, values)[0], self._b(self.request.product, values)[0]
        return np.stack([self._multiply(a[:, start:stop], b[start:stop]) for start, stop in itertools.pairwise(bounds)])

    def _sums(self, d: NDArray[Any], bounds: list[int] | None, values: _Values) -> Any:
        """In FP64, since NumPy adds down a column one term at a time."""
        product = self.request.product
        assert product.bias_grad is not None
        of, runs = product.bias_grad_of, list(itertools.pairwise(bounds or ()))
        if of == "d":
            if len(product.bias_grad.shape) == 1:
                return d.sum(tuple(range(d.ndim - 1)), np.float64)
            groups = list(d) if product.ragged == "k" else [d[start:stop] for start, stop in runs]
            return np.stack([group.sum(0, np.float64) for group in groups])
        lines = self._a(product, values) if of == "a" else self._b(product, values).swapaxes(-1, -2)
        if product.ragged == "k":
            sums = np.stack([lines[0, :, start:stop].sum(-1, np.float64, keepdims=True) for start, stop in runs])
        else:
            sums = lines.sum(-1, np.float64, keepdims=True)
            if bounds and of == "a":
                sums[..., bounds[-1] :, :] = 0
        return sums if of == "a" else sums.swapaxes(-1, -2)

    def _store(self, total: NDArray[Any], d: NDArray[Any], values: _Values) -> None:
        product = self.request.product
        if product.amax is not None:
            array_at(product.amax, values)[...] = np.abs(total).max(initial=0)
        if product.out_scale is not None:
            total *= self._scalar(product.out_scale, values)
        if product.d.dtype in FP8:  # the cast alone would overflow to NaN or inf
            largest = float(ml_dtypes.finfo(d.dtype).max)
            total = total.clip(-largest, largest)
        d[...] = total

    def _scalar(self, source: Scalar, values: _Values) -> Any:
        value = array_at(source, values).item() if isinstance(source, View) else values[int(source)]
        if isinstance(value, complex) and self._sum_type.kind != "c":
            raise InvalidTypeError(f"alpha or beta is {value}, but a real product needs real ones.")
        return whole(value) if self._exact else value


def _has_integers(problem: Problem) -> bool:
    return problem.dtype == "int8" and not (problem.a_format or problem.b_format)


def _sum_type(problem: Problem) -> str:
    for dtype in (problem.out_dtype, problem.dtype, problem.b_dtype):
        if dtype in ("fp64", "complex128"):
            return dtype
    return "fp32" if problem.a_format or problem.b_format else dtypes.DTYPES[problem.dtype].accumulator


def _check(problem: Problem, options: Options) -> None:
    if options.config is not None:
        raise UnsupportedError(f"config is {options.config}, but arrays on the CPU run no kernel: leave it out.")
    if reason := why_misplaced_precision(problem):  # one that suits only permits narrowing, and the CPU does none
        raise UnsupportedError(f"the operands are {problem.dtype} and {problem.b_dtype}, and {reason}.")
    if "int32" in (problem.dtype, problem.b_dtype):
        raise UnsupportedError("the operands are int32, but integer products take int8.")
    outputs = COMPLEX if problem.dtype in COMPLEX else (*["int32"] * _has_integers(problem), *REAL, *FP8)
    if problem.out_dtype not in outputs:
        operand = problem.a_format or problem.b_format or problem.dtype
        raise UnsupportedError(f"the output is {problem.out_dtype}, but {operand} gives {', '.join(outputs)}.")


def _bounds(offsets: View, values: _Values, extent: int, axis: str) -> list[int]:
    """Where each group starts, and where the last one ends."""
    bounds = [0, *array_at(offsets, values).tolist()]
    for group, (start, stop) in enumerate(itertools.pairwise(bounds)):
        if not start <= stop <= extent:
            raise InvalidValueError(
                f"offsets[{group}] is {stop}, but must be from {start} to x's {extent} {axis}. "
                "Each offset is where a group ends: the running sum of the groups' sizes."
            )
    return bounds
