"""Checks the arguments of the epilogues that are not basic: gates, aux, aux_out and bias_grad_out."""

from typing import Any

from tilewright.errors import InvalidTypeError, InvalidValueError, UnsupportedError, unknown
from tilewright.ops.operands import Factor
from tilewright.problem import Epilogue, dtypes
from tilewright.problem.epilogue import NAMED_GRADIENTS, Activation
from tilewright.problem.product import Product
from tilewright.problem.view import View


def result_shape(whole: tuple[int, ...], b: Factor, activation: Any) -> tuple[int, ...]:
    """From that of a @ b."""
    if not Epilogue(activation=activation).is_gated:
        return whole
    if len(b.shape) < 2 or b.shape[-1] % 2:
        raise InvalidValueError(
            f"b has shape {b.shape}, but {activation} needs an even number of columns, which it takes in pairs."
        )
    return *whole[:-1], whole[-1] // 2


def checked_activation(activation: Any, aux: View | None) -> Activation | None:
    """As a Product holds it."""
    epilogue = Epilogue(activation=activation)
    if epilogue.aux != (aux is not None):
        if aux is None:
            raise InvalidValueError(f"activation is {activation!r}, which reads aux, but there is none: pass aux=.")
        raise InvalidValueError(
            f"aux is given, but activation is {activation!r}, which does not read it. Leave it out, "
            f"or use one of {', '.join(NAMED_GRADIENTS)}, or a tw.Elementwise that mentions aux."
        )
    if aux is not None:
        _check_float("aux", aux)
    return epilogue.activation


def aux_out(view: View, whole: tuple[int, ...]) -> View:
    _check_float("aux_out", view)
    _check_written("aux_out", view, [whole], "that of a @ b")
    return view


def check_bias_grad_of(of: Any, has_out: bool) -> None:
    if of not in ("d", "a", "b"):
        raise unknown("bias_grad_of", of, ("d", "a", "b"))
    if of != "d" and not has_out:
        raise InvalidValueError(f"bias_grad_of is {of!r}, but there is no bias_grad_out for the sums: pass one.")


def bias_grad(view: View | None, of: Any, a: Factor, b: Factor, d: View, ragged: str | None) -> View | None:
    """As a Product holds it. `d` has the product's leading axes, and `ragged` is None without groups."""
    check_bias_grad_of(of, view is not None)
    if view is None:
        return None
    if view.dtype != (wanted := "fp64" if d.dtype == "fp64" else "fp32") and d.dtype not in dtypes.COMPLEX:
        raise InvalidTypeError(f"bias_grad_out is {view.dtype}, but for a result of {d.dtype} must be {wanted}.")
    leading = d.shape[:-2]
    if of == "d":
        shapes = [d.shape[-1:], *[(*leading, d.shape[-1])] * bool(ragged)]
        _check_written("bias_grad_out", view, shapes, "one sum for each column of the result")
        return view
    own = a.shape[:-1] if of == "a" else (*b.shape[:-2], *b.shape[1:][-1:])
    each = " for each group" * (ragged == "k")
    _check_written("bias_grad_out", view, [(*leading, *own) if each else own], f"that of {of} without k{each}")
    rows = view if view.shape else view.with_new_axis(0)
    matrices = rows.with_new_axis(len(rows.shape) - (of == "b"))
    return matrices.broadcast_to((*leading, *matrices.shape[-2:]))


def check_summed(given: View | None, product: Product) -> None:
    """An operand's sums are broadcast as it is, so an empty batch can leave none of them."""
    if given is not None and given.size and product.bias_grad is not None and not product.bias_grad.size:
        raise UnsupportedError(
            f"bias_grad_of is {product.bias_grad_of!r}, but that operand is broadcast to an empty batch, so no product "
            "reads it. Sum it yourself, or leave bias_grad_out out."
        )


def _check_float(name: str, view: View) -> None:
    if view.dtype not in dtypes.REAL:
        raise InvalidTypeError(f"{name} is {view.dtype}, but must be one of {', '.join(dtypes.REAL)}.")


def _check_written(name: str, view: View, shapes: list[tuple[int, ...]], meaning: str) -> None:
    if view.shape not in shapes:
        raise InvalidValueError(
            f"{name} has shape {view.shape}, but must be {' or '.join(map(str, shapes))}: {meaning}."
        )
    if view.may_overlap_itself:
        raise InvalidValueError(
            f"{name} has strides {view.strides}, which let its elements overlap: pass a plain array."
        )
