"""The grids and the arguments of the launches that make one permuted copy."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from tilewright.kernels import arguments
from tilewright.kernels.permute import realigning, tiles
from tilewright.kernels.permute.method import MAX_OUTER, kernel
from tilewright.kernels.permute.sides import Side, sides
from tilewright.kernels.permute.transfer import Axis, Part, Transfer, parts
from tilewright.problem.arithmetic import ceil_div
from tilewright.problem.view import View
from tilewright.runtime.kernel import Address, Launch

MAX_TILES = 2**31 - 1  # of one launch


class _Outer(NamedTuple):
    """An axis with several tiles along it. Its strides are in bytes."""

    axis: Axis
    length: int  # of a tile

    @property
    def tiles(self) -> int:
        return ceil_div(self.axis.extent, self.length)

    def offsets(self, index: int) -> tuple[int, int]:
        start = min(index * self.length, self.axis.extent - self.length)
        return start * self.axis.source, start * self.axis.destination

    @property
    def argument(self) -> dict[str, Any]:
        pairs = zip(self.offsets(1), self.offsets(self.tiles - 1), strict=True)
        source, destination = ({"step": step, "last": last} for step, last in pairs)
        return {"tiles": arguments.divisor(self.tiles), "source": source, "destination": destination}


def permute(source: View, destination: View, dependent: bool) -> list[Launch]:
    """Copies each element, and touches nothing between them. The two must not overlap, nor the destination itself."""
    assert (source.shape, source.itemsize) == (destination.shape, destination.itemsize)
    launches: list[Launch] = []
    for part in parts(source, destination) if source.size else ():
        realigned = realigning.launch(part, source, destination, dependent)
        launches += [realigned] if realigned else _in_boxes(part, source, destination, dependent)
    return launches


def _in_boxes(part: Part, source: View, destination: View, dependent: bool) -> Iterator[Launch]:
    transfer, start, end = part
    tile, *both = plan(transfer)
    read, written = (side.argument(transfer.method.piece_bytes) for side in both)
    for outer, from_start, from_end in _grids(_outer_axes(transfer, tile)):
        values = {
            "source": {"data": Address(source.slot, start + from_start), **read},
            "destination": {"data": Address(destination.slot, end + from_end), **written},
            "outer_count": len(outer),
            **{f"outer[{number}]": each.argument for number, each in enumerate(outer)},
        }
        yield Launch(kernel(transfer.method), math.prod(each.tiles for each in outer), values, dependent=dependent)


@functools.lru_cache(maxsize=1024)
def plan(transfer: Transfer) -> tuple[tiles.Tile, Side, Side]:
    return next((tile, *both) for tile in tiles.ranked(transfer) if (both := sides(transfer, tile)))


def _outer_axes(transfer: Transfer, tile: tiles.Tile) -> list[_Outer]:
    """Tiles that continue each other's runs come close in time, so that L2 joins the sectors that they share."""
    size = transfer.method.element_bytes
    outer = {
        number: _Outer(Axis(extent, read * size, written * size), tile[number])
        for number, (extent, read, written) in enumerate(transfer.axes)
        if tile[number] < extent
    }
    continuing = [*outer][:1] + [number for number in transfer.source_order if number in outer][:1]
    continuing.sort(key=lambda number: outer[number].tiles)
    return [outer[number] for number in dict.fromkeys([*continuing, *outer])]


def _grids(outer: list[_Outer]) -> Iterator[tuple[list[_Outer], int, int]]:
    """The axes that one launch walks, and where it starts on each side. The host walks any others."""
    count = min(len(outer), MAX_OUTER)
    while math.prod(each.tiles for each in outer[:count]) > MAX_TILES:
        count -= 1
    for offsets in itertools.product(*(map(each.offsets, range(each.tiles)) for each in outer[count:])):
        yield outer[:count], sum(start for start, _ in offsets), sum(end for _, end in offsets)
