"""The operator's backward pass. Its products are the operator again, so it can be differentiated in turn."""

import math
from collections.abc import Callable
from typing import Any

import torch

from tilewright.errors import UnsupportedError
from tilewright.ops.pytorch.schema import TENSORS, Inputs

Run = Callable[[Inputs], Any]

_aten = torch.ops.aten
# From the result's gradient and the activation's input. For relu, its output serves as well.
_SLOPES: dict[str, Callable[[Any, Any], Any]] = {
    "relu": lambda grad, z: _aten.threshold_backward(grad, z, 0),
    "gelu": lambda grad, z: _aten.gelu_backward(grad, z),
    "gelu_tanh": lambda grad, z: _aten.gelu_backward(grad, z, approximate="tanh"),
    "silu": lambda grad, z: _silu_slope(grad, z) if torch.is_grad_enabled() else _aten.silu_backward(grad, z),
}


def save(ctx: Any, inputs: Any, output: Any) -> None:
    """Keeps only what the wanted gradients need: a frozen weight does not keep its input alive."""
    x, (of_a, of_b, _, _, of_alpha, of_beta) = Inputs(*inputs), ctx.needs_input_grad[:TENSORS]
    if (of_a or of_b) and x.a.element_size() < 2:
        raise UnsupportedError(
            f"an operand of {x.a.dtype} needs a gradient, which that type is too narrow to hold. Pass it detached."
        )
    again = x.activation not in (None, "relu")  # its input is computed again, so training has the bits of inference
    ctx.save_for_backward(
        x.a if again or of_b or of_alpha else None,
        x.b if again or of_a or of_alpha else None,
        x.c if again or of_beta else None,
        x.bias if again else None,
        x.alpha_tensor,
        x.beta_tensor,
        output if x.activation == "relu" else None,
    )
    ctx.settings = inputs[TENSORS:]
    ctx.forms = [None if t is None else (t.shape, t.dtype, t.device) for t in inputs[:TENSORS]]
    ctx.transposed = _is_transposed(x.a), _is_transposed(x.b)


def of_inputs(ctx: Any, grad: Any, run: Run) -> tuple[Any, ...]:
    *kept, output = ctx.saved_tensors
    x, (of_a, of_b, of_c, of_bias, of_alpha, of_beta) = Inputs(*kept, *ctx.settings), ctx.needs_input_grad[:TENSORS]
    if x.activation is not None:
        grad = _SLOPES[x.activation](grad, run(x._replace(activation=None)) if output is None else output)
    beta, has_columns = x.scalars[1], len(ctx.forms[1][0]) > 1
    found = (
        _of_operand(ctx, x, grad, 0, run) if of_a else None,
        _of_operand(ctx, x, grad, 1, run) if of_b else None,
        (grad if beta is None else grad * _conjugate(beta)) if of_c else None,
        (grad if has_columns else grad.unsqueeze(-1)) if of_bias else None,
        _inner(grad, run(Inputs(x.a, x.b, out_dtype=_wide(grad.dtype), precision=x.precision))) if of_alpha else None,
        _inner(grad, grad.new_zeros(()) if x.c is None else x.c) if of_beta else None,
    )
    fitted = [None if one is None else _fitted(one, *form) for one, form in zip(found, ctx.forms, strict=True)]
    return *fitted, *[None] * len(ctx.settings)


def _is_transposed(operand: Any) -> bool:
    strides = operand.stride()
    return len(strides) == 2 and bool(strides[0] == 1) and bool(strides[1] != 1)


def _of_operand(ctx: Any, x: Inputs, grad: Any, which: int, run: Run) -> Any:
    """Stored as the operand is, which saves torch a copy."""
    (a_shape, dtype, _), (b_shape, _, _) = ctx.forms[:2]
    grad = grad if grad.dtype == dtype else grad.to(dtype)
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
    result = run(
        Inputs(
            *((right.mT, left.mT) if turned else (left, right)),
            alpha_tensor=_conjugate(x.alpha_tensor),
            alpha=_conjugate(x.alpha),
            precision=x.precision,
            batch_invariant=invariant,
            yields=x.yields,
        )
    )
    result = result.mT if turned else result
    return result if len((a_shape, b_shape)[which]) > 1 else result.squeeze(which - 2)


def _fitted(grad: Any, shape: Any, dtype: Any, device: Any) -> Any:
    """Summed over the axes along which the input was broadcast."""
    if grad.dim() != len(shape) or grad.shape != shape:
        grad = grad.reshape(shape) if grad.dim() < len(shape) else grad.sum_to_size(shape)
    if grad.dtype == dtype and grad.device == device:
        return grad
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
