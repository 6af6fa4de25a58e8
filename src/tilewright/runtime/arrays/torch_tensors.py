"""torch tensors. Whatever would lose a gradient or a trace without a word is refused."""

import functools
from typing import Any

import torch
from torch.autograd import forward_ad

from tilewright.errors import InvalidTypeError, UnsupportedError
from tilewright.problem import dtypes
from tilewright.runtime.arrays.kind import Allocator, Kind, Spec

# Private, but torch's own compiler relies on both, and their public forms cost microseconds.
_raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
_autocasting = torch._C._is_any_autocast_enabled


class TorchKind(Kind):
    name = "torch tensor"

    def read(self, array: Any, name: str) -> tuple[Any, int, Any]:
        if not isinstance(array, torch.Tensor):
            raise self.foreign(array, name)
        if (array.requires_grad and torch.is_grad_enabled()) or forward_ad._current_level >= 0 or _autocasting():
            _refuse_lost_effects(array, name)
        dtype = array.dtype
        if array.is_neg() or (dtype.is_complex and array.is_conj()):
            if name == "out":
                raise UnsupportedError("out is a lazily negated or conjugated view, but must be a plain tensor.")
            array = array.resolve_conj().resolve_neg()
        try:
            address = array.data_ptr()
            return (array.shape, array.stride(), dtype, array.device, address & 15, not address), address, array
        except RuntimeError as error:
            raise _no_memory(name) from error

    def spec(self, signature: Any, name: str) -> Spec:
        shape, strides, dtype, device, misalignment, null = signature
        if torch.jit.is_tracing():  # a traced shape equals no other, so every traced call comes this way
            raise UnsupportedError("torch.jit.trace would record this product as a constant: call it eagerly.")
        if device.type not in ("cpu", "cuda") or (device.type == "cuda" and torch.version.hip):
            raise UnsupportedError(f"{name} is on the {device} device, but must be on the CPU or an NVIDIA GPU.")
        if null and all(shape):
            raise _no_memory(name)
        gpu = device.index if device.type == "cuda" else None
        return Spec(tuple(shape), strides, dtypes.canonical(dtype), gpu, misalignment)

    def allocator(self, like: Any, shape: tuple[int, ...], dtype: str) -> Allocator:
        element = getattr(torch, dtypes.DTYPES[dtype].array_name)
        # torch parses loose sizes faster than a tuple of them.
        empty = functools.partial(torch.empty, *(shape or [()]), dtype=element, device=like.device)
        return lambda: (tensor := empty(), tensor.data_ptr())

    def stream(self, gpu: int) -> int:
        return _raw_stream(gpu)  # type: ignore[misc,no-any-return]

    def finish(self, result: Any, shape: tuple[int, ...], gpu: int | None, given: bool) -> Any:
        if given:  # so that autograd notices if it had saved the old values
            torch.autograd.graph.increment_version(result)
        return result


def _refuse_lost_effects(tensor: Any, name: str) -> None:
    if (tensor.requires_grad and torch.is_grad_enabled()) or forward_ad.unpack_dual(tensor).tangent is not None:
        raise UnsupportedError(
            f"{name} needs a gradient, but this product has no autograd. "
            f"Call it under torch.no_grad() or torch.inference_mode(), or pass {name}.detach()."
        )
    place = tensor.device.type
    if name in ("a", "b") and place in ("cpu", "cuda") and torch.is_autocast_enabled(place):
        wanted = torch.get_autocast_dtype(place)
        if tensor.is_floating_point() and tensor.dtype not in (wanted, torch.float64):
            raise UnsupportedError(
                f"{name} is {tensor.dtype} under autocast to {wanted}, but this product does not cast its operands. "
                f"Pass {name}.to({wanted}), or call it outside autocast."
            )


def _no_memory(name: str) -> InvalidTypeError:
    return InvalidTypeError(
        f"{name} has no strided memory of its own, as with sparse, nested, fake, distributed and torch.func tensors. "
        "Pass a plain dense tensor."
    )


TORCH = TorchKind()
