"""The portable complex family's candidates, which are counted and priced as the real family's are."""

import functools

import numpy as np

from tilewright.hardware import Gpu
from tilewright.kernels.planar.portable import rules, space
from tilewright.kernels.planar.portable.config import PortableComplexConfig
from tilewright.kernels.portable.config import resident_blocks
from tilewright.kernels.shape import Shape
from tilewright.kernels.table import Table
from tilewright.model.families import portable
from tilewright.model.terms import Times
from tilewright.problem import Problem

# Complex FMAs read two operands from one bank of registers more often than real ones do, and interleaved parts, which
# always lie in different banks, leave the compiler least choice. These were counted in the SASS.
_BANK_LOSS, _INTERLEAVED_BANK_LOSS = 0.07, 0.15
_LONE_FP64_LOSS = 0.08  # of a block that has its SM to itself, as timed on an H100


def tables(problem: Problem, gpu: Gpu, core: bool) -> list[Table]:
    method = rules.method_for(problem, gpu.traits)
    return _tables(gpu, method, not problem.planar, not problem.batch_invariant, core)


@functools.cache
def _tables(gpu: Gpu, method: str, interleaved: bool, streams: bool, core: bool) -> list[Table]:
    configs = space.space(method, interleaved, streams, gpu.traits, core)
    return [Table(configs)] if configs else []


def price(s: Shape, t: Table, gpu: Gpu, c: portable.Constants, choose: bool) -> Times:
    """The configs count the bits and the products of both parts, but a planar Shape has the bytes of one."""
    planes = 2 - t["interleaved"]
    whole = s._replace(a_bytes=planes * s.a_bytes, b_bytes=planes * s.b_bytes, out_itemsize=planes * s.out_itemsize)
    alone = resident_blocks(t["blocks_by_registers"], t["shared_bytes"], gpu.traits) == 1
    own = c._replace(
        fp64_efficiency=c.fp64_efficiency / (1 + alone * _LONE_FP64_LOSS),
        repack_launch_us=planes * c.repack_launch_us,
        fma_efficiency=c.fma_efficiency / (1 + np.where(t["interleaved"], _INTERLEAVED_BANK_LOSS, _BANK_LOSS)),
        copy_cycles=c.copy_cycles / (1 + t["interleaved"] * t["mainloop.by_fma"]),  # both parts at once
        **{name: 2 * getattr(c, name) for name in ("rounding_cycles", "element_cycles", "fused_cycles")},
    )
    return portable.price(whole, t, gpu, own, choose)


PRICINGS = {PortableComplexConfig: portable.PRICING.borrowed(price=price)}
