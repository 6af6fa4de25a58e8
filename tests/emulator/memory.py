"""A device's global memory: the parts of the host's that its kernels may touch."""

import weakref
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from tilewright.errors import DeviceError

ALIGNMENT = 256
POISON = 0xFF  # a NaN in every floating-point type


class Region(NamedTuple):
    begin: int
    end: int
    writable: bool


def poisoned(size: int) -> NDArray[np.uint8]:
    """New aligned bytes. They have a margin on both sides, so that an overrun does not land in another allocation."""
    padded = np.full(size + 3 * ALIGNMENT, POISON, np.uint8)
    return padded[ALIGNMENT + -padded.ctypes.data % ALIGNMENT :][:size]


class Memory:
    def __init__(self) -> None:
        self._regions: dict[object, Region] = {}

    @property
    def regions(self) -> list[Region]:
        """Newest first, which is where a search most often ends."""
        return list(self._regions.copy().values())[::-1]

    def register(self, array: NDArray[Any], owner: object) -> None:
        """All that the array spans is valid for as long as `owner` lives."""
        if array.size:
            key = object()
            self._regions[key] = Region(*byte_bounds(array), array.flags.writeable)
            weakref.finalize(owner, self._regions.pop, key)

    def check(self, address: int, size: int, *, write: bool) -> None:
        if size and not any(
            begin <= address and address + size <= end and (writable or not write)
            for begin, end, writable in self.regions
        ):
            action = "write" if write else "read"
            raise DeviceError(f"a {action} of {size} bytes at {address:#x} is out of bounds of the device's memory.")
