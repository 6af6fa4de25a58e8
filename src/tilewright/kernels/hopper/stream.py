"""Stream-K's plan for the last wave of cells, which StreamScheduler follows. It works on numbers or on columns.

Each cell's K is cut into a head, whose cluster finishes the cell, and middles for other clusters. Where clusters are
left over, but too few for another middle of every cell, they become helpers, and do a short tail of several cells each.
The plan fixes the order of summation, so it rests on these rough rates, and not on a calibration.
"""

from typing import Any, NamedTuple

import numpy as np

_BYTES_PER_CYCLE = 40  # of sums, between one SM and L2
_SIGNAL_CYCLES = 1500  # from a partner's last store to the finisher's first load
_LEAST_STEP_CYCLES = 250


class Plan(NamedTuple):
    """Lengths are in K blocks."""

    whole_turns: Any  # waves before the last
    cells: Any  # in the last
    middles: Any  # of each cell
    helpers: Any
    head: Any
    tail: Any

    @property
    def partners(self) -> Any:
        """Clusters that hand sums to each finisher."""
        return self.middles + (self.helpers > 0)

    @property
    def busy(self) -> Any:
        """Clusters that work in the last wave."""
        return self.cells * (self.middles + 1) + self.helpers


def plan(cells: Any, clusters: Any, k_blocks: Any, tile_elements: Any, split: Any) -> Plan:
    """A cluster that splits K can finish only one cell, so with more cells than clusters, each simply gets its own."""
    whole_turns = np.where(split > 1, 0, np.ceil(cells / clusters) - 1)
    last = np.clip(cells - whole_turns * clusters, 1, cells)  # where floats can no longer count the cells
    # In K blocks, of which a cluster does `split` in one step.
    block_cycles = np.maximum(tile_elements / 32, _LEAST_STEP_CYCLES) / split
    move, signal = 4 * tile_elements / _BYTES_PER_CYCLE / block_cycles, _SIGNAL_CYCLES / block_cycles

    # More pieces shorten the head, but the finisher reads their sums one after another.
    room = np.floor(clusters / last)
    worthwhile = np.minimum(np.round(np.sqrt(k_blocks / move)), np.floor(k_blocks / (move + signal + split + 1)))
    pieces = np.maximum(1, np.minimum(room, worthwhile))
    # The head is the longest, so that the others' sums have arrived when it ends.
    shared = k_blocks + (pieces - 1) * (move + signal)

    tails_each = np.ceil(last / np.maximum(clusters - pieces * last, 1))
    tail = np.floor((shared - pieces * (signal + tails_each * move)) / (pieces * tails_each + 1))
    helped = (pieces == room) & (clusters > pieces * last) & (tail >= np.maximum(split, pieces * move + 1))
    tail = np.where(helped, tail, 0)
    head = np.minimum(np.ceil((shared - tail) / pieces), k_blocks - tail - (pieces - 1) * split)
    return Plan(whole_turns, last, pieces - 1, np.where(helped, np.ceil(last / tails_each), 0), head, tail)
