"""What the package needs from an array library."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from tilewright.errors import InvalidTypeError, InvalidValueError
from tilewright.problem import dtypes
from tilewright.problem.gemm import FULL_ALIGNMENT
from tilewright.problem.view import Slot, View
from tilewright.runtime.cuda.device import device
from tilewright.runtime.device import Device

# Makes a new row-major array, and returns it with its address.
Allocator = Callable[[], tuple[Any, int]]
WRITTEN = ("out", "out_imag", "amax_out", "aux_out", "bias_grad_out")


class Indirect(Exception):
    """The array's own library must see this call, to differentiate, cast or trace it."""


class Spec(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    dtype: str
    gpu: int | None  # the GPU's index, or None for the host's memory
    misalignment: int  # the address, modulo 16

    def view(self, slot: Slot, name: str) -> View:
        """A GPU faults on an element that straddles its alignment, and then the whole process loses that GPU."""
        if self.gpu is not None and self.misalignment % dtypes.itemsize(self.dtype):
            raise InvalidValueError(f"{name} does not start on a whole {self.dtype} element: pass a copy.")
        # A stride of 0 along an empty axis would pass for one matrix that is shared.
        strides = tuple(stride or int(not extent) for extent, stride in zip(self.shape, self.strides, strict=True))
        return View(slot, self.dtype, self.shape, strides, math.gcd(self.misalignment, FULL_ALIGNMENT))


def element_type(dtype: Any, name: str) -> str:
    try:
        return dtypes.canonical(dtype, dtypes.ARRAY_TYPES)
    except InvalidValueError:
        allowed = "int32 or int64" if name == "offsets" else f"one of: {', '.join(dtypes.DTYPES)}"
        raise InvalidTypeError(f"{name} is {dtype}, but must be {allowed}.") from None


class Kind(ABC):
    name: str
    finishes_new_results = False  # whether `finish` has anything to do for a result that is not the caller's `out`

    @abstractmethod
    def read(self, array: Any, name: str) -> tuple[Any, int, Any]:
        """The array's signature, its address, and whatever must stay alive while that address is used.

        This runs on every call. Arrays with equal signatures have the same Spec. One named in WRITTEN gets written.
        """

    def read_operands(self, a: Any, b: Any) -> tuple[Any, int, int, Any]:
        """`read` for both at once, with one key in the place of the two signatures. It reads them `unconjugated`."""
        (a_key, a_address, a_alive), (b_key, b_address, b_alive) = self.read(a, "a"), self.read(b, "b")
        return (a_key, b_key), a_address, b_address, (a_alive, b_alive)

    def unconjugated(self, array: Any) -> tuple[Any, bool]:
        """For a view that is conjugated lazily, which `read` would copy: the array beneath it, and True."""
        return array, False

    def read_scale(self, array: Any, name: str) -> tuple[Any, int, Any]:
        """`read` for a scale of an operand that has just been read."""
        return self.read(array, name)

    def spec(self, signature: Any, name: str) -> Spec:
        """Runs once for each new signature, so it is the place for checks that can wait."""
        return Spec(*signature)

    def on_host(self, array: Any) -> bool:
        return self.spec(self.read(array, "a scalar")[0], "a scalar").gpu is None

    @abstractmethod
    def allocator(self, like: Any, shape: tuple[int, ...], dtype: str) -> Allocator:
        """For results on the device of `like`, to which it keeps no reference."""

    def scratch_allocator(self, like: Any, size: int) -> Allocator:
        """For memory that may be dropped as soon as its launches are queued, even while a graph is captured."""
        return self.allocator(like, (size,), "int8")

    def constant(self, like: Any, value: float) -> Any:
        """An FP32 array with no axes, on the device of `like`."""
        if not hasattr(like, "__array_namespace__"):
            raise InvalidTypeError(f"{type(like).__name__} has no array API namespace: pass an array for {value}.")
        library = like.__array_namespace__()
        return library.full((), value, dtype=library.float32, device=like.device)

    def device(self, gpu: int) -> Device:
        return device(gpu)

    def stream(self, gpu: int) -> int:
        """The handle of the caller's current stream."""
        return 0

    def finish(self, result: Any, shape: tuple[int, ...], gpu: int | None, given: bool) -> Any:
        """What the caller gets, once the work is queued. `given` says that the result is the caller's `out`."""
        return result

    def foreign(self, array: Any, name: str) -> InvalidTypeError:
        if hasattr(array, "dequantize") and not hasattr(array, "__dlpack__"):
            advice = "pass a plain FP8 array, with out_scale" if name == "out" else "pass its .dequantize()"
            return InvalidTypeError(f"{name} is a {type(array).__name__}, but only a and b may be: {advice}.")
        if hasattr(array, "planes") and hasattr(array, "interleaved"):
            return InvalidTypeError(
                f"{name} is a Planar, which only goes with Planar operands: pass its .interleaved()."
            )
        if not hasattr(array, "shape") and not hasattr(array, "__dlpack__"):
            return InvalidTypeError(f"{name} is a {type(array).__name__}, but must be a {self.name}, as a is.")
        return InvalidTypeError(
            f"{name} is a {type(array).__module__}.{type(array).__name__}, but a is a {self.name}. All the arrays of "
            "a call must come from one library, which orders their streams: convert with its from_dlpack or asarray."
        )
