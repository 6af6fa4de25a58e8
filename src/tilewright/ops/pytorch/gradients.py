"""The operator's backward pass. Its products are the operator again, so it can be differentiated in turn."""

import math
from collections.abc import Callable
from typing import Any

import torch

from tilewright.errors import UnsupportedError
from tilewright.ops.pytorch.schema import Inputs

_aten = torch.ops.aten
# From the result's gradient and the activation's input. For relu, its output serves as well.
_SLOPES: dict[str, Callable[[Any, Any], Any]] = {
    "relu": lambda grad, z: _aten.threshold_backward(grad, z, 0),
    "gelu": lambda grad, z: _aten.gelu_backward(grad, z),
    "gelu_tanh": lambda grad, z: _aten.gelu_backward(grad, z, approximate="tanh"),
    "silu": lambda grad, z: _silu_slope(grad, z) if torch.is_grad_enabled() else _aten.silu_backward(grad, z),
}
_TENSORS = Inputs._fields[:6]


def save(ctx: Any, inputs: Any, output: Any) -> None:
    """Keeps only what the wanted gradients need: a frozen weight does not keep its input alive."""
    x, wanted = Inputs(*inputs), dict(zip(_TENSORS, ctx.needs_input_grad, strict=False))
    if x.a.element_size() < 2 and (wanted["a"] or wanted["b"]):
        raise UnsupportedError(
            f"an operand of {x.a.dtype} needs a gradient, which that type is too narrow to hold. Pass it detached."
        )
    again = x.activation not in (None, "relu")  # its input is computed again, so training has the bits of inference
    unused = {
        "a": not (wanted["b"] or wanted["alpha_tensor"]),
        "b": not (wanted["a"] or wanted["alpha_tensor"]),
        "c": not wanted["beta_tensor"],
        "bias": True,
    }
    kept = [getattr(x, name) if again or not unused.get(name) else None for name in _TENSORS]
    ctx.save_for_backward(*kept, output if x.activation == "relu" else None)
    ctx.settings = x[len(_TENSORS) :]
    ctx.forms = [None if t is None else (t.shape, t.dtype, t.device) for t in inputs[: len(_TENSORS)]]
    ctx.transposed = [t.dim() == 2 and t.stride(0) == 1 and t.stride(1) != 1 for t in (x.a, x.b)]


def backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
    *kept, output = ctx.saved_tensors
    x = Inputs(*kept, *ctx.settings)
    if x.activation is not None:
        grad = _SLOPES[x.activation](grad, _run(x._replace(activation=None)) if output is None else output)
    beta = x.scalars[1]
    formulas: list[Callable[[], Any]] = [
        lambda: _of_operand(ctx, x, grad, 0),
        lambda: _of_operand(ctx, x, grad, 1),
        lambda: grad if beta is None else grad * _conjugate(beta),
        lambda: grad if len(ctx.forms[1][0]) > 1 else grad.unsqueeze(-1),
        lambda: _inner(grad, _run(Inputs(x.a, x.b, out_dtype=_wide(grad.dtype), precision=x.precision))),
        lambda: grad.new_zeros(()) if x.c is None else _inner(grad, x.c),
    ]
    found = zip(formulas, ctx.forms, ctx.needs_input_grad, strict=False)
    return *(_fitted(formula(), *form) if wanted else None for formula, form, wanted in found), *[None] * len(
        ctx.settings
    )


def _of_operand(ctx: Any, x: Inputs, grad: Any, which: int) -> Any:
    """Stored as the operand is, which saves torch a copy."""
    (a_shape, dtype, _), (b_shape, _, _) = ctx.forms[:2]
    grad = grad.to(dtype)
    grad = grad if len(b_shape) > 1 else grad.unsqueeze(-1)
    grad = grad if len(a_shape) > 1 else grad.unsqueeze(-2)
    if which == 0:
        left, right = grad, (x.b if len(b_shape) > 1 else x.b.unsqueeze(-1)).mH
    elif len(b_shape) <= 2:  # one long product, in place of a batch and a sum over it
        rows = math.prod(a_shape[:-1])
        left, right = x.a.reshape(rows, a_shape[-1]).mH, grad.reshape(rows, grad.shape[-1])
    else:
        left, right = (x.a if len(a_shape) > 1 else x.a.unsqueeze(0)).mH, grad
    invariant = x.batch_invariant and which == 0  # only A's gradient has a row for each row of A
    turned = ctx.transposed[which] and not invariant
    alpha = None if x.alpha_tensor is None else x.alpha_tensor.conj()
    product = Inputs(*((right.mT, left.mT) if turned else (left, right)), alpha_tensor=alpha, yields=x.yields)
    result = _run(product._replace(alpha=_conjugate(x.alpha), precision=x.precision, batch_invariant=invariant))
    result = result.mT if turned else result
    return result if len((a_shape, b_shape)[which]) > 1 else result.squeeze(which - 2)


def _run(x: Inputs) -> Any:
    return torch.ops.tilewright.matmul.default(*x)


def _fitted(grad: Any, shape: Any, dtype: Any, device: Any) -> Any:
    """Summed over the axes along which the input was broadcast."""
    grad = grad.reshape(shape) if grad.dim() < len(shape) else grad.sum_to_size(shape)
    return (grad.real if grad.is_complex() and not dtype.is_complex else grad).to(device, dtype)


def _conjugate(scalar: Any) -> Any:
    if isinstance(scalar, torch.Tensor):
        return scalar.reshape(()).conj()
    return scalar.conjugate() if isinstance(scalar, complex) else scalar


def _inner(grad: Any, term: Any) -> Any:
    return (grad.to(_wide(grad.dtype)) * term.conj()).sum()


def _wide(dtype: Any) -> Any:
    return torch.promote_types(dtype, torch.float32)


def _silu_slope(grad: Any, z: Any) -> Any:
    """torch's own has no derivative."""
    sigmoid = z.sigmoid()
    return grad * sigmoid * (1 + z * (1 - sigmoid))
