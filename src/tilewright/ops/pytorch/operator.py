"""torch.ops.tilewright.matmul. A compiled graph holds only this call, so the kernel is chosen from the real sizes."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.flop_counter import register_flop_formula

from tilewright.errors import InvalidValueError
from tilewright.ops.dispatch import Dispatcher
from tilewright.ops.pytorch import gradients
from tilewright.ops.pytorch.rival import Yielding
from tilewright.ops.pytorch.schema import SCHEMA, Inputs
from tilewright.ops.request import Request, understand
from tilewright.problem import dtypes
from tilewright.runtime.arrays.torch_tensors import TorchKind, outline

IN_OPERATOR = TorchKind(in_operator=True)
_OURS, _EITHER = Dispatcher(kind=IN_OPERATOR), Yielding(kind=IN_OPERATOR)


def request_of(x: Inputs) -> Request:
    """Needs only shapes, strides and types."""
    return understand({name: outline(tensor, name) for name, tensor in x.tensors.items()}, x.options)


def _kernel(*arguments: Any) -> Any:
    x = Inputs(*arguments)
    alpha, beta = x.scalars
    plain = x.c is None and x.alpha_tensor is None and alpha == 1 and x.activation is None and x.out_dtype is None
    result = (_EITHER if x.yields and plain else _OURS).run(x.a, x.b, x.c, alpha, beta, x.bias, None, x.options)
    if result is not NotImplemented:
        return result
    with torch._C._DisableAutocast():
        bias = None if x.bias is None else x.bias.to(x.a.dtype)
        if x.b.dim() == 2:
            return torch.nn.functional.linear(x.a, x.b.T, bias).contiguous()
        return (x.a @ x.b if bias is None else x.a @ x.b + bias).contiguous()


def _fake(*arguments: Any) -> Any:
    """Symbolic sizes are checked when they are real, since a check here would fix them."""
    x = Inputs(*arguments)
    a, b = x.a, x.b
    for name, tensor in x.tensors.items():
        if tensor.device != a.device and not (name in ("alpha", "beta") and tensor.is_cpu):
            raise InvalidValueError(f"a is on {a.device} and {name} is on {tensor.device}: move them together.")
    if all(type(n) is int for t in x.tensors.values() for n in (*t.shape, *t.stride(), t.storage_offset())):
        shape = request_of(x).shape
    else:
        columns = b.shape[-1:] if b.dim() > 1 else ()
        shape = (*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns)
    result = dtypes.DTYPES[dtypes.DTYPES[dtypes.canonical(a.dtype)].result]
    return a.new_empty(shape, dtype=x.out_dtype or getattr(torch, result.array_name))


def _flops(a_shape: Sequence[int], *_: Any, out_shape: Sequence[int], **__: Any) -> int:
    return 2 * math.prod(out_shape) * a_shape[-1]


_operator = torch.library.custom_op("tilewright::matmul", _kernel, mutates_args=(), schema=SCHEMA)
_operator.register_fake(_fake)
_operator.register_autograd(gradients.backward, setup_context=gradients.save)
register_flop_formula(torch.ops.tilewright.matmul)(_flops)
MATMUL = torch.ops.tilewright.matmul.default
