"""torch tensors. Whatever would lose a gradient or a trace without a word is refused."""

from typing import Any

import torch
from torch.autograd import forward_ad

from tilewright.errors import InvalidTypeError, UnsupportedError
from tilewright.problem import dtypes
from tilewright.problem.view import Slot, View
from tilewright.runtime.arrays.kind import Allocator, Kind, Spec, element_type

# Private, but the code that torch's own compiler writes relies on them, and their public forms cost microseconds.
_raw_stream: Any = getattr(torch._C, "_cuda_getCurrentRawStream", None)
_current_gpu: Any = getattr(torch._C, "_cuda_getDevice", None)
_empty_on_current_gpu = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)
_autocasting = torch._C._is_any_autocast_enabled
_dispatch_modes = torch._C._len_torch_dispatch_stack
_Tensor = torch.Tensor


class TorchKind(Kind):
    name = "torch tensor"

    def read(self, array: Any, name: str) -> tuple[Any, int, Any]:
        if not isinstance(array, _Tensor):
            raise self.foreign(array, name)
        if (array.requires_grad and torch.is_grad_enabled()) or _in_special_mode():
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

    def read_operands(self, a: Any, b: Any) -> tuple[Any, int, int, Any]:
        """Ordinary GPU tensors take a short cut: every attribute that is read shows in the cost of a call."""
        dtype = a.dtype
        if (
            isinstance(b, _Tensor)
            and a.is_cuda
            and b.is_cuda
            and not ((a.requires_grad or b.requires_grad) and torch.is_grad_enabled())
            and not (_in_special_mode() or dtype.is_complex or a.is_neg() or b.is_neg())
        ):
            try:
                x, y = a.data_ptr(), b.data_ptr()
                if x and y:
                    places = a.get_device(), b.get_device(), x & 15, y & 15
                    return (a.shape, b.shape, a.stride(), b.stride(), dtype, b.dtype, places), x, y, None
            except RuntimeError:
                pass
        return super().read_operands(a, b)

    def spec(self, signature: Any, name: str) -> Spec:
        shape, strides, dtype, device, misalignment, null = signature
        if torch.jit.is_tracing():  # a traced shape equals no other, so every traced call comes this way
            raise UnsupportedError("torch.jit.trace would record this product as a constant: call it eagerly.")
        if device.type not in ("cpu", "cuda") or (device.type == "cuda" and torch.version.hip):
            raise UnsupportedError(f"{name} is on the {device} device, but must be on the CPU or an NVIDIA GPU.")
        if null and all(shape):
            raise _no_memory(name)
        gpu = device.index if device.type == "cuda" else None
        return Spec(tuple(shape), strides, element_type(dtype, name), gpu, misalignment)

    def on_host(self, array: Any) -> bool:
        return bool(array.is_cpu)

    def allocator(self, like: Any, shape: tuple[int, ...], dtype: str) -> Allocator:
        element = getattr(torch, dtypes.DTYPES[dtype].array_name)
        device, strides = like.device, View.packed(Slot.D, dtype, tuple(size or 1 for size in shape)).strides
        quick = _empty_on_current_gpu if like.is_cuda else None
        gpu = device.index

        def allocate() -> tuple[Any, int]:
            if quick and _current_gpu() == gpu:
                tensor = quick(shape, strides, element)
            else:
                tensor = torch.empty(shape, dtype=element, device=device)
            return tensor, tensor.data_ptr()

        return allocate

    stream = staticmethod(_raw_stream)

    def finish(self, result: Any, shape: tuple[int, ...], gpu: int | None, given: bool) -> Any:
        if given:  # so that autograd notices if it had saved the old values
            torch.autograd.graph.increment_version(result)
        return result


def _in_special_mode() -> Any:
    return forward_ad._current_level >= 0 or _autocasting() or _dispatch_modes()


def _refuse_lost_effects(tensor: Any, name: str) -> None:
    keys = torch._C._TorchDispatchModeKey
    if any(torch._C._get_dispatch_mode(key) is not None for key in (keys.PROXY, keys.FAKE, keys.FUNCTIONAL)):
        raise UnsupportedError("torch is tracing, as in make_fx, and cannot see this product: call it eagerly.")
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
