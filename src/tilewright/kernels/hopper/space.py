"""Which configs are legal, and which are worth a tuner's attention."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace

from tilewright.errors import InvalidValueError, UnsupportedError
from tilewright.hardware import Gpu, Traits
from tilewright.kernels.hopper.config import (
    MAX_SHARED_BYTES,
    OVERLAPS,
    SM_SHARED_BYTES,
    SYSTEM_SHARED_BYTES,
    HopperConfig,
)
from tilewright.problem import Problem

ARCH = "sm_90a"
OPERAND_TYPES = ("fp16", "bf16")
OUTPUT_TYPES = ("fp16", "bf16", "fp32")
MAX_CLUSTER = 8
MAX_STAGES = 16
# By consumers: the most sums that still leave a thread enough registers for the fullest epilogue.
MAX_ACCUMULATORS = {1: 128, 2: 192, 3: 96}


def why_unsupported(problem: Problem, gpu: Gpu) -> str | None:
    """Why no config of this family serves the problem, or None if some do."""
    if gpu.arch != ARCH:
        return f"{gpu.name} is {gpu.arch}, but the kernels need a Hopper GPU, such as h100-sxm or h200"
    if problem.dtype not in OPERAND_TYPES or problem.b_dtype != problem.dtype:
        return f"the operands are {problem.dtype} and {problem.b_dtype}, but GPU kernels take two fp16 or two bf16"
    if problem.out_dtype not in OUTPUT_TYPES:
        return f"the output is {problem.out_dtype}, but GPU kernels write {', '.join(OUTPUT_TYPES)}"
    if problem.precision is not None:
        return f"precision is {problem.precision!r}, but it has no meaning for {problem.dtype}: leave it out"
    return None


def invariant_split(n: int, k: int) -> int:
    """The split of K under batch_invariant. It alone sets the order of summation, so it may not depend on m.

    Narrow outputs are split until one row of tiles can occupy half of a GPU, while each share stays long enough to
    dwarf the reduction when m is large.
    """
    wanted = min(MAX_CLUSTER, 4096 // max(n, 1), k // 2048)
    return 1 << max(wanted, 1).bit_length() - 1


def why_illegal(config: HopperConfig, problem: Problem, gpu: Gpu | Traits) -> str | None:
    """The first rule that the config breaks for this problem, or None."""
    if problem.batch_invariant and config.split_k != (split := invariant_split(problem.n, problem.k)):
        return f"split_k is {config.split_k}, but batch_invariant fixes it at {split} for this n and k"
    return next(_broken_rules(config, gpu.shared_bytes), None)


def require_supported(problem: Problem, gpu: Gpu) -> None:
    if reason := why_unsupported(problem, gpu):
        raise UnsupportedError(f"no kernel serves {problem}: {reason}.")


def require_legal(config: HopperConfig, problem: Problem, gpu: Gpu | Traits) -> HopperConfig:
    if reason := why_illegal(config, problem, gpu):
        raise InvalidValueError(f"{config} cannot run {problem}: {reason}.")
    return config


def suits(config: HopperConfig, layout: str, shared_limit: int) -> bool:
    """Whether the config is legal, and reads this layout with no copy."""
    return next(_broken_rules(config, shared_limit), None) is None and must_turn(config, layout) is None


def must_turn(config: HopperConfig, layout: str) -> str | None:
    """The operand, if any, that must be copied to make K contiguous: no swizzle has strips of 8 columns."""
    if config.tile_cols % 16 and not k_major(config, layout)[1]:
        return "a" if config.swap else "b"
    return None


def k_major(config: HopperConfig, layout: str) -> tuple[bool, bool]:
    """Whether K is the contiguous axis of the operand along the tile's rows, and of the one along its columns."""
    a, b = layout[0] == "n", layout[1] == "t"
    return (b, a) if config.swap else (a, b)


def _broken_rules(c: HopperConfig, shared_limit: int) -> Iterator[str]:
    if c.consumers not in MAX_ACCUMULATORS or (c.pingpong and c.consumers != 2):
        yield f"it has {c.consumers} consumers, but there may be 1 to 3, and ping-pong needs 2"
    if c.tile_rows % (step := 64 * c.consumers // c.teams) or not 0 < c.tile_rows <= 256:
        yield f"the tile has {c.tile_rows} rows, but these consumers need a multiple of {step}, up to 256"
    if c.tile_cols % 8 or not 0 < c.tile_cols <= 256:
        yield f"the tile has {c.tile_cols} columns, but wgmma needs a multiple of 8, up to 256"
    if c.accumulators > (most := MAX_ACCUMULATORS[c.consumers]):
        yield f"each thread would hold {c.accumulators} sums, but has registers for {most}: use a smaller tile"
    if not 2 <= c.stages <= MAX_STAGES:
        yield f"it has {c.stages} stages, but may have 2 to {MAX_STAGES}"
    if c.shared_bytes > (limit := min(shared_limit, MAX_SHARED_BYTES)):
        yield f"it needs {c.shared_bytes} bytes of shared memory, but the GPU has {limit}: use fewer stages"
    if {c.cluster_rows, c.cluster_cols} - {1, 2, 4} or not 1 <= c.cluster <= MAX_CLUSTER:
        yield f"a cluster's sides must be 1, 2 or 4, and with the split it may have 1 to {MAX_CLUSTER} blocks"
    if c.tile_cols % (8 * c.cluster_rows):
        yield f"{c.cluster_rows} blocks cannot each load a multiple of 8 of the tile's {c.tile_cols} columns"
    if c.tile_cols % 16 and not (c.direct or c.swap):
        yield f"the tile has {c.tile_cols} columns, but a TMA store needs a multiple of 16: store directly"
    if c.split_k > 1 and (c.pingpong or not c.direct):
        yield "a split of K needs cooperative consumers and a direct store"
    if c.split_k > 1 and 4 * c.tile_rows * c.tile_cols + 512 * c.split_k > c.stages * c.stage_bytes:
        yield f"a split of K gathers the tile's FP32 sums in the stages, but {c.stages} are too few to hold them"
    if c.overlap not in OVERLAPS or c.band < 1 or c.prefetch < 0:
        yield f"overlap must be one of {', '.join(OVERLAPS)}, band at least 1, and prefetch at least 0"


def launch_variants(config: HopperConfig, problem: Problem) -> list[HopperConfig]:
    """Other arguments for the same binary, one change at a time."""
    deep = (config.stages,) if config.blocks_per_sm > 1 else ()  # pays only beside the previous kernel's blocks
    starts = [("none", 0), *itertools.product(("late", "early"), (0, 2, *deep))]
    variants = [replace(config, overlap=overlap, prefetch=prefetch) for overlap, prefetch in starts]
    rows, cols = (problem.n, problem.m) if config.swap else (problem.m, problem.n)
    if cols > config.tile_cols:
        variants += [replace(config, band=band) for band in (2, 4, 16) if min(band, 8) * config.tile_rows < rows]
    return [variant for variant in dict.fromkeys(variants) if variant != config]


@functools.cache
def space(layout: str, shared_limit: int) -> tuple[HopperConfig, ...]:
    """Every legal config that the tuner considers, with the launch's arguments at their defaults."""
    return tuple(c for c in _candidates(shared_limit) if suits(c, layout, shared_limit))


@functools.cache
def _candidates(shared_limit: int) -> list[HopperConfig]:
    shapes = ((64, 1, False), (128, 2, False), (192, 3, False), (256, 2, False), (64, 2, True), (128, 2, True))
    widths = (8, 16, 24, 32, 40, 48, 56, *range(64, 257, 16))
    multicasts = ((1, 1), (2, 1), (1, 2), (2, 2))
    half_an_sm = SM_SHARED_BYTES // 2 - SYSTEM_SHARED_BYTES
    configs = []
    for (rows, consumers, pingpong), cols, (down, across), split, swap in itertools.product(
        shapes, widths, multicasts, (1, 2, 3, 4, 6, 8), (False, True)
    ):
        if cols < 64 and (pingpong or rows > 128 or ((down, across) != (1, 1) and cols % 32)):
            continue
        if split > 1 and (pingpong or rows > 128 or down * across > 2):
            continue
        for direct in (True,) if split > 1 else (True, False) if cols <= 32 else (False,):
            config = HopperConfig(rows, cols, consumers, 2, pingpong, down, across, split, swap, direct)
            configs.append(deepest(config, shared_limit))
            if config.blocks_per_sm > 1:
                configs.append(deepest(config, min(half_an_sm, shared_limit)))
    return [config for config in dict.fromkeys(configs) if config.stages >= 3]


def deepest(config: HopperConfig, limit: int) -> HopperConfig:
    """With the most stages that fit in `limit` bytes, or else with two."""
    config = replace(config, stages=max(2, min(MAX_STAGES, limit // config.stage_bytes)))
    while config.shared_bytes > limit and config.stages > 2:
        config = replace(config, stages=config.stages - 1)
    return config
