"""The configs that are worth ranking for CUTLASS. Not all are legal for every problem."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from tilewright.hardware import Gpu
from tilewright.kernels.cutlass.config import CutlassConfig
from tilewright.kernels.cutlass.rules import EPILOGUE_BYTES, why_not_specialised
from tilewright.problem import Problem, dtypes

_SPLITS = (2, 4, 8, 16, 32)
_SIDES = (32, 64, 128, 256)


def space(problem: Problem, gpu: Gpu) -> list[CutlassConfig]:
    """Of the newest generation that suits the problem. The raster order and the swizzle are set after ranking."""
    size = dtypes.itemsize(problem.dtype)
    return list(_multistage(size, gpu) if why_not_specialised(problem, gpu) else _specialised(size, gpu))


def _specialised(size: int, gpu: Gpu) -> Iterator[CutlassConfig]:
    kinds = ((64, "pingpong"), (128, "pingpong"), (128, "cooperative"), (256, "cooperative"))
    for (rows, schedule), cols in itertools.product(kinds, range(16, 257, 16)):
        if schedule == "pingpong" and rows * cols > 128 * 128:  # a larger tile is likely to spill
            continue
        # As many stages as fit, which is what CUTLASS's builder chooses.
        stages = max((gpu.shared_bytes - EPILOGUE_BYTES) // ((rows + cols) * 128), 1)
        config = CutlassConfig(rows, cols, 128 // size, stages, schedule)
        yield from (replace(config, cluster_m=m, cluster_n=n) for m, n in itertools.product((1, 2), repeat=2))
        if schedule == "cooperative" and cols in (16, *_SIDES):
            yield from (replace(config, split_k=split) for split in _SPLITS)


def _multistage(size: int, gpu: Gpu) -> Iterator[CutlassConfig]:
    depths = (3, 4, 5) if gpu.capability >= 80 else (2,)
    for rows, cols, row_bytes, stages in itertools.product(_SIDES, _SIDES, (64, 128), depths):
        config = CutlassConfig(rows, cols, row_bytes // size, stages, "multistage")
        yield config
        if row_bytes == 128 and stages in (2, 4) and max(rows, cols) <= 128:
            yield from (replace(config, split_k=split) for split in _SPLITS)
