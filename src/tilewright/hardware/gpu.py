"""The Gpu record and the catalogue of known ones."""

import functools
import tomllib
from dataclasses import dataclass
from importlib import resources
from typing import NamedTuple

from tilewright.errors import unknown

DEFAULT_GPU = "h100-sxm"


class Traits(NamedTuple):
    """What decides whether tuning done on one GPU holds on another. Product names play no part."""

    arch: str
    sms: int
    shared_bytes: int
    dram_gbs: float

    def matches(self, other: "Traits") -> bool:
        # Boards of one product differ a little in memory clock; different products differ by more than this.
        return self[:3] == other[:3] and abs(self.dram_gbs - other.dram_gbs) <= 0.08 * other.dram_gbs


@dataclass(frozen=True)
class Gpu:
    name: str
    arch: str  # the compiler's target
    sms: int
    clock_mhz: float  # the clock behind the tensor-core rate
    tensor_tflops: float  # dense, 16-bit operands, FP32 sums
    dram_gbs: float
    l2_bytes: int
    shared_bytes: int  # the most that one block may ask for

    @property
    def flops_per_sm_cycle(self) -> float:
        return self.tensor_tflops * 1e6 / (self.sms * self.clock_mhz)

    @property
    def traits(self) -> Traits:
        return Traits(self.arch, self.sms, self.shared_bytes, self.dram_gbs)


@functools.cache
def catalogue() -> dict[str, Gpu]:
    table = tomllib.loads(resources.files(__package__).joinpath("gpus.toml").read_text("utf-8"))
    return {
        name: Gpu(name, l2_bytes=row.pop("l2_mib") << 20, shared_bytes=row.pop("shared_kib") << 10, **row)
        for name, row in table.items()
    }


def named(name: str) -> Gpu:
    gpu = catalogue().get(str(name).strip().lower().replace("_", "-").replace(" ", "-"))
    if gpu is None:
        raise unknown("GPU", name, catalogue())
    return gpu
