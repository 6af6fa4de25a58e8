"""The configs that are worth ranking for a Triton matmul."""

import functools
import itertools

from tilewright.kernels.triton.config import TritonConfig

_SIDES = (16, 32, 64, 128, 256)


@functools.cache
def space() -> tuple[TritonConfig, ...]:
    """Those that any such kernel can run: with pointers, one program for each tile, and no split of K."""
    choices = itertools.product(_SIDES, _SIDES, (32, 64, 128, 256), (4, 8), (2, 3, 4, 6))
    return tuple(
        TritonConfig(rows, cols, depth, warps, stages)
        for rows, cols, depth, warps, stages in choices
        if (warps == 4 or rows * cols >= 4096) and rows * cols <= 128 * 32 * warps
    )
