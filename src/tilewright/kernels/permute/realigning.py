"""Launches for long rows that start anywhere, which permute.cu would move a few bytes at a time."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from ctypes import c_int32, c_int64, c_uint32, c_void_p
from typing import Any, NamedTuple

from tilewright.kernels import arguments
from tilewright.kernels.assembly import Constants, assemble
from tilewright.kernels.permute.method import THREADS, array_fields
from tilewright.kernels.permute.transfer import Axis, Part, Transfer
from tilewright.problem.arithmetic import ceil_div
from tilewright.problem.view import View
from tilewright.runtime.kernel import Address, Kernel, Launch, struct

ELEMENTS = {1: "u8", 2: "u16", 4: "u32"}  # by their bytes. Wider ones need no help
_TILE_ROWS, _TILE_COLS = 128, {1: 128, 2: 128, 4: 64}  # of skew.cu
_SECTOR = 32  # bytes
_MOST = 2**30  # of any count
_MAX_AXES = 14
# Below these, permute.cu is the faster, since its tiles shrink and join short axes.
_LEAST_BYTES = 4 << 20
_LEAST_ROW_BYTES = 256  # for shift.cu
_LEAST_ROWS = {1: 256, 2: 160, 4: 160}  # for skew.cu, which writes both ends of each run by single elements
# Of its tiles, by the method that permute.cu would use. Against the others it loses on the whole.
_LEAST_FILL = {(1, 1): 0.4, (2, 1): 0.45, (2, 2): 0.55, (2, 4): 0.8, (4, 1): 0.55, (4, 2): 0.8}
_WIDEST_JOINED = 4  # bytes in that method's piece. With wider ones, it moves short axes about as fast as a copy

_Axis = struct("Axis", extent=arguments.Divisor, source=c_int64, destination=c_int64)
_Arrays = struct(
    "Arrays",
    first=struct("Place", **dict.fromkeys(("from", "to"), c_void_p)),
    end=c_void_p,
    axis_count=c_uint32,
    **array_fields("axes", _Axis, _MAX_AXES),
)
_ShiftParams = struct("Params", arrays=_Arrays, row_units=arguments.Divisor, units=c_uint32, length=c_int32)
_SkewParams = struct(
    "Params",
    arrays=_Arrays,
    **dict.fromkeys(("first_col_axis", "first_outer_axis"), c_uint32),
    **dict.fromkeys(("rows", "cols"), c_int32),
    **dict.fromkeys(("down", "across"), arguments.Divisor),
)


class _Plan(NamedTuple):
    kernel: Kernel
    blocks: int
    values: dict[str, Any]
    axes: Sequence[Axis]  # those that it locates places along


class _Run(NamedTuple):
    """Axes that are contiguous together on one side."""

    numbers: tuple[int, ...]
    length: int


def launch(part: Part, source: View, destination: View, dependent: bool) -> Launch | None:
    """None where permute.cu does better."""
    transfer = part.transfer
    size, axes, dense = transfer.method.element_bytes, transfer.axes, transfer.source_order[0]
    extents = [axis.extent for axis in axes]
    if size not in ELEMENTS or (axes[0].destination, axes[dense].source) != (1, 1):
        return None
    if math.prod(extents) * size < _LEAST_BYTES or max(extents) > _MOST:
        return None
    plan = _skewing(transfer) if dense else _shifting(transfer)
    if plan is None or len(plan.axes) > _MAX_AXES:
        return None
    arrays: dict[str, Any] = {
        "first": {"from": Address(source.slot, part.source), "to": Address(destination.slot, part.destination)},
        "end": Address(source.slot, source.span[1]),
        "axis_count": len(plan.axes),
    }
    for number, (extent, read, written) in enumerate(plan.axes):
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


def _skewing(transfer: Transfer) -> _Plan | None:
    """Its rows and columns are the runs of axes that fill its tiles best."""
    (size, width), axes = transfer

    def tiles(rows: _Run, cols: _Run) -> tuple[int, int]:
        return ceil_div(rows.length + _SECTOR // size - 1, _TILE_ROWS), ceil_div(cols.length, _TILE_COLS[size])

    def fill(runs: tuple[_Run, _Run]) -> float:
        return runs[0].length * runs[1].length / (math.prod(tiles(*runs)) * _TILE_ROWS * _TILE_COLS[size])

    written = _runs([(number, axis.extent, axis.destination) for number, axis in enumerate(axes)])
    read = _runs([(number, *axes[number][:2]) for number in transfer.source_order])
    apart = [runs for runs in itertools.product(written, read) if not {*runs[0].numbers} & {*runs[1].numbers}]
    allowed = apart if size * width <= _WIDEST_JOINED else apart[:1]
    if not (long_enough := [runs for runs in allowed if runs[0].length >= _LEAST_ROWS[size]]):
        return None
    rows, cols = best = max(long_enough, key=fill)
    (down, across), inner = tiles(rows, cols), rows.numbers + cols.numbers
    outer = [axis for number, axis in enumerate(axes) if number not in inner]
    blocks = down * across * math.prod(axis.extent for axis in outer)
    if fill(best) < _LEAST_FILL.get(transfer.method, math.inf) or blocks > _MOST:
        return None
    values = {
        "first_col_axis": len(rows.numbers),
        "first_outer_axis": len(inner),
        "rows": rows.length,
        "cols": cols.length,
        "down": arguments.divisor(down),
        "across": arguments.divisor(across),
    }
    return _Plan(skew_kernel(size), blocks, values, [*(axes[number] for number in inner), *outer])


def _runs(axes: Sequence[tuple[int, int, int]]) -> Iterator[_Run]:
    """Ever longer, from each axis's number, extent and stride, in the order of one side."""
    run = _Run((), 1)
    for number, extent, stride in axes:
        if stride != run.length or run.length * extent > _MOST:
            return
        yield (run := _Run((*run.numbers, number), run.length * extent))


@functools.cache
def shift_kernel(size: int) -> Kernel:
    return assemble(f"tilewright_shift_{size}", "permute/shift.cu", _constants(size), _ShiftParams, threads=THREADS)


@functools.cache
def skew_kernel(size: int) -> Kernel:
    cols, halo = _TILE_COLS[size], _SECTOR // size
    constants = {**_constants(size), "TILE_ROWS": _TILE_ROWS, "TILE_COLS": cols, "HALO": halo}
    tile, lists = (halo + _TILE_ROWS) * ((cols + 1) * size + 16), (halo + _TILE_ROWS) * 2 + cols * 8
    name = f"tilewright_skew_{size}"
    return assemble(name, "permute/skew.cu", constants, _SkewParams, threads=THREADS, shared_bytes=tile + lists)


def _constants(size: int) -> Constants:
    return {"Element": ELEMENTS[size], "MAX_AXES": _MAX_AXES}
