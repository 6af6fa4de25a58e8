"""torch.ops.tilewright.matmul. A compiled graph holds only this call, so the kernel is chosen from the real sizes."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.flop_counter import register_flop_formula

from tilewright.errors import InvalidValueError
from tilewright.ops.pytorch import gradients, running
from tilewright.ops.pytorch.schema import SCHEMA, Inputs
from tilewright.ops.request import Request, understand
from tilewright.problem import dtypes
from tilewright.runtime.arrays.torch_tensors import outline


def request_of(x: Inputs) -> Request:
    """Needs only shapes, strides and types."""
    return understand({name: outline(tensor, name) for name, tensor in x.tensors.items()}, x.options)


def _kernel(*arguments: Any) -> Any:
    return running.compute(Inputs(*arguments))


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
_operator.register_autograd(running.backward, setup_context=gradients.save)
register_flop_formula(torch.ops.tilewright.matmul)(_flops)
MATMUL = torch.ops.tilewright.matmul.default
