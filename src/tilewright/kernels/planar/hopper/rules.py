"""Which problems the family serves, and which of its configs are legal."""

from collections.abc import Iterator

from tilewright.hardware import Traits
from tilewright.kernels.hopper import rules
from tilewright.kernels.operations import HALVES
from tilewright.kernels.planar import planes
from tilewright.kernels.planar.hopper.config import HopperPlanarConfig
from tilewright.problem import Problem

MIN_STAGES = 4  # a K block is released only once the next has begun
MAX_COLS = 160  # that leave a thread registers for the fullest epilogue


def why_unsupported(problem: Problem, gpu: Traits) -> str | None:
    if not problem.planar or problem.dtype not in HALVES:
        return f"it multiplies planes of {' or '.join(HALVES)}"
    return planes.why_unsupported(problem)


def why_illegal(config: HopperPlanarConfig, problem: Problem, gpu: Traits) -> str | None:
    """Without stream-K, every config sums in the same order, so batch_invariant asks nothing more."""
    return next(broken_rules(config, gpu), None)


def broken_rules(c: HopperPlanarConfig, gpu: Traits) -> Iterator[str]:
    """Only the first is sure to make sense."""
    if c.swap or c.gather or c.method or c.split_k != 1:
        yield "a planar kernel has no swap, gather, method or split"
    if c.consumers not in (1, 2) or c.tile_rows * c.teams != 64 * c.consumers:
        yield f"the tile has {c.tile_rows} rows, but needs 64 for each consumer that shares it, and those may be 1 or 2"
    if c.tile_cols % 16:
        yield f"the tile has {c.tile_cols} columns, but needs a multiple of 16"
    if c.stages < MIN_STAGES:
        yield f"it has {c.stages} stages, but needs {MIN_STAGES} for the planes of two K blocks"
    yield from rules.broken_rules(c, gpu.shared_bytes)
    if c.tile_cols > (most := MAX_COLS - 16 * (c.stream > 0)):
        yield f"the tile has {c.tile_cols} columns, but a thread has registers for the sums of {most}"
    if c.cluster > gpu.sms:
        yield f"its cluster has {c.cluster} blocks, but the GPU has only {gpu.sms} SMs"
