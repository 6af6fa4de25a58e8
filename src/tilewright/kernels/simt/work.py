"""The work that configs do on a problem, counted for all of them at once. Counts only: the model gives them a time."""

from typing import NamedTuple

import numpy as np

from tilewright.hardware import Gpu
from tilewright.kernels.simt.launch import share_of_k
from tilewright.kernels.table import Column, Table
from tilewright.problem import Problem, dtypes

_LINE = 128  # bytes


class Work(NamedTuple):
    """A trip is one pass of a thread's loop over K, whose loads are all in flight together."""

    blocks: Column  # that the busiest SM runs
    trips: Column  # of each thread
    loads: Column  # of each thread in one trip
    lines: Column  # cache lines that a warp's loads touch in one trip
    output_sectors: Column  # of 32 bytes, that a warp's stores touch
    l2_bytes: Column  # that one block reads
    dram_bytes: Column
    partners: Column  # whose sums a finishing block reads


def count(problem: Problem, t: Table, gpu: Gpu) -> Work:
    m, n, k, (a, b, d) = problem.m, problem.n, problem.k, problem.operands
    size = dtypes.itemsize(a.dtype)
    down, across = np.ceil(m / t["rows"]), np.ceil(n / t["cols"])
    groups = np.ceil(problem.batch * down * across / t["cells"])
    step = t["ways"] * t["depth"]
    share_k = share_of_k(k, step, groups, t["stream"])
    shares = np.ceil(k / share_k)

    def reach(cells: Column) -> tuple[Column, Column, Column]:
        """The matrices, and the cells down and across each, that a run of cells covers."""
        return (
            np.clip(cells / (down * across), 1, problem.batch),
            np.clip(cells / across, 1, down),
            np.fmin(cells, across),
        )

    def lines(matrices: Column, rows: Column, all_rows: int, k_contiguous: bool) -> Column:
        """That one load of a warp touches."""
        ks = np.minimum(t["lanes"], k)
        runs, length, pitch = (rows, ks, k) if k_contiguous else (ks, rows, all_rows)
        each = np.minimum(runs * np.ceil(length * size / _LINE), np.ceil(runs * pitch * size / _LINE))
        return np.asarray(np.minimum(matrices * each, np.ceil(matrices * all_rows * k * size / _LINE)))

    matrices, rows, cols = reach(32 / t["lanes"])
    a_lines, b_lines = lines(matrices, rows, m, not a.transposed), lines(matrices, cols, n, b.transposed)
    touched = t["rows"] * a_lines + t["cols"] * b_lines
    # Outputs that lie side by side.
    run = np.where(across == n, rows * cols * np.where(down == m, matrices, 1), cols)
    sectors = matrices * rows * cols / run * (run * dtypes.itemsize(d.dtype) / 32 + 0.75)
    matrices, rows, cols = reach(t["cells"])
    block_rows = matrices * (np.minimum(rows * t["rows"], m) + np.minimum(cols * t["cols"], n))
    output = m * n * dtypes.itemsize(d.dtype) * (1 + problem.epilogue.c)
    return Work(
        blocks=np.ceil(groups * shares / gpu.sms),
        trips=share_k / step,
        loads=t["depth"] * (t["rows"] + t["cols"]),
        lines=touched * np.minimum(t["depth"], np.ceil(k / t["ways"])),
        output_sectors=sectors * np.minimum(t["rows"], m / down) * np.minimum(t["cols"], n / across) / t["warps"],
        l2_bytes=block_rows * np.minimum(share_k, k) * size,
        dram_bytes=np.full_like(groups, float(problem.batch * ((m + n) * k * size + output))),
        partners=shares - 1,
    )
