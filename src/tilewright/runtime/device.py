"""The Device interface: all that plans and the tuner need from something that runs kernels."""

from collections.abc import Callable, Hashable, Sequence
from typing import Protocol

from tilewright.hardware import Gpu
from tilewright.runtime.kernel import Kernel, Launch

# Queues one launch: given the value of each slot, and a stream's handle.
Launcher = Callable[[Sequence[float], int], None]


class Compiler(Protocol):
    @property
    def version(self) -> str:
        """Such as "NVRTC 13.0". Raises CompileError where the compiler is not installed."""

    def compile(self, kernel: Kernel, arch: str) -> bytes:
        """A binary for `Device.bind`. Safe to call from many threads."""


class Timer(Protocol):
    """Times recorded sequences of launches on a stream of its own."""

    stream: int

    def record(self, queue: Callable[[], None]) -> object:
        """Capture what `queue` launches on `stream`, without running it. The handle lives until `clear`."""

    def replay(self, recordings: Sequence[object]) -> list[float]:
        """Run the recordings back to back, wait, and return each one's duration in microseconds."""

    def clear(self) -> None: ...


class Device(Hashable, Protocol):
    gpu: Gpu
    compiler: Compiler
    driver_version: str

    def bind(self, launch: Launch, binary: bytes) -> Launcher:
        """Do all the work of a launch that needs no addresses. The launcher may be called from any thread."""

    def allocate(self, size: int) -> int:
        """The address of `size` new bytes, aligned to 256."""

    def free(self, address: int) -> None: ...

    def fill(self, address: int, size: int, byte: int, stream: int) -> None: ...

    def read(self, address: int, size: int, stream: int) -> bytes:
        """Wait for the stream, then copy to the host."""

    def synchronize(self, stream: int) -> None: ...

    def timer(self) -> Timer: ...
