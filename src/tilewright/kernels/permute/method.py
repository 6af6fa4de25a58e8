"""The few compile-time choices of the permuting kernel, and its argument."""

import functools
from ctypes import c_int64, c_uint32, c_void_p
from typing import Any, NamedTuple

from tilewright.kernels import arguments
from tilewright.kernels.assembly import Constants, assemble
from tilewright.runtime.kernel import Kernel, struct

THREADS = 256
MAX_OUTER = 12  # axes along which one launch has several tiles
MAX_ROWS = 8
_MAX_LEVELS = 11  # a side has at most 4096 items, and so 12 axes


def array_fields(name: str, element: Any, count: int) -> dict[str, Any]:
    return {f"{name}[{index}]": element for index in range(count)}


_Offsets = struct("Offsets", **dict.fromkeys(("global", "shared"), c_uint32))
_Stride = struct("Stride", step=c_int64, last=c_int64)
_Side = struct(
    "Side",
    data=c_void_p,
    items=c_uint32,
    level_count=c_uint32,
    step=_Offsets,
    **array_fields("levels", struct("Level", reciprocal=c_uint32, step=_Offsets), _MAX_LEVELS),
    **array_fields("rows", struct("Row", **{"global": c_int64, "shared": c_uint32}), MAX_ROWS),
)
Params = struct(
    "Params",
    source=_Side,
    destination=_Side,
    outer_count=c_uint32,
    **array_fields("outer", struct("Outer", tiles=arguments.Divisor, source=_Stride, destination=_Stride), MAX_OUTER),
)


class Method(NamedTuple):
    element_bytes: int
    width: int  # elements in a piece, which is what one access moves. Over 1, squares of them are transposed.

    @property
    def piece_bytes(self) -> int:
        return self.element_bytes * self.width

    @property
    def pieces(self) -> int:
        """That a thread has in flight: 32 registers' worth."""
        return min(32, 128 // self.piece_bytes)

    @property
    def write_rows(self) -> int:
        """A thread locates 8 items, however small the pieces. More would take longer than moving them."""
        return self.pieces // 8

    @property
    def read_rows(self) -> int:
        return self.width if self.width > 1 else self.write_rows

    @property
    def shared_bytes(self) -> int:
        """A full tile, and padding."""
        return THREADS * self.pieces * self.piece_bytes + 4096


METHODS = [
    Method(element, width)
    for element in (1, 2, 4, 8, 16)
    for width in (8, 4, 2, 1)
    if width == 1 or 4 <= element * width <= 16
]


@functools.cache
def kernel(method: Method) -> Kernel:
    constants: Constants = {
        "PIECE_BYTES": method.piece_bytes,
        "WIDTH": method.width,
        "PIECES": method.pieces,
        "READ_ROWS": method.read_rows,
        "WRITE_ROWS": method.write_rows,
        "MAX_LEVELS": _MAX_LEVELS,
        "MAX_ROWS": MAX_ROWS,
        "MAX_OUTER": MAX_OUTER,
    }
    name = f"tilewright_permute_{method.width}x{method.element_bytes}"
    return assemble(name, "permute/permute.cu", constants, Params, threads=THREADS, shared_bytes=method.shared_bytes)
