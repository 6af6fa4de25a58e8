"""The source and the launches of one planar product."""

import functools
from dataclasses import replace

from tilewright.kernels.arguments import in_whole_units
from tilewright.kernels.assembly import derive
from tilewright.kernels.hopper import launch as real_launch
from tilewright.kernels.hopper import rules as real_rules
from tilewright.kernels.hopper.instruction import wgmma
from tilewright.kernels.planar import planes
from tilewright.kernels.planar.hopper.config import HopperPlanarConfig
from tilewright.problem.complex import ComplexProduct
from tilewright.problem.product import Product
from tilewright.runtime.kernel import Kernel, Launch


def launch(config: HopperPlanarConfig, product: Product, scratch: int) -> tuple[list[Launch], int]:
    """The product has two batch axes at most. Also returns where its scratch memory ends."""
    assert isinstance(product, ComplexProduct)
    unreadable = functools.partial(real_rules.copies, config)
    bare, copies, scratch = planes.readable(planes.bare_planes(product), unreadable, scratch, config.dependent)
    # The real family shifts other rows into place, but needs both of a warp's buffers for that.
    storing = config if all(in_whole_units(plane.d) for plane in bare) else replace(config, direct=True)
    (real, imag), end = planes.launch_each(functools.partial(real_launch.launch, storing), bare, scratch)
    kernel = _kernel(real.kernel, config.compiled, product.a.dtype, bare[0].layout, planes.Terms.of(product))
    return [*copies, planes.joined(real, imag, kernel, product)], end


@functools.lru_cache(maxsize=4096)
def _kernel(real: Kernel, config: HopperPlanarConfig, dtype: str, layout: str, terms: planes.Terms) -> Kernel:
    majors = real_rules.k_major(config, layout)
    wgmmas = (wgmma(config.tile_cols, dtype, dtype, *majors, negated) for negated in (False, True))
    return derive(
        real,
        terms.named(real.name),
        "planar/hopper/gemm.cu",
        {"INTERLEAVED": False, **terms.constants},
        planes.params(real, ("schedule", "prefetch_blocks", "next_starts_early")),
        {"wgmma.cuh": "\n".join(wgmmas)},
    )
