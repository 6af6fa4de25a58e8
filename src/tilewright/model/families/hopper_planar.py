"""The Hopper planar family's candidates, which are counted and priced as the real family's are."""

import functools

from tilewright.hardware import Gpu
from tilewright.kernels.hopper.work import Work
from tilewright.kernels.planar.hopper import space
from tilewright.kernels.planar.hopper.config import HopperPlanarConfig
from tilewright.kernels.shape import LINE, Shape
from tilewright.kernels.table import Column, Table
from tilewright.model.families import hopper
from tilewright.model.terms import Times
from tilewright.problem import Problem

_HELD_STAGES = 2.5  # a K block's two, which are released a quarter of a block late
_FOR_EACH_PLANE = (
    *("staged_cycles", "box_cycles", "direct_cycles", "direct_unpaired_cycles", "bias_cycles", "addend_cycles"),
    *("handover_cycles_per_element", "repack_launch_us"),
)


def tables(problem: Problem, gpu: Gpu, core: bool) -> list[Table]:
    return _tables(gpu, not problem.batch_invariant, core)


@functools.cache
def _tables(gpu: Gpu, streams: bool, core: bool) -> list[Table]:
    configs = space.space(gpu, streams, core)
    return [Table(configs)] if configs else []


class _TwoOutputs(Shape):
    @property
    def output_bytes(self) -> Column:
        return 2 * super().output_bytes


def price(s: Shape, t: Table, gpu: Gpu, c: hopper.Constants, choose: bool) -> Times:
    """A step is one stage. There are twice as many as in a real product, and each keeps tensor cores twice as long."""
    steps = _TwoOutputs(*s)._replace(k=2 * s.k, tflops=s.tflops / 2)
    c = c._replace(**{name: 2 * getattr(c, name) for name in _FOR_EACH_PLANE})
    # Rows off 16 bytes are stored from registers, and not shifted.
    awkward = c.direct_cycles + (1 - s.d_paired) * c.direct_unpaired_cycles
    own = c._replace(held_stages=_HELD_STAGES, shifted_cycles=awkward, shifted_rolled_cycles=0, shifted_row_cycles=0)
    return hopper.price(steps, t, gpu, own, choose, _mainloop)


def _mainloop(s: Shape, t: Table, w: Work, gpu: Gpu, c: hopper.Constants) -> hopper.Mainloop:
    """A stage is written once. Each warpgroup reads its X and its Y twice."""
    lines = 3 * t["tile_rows"] + (1 + t["tile_rows"] / 32) * t["tile_cols"]
    cycles = lines * (LINE / c.shared_bytes_per_cycle)
    return hopper.Mainloop({"shared memory for both products": cycles})


PRICINGS = {HopperPlanarConfig: hopper.PRICING.borrowed(price=price)}
