"""The meta-parameters that Triton matmuls have in common."""

import re
from dataclasses import dataclass, replace
from typing import Any

from tilewright.errors import InvalidTypeError, InvalidValueError
from tilewright.problem.gemm import whole_number

_TEXT = re.compile(
    r"triton-(?P<block_m>\d{1,5})x(?P<block_n>\d{1,5})x(?P<block_k>\d{1,5})-warps(?P<num_warps>\d\d?)"
    r"-stages(?P<num_stages>\d\d?)(?:-group(?P<group_m>\d{1,13}))?(?:-split(?P<split_k>\d{1,13}))?"
    r"(?P<persistent>-persistent)?(?P<tma>-tma)?"
)
_MOST = {"block_m": 1 << 16, "block_n": 1 << 16, "block_k": 1 << 16, "num_warps": 64, "num_stages": 64}


@dataclass(frozen=True)
class TritonConfig:
    """One program computes a `block_m` x `block_n` tile of D, `block_k` at a time.

    >>> str(TritonConfig(block_m=128, block_n=256, block_k=64, num_warps=8, num_stages=3, tma=True))
    'triton-128x256x64-warps8-stages3-tma'
    """

    block_m: int
    block_n: int
    block_k: int
    num_warps: int = 4
    num_stages: int = 3
    group_m: int = 8  # rows of tiles that are walked together, column by column
    split_k: int = 1  # programs that share a tile's K range
    persistent: bool = False  # one program for each SM, which loops over tiles
    tma: bool = False  # loads and stores go through tensor descriptors

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name not in ("persistent", "tma"):
                vars(self)[name] = whole_number(name, value, least=0 if name == "num_stages" else 1)
                if name in _MOST and value > _MOST[name]:
                    raise InvalidValueError(f"{name} is {value}, but must be at most {_MOST[name]}.")
            elif value in (True, False):
                vars(self)[name] = bool(value)
            else:
                raise InvalidTypeError(f"{name} is {value!r}, but must be True or False.")

    @classmethod
    def parse(cls, text: str) -> "TritonConfig":
        if not (match := _TEXT.fullmatch(text.strip())):
            raise InvalidValueError(f"{text!r} is not a Triton config. One looks like '{cls(128, 128, 64)}'.")
        values: dict[str, Any] = {name: v[0] == "-" or int(v) for name, v in match.groupdict().items() if v}
        return cls(**values)

    @property
    def compiled(self) -> "TritonConfig":
        """Equal for all configs that share the binaries of the typical kernel."""
        return replace(self, group_m=8, split_k=min(self.split_k, 2))

    @property
    def fills_groups(self) -> bool:
        """Whether it is large enough for instructions that take four warps together, such as Hopper's wgmma."""
        return self.block_m >= 64 and self.num_warps >= 4

    def __str__(self) -> str:
        return (
            f"triton-{self.block_m}x{self.block_n}x{self.block_k}-warps{self.num_warps}-stages{self.num_stages}"
            + f"-group{self.group_m}" * (self.group_m != 8)
            + f"-split{self.split_k}" * (self.split_k != 1)
            + "-persistent" * self.persistent
            + "-tma" * self.tma
        )
