"""The work that configs do on a problem, counted for all of them at once. Counts only: the model gives them a time."""

from typing import NamedTuple

import numpy as np

from tilewright.hardware import Gpu
from tilewright.kernels.shape import LINE, SECTOR, Shape
from tilewright.kernels.simt.launch import share_of_k
from tilewright.kernels.table import Column, Table


class Work(NamedTuple):
    """A trip is one pass of a thread's loop over K, whose loads are all in flight together."""

    blocks: Column  # that the busiest SM runs
    trips: Column  # of each thread
    loads: Column  # of each thread in one trip
    lines: Column  # cache lines that a warp's loads touch in one trip
    output_sectors: Column  # that a warp's stores touch
    l2_bytes: Column  # that one block reads
    partners: Column  # whose sums a finishing block reads


def count(s: Shape, t: Table, gpu: Gpu) -> Work:
    down, across = np.ceil(s.m / t["rows"]), np.ceil(s.n / t["cols"])
    groups = np.ceil(s.batch * (down * across) / t["cells"])
    step = t["ways"] * t["depth"]
    share_k = share_of_k(s.k, step, groups, t["stream"])
    shares = np.ceil(s.k / share_k)

    def reach(cells: Column) -> tuple[Column, Column, Column]:
        """The matrices, and the cells down and across each, that a run of cells covers."""
        matrices = np.maximum(np.minimum(cells / (down * across), s.batch), 1)
        return matrices, np.maximum(np.minimum(cells / across, down), 1), np.minimum(cells, across)

    def lines(matrices: Column, rows: Column, all_rows: Column, k_contiguous: Column) -> Column:
        """That one load of a warp touches."""
        ks, per_line = np.minimum(t["lanes"], s.k), LINE / s.itemsize
        runs: Column = np.where(k_contiguous, rows, ks)
        length, pitch = rows + ks - runs, np.where(k_contiguous, s.k, all_rows)
        each = np.minimum(runs * np.ceil(length / per_line), np.ceil(runs * pitch / per_line))
        return np.minimum(matrices * each, np.ceil(matrices * all_rows * s.k / per_line))

    matrices, rows, cols = reach(32 / t["lanes"])
    a_lines, b_lines = lines(matrices, rows, s.m, 1 - s.a_transposed), lines(matrices, cols, s.n, s.b_transposed)
    touched = t["rows"] * a_lines + t["cols"] * b_lines
    # Outputs lie side by side along a row, and beyond it where each cell is one column wide.
    run = cols * (1 + (across >= s.n) * (rows - 1))
    sectors = matrices * rows * cols * (s.out_itemsize / SECTOR + 0.75 / run)
    matrices, rows, cols = reach(t["cells"])
    block_rows = matrices * (np.minimum(rows * t["rows"], s.m) + np.minimum(cols * t["cols"], s.n))
    return Work(
        blocks=np.ceil(groups * shares / gpu.sms),
        trips=share_k / step,
        loads=t["depth"] * (t["rows"] + t["cols"]),
        lines=touched * np.minimum(t["depth"], np.ceil(s.k / t["ways"])),
        output_sectors=sectors * (s.m / down) * (s.n / across) / t["warps"],
        l2_bytes=block_rows * np.minimum(share_k, s.k) * s.itemsize,
        partners=shares - 1,
    )
