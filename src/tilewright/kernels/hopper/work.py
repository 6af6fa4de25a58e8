"""The work that configs do on a problem, counted for all of them at once. Counts only: the model gives them a time."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.hardware import Gpu
from tilewright.kernels.hopper.config import TILE_K, HopperConfig
from tilewright.problem import Problem, dtypes
from tilewright.problem.arithmetic import ceil_div, round_up
from tilewright.problem.gemm import FULL_ALIGNMENT

Column = NDArray[Any]
_COLUMNS = (
    *("tile_rows", "tile_cols", "consumers", "stages", "pingpong", "cluster_rows", "cluster_cols", "split_k", "swap"),
    *("direct", "cluster", "blocks_per_sm", "col_unit", "store_chunk"),
)
# A cluster lies within one GPC. Chips differ in how their SMs are grouped, but offer at least this much.
_GPC_SMS, _GPC_SHARE = 16, 120 / 132


class Table:
    """Configs as columns of numbers, each named after a field or property of HopperConfig."""

    def __init__(self, configs: Sequence[HopperConfig]) -> None:
        self.configs = configs
        self._columns = {name: np.array([getattr(c, name) for c in configs], float) for name in _COLUMNS}

    def __getitem__(self, name: str) -> Column:
        return self._columns[name]


class Work(NamedTuple):
    """A step is one K block of one tile. Loads that multicast shares count once in L2, and in full in each SM."""

    # Each has two rows: the full waves of tiles, and the last wave, which may leave SMs idle.
    rounds: Column  # tiles that the busiest SM does
    resident: Column  # blocks that it runs at once
    share: Column  # of all the tiles

    sms: Column  # that have work
    steps: Column  # of each tile
    total_steps: Column  # on the whole GPU
    tensor_cycles: Column  # of one step, at the tensor cores' peak
    shared_bytes: Column  # read from and written to shared memory in one step
    arriving_bytes: Column  # at one SM in one step
    requests: Column  # rows of up to 128 bytes that one SM asks of L2 in one step
    total_requests: Column
    total_straddles: Column  # requests that lie across two cache lines
    dram_bytes: Column
    staged: Column  # 1 where the output goes through TMA
    tile_outputs: Column  # elements of one tile that lie inside D
    repacked_bytes: Column  # read and written before the GEMM starts
    repacks: Column


def count(problem: Problem, t: Table, gpu: Gpu) -> Work:
    swap, split = t["swap"] > 0, t["split_k"]
    rows, cols = np.where(swap, problem.n, problem.m), np.where(swap, problem.m, problem.n)
    down, across = np.ceil(rows / t["tile_rows"]), np.ceil(cols / t["tile_cols"])
    cells = problem.batch * np.ceil(down / t["cluster_rows"]) * np.ceil(across / t["cluster_cols"])
    places = _cluster_places(t["cluster"], gpu)
    wave = places * t["blocks_per_sm"]
    full_waves = np.ceil(cells / wave) - 1
    last = cells - full_waves * wave
    blocks = ceil_div(problem.k, TILE_K)
    steps = np.ceil(blocks / split)
    total_steps = problem.batch * down * across * np.maximum(blocks, split)

    # Rows beyond the edge are not loaded, so the average tile is smaller than a whole one.
    x_rows, y_rows = rows / down, cols / across
    a_odds, b_odds = _straddling_odds(problem)
    a_strips, b_strips = problem.layout[0] == "t", problem.layout[1] == "n"
    y_strips = np.where(swap, a_strips, b_strips)
    turned = y_strips & (t["col_unit"] < 16)
    narrow = np.where(y_strips & ~turned, 64 / t["col_unit"], 1)
    x_requests = x_rows / np.minimum(t["cluster_cols"], across)
    y_requests = y_rows * narrow / np.minimum(t["cluster_rows"], down)
    straddles = x_requests * np.where(swap, b_odds, a_odds) + y_requests / narrow * np.where(swap, a_odds, b_odds)

    sms = np.minimum(cells, places) * t["cluster"]
    a, b, d = problem.operands
    copies_a = (a.alignment < FULL_ALIGNMENT) | (turned & swap)
    copies_b = (b.alignment < FULL_ALIGNMENT) | (turned & ~swap)
    can_stage = dtypes.itemsize(d.dtype) == 2 and d.alignment == FULL_ALIGNMENT and problem.n % 8 == 0
    return Work(
        rounds=np.stack([full_waves * t["blocks_per_sm"], np.ceil(last / places)]),
        resident=np.stack([t["blocks_per_sm"], np.ceil(last / places)]),
        share=np.stack([1 - last / cells, last / cells]),
        sms=sms,
        steps=steps,
        total_steps=total_steps,
        tensor_cycles=t["tile_rows"] * t["tile_cols"] * (2 * TILE_K / gpu.flops_per_sm_cycle),
        shared_bytes=2 * TILE_K * (t["tile_rows"] / 64 * (64 + t["tile_cols"]) + x_rows + y_rows),
        arriving_bytes=2 * TILE_K * (x_rows + y_rows),
        requests=x_requests + y_requests,
        total_requests=(x_requests + y_requests) * total_steps,
        total_straddles=straddles * total_steps,
        dram_bytes=_dram_bytes(problem, t, gpu, rows, cols, sms / split),
        staged=(1 - t["direct"]) * can_stage,
        tile_outputs=x_rows * y_rows,
        repacked_bytes=4.0 * problem.batch * problem.k * (copies_a * problem.m + copies_b * problem.n),
        repacks=copies_a.astype(float) + copies_b,
    )


def resident_clusters(config: HopperConfig, gpu: Gpu) -> int:
    """How many the GPU holds at once, at least. Where there is a driver, it is asked instead."""
    return int(_cluster_places(np.array(config.cluster), gpu)) * config.blocks_per_sm


def _cluster_places(cluster: Column, gpu: Gpu) -> Column:
    """Clusters that fit at one block to an SM. Pairs always do, since SMs come in twos."""
    larger = np.floor(gpu.sms * _GPC_SHARE / _GPC_SMS * (_GPC_SMS // cluster) + 1e-9)
    return np.maximum(1, np.where(cluster <= 2, gpu.sms // cluster, larger))


def _straddling_odds(problem: Problem) -> list[float]:
    """The share of A's rows, and of B's, that do not start on a cache line. Repacked rows all do."""
    odds = []
    for operand, length in zip(problem.operands[:2], problem.row_lengths, strict=False):
        pitch = round_up(2 * length, FULL_ALIGNMENT)
        odds.append(1 - math.gcd(pitch, 128) / 128 if operand.alignment == FULL_ALIGNMENT and pitch > 128 else 0.0)
    return odds


def _dram_bytes(problem: Problem, t: Table, gpu: Gpu, rows: Column, cols: Column, tiles_at_once: Column) -> Column:
    """Each operand once, and again for each wave of tiles that needs it after it has left L2."""
    row_bytes = 2.0 * problem.k
    band_rows = np.minimum(rows, 8 * t["tile_rows"])
    wave_cols = np.minimum(cols, tiles_at_once * t["tile_rows"] / band_rows * t["tile_cols"])
    wave_rows = np.minimum(rows, np.maximum(band_rows, tiles_at_once * t["tile_rows"] * t["tile_cols"] / wave_cols))
    kept = gpu.l2_bytes / 2  # a line that both halves of the GPU read is held by each half of L2
    x_misses = np.clip((wave_rows + wave_cols) * row_bytes / kept - 0.5, 0, 1)
    y_misses = np.clip((wave_rows + cols) * row_bytes / kept - 0.5, 0, 1)
    x_reads, y_reads = 1 + (cols / wave_cols - 1) * x_misses, 1 + (rows / wave_rows - 1) * y_misses
    output = problem.m * problem.n * dtypes.itemsize(problem.out_dtype) * (1 + problem.epilogue.c)
    return np.asarray(problem.batch * (row_bytes * (rows * x_reads + cols * y_reads) + output))
