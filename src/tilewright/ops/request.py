"""Checks a call's arrays and options against each other, and turns them into a Product. The same on every device."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tilewright.errors import InvalidTypeError, InvalidValueError, unknown
from tilewright.ops import further
from tilewright.ops.operands import Form, check_types, count_groups, factor, leading_axes
from tilewright.problem import Problem, dtypes, formats
from tilewright.problem.gemm import RAGGED_AXES
from tilewright.problem.product import Product
from tilewright.problem.view import Slot, View
from tilewright.runtime.arrays import Spec

SLOTS = {slot.name.lower(): slot for slot in Slot} | {"out": Slot.D, "amax_out": Slot.AMAX}
SLOTS["bias_grad_out"] = Slot.BIAS_GRAD


class Options(NamedTuple):
    """The keywords of a call that are not arrays or scalars, as the caller gave them."""

    activation: Any = None
    out_dtype: Any = None
    precision: Any = None
    batch_invariant: Any = False
    config: Any = None
    ragged: Any = "m"
    bias_grad_of: Any = "d"
    spare_sms: int = 0  # checked already, since as a key True would pass for 1


class Forms(NamedTuple):
    """What a call's arrays do not tell of themselves."""

    a: Form | None = None
    b: Form | None = None
    out_scale: bool = False  # whether there is one, be it a number or an array

    @classmethod
    def of(cls, a: Any = None, b: Any = None, out_scale: bool = False) -> "Forms":
        """From plain tuples, which are quicker to make."""
        return cls(a and Form(*a), b and Form(*b), out_scale)


PLAIN = Forms()


@dataclass(frozen=True)
class Request:
    product: Product
    problem: Problem
    shape: tuple[int, ...]  # of the result
    b_batch: tuple[int, ...]  # the leading axes that B has of its own
    gpu: int | None

    @functools.cached_property
    def spans(self) -> list[tuple[str, int, int, int]]:
        """Each input's name and slot, its first byte and the byte after its last."""
        return [(name, int(view.slot), *view.span) for name, view in self.product.inputs.items()]

    @functools.cached_property
    def written(self) -> list[tuple[str, int, int, int]]:
        """The same for what is written beside the result, by the names of the arguments."""
        named = {
            "amax_out": self.product.amax,
            "aux_out": self.product.aux_out,
            "bias_grad_out": self.product.bias_grad,
        }
        return [(name, int(view.slot), *view.span) for name, view in named.items() if view is not None]


def understand(specs: Mapping[str, Spec], options: Options, forms: Forms = PLAIN) -> Request:
    """`specs` has the call's arrays, by the names of their arguments, and scales by names such as "b_scale"."""
    views = _views(specs, forms)
    a, b = factor("a", views, forms.a), factor("b", views, forms.b)
    if offsets := views.get("offsets"):
        if options.ragged not in RAGGED_AXES:
            raise unknown("ragged axis", options.ragged, RAGGED_AXES)
        leading: tuple[int, ...] = (count_groups(a, b, offsets, options.ragged),)
    else:
        leading = leading_axes(a, b)
    check_types(a, b)
    batch = () if offsets and options.ragged == "m" else leading
    has_m, has_n = len(a.shape) > 1, len(b.shape) > 1
    whole = (*batch, *a.shape[-2:-1], *b.shape[-1:] * has_n)  # before any gate halves it
    shape = further.result_shape(whole, b, options.activation)

    def as_matrices(view: View) -> View:
        view = view if has_m else view.with_new_axis(len(batch))
        view = view if has_n else view.with_new_axis(len(batch) + 1)
        return view if batch == leading else view.broadcast_to((*leading, *view.shape))

    usual = formats.result_type(a.dtype, b.dtype, bool(a.scaling or b.scaling))
    d = as_matrices(output(views.get("out"), shape, usual, options.out_dtype))
    c, aux = (as_matrices(_addend(name, views[name], whole)) if name in views else None for name in ("c", "aux"))
    activation = further.checked_activation(options.activation, aux)
    aux_out = as_matrices(further.aux_out(views["aux_out"], whole)) if "aux_out" in views else None
    ragged = options.ragged if offsets else None
    sums = further.bias_grad(views.get("bias_grad_out"), options.bias_grad_of, a, b, d, ragged)
    a, b = a.broadcast_to(leading), b.broadcast_to(leading)
    product = Product(
        *(a.view, b.view, d, c),
        bias=_bias(views["bias"], b.view.shape[-1], offsets) if "bias" in views else None,
        activation=activation,
        a_scaling=a.scaling,
        b_scaling=b.scaling,
        out_scale=Slot.OUT_SCALE if forms.out_scale else None,
        amax=_amax(views["amax_out"]) if "amax_out" in views else None,
        offsets=offsets,
        ragged=options.ragged,
        aux=aux,
        aux_out=aux_out,
        bias_grad=sums,
        bias_grad_of=options.bias_grad_of,
    )
    scalars: dict[str, Any] = {n: _scalar(n, views[n]) for n in ("alpha", "beta", "out_scale") if n in views}
    product = replace(product, **scalars).simplified()
    further.check_summed(views.get("bias_grad_out"), product)
    problem = product.problem(options.precision, options.batch_invariant).sparing(options.spare_sms)
    return Request(product, problem, shape, b.shape[:-2], specs["a"].gpu)


def _views(specs: Mapping[str, Spec], forms: Forms) -> dict[str, View]:
    gpu = specs["a"].gpu
    checked_later = ("offsets", *["a"] * bool(forms.a), *["b"] * bool(forms.b))
    for name, spec in specs.items():
        if spec.dtype not in dtypes.DTYPES and name.partition("_")[0] not in checked_later:
            packed = name in ("a", "b") and spec.dtype in ("uint8", dtypes.PACKED_FP4)
            hint = " Packed FP4 goes in a tw.Quantized, with its scales." if packed else ""
            raise InvalidTypeError(f"{name} is {spec.dtype}, but must be one of: {', '.join(dtypes.DTYPES)}.{hint}")
        if spec.gpu != gpu:
            raise InvalidValueError(f"a is on {_place(gpu)} and {name} is on {_place(spec.gpu)}: move them together.")
    return {name: spec.view(SLOTS[name], name) for name, spec in specs.items()}


def output(out: View | None, shape: tuple[int, ...], usual: str, out_dtype: Any) -> View:
    wanted = None if out_dtype is None else dtypes.canonical(out_dtype)
    if out is None:
        return View.packed(Slot.D, wanted or usual, shape)
    if out.shape != shape:
        raise InvalidValueError(f"out has shape {out.shape}, but the result has shape {shape}.")
    if wanted not in (None, out.dtype):
        raise InvalidTypeError(f"out is {out.dtype}, but out_dtype is {wanted}: make them agree, or give only one.")
    if out.may_overlap_itself:
        raise InvalidValueError(f"out has strides {out.strides}, which let its elements overlap: pass a plain array.")
    return out


def _addend(name: str, c: View, shape: tuple[int, ...]) -> View:
    pairs = zip(c.shape[::-1], shape[::-1], strict=False)
    if len(c.shape) > len(shape) or any(own not in (1, wanted) for own, wanted in pairs):
        raise InvalidValueError(f"{name} has shape {c.shape}, but must broadcast to the shape of a @ b, {shape}.")
    return c.broadcast_to(shape)


def _bias(bias: View, n: int, offsets: View | None) -> View:
    if bias.shape not in (allowed := [(n,), (offsets.size, n)] if offsets else [(n,)]):
        shapes = " or ".join(map(str, allowed))
        raise InvalidValueError(f"bias has shape {bias.shape}, but must be {shapes}: one value for each column.")
    return bias


def _scalar(name: str, view: View) -> View:
    if view.size != 1:
        raise InvalidValueError(f"{name} has shape {view.shape}, but must be a number or an array of one element.")
    return view.with_axes([])


def _amax(view: View) -> View:
    if view.dtype != "fp32":
        raise InvalidTypeError(f"amax_out is {view.dtype}, but must be fp32.")
    if view.size != 1:
        raise InvalidValueError(f"amax_out has shape {view.shape}, but must have one element.")
    return view.with_axes([])


def _place(gpu: int | None) -> str:
    return "the CPU" if gpu is None else f"GPU {gpu}"
