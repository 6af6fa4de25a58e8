"""Launches for long rows that start anywhere, which permute.cu would move a few bytes at a time."""

import functools
import math
from collections.abc import Sequence
from ctypes import c_int32, c_int64, c_uint32, c_void_p
from typing import Any, NamedTuple

from tilewright.kernels import arguments
from tilewright.kernels.assembly import Constants, assemble
from tilewright.kernels.permute.method import MAX_OUTER, THREADS, array_fields
from tilewright.kernels.permute.transfer import Axis, Part, Transfer
from tilewright.problem.arithmetic import ceil_div
from tilewright.problem.view import View
from tilewright.runtime.kernel import Address, Kernel, Launch, struct

ELEMENTS = {1: "u8", 2: "u16", 4: "u32"}  # by their bytes. Wider ones need no help
_TILE_ROWS, _TILE_COLS = 128, {1: 128, 2: 128, 4: 64}  # of skew.cu
_SECTOR = 32  # bytes
_MOST = 2**30  # of any count
# Below these, permute.cu is the faster, since its tiles shrink and join short axes.
_LEAST_BYTES = 4 << 20
_LEAST_ROW_BYTES = 256  # for shift.cu
_LEAST_FILL = {1: 0.4, 2: 0.5, 4: 0.55, 8: 0.8}  # of skew.cu's tiles, by the bytes in a piece of permute.cu's

_Axis = struct("Axis", extent=arguments.Divisor, source=c_int64, destination=c_int64)
_Arrays = struct(
    "Arrays",
    **dict.fromkeys(("source", "end", "destination"), c_void_p),
    axis_count=c_uint32,
    **array_fields("axes", _Axis, MAX_OUTER),
)
_ShiftParams = struct("Params", arrays=_Arrays, row_units=arguments.Divisor, units=c_uint32, length=c_int32)
_SkewParams = struct(
    "Params",
    arrays=_Arrays,
    **dict.fromkeys(("source_pitch", "destination_pitch"), c_int64),
    **dict.fromkeys(("rows", "cols"), c_int32),
    **dict.fromkeys(("down", "across"), arguments.Divisor),
)


class _Plan(NamedTuple):
    kernel: Kernel
    blocks: int
    values: dict[str, Any]
    outer: Sequence[Axis]


def launch(part: Part, source: View, destination: View, dependent: bool) -> Launch | None:
    """None where permute.cu does better."""
    transfer = part.transfer
    size, axes, dense = transfer.method.element_bytes, transfer.axes, transfer.source_order[0]
    extents = [axis.extent for axis in axes]
    if size not in ELEMENTS or (axes[0].destination, axes[dense].source) != (1, 1):
        return None
    if math.prod(extents) * size < _LEAST_BYTES or max(extents) > _MOST:
        return None
    plan = _skewing(transfer, dense) if dense else _shifting(transfer)
    if plan is None or len(plan.outer) > MAX_OUTER:
        return None
    arrays: dict[str, Any] = {
        "source": Address(source.slot, part.source),
        "end": Address(source.slot, source.span[1]),
        "destination": Address(destination.slot, part.destination),
        "axis_count": len(plan.outer),
    }
    for number, (extent, read, written) in enumerate(plan.outer):
        strides = {"source": read * size, "destination": written * size}
        arrays[f"axes[{number}]"] = {"extent": arguments.divisor(extent), **strides}
    return Launch(plan.kernel, plan.blocks, {"arrays": arrays, **plan.values}, dependent=dependent)


def _shifting(transfer: Transfer) -> _Plan | None:
    size, ((length, _, _), *outer) = transfer.method.element_bytes, transfer.axes
    row_units = ceil_div((length - 1) * size, 16) + 1
    units = row_units * math.prod(axis.extent for axis in outer)
    if length * size < _LEAST_ROW_BYTES or units > _MOST:
        return None
    values = {"row_units": arguments.divisor(row_units), "units": units, "length": length}
    return _Plan(shift_kernel(size), ceil_div(units, THREADS), values, outer)


def _skewing(transfer: Transfer, dense: int) -> _Plan | None:
    """`dense` numbers the source's contiguous axis."""
    (size, width), axes = transfer
    (rows, source_pitch, _), (cols, _, destination_pitch) = axes[0], axes[dense]
    outer = [*axes[1:dense], *axes[dense + 1 :]]
    down, across = ceil_div(rows + _SECTOR // size - 1, _TILE_ROWS), ceil_div(cols, _TILE_COLS[size])
    blocks = down * across * math.prod(axis.extent for axis in outer)
    fill = rows * cols / (down * _TILE_ROWS * across * _TILE_COLS[size])
    if fill < _LEAST_FILL.get(size * width, math.inf) or blocks > _MOST:
        return None
    values = {"source_pitch": source_pitch * size, "destination_pitch": destination_pitch * size}
    counts = {"rows": rows, "cols": cols, "down": arguments.divisor(down), "across": arguments.divisor(across)}
    return _Plan(skew_kernel(size), blocks, values | counts, outer)


@functools.cache
def shift_kernel(size: int) -> Kernel:
    return assemble(f"tilewright_shift_{size}", "permute/shift.cu", _constants(size), _ShiftParams, threads=THREADS)


@functools.cache
def skew_kernel(size: int) -> Kernel:
    cols, halo = _TILE_COLS[size], _SECTOR // size
    constants = {**_constants(size), "TILE_ROWS": _TILE_ROWS, "TILE_COLS": cols, "HALO": halo}
    name, room = f"tilewright_skew_{size}", (halo + _TILE_ROWS) * ((cols + 1) * size + 16)
    return assemble(name, "permute/skew.cu", constants, _SkewParams, threads=THREADS, shared_bytes=room)


def _constants(size: int) -> Constants:
    return {"Element": ELEMENTS[size], "MAX_OUTER": MAX_OUTER}
