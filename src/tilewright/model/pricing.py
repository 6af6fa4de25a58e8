"""Each family's way from a problem to times: count its work, price it, and settle the launch's arguments."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tilewright.hardware import Gpu
from tilewright.kernels import Config
from tilewright.kernels.hopper import work as hopper_work
from tilewright.kernels.hopper.config import HopperConfig
from tilewright.kernels.simt import work as simt_work
from tilewright.kernels.simt.config import SimtConfig
from tilewright.kernels.table import Table
from tilewright.model import hopper, simt
from tilewright.model.constants import Constants
from tilewright.model.terms import Times
from tilewright.problem import Problem


class Pricing(NamedTuple):
    count_work: Callable[[Problem, Table, Gpu], Any]
    price: Callable[[Table, Any, Gpu, Constants], Times]
    settle: Callable[[Any, Any, Times, int, Gpu], Config]  # given a config's place in the priced table


_PRICINGS: dict[type[Config], Pricing] = {
    HopperConfig: Pricing(hopper_work.count, hopper.price, hopper.settle),
    SimtConfig: Pricing(simt_work.count, simt.price, simt.settle),
}


def pricing_of(table: Table) -> Pricing:
    return _PRICINGS[type(table.configs[0])]
