"""The operator's backward pass. Its products are the operator again, so it can be differentiated in turn."""

from collections.abc import Callable
from typing import Any

import torch

from tilewright.errors import UnsupportedError
from tilewright.ops.pytorch import pointwise
from tilewright.ops.pytorch.operand_gradients import Run, conjugate, is_transposed, of_b_and_bias, of_operand
from tilewright.ops.pytorch.schema import LATER_TENSORS, TENSORS, USUAL, Further, Inputs
from tilewright.problem.epilogue import ACTIVATIONS, BUILT_IN, GRADIENTS

RunFurther = Callable[[Inputs, Further], tuple[Any, ...]]


def needs_z(x: Inputs, of_aux: bool) -> bool:
    """Whether the backward pass needs the activation's input."""
    if x.activation == "relu":
        return x.multiplier is not None
    return x.activation is not None and (of_aux or x.activation not in GRADIENTS)


def z_dtype(x: Inputs) -> Any:
    """The result's, as torch would keep, unless rounding could move z across a step in an expression."""
    dtype = x.result_dtype
    if dtype not in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
        return None  # which is refused further on
    return dtype if x.multiplier is None and x.activation in BUILT_IN else wide_type(dtype)


def save(ctx: Any, x: Inputs, wanted: tuple[bool, ...], output: Any, z: Any = None, aux: Any = None) -> None:
    """`wanted` goes with `x.differentiable`. Keeps only what those need: a frozen weight does not keep its input."""
    of_a, of_b, _, _, of_alpha, of_beta, of_out_scale, *of_aux = ctx.wanted = wanted
    plain = x.is_plain
    if not plain:
        _refuse_quantised_gradients(x)
    if (of_a and x.a.itemsize < 2) or (of_b and x.b.itemsize < 2):
        raise UnsupportedError(
            f"an operand of {(x.a if of_a else x.b).dtype} needs a gradient, which that type is too narrow to hold. "
            "Pass it detached."
        )
    if output.itemsize < 2:
        raise UnsupportedError(
            f"an input needs a gradient, but a result of {output.dtype} is too narrow to carry one. "
            "Call under torch.no_grad(), or choose a wider out_dtype."
        )
    needed = x.activation is not None and needs_z(x, any(of_aux))
    again = of_out_scale or (needed and z is None)
    ctx.save_for_backward(
        z if needed else output if x.activation == "relu" else None,
        x.a if again or of_b or of_alpha else None,
        x.b if again or of_a or of_alpha else None,
        x.c if again or of_beta else None,
        x.bias if again else None,
        x.alpha_tensor,
        x.beta_tensor,
        *(() if plain else x[USUAL:LATER_TENSORS]),
        *((aux,) if of_aux else ()),
    )
    ctx.settings = x[TENSORS:USUAL], () if plain else x[LATER_TENSORS:]
    ctx.forms = [None if t is None else (t.shape, t.dtype, t.device) for t in x.differentiable]
    ctx.shapes = (ctx.forms[0][0], ctx.forms[1][0]) if plain else x.shapes
    ctx.transposed = of_a and is_transposed(x.a, x), of_b and is_transposed(x.b, x)


def save_further(ctx: Any, x: Inputs, further: Further, wanted: tuple[bool, ...], results: Any) -> None:
    """`wanted` ends with aux."""
    (output, z, _, amax), aux = results, further.aux
    save(ctx, x, wanted, output, None if further.z_dtype is None else z, aux)
    ctx.forms.append(None if aux is None else (aux.shape, aux.dtype, aux.device))
    ctx.sums_of, ctx.result = further.sums_of, (output.shape, output.dtype, output.device)
    ctx.set_materialize_grads(False)
    if amax is not None:
        ctx.mark_non_differentiable(amax)


def of_inputs(ctx: Any, grad: Any, run: Run, run_further: RunFurther | None, others: Any = (None, None)) -> list[Any]:
    """In the order of `Inputs.differentiable`, and then any aux. `others` are the gradients of z and of the sums."""
    z, *kept = ctx.saved_tensors
    of_a, of_b, of_c, of_bias, of_alpha, of_beta, of_out_scale, *of_aux = ctx.wanted
    aux = kept.pop() if of_aux else None
    x = Inputs(*kept[:TENSORS], *ctx.settings[0], *kept[TENSORS:], *ctx.settings[1])
    if grad is None:
        grad = torch.zeros(ctx.result[0], dtype=ctx.result[1], device=ctx.result[2])
    (z_grad, sums_grad), c, wide, for_out_scale, for_aux, in_a_group = (
        others,
        x.c,
        wide_type(grad.dtype),
        None,
        None,
        None,
    )
    if x.offsets is not None and x.ragged == "m" and any(ctx.wanted[2:]):  # the products leave these rows out anyway
        in_a_group = (torch.arange(grad.shape[0], device=grad.device) < x.offsets.max()).unsqueeze(-1)
        grad, c = grad.where(in_a_group, 0), c.where(in_a_group, 0) if of_beta and c is not None else c
    if (multiplier := x.multiplier) is not None:
        x = x._replace(out_scale=None, out_scale_tensor=None, out_dtype=wide, config=None)
        for_out_scale = inner(grad, _again(x, aux, run, run_further)) if of_out_scale else None
        grad = grad.to(wide) * conjugate(multiplier)
    if sums_grad is not None and ctx.sums_of == "d":
        grad = grad + _spread_over_d(ctx, x, sums_grad)
    if x.activation is not None:
        if z is None and (x.activation == "relu" or needs_z(x, any(of_aux))):
            config = x.config if x.activation in ACTIVATIONS and not of_aux else None
            z = run(x._replace(activation=None, config=config, out_dtype=z_dtype(x)))
        for_aux = pointwise.of_aux(x.activation, grad, z, aux) if any(of_aux) else None
        grad = pointwise.of_z(x.activation, grad, z, aux)
    grad = grad if z_grad is None else grad + z_grad
    if in_a_group is not None and (of_aux or x.activation not in (None, *BUILT_IN)):  # 0 * NaN is not 0
        grad, for_aux = grad.where(in_a_group, 0), None if for_aux is None else for_aux.where(in_a_group, 0)

    for_b = for_bias = None
    if of_b and of_bias and run_further and _sums_with_b(ctx, x, grad):
        for_b, for_bias = of_b_and_bias(ctx, x, grad, run_further)
    elif of_b:
        for_b = of_operand(ctx, x, grad, 1, run)
    beta = x.scalars[1]
    found = (
        of_operand(ctx, x, grad, 0, run) if of_a else None,
        for_b,
        (grad if beta is None else grad * conjugate(beta)) if of_c else None,
        _of_bias(ctx, x, grad, run) if of_bias and for_bias is None else for_bias,
        inner(grad, run(_bare(x, wide))) if of_alpha else None,
        inner(grad, grad.new_zeros(()) if c is None else c) if of_beta else None,
        for_out_scale,
        for_aux,
    )
    grads = [None if one is None else fitted(one, *form) for one, form in zip(found, ctx.forms, strict=False)]
    if sums_grad is not None and ctx.sums_of != "d" and ctx.wanted[which := "ab".index(ctx.sums_of)]:
        grads[which] = grads[which] + _spread_over_k(ctx, x, sums_grad, which).to(ctx.forms[which][1])
    return grads


def _again(x: Inputs, aux: Any, run: Run, run_further: RunFurther | None) -> Any:
    if aux is None:
        return run(x)
    if run_further is None:
        raise UnsupportedError(
            "out_scale takes one gradient at a time with aux: leave out vectorize and is_grads_batched."
        )
    return run_further(x, Further(aux))[0]


def _sums_with_b(ctx: Any, x: Inputs, grad: Any) -> bool:
    """Whether the product that gives B's gradient should give the bias's too.

    That of a plain linear layer does not, so that it stays the problem that a recording of torch's own layer lists.
    """
    if (x.activation is None and x.offsets is None) or x.ragged == "k" or torch.version.hip or grad.is_complex():
        return False
    return bool(grad.dtype == ctx.forms[1][1]) and (x.offsets is not None or len(ctx.shapes[1]) == 2)


def _spread_over_d(ctx: Any, x: Inputs, sums_grad: Any) -> Any:
    if sums_grad.dim() == 1:
        return sums_grad if len(ctx.shapes[1]) > 1 else sums_grad.squeeze(0)
    return sums_grad.unsqueeze(-2) if x.ragged == "k" else _by_group(sums_grad, x.offsets, ctx.shapes[0][0])


def _spread_over_k(ctx: Any, x: Inputs, sums_grad: Any, which: int) -> Any:
    a, b = ctx.shapes
    if x.ragged == "k":
        return _by_group(sums_grad, x.offsets, a[1]).T if which == 0 else _by_group(sums_grad, x.offsets, a[1])
    if which == 0 and x.offsets is not None:
        sums_grad = sums_grad.where(torch.arange(a[0], device=sums_grad.device) < x.offsets.max(), 0)
    return sums_grad.unsqueeze(-2 if which == 1 and len(b) > 1 else -1)


def _by_group(rows: Any, offsets: Any, count: Any) -> Any:
    """For each of `count` places, the row of its group, or zeros past the last."""
    places = torch.arange(count, device=offsets.device, dtype=offsets.dtype)
    return torch.nn.functional.pad(rows, (0, 0, 0, 1))[torch.searchsorted(offsets.cummax(0).values, places, right=True)]


def _refuse_quantised_gradients(x: Inputs) -> None:
    for name, tensor in x.tensors.items():
        operand, _, part = name.partition("_")
        if tensor.requires_grad and operand in ("a", "b") and getattr(x, f"{operand}_format"):
            raise UnsupportedError(
                f"the {part or 'data'} of {operand} needs a gradient, but a Quantized has none. Pass it detached, "
                "or multiply by a 16-bit matrix that torch computes from it."
            )


def _bare(x: Inputs, dtype: Any) -> Inputs:
    """A @ B alone, from inputs that have no out_scale."""
    return Inputs._make(Inputs(x.a, x.b, out_dtype=dtype, precision=x.precision)[:USUAL] + x[USUAL:])


def _of_bias(ctx: Any, x: Inputs, grad: Any, run: Run) -> Any:
    """Still to be summed over the axes that the bias lacks."""
    if len(ctx.forms[3][0]) == 1:
        return grad if len(ctx.shapes[1]) > 1 else grad.unsqueeze(-1)
    if x.ragged == "k":
        return grad.sum(-2)
    # A product with ones sums each group in a fixed order, and without the host reading the offsets.
    if grad.itemsize > 2:
        grad = grad.to(next((dtype for _, dtype, _ in ctx.forms[:2] if dtype.itemsize > 1), torch.bfloat16))
    ones = grad.new_ones(1, grad.shape[0])
    sums = Inputs(ones, grad, out_dtype=wide_type(grad.dtype), offsets=x.offsets, ragged="k", spare_sms=x.spare_sms)
    return run(sums).squeeze(-2)


def fitted(grad: Any, shape: Any, dtype: Any, device: Any) -> Any:
    """Summed over the axes along which the input was broadcast."""
    if grad.dim() != len(shape) or grad.shape != shape:
        grad = grad.reshape(shape) if grad.dim() < len(shape) else grad.sum_to_size(shape)
    if grad.dtype == dtype and grad.device == device:
        return grad
    return (grad.real if grad.is_complex() and not dtype.is_complex else grad).to(device, dtype)


def inner(grad: Any, term: Any) -> Any:
    return (grad.to(wide_type(grad.dtype)) * term.conj()).sum()


def wide_type(dtype: Any) -> Any:
    return torch.promote_types(dtype, torch.float32)
