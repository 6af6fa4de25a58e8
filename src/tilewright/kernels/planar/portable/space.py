"""Which configs are worth a tuner's attention. They are sized from the GPU's own limits."""

import functools
from collections.abc import Iterator
from dataclasses import replace

from tilewright.hardware import Traits
from tilewright.kernels.planar.portable.config import PortableComplexConfig
from tilewright.kernels.planar.portable.rules import broken_rules
from tilewright.kernels.portable.methods import METHODS
from tilewright.kernels.portable.rules import ASYNC_CAPABILITY

# Rows and columns, and the warps down and across.
_TILES = (
    *[(128, 128, 2, 4), (128, 64, 2, 2), (128, 64, 4, 2), (64, 128, 2, 4), (64, 64, 2, 2), (64, 64, 2, 4)],
    *[(64, 32, 2, 2), (32, 64, 1, 4), (32, 32, 1, 2), (32, 32, 2, 2), (64, 16, 2, 1), (16, 64, 1, 4)],
)
_ENOUGH_STAGES, _MOST_STAGES = 3, 5


@functools.cache
def space(
    method: str, interleaved: bool, streams: bool, gpu: Traits, core: bool = False
) -> tuple[PortableComplexConfig, ...]:
    """With the launch's arguments at their defaults. The `core` set has each tile at only one depth."""
    configs: list[PortableComplexConfig] = []
    for tile in _TILES:
        fitting = list(_at_each_depth(tile, method, interleaved, gpu))
        if core and method == "fp64":  # sharing an SM is worth more there than depth
            fitting = [config for config in fitting if config.blocks_per_sm(gpu) > 1] or fitting
        deep = [config for config in fitting if config.stages >= _ENOUGH_STAGES] or fitting
        configs += deep[-1:] if core else fitting
    streaming = [replace(config, stream=gpu.sms) for config in configs * streams]
    spread = [replace(c, stream=blocks * gpu.sms) for c in streaming for blocks in sorted({1, c.blocks_per_sm(gpu)})]
    return (*configs, *(config for config in spread if not any(broken_rules(config, gpu))))


def _at_each_depth(
    tile: tuple[int, ...], method: str, interleaved: bool, gpu: Traits
) -> Iterator[PortableComplexConfig]:
    """With stages for as many blocks on an SM as can each have enough."""
    (rows, cols, down, across), synchronous = tile, gpu.capability < ASYNC_CAPABILITY
    shallowest = max(8, 2 * METHODS[method].step)
    for depth in (shallowest, 2 * shallowest):
        configs = (
            PortableComplexConfig(
                rows, cols, depth, down, across, stages, method, synchronous=synchronous, interleaved=interleaved
            )
            for stages in range(2, _MOST_STAGES + 1)
        )
        if legal := [config for config in configs if not any(broken_rules(config, gpu))]:
            yield max(legal, key=lambda c: (c.stages >= _ENOUGH_STAGES, c.blocks_per_sm(gpu), c.stages))
