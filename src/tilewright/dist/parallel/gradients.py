"""The backward passes. An all-gather's is a reduce-scatter, and the other way round.

Each input gets what one process would give it: a shard its part of the gradient, and a shared bias all of it.
"""

from dataclasses import replace
from typing import Any

import torch

from tilewright.dist.agreement import Meeting
from tilewright.dist.keywords import SCALARS, Keywords
from tilewright.dist.parallel import gathering
from tilewright.dist.parallel.call import Asked, Call, prepare
from tilewright.dist.parallel.running import run, transferring
from tilewright.dist.parallel.scheduling import GATHER, SCATTER
from tilewright.errors import UnsupportedError
from tilewright.ops.matmul import matmul
from tilewright.ops.pytorch import pointwise
from tilewright.ops.pytorch.gradients import fitted, wide_type
from tilewright.ops.pytorch.operand_gradients import conjugate
from tilewright.ops.quantizing.quantized import Quantized, Stored, wrap
from tilewright.problem import Epilogue
from tilewright.problem.epilogue import BUILT_IN
from tilewright.runtime.arrays.torch_tensors import with_memory

_SETTINGS = ("precision", "batch_invariant", "spare_sms")  # which the backward pass's products keep


class Differentiable(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, call: Call, x: Any, w: Any, c: Any, bias: Any, aux: Any) -> Any:
        """The tensors are `call.differentiable`."""
        k, (_, of_x, of_w, *_) = call.keywords, ctx.needs_input_grad
        is_usual = k.activation in BUILT_IN and k.out_scale is None
        d, z, _ = run(call, k.activation and (call.dtype if is_usual else wide_type(call.dtype)))
        scalars = {name: each for name in SCALARS if isinstance(each := getattr(k, name), torch.Tensor)}
        x_arrays, x_form = _taken_apart(call.x if of_w else None)
        w_arrays, w_form = _taken_apart(call.w if of_x else None)
        ctx.save_for_backward(*x_arrays, *w_arrays, z, aux, *scalars.values())
        ctx.quantised = x_form, w_form
        ctx.scalars, ctx.number = list(scalars), call.channel.calls
        ctx.is_transposed = of_w and w.stride(0) < w.stride(1)
        ctx.forms = [None if t is None else (t.shape, t.dtype, t.device) for t in (x, w, c, bias, aux)]
        # It holds no tensors, so that checkpointing, offloading and the check for changes in place see them all.
        kept = {*SCALARS, "activation", *_SETTINGS} - scalars.keys()
        light = Keywords(**{name: getattr(k, name) for name in kept})
        ctx.call = replace(call, x=None, w=None, keywords=light)
        return d

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        call, (_, of_x, of_w, of_c, of_bias, of_aux) = ctx.call, ctx.needs_input_grad
        saved, grad = ctx.saved_tensors, with_memory(grad)
        z, aux, *scalars = saved[6:]
        k = call.keywords._replace(**dict(zip(ctx.scalars, scalars, strict=True)))
        if torch.is_grad_enabled():
            raise UnsupportedError("create_graph is on, but a distributed product has only first derivatives.")
        if call.kind in (GATHER, SCATTER):
            with Meeting(call.channel, "a backward pass") as meeting:
                meeting.same("which forward call it is for, counted from the group's first", ctx.number)
        with transferring(call.channel, grad.device):
            grad = grad if k.out_scale is None else grad.to(wide_type(grad.dtype)) * _scalar(k.out_scale)
            activation = str(Epilogue(activation=k.activation))
            for_aux = pointwise.of_aux(activation, grad, z, aux) if of_aux else None
            grad = grad if k.activation is None else pointwise.of_z(activation, grad, z, aux)
            for_x = for_w = None
            if of_x or of_w:
                dtype = ctx.forms[0 if of_x else 1][1]
                x, w = _plain(saved[:3], ctx.quantised[0], dtype), _plain(saved[3:6], ctx.quantised[1], dtype)
                keywords = {"alpha": conjugate(k.alpha)} | {name: getattr(k, name) for name in _SETTINGS}
                for_x, for_w = _of_operands(call, grad.to(dtype), x, w, keywords, ctx.is_transposed)
            for_c = (grad if k.beta is None else grad * _scalar(k.beta)) if of_c else None
            found = for_x, for_w, for_c, _of_bias(call, grad) if of_bias else None, for_aux
        return None, *(None if one is None else fitted(one, *form) for one, form in zip(found, ctx.forms, strict=True))


def _of_operands(call: Call, grad: Any, x: Any, w: Any, keywords: Any, is_transposed: bool) -> tuple[Any, Any]:
    """x is None unless w needs a gradient, and the other way round."""
    channel, for_x = call.channel, None
    if call.kind == GATHER:
        if w is not None:
            for_x = run(prepare(Asked(SCATTER, sizes=call.sizes), channel, grad, w.mH, keywords)).d
        # Gathering again keeps only the shard between the passes, which is why x is sharded.
        x = x if x is None or channel.size == 1 else gathering.gather(channel, x, call.sizes)
    elif call.kind == SCATTER and call.axis == 0 and w is not None:
        for_x, _, grad = run(prepare(Asked(GATHER), channel, grad, w.mH, keywords), keep_gathered=True)
    elif call.kind == SCATTER:
        grad = gathering.gather(channel, grad.transpose(0, call.axis), call.sizes).transpose(0, call.axis)
    if for_x is None and w is not None:
        for_x = matmul(grad, w.mH, **keywords)
    if x is None:
        return for_x, None
    keywords = keywords | {"batch_invariant": False}  # only x's gradient has a row for each of x's
    # As a transposed weight is stored, so that its gradient needs no copy.
    return for_x, matmul(grad.T, x.conj(), **keywords).T if is_transposed else matmul(x.mH, grad, **keywords)


def _of_bias(call: Call, grad: Any) -> Any:
    sums = grad.sum(0, dtype=wide_type(grad.dtype))
    if call.kind != SCATTER:
        return sums
    if call.axis:
        return gathering.gather(call.channel, sums.unsqueeze(1), call.sizes).squeeze(1)
    return gathering.stack(call.channel, sums).sum(0)


def _taken_apart(operand: Any) -> tuple[Any, Any]:
    """Its data, scale and global scale, and the rest of a Quantized."""
    if not isinstance(operand, Quantized):
        return (operand, None, None), None
    return operand.stored[:3], (operand.stored.format, operand.stored.tiled, operand.transposed)


def _plain(arrays: Any, form: Any, dtype: Any) -> Any:
    if form is None:
        return arrays[0]
    return wrap(Stored._make((*arrays, *form[:2])), form[2]).dequantize(dtype)


def _scalar(value: Any) -> Any:
    return conjugate(value.reshape(()) if isinstance(value, torch.Tensor) else value)
