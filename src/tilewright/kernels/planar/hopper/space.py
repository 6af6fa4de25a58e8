"""Which configs are worth a tuner's attention."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace

from tilewright.hardware import Gpu
from tilewright.kernels.hopper.config import HALF_AN_SM
from tilewright.kernels.hopper.rules import MAX_STAGES
from tilewright.kernels.hopper.work import resident_clusters
from tilewright.kernels.planar.hopper.config import HopperPlanarConfig
from tilewright.kernels.planar.hopper.rules import MAX_COLS, MIN_STAGES, broken_rules

# Tile rows, consumers, and whether they play ping-pong.
_TEAMS = ((64, 1, False), (128, 2, False), (64, 2, True))
_CLUSTERS = ((1, 1), (2, 1), (1, 2), (2, 2))
_CORE_WIDTHS = {64: (16, 32, 48, 64, 96, 128), 128: (32, 64, 96, 128, 144)}


@functools.cache
def space(gpu: Gpu, streams: bool, core: bool = False) -> tuple[HopperPlanarConfig, ...]:
    """With the launch's arguments at their defaults. The `core` set is for untuned calls."""
    configs = (config for config in _shapes() if (streams or not config.stream) and (_is_core(config) or not core))
    fitted = (
        _fitted(config, gpu, limit)
        for config in configs
        for limit in (gpu.shared_bytes, *[HALF_AN_SM] * (config.is_light and not core))
    )
    return tuple(config for config in dict.fromkeys(fitted) if config)


def _shapes() -> Iterator[HopperPlanarConfig]:
    for (rows, consumers, pingpong), cols, (down, across) in itertools.product(
        _TEAMS, range(16, MAX_COLS + 1, 16), _CLUSTERS
    ):
        if (cols < 64 and pingpong) or (cols < 32 and down * across > 1):
            continue
        config = HopperPlanarConfig(rows, cols, consumers, MIN_STAGES, pingpong, down, across)
        yield config
        if down * across <= 2:
            yield replace(config, stream=1)


def _is_core(c: HopperPlanarConfig) -> bool:
    if c.tile_cols not in _CORE_WIDTHS[c.tile_rows]:
        return False
    if c.stream:
        return c.cluster == 1 and c.tile_cols in (c.tile_rows // 2, c.tile_rows)
    return c.cluster == 1 or (c.cluster == 2 and (c.cluster_rows == 2) == (c.tile_cols >= c.tile_rows))


def _fitted(config: HopperPlanarConfig, gpu: Gpu, limit: int) -> HopperPlanarConfig | None:
    """With the most stages that fit in `limit` bytes, and any stream-K spread over this GPU. None if illegal."""
    deep = (replace(config, stages=stages) for stages in range(MAX_STAGES, MIN_STAGES, -1))
    fitting = next((each for each in deep if each.shared_bytes <= min(limit, gpu.shared_bytes)), None)
    if fitting and fitting.stream:
        fitting = replace(fitting, stream=resident_clusters(fitting, gpu))
    return fitting if fitting and not any(broken_rules(fitting, gpu.traits)) else None
