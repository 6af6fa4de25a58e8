"""The free choices of a CUDA-core kernel, and what follows from them."""

import re
from collections.abc import Hashable
from dataclasses import dataclass

from tilewright.kernels.config import Config
from tilewright.problem.arithmetic import round_up

THREADS = 256


@dataclass(frozen=True)
class SimtConfig(Config):
    """
    >>> str(SimtConfig(4, 1, depth=8, lanes=32, stream=264))
    'simt-4x1x8-lanes32-stream264'
    """

    PATTERN = re.compile(
        r"simt-(?P<rows>\d\d?)x(?P<cols>\d\d?)x(?P<depth>\d\d?)(?:-lanes(?P<lanes>\d\d?))?(?:-warps(?P<warps>\d\d?))?"
        r"(?:-stream(?P<stream>\d{1,5}))?(?:-(?P<overlap>late))?"
    )

    rows: int  # of the cell of outputs that a thread sums
    cols: int
    depth: int  # values of K that a thread has in flight
    lanes: int = 1  # neighbouring threads that share a cell
    warps: int = 1  # that share a cell

    def _kernel_words(self) -> dict[str, bool]:
        return {
            f"simt-{self.rows}x{self.cols}x{self.depth}": True,
            f"lanes{self.lanes}": self.lanes != 1,
            f"warps{self.warps}": self.warps != 1,
        }

    @property
    def tile(self) -> tuple[int, int]:
        return self.rows, self.cols

    @property
    def lineage(self) -> tuple[Hashable, ...]:
        return "simt", (self.lanes, self.warps), (self.rows, self.cols, self.depth)

    @property
    def ways(self) -> int:
        """Threads that share a cell."""
        return self.lanes * self.warps

    @property
    def cells(self) -> int:
        """Of one block."""
        return THREADS // self.ways

    @property
    def slot_bytes(self) -> int:
        """Of one block's sums."""
        return self.cells * self.rows * self.cols * 4

    @property
    def registers(self) -> int:
        """A generous count of what a thread needs: sums, loads in flight, pointers and the rest."""
        return self.rows * self.cols + (self.depth + 2) * (self.rows + self.cols) + 24

    @property
    def blocks_per_sm(self) -> int:
        return 65536 // (THREADS * round_up(self.registers, 8))
