"""The free choices of a planar Hopper kernel. It is a real one whose threads hold two planes of sums."""

import re
from collections.abc import Hashable
from dataclasses import dataclass

from tilewright.kernels.hopper.config import HopperConfig


@dataclass(frozen=True)
class HopperPlanarConfig(HopperConfig):
    """A stage holds one plane of each operand, so a K block takes two. `prefetch` counts stages too.

    >>> str(HopperPlanarConfig(128, 128, consumers=2, stages=6, cluster_rows=2, overlap="late"))
    'hopper-planar-128x128-wg2-stages6-cluster2x1-late'
    """

    PATTERN = re.compile(
        r"hopper-planar-(?P<tile_rows>\d{1,4})x(?P<tile_cols>\d{1,4})-wg(?P<consumers>\d)-stages(?P<stages>\d{1,3})"
        r"(?P<pingpong>-pingpong)?(?:-cluster(?P<cluster_rows>\d\d?)x(?P<cluster_cols>\d\d?))?(?P<direct>-direct)?"
        r"(?:-stream(?P<stream>\d{1,5}))?(?:-band(?P<band>\d{1,4}))?(?:-(?P<overlap>late|early))?"
        r"(?:-prefetch(?P<prefetch>\d\d?))?"
    )

    def _kernel_words(self) -> dict[str, bool]:
        return {word.replace("hopper", "hopper-planar"): present for word, present in super()._kernel_words().items()}

    @property
    def family(self) -> Hashable:
        return HopperPlanarConfig

    @property
    def lineage(self) -> tuple[Hashable, ...]:
        _, *rest = super().lineage
        return ("planar", self.stream > 0), *rest

    @property
    def accumulators(self) -> int:
        return 2 * super().accumulators

    @property
    def slot_bytes(self) -> int:
        return 2 * super().slot_bytes

    @property
    def step_cycles(self) -> float:
        """For each plane of the sums."""
        return 2 * super().step_cycles
