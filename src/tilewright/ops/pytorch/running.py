"""Runs the operator's inputs by the shortest way that hides nothing from torch.

torch's dispatcher and its generic autograd cost several times more than all the rest of a call, enough to leave a GPU
idle in eager training. So only tracers, modes and tensors with no values go through it.
"""

from typing import Any

import torch

from tilewright.ops.dispatch import Dispatcher
from tilewright.ops.pytorch import gradients
from tilewright.ops.pytorch.rival import Yielding
from tilewright.ops.pytorch.schema import TENSORS, Inputs
from tilewright.runtime.arrays.torch_tensors import TorchKind

IN_OPERATOR = TorchKind(in_operator=True)
_OURS, _EITHER = Dispatcher(kind=IN_OPERATOR), Yielding(kind=IN_OPERATOR)
_ORDINARY = (torch.Tensor, torch.nn.Parameter)


def run(x: Inputs) -> Any:
    if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() or torch.jit.is_tracing():
        return torch.ops.tilewright.matmul.default(*x)
    wants_gradient = False
    tensors: tuple[Any, ...] = x[:TENSORS]
    for tensor in tensors:
        if tensor is not None:
            if type(tensor) not in _ORDINARY or tensor.is_meta:
                return torch.ops.tilewright.matmul.default(*x)
            wants_gradient = wants_gradient or tensor.requires_grad
    return TilewrightMatmul.apply(*x) if wants_gradient and torch.is_grad_enabled() else compute(x)


def compute(x: Inputs) -> Any:
    alpha, beta = x.scalars
    plain = x.c is None and x.alpha_tensor is None and alpha == 1 and x.activation is None and x.out_dtype is None
    linear = x.bias is None or x.b.dim() == 2
    result = (_EITHER if x.yields and plain and linear else _OURS).run(
        x.a, x.b, x.c, alpha, beta, x.bias, None, x.options
    )
    return _in_torch(x.a, x.b, x.bias) if result is NotImplemented else result


def _in_torch(a: Any, b: Any, bias: Any) -> Any:
    with torch._C._DisableAutocast():
        result = a @ b if bias is None else torch.nn.functional.linear(a, b.T, bias.to(a.dtype))
        return result.contiguous().detach()  # a view could not be changed in place afterwards


def backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
    return gradients.of_inputs(ctx, grad, _under_vmap if _is_batched(grad) else run)


def _is_batched(tensor: Any) -> bool:
    functorch = torch._C._functorch
    return not torch.compiler.is_compiling() and bool(
        functorch.is_batchedtensor(tensor) or functorch.is_legacy_batchedtensor(tensor)
    )


def _under_vmap(x: Inputs) -> Any:
    """A vectorised Jacobian maps the backward pass over gradients that have no memory for a kernel to read."""
    return x.a @ x.b * x.scalars[0] if _is_batched(x.a) or _is_batched(x.b) else run(x)


class TilewrightMatmul(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        result = compute(Inputs(*inputs))
        gradients.save(ctx, inputs, result)
        return result

    backward = staticmethod(backward)
