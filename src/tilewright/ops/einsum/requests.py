"""Checks an einsum's arrays and options against each other, and turns them into a Request for each step."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple

from tilewright.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from tilewright.kernels.operations import why_misplaced_precision
from tilewright.ops.einsum.order import Tensor, contract
from tilewright.ops.einsum.subscripts import parse
from tilewright.ops.operands import FP8
from tilewright.ops.request import Forms, Options, Request, understand
from tilewright.problem import dtypes
from tilewright.problem.contraction import ContractionProduct
from tilewright.problem.product import Product
from tilewright.problem.view import Slot, View
from tilewright.runtime.arrays import Spec

_Strides = dict[str, int]  # by index


class Step(NamedTuple):
    """A source is an operand's place, or past those the result of an earlier step, or None for the scalar one."""

    request: Request
    sources: tuple[int | None, ...]  # of A and B. A copy has its operand's twice


def steps_of(
    subscripts: str,
    operands: Sequence[Spec],
    extras: Mapping[str, Spec],
    options: Options,
    forms: Forms,
    may_copy: bool = False,
) -> list[Step]:
    """`extras` has the other arrays, by the names of their arguments. `may_copy` is for one operand times 1."""
    equation = parse(subscripts, tuple(len(spec.shape) for spec in operands))
    sizes = equation.sizes([spec.shape for spec in operands])
    _check_operands(operands, extras)
    shape, gpu = tuple(sizes[x] for x in equation.output), operands[0].gpu
    model = _matmul_like(shape, operands, extras, options, forms)
    strides = [_strides(term, spec, sizes) for term, spec in zip(equation.terms, operands, strict=True)]
    given = [Tensor(_by_stride(strides[i]), spec.dtype, i) for i, spec in enumerate(operands)]
    out = extras["out"].view(Slot.D, "out") if "out" in extras else View.packed(Slot.D, model.d.dtype, shape)
    in_memory = _by_stride(dict(zip(equation.output, out.strides, strict=True)))
    *earlier, last = contract(given, in_memory, sizes, bool(options.batch_invariant)).steps()
    if earlier and options.config is not None:
        raise UnsupportedError(
            f"config is {options.config}, which is for one contraction, but {subscripts!r} takes {len(earlier) + 1}. "
            "Leave it out, or call einsum for each."
        )
    if earlier and not all(sizes.values()):  # a sum of nothing is zero, even where another operand is not finite
        empty = "".join(x for x, size in sizes.items() if not size and x not in in_memory)
        earlier, last.parts = [], (Tensor(in_memory + empty, given[0].dtype), Tensor(empty, given[0].dtype))
    sources = {tensor: place for place, tensor in enumerate([*given, *earlier])}

    def packed(slot: Slot, tensor: Tensor) -> View:
        return View.packed(slot, tensor.dtype, tuple(sizes[x] for x in tensor.term))

    def factor(slot: Slot, tensor: Tensor, term: str) -> View:
        if tensor.operand is not None:
            view, own = operands[tensor.operand].view(slot, f"operand {tensor.operand}"), strides[tensor.operand]
        else:
            view = packed(slot, tensor)
            own = dict(zip(tensor.term, view.strides, strict=True)) if tensor.parts else {}
        return replace(view, shape=tuple(sizes[x] for x in term), strides=tuple(own.get(x, 0) for x in term))

    def step(tensor: Tensor, output: str, d: View, epilogue: dict[str, Any]) -> Step:
        a, b = tensor.parts
        a_term, b_term = _with_lone_indices(a.term, b.term, output), _with_lone_indices(b.term, a.term, output)
        views: dict[str, Any] = {"a": factor(Slot.A, a, a_term), "b": factor(Slot.B, b, b_term), "d": d}
        product = ContractionProduct(**epilogue | views, terms=(a_term, b_term, output)).simplified()
        if may_copy:
            product = product.with_factors_of_one()
        precision = None if options.precision == "fast" and a.dtype not in FP8 else options.precision
        request = Request(product, product.problem(precision, options.batch_invariant), d.shape, (), gpu)
        return Step(request, (sources.get(a), sources.get(a if product.is_copy else b)))

    epilogue = {field.name: getattr(model, field.name) for field in fields(Product)}
    epilogue["c"] = extras["c"].view(Slot.C, "c").broadcast_to(shape) if "c" in extras else None
    steps = [step(tensor, tensor.term, packed(Slot.D, tensor), {}) for tensor in earlier]
    return [*steps, step(last, equation.output, out, epilogue)]


def _check_operands(operands: Sequence[Spec], extras: Mapping[str, Spec]) -> None:
    first, named = operands[0], {f"operand {place}": spec for place, spec in enumerate(operands)}
    for name, spec in (named | dict(extras)).items():
        if spec.gpu != first.gpu:
            here, there = ("the CPU" if each.gpu is None else f"GPU {each.gpu}" for each in (first, spec))
            raise InvalidValueError(f"operand 0 is on {here} and {name} is on {there}: move them together.")
    for name, spec in named.items():
        if spec.dtype not in dtypes.DTYPES:
            raise InvalidTypeError(f"{name} is {spec.dtype}, but must be one of: {', '.join(dtypes.DTYPES)}.")
        if spec.dtype != first.dtype and not {spec.dtype, first.dtype} <= {*FP8}:
            raise InvalidTypeError(
                f"operand 0 is {first.dtype} and {name} is {spec.dtype}, but they must have the same type: convert one."
            )


def _matmul_like(
    shape: tuple[int, ...], operands: Sequence[Spec], extras: Mapping[str, Spec], options: Options, forms: Forms
) -> Product:
    """A matmul with a result of this shape. Its keywords are checked as they always are, and its epilogue is ours."""
    shapes = {"a": (*shape[:-1], 1), "b": (1, *shape[-1:])}
    first = operands[0]
    specs = {name: Spec(own, (0,) * len(own), first.dtype, first.gpu, 0) for name, own in shapes.items()}
    request = understand(specs | dict(extras), options, forms)
    if reason := why_misplaced_precision(request.problem):
        raise UnsupportedError(f"the operands are {first.dtype}, and {reason}.")
    return request.product


def _strides(term: str, spec: Spec, sizes: Mapping[str, int]) -> _Strides:
    """A diagonal steps along all its axes at once, and an operand does without an index along which it is broadcast."""
    strides: _Strides = {}
    for letter, size, stride in zip(term, spec.shape, spec.strides, strict=True):
        if size == sizes[letter]:
            strides[letter] = strides.get(letter, 0) + stride
    return strides


def _by_stride(strides: _Strides) -> str:
    return "".join(sorted(strides, key=lambda letter: -abs(strides[letter])))


def _with_lone_indices(own: str, other: str, output: str) -> str:
    """Both tensors of a contraction have each summed index, if only with a stride of 0."""
    return own + "".join(x for x in other if x not in own and x not in output)
