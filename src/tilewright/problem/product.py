"""A Product is a Problem laid out in memory: one View for each array of a call."""

import math
from dataclasses import dataclass, replace
from typing import Any

from tilewright.problem import dtypes
from tilewright.problem.arithmetic import round_up
from tilewright.problem.epilogue import Epilogue
from tilewright.problem.gemm import FULL_ALIGNMENT, Operand, Problem
from tilewright.problem.view import Slot, View

# A scalar is an array on the device, a number that each call supplies in a slot, or a constant.
Scalar = View | Slot | float


@dataclass(frozen=True)
class Product:
    """D = activation(alpha * A @ B + beta * C + bias). A, B, C and D have the same leading axes, already broadcast."""

    a: View
    b: View
    d: View
    c: View | None = None
    bias: View | None = None
    alpha: Scalar = Slot.ALPHA
    beta: Scalar = Slot.BETA
    activation: str | None = None

    @classmethod
    def of(cls, problem: Problem) -> "Product":
        """The problem on arrays that are contiguous, or else padded just enough to have its alignment."""
        shapes = ((problem.m, problem.k), (problem.k, problem.n), (problem.m, problem.n))
        slots = (Slot.A, Slot.B, Slot.D)
        a, b, d = map(_stored, slots, problem.operands, [(problem.batch, *shape) for shape in shapes])
        epilogue = problem.epilogue
        c = replace(d, slot=Slot.C) if epilogue.c else None
        bias = View.packed(Slot.BIAS, problem.out_dtype, (problem.n,)) if epilogue.bias else None
        return cls(a, b, d, c, bias, activation=epilogue.activation).simplified()

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.d.shape[:-2]

    @property
    def m(self) -> int:
        return self.d.shape[-2]

    @property
    def n(self) -> int:
        return self.d.shape[-1]

    @property
    def k(self) -> int:
        return self.a.shape[-1]

    @property
    def inputs(self) -> dict[str, View]:
        """The arrays that are read, by the names of their fields."""
        named = {name: getattr(self, name) for name in ("a", "b", "c", "bias", "alpha", "beta")}
        return {name: view for name, view in named.items() if isinstance(view, View)}

    def with_input(self, name: str, view: View) -> "Product":
        change: dict[str, Any] = {name: view}
        return replace(self, **change)

    @property
    def layout(self) -> str:
        """Where a size of 1 lets a matrix be read either way, the better aligned wins, and then k-contiguous."""
        return ("n" if _k_contiguous(self.a) else "t") + ("t" if _k_contiguous(self.b.transposed) else "n")

    def problem(self, precision: str | None = None, batch_invariant: bool = False) -> Problem:
        layout = self.layout
        a, b = (self.a, self.a.transposed)[layout[0] == "t"], (self.b, self.b.transposed)[layout[1] == "t"]
        return Problem(
            self.m,
            self.n,
            self.k,
            batch=math.prod(self.batch_shape),
            dtype=a.dtype,
            b_dtype=b.dtype,
            out_dtype=self.d.dtype,
            layout=layout,
            alignment=(a.row_alignment, b.row_alignment, self.d.row_alignment),
            precision=precision,
            batch_invariant=batch_invariant,
            epilogue=Epilogue(self.c is not None, self.bias is not None, self.activation),
        )

    def simplified(self) -> "Product":
        """The same work with the fewest leading axes. Those along which B is shared fold into m where strides allow."""
        product = self.squeezed()
        for axis in reversed(range(len(product.batch_shape))):
            product = product._merged(axis) or product
        return product

    def _merged(self, axis: int) -> "Product | None":
        into_m = axis == len(self.batch_shape) - 1
        if into_m:
            b = None if self.b.strides[axis] else self.b.with_axes([*range(axis), -2, -1])
        else:
            b = self.b.merged(axis)
        a, d, c = self.a.merged(axis), self.d.merged(axis), self.c and self.c.merged(axis)
        if a is None or b is None or d is None or (self.c and c is None):
            return None
        return replace(self, a=a, b=b, d=d, c=c)

    def squeezed(self) -> "Product":
        """Without the leading axes of size 1."""
        axes = [*(axis for axis, extent in enumerate(self.batch_shape) if extent != 1), -2, -1]
        a, b, d = (view.with_axes(axes) for view in (self.a, self.b, self.d))
        return replace(self, a=a, b=b, d=d, c=self.c and self.c.with_axes(axes))

    def sliced(self, axis: int, start: int, stop: int) -> "Product":
        """The part that computes D[start:stop] along one of D's axes, counted from the front."""
        along_m, along_n = axis == len(self.batch_shape), axis == len(self.batch_shape) + 1
        return replace(
            self,
            a=self.a if along_n else self.a.sliced(axis, start, stop),
            b=self.b if along_m else self.b.sliced(axis, start, stop),
            d=self.d.sliced(axis, start, stop),
            c=self.c and self.c.sliced(axis, start, stop),
            bias=self.bias.sliced(0, start, stop) if self.bias and along_n else self.bias,
        )


def canonical(problem: Problem) -> Problem:
    """The problem that a call on such arrays is seen to be. It differs where a size of 1 blurs the layout."""
    return Product.of(problem).problem(problem.precision, problem.batch_invariant)


def _k_contiguous(view: View) -> bool:
    """Whether a [..., rows, k] operand is best read with k as the contiguous axis."""
    other = view.transposed
    return (view.has_rows, view.row_alignment) >= (other.has_rows, other.row_alignment)


def _stored(slot: Slot, operand: Operand, shape: tuple[int, int, int]) -> View:
    batch, rows, cols = (shape[0], shape[2], shape[1]) if operand.transposed else shape
    step = operand.alignment // dtypes.itemsize(operand.dtype)
    view = View.packed(slot, operand.dtype, (batch, rows, cols), pitch=round_up(cols, step))
    if operand.alignment < FULL_ALIGNMENT and view.row_alignment > operand.alignment:
        view = replace(view, offset=operand.alignment)
    return view.transposed if operand.transposed else view
