"""The template arguments and run-time options that tell one CUTLASS GEMM from another."""

import re
from dataclasses import dataclass
from typing import Any

from tilewright.errors import InvalidValueError, unknown
from tilewright.problem.gemm import whole_number

_WORDS = {"schedule": ("cooperative", "pingpong", "multistage"), "raster_order": ("along_m", "along_n")}
_MOST = 4096
_TEXT = re.compile(
    r"cutlass-(?P<tile_m>\d{1,4})x(?P<tile_n>\d{1,4})x(?P<tile_k>\d{1,4})-stages(?P<stages>\d{1,4})-(?P<schedule>[a-z]+)"
    r"(?:-cluster(?P<cluster_m>\d{1,4})x(?P<cluster_n>\d{1,4}))?(?:-split(?P<split_k>\d{1,4}))?"
    r"(?:-(?P<raster_order>along_[mn]))?(?:-swizzle(?P<swizzle_size>\d{1,4}))?"
)


@dataclass(frozen=True)
class CutlassConfig:
    """The schedule is one of CUTLASS 3's warp-specialised ones, or "multistage" for a CUTLASS 2 kernel.

    >>> str(CutlassConfig(128, 256, 64, stages=4, cluster_m=2))
    'cutlass-128x256x64-stages4-cooperative-cluster2x1-along_m'
    """

    tile_m: int
    tile_n: int
    tile_k: int
    stages: int
    schedule: str = "cooperative"
    cluster_m: int = 1
    cluster_n: int = 1
    split_k: int = 1  # slices, whose FP32 sums a second kernel adds up
    raster_order: str = "along_m"
    swizzle_size: int = 1

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name not in _WORDS:
                vars(self)[name] = whole_number(name, value, least=1)
                if value > _MOST:
                    raise InvalidValueError(f"{name} is {value}, but must be at most {_MOST}.")
            elif value not in _WORDS[name]:
                raise unknown(name, value, _WORDS[name])

    @classmethod
    def parse(cls, text: str) -> "CutlassConfig":
        if not (match := _TEXT.fullmatch(text.strip())):
            raise InvalidValueError(f"{text!r} is not a CUTLASS config. One looks like '{cls(128, 256, 64, 4)}'.")
        values: dict[str, Any] = {name: v if name in _WORDS else int(v) for name, v in match.groupdict().items() if v}
        return cls(**values)

    def __str__(self) -> str:
        return (
            f"cutlass-{self.tile_m}x{self.tile_n}x{self.tile_k}-stages{self.stages}-{self.schedule}"
            + f"-cluster{self.cluster_m}x{self.cluster_n}" * (self.cluster_m * self.cluster_n > 1)
            + f"-split{self.split_k}" * (self.split_k > 1)
            + f"-{self.raster_order}"
            + f"-swizzle{self.swizzle_size}" * (self.swizzle_size > 1)
        )

    @property
    def specialised(self) -> bool:
        return self.schedule != "multistage"

    @property
    def warps(self) -> int:
        """That multiply one tile. Those of a multistage kernel take 64 x 64 each, where the tile is large enough."""
        if self.specialised:
            return 8 if self.schedule == "cooperative" else 4
        return max(4, self.tile_m * self.tile_n // 4096)

    def stage_bytes(self, itemsize: int) -> int:
        return (self.tile_m + self.tile_n) * self.tile_k * itemsize
