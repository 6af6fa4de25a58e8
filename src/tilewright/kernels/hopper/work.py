"""The work that configs do on a problem, counted for all of them at once. Counts only: the model gives them a time."""

import math
from typing import NamedTuple

import numpy as np

from tilewright.hardware import Gpu
from tilewright.kernels.config import Config
from tilewright.kernels.hopper import stream
from tilewright.kernels.hopper.config import TILE_K, HopperConfig
from tilewright.kernels.table import Column, Table
from tilewright.problem import Problem, dtypes
from tilewright.problem.arithmetic import ceil_div, round_up
from tilewright.problem.gemm import FULL_ALIGNMENT

# A cluster lies within one GPC. Chips differ in how their SMs are grouped, but offer at least this much.
_GPC_SMS, _GPC_SHARE = 16, 120 / 132


class Work(NamedTuple):
    """A step is one K block of one tile. Loads that multicast shares count once in L2, and in full in each SM."""

    # Each has two rows: the full waves of tiles, and the last wave, which may leave SMs idle.
    rounds: Column  # tiles that the busiest SM does
    resident: Column  # blocks that it runs at once
    share: Column  # of all the tiles
    steps: Column  # that a block spends on a tile

    blocks: Column  # of the grid
    sms: Column  # that have work
    total_steps: Column  # on the whole GPU
    tensor_cycles: Column  # of one step, at the tensor cores' peak
    shared_bytes: Column  # read from and written to shared memory in one step
    arriving_bytes: Column  # at one SM in one step
    requests: Column  # rows of up to 128 bytes that one SM asks of L2 in one step
    total_requests: Column
    total_straddles: Column  # requests that lie across two cache lines
    line_requests: Column  # for one cache line, from the tiles that run at once
    dram_bytes: Column
    partners: Column  # whose sums a finisher reads under stream-K
    handed_bytes: Column  # by all of them
    staged: Column  # 1 where the output goes through TMA
    shifted: Column  # 1 where it is staged, but the warps store it
    paired: Column  # 1 where a store from registers can move two elements
    tile_outputs: Column  # elements of one tile that lie inside D
    biased: Column  # elements of one tile that get a bias,
    activated: Column  # an activation,
    added: Column  # or an element of C
    repacked_bytes: Column  # read and written before the GEMM starts
    repacks: Column


def count(problem: Problem, t: Table, gpu: Gpu) -> Work:
    swap, split = t["swap"] > 0, t["split_k"]
    rows, cols = np.where(swap, problem.n, problem.m), np.where(swap, problem.m, problem.n)
    down, across = np.ceil(rows / t["tile_rows"]), np.ceil(cols / t["tile_cols"])
    cells = problem.batch * np.ceil(down / t["cluster_rows"]) * np.ceil(across / t["cluster_cols"])
    places = _cluster_places(t["cluster"], gpu)
    wave = np.where(t["stream"], t["stream"], places * t["blocks_per_sm"])
    full_waves = np.ceil(cells / wave) - 1
    last = np.clip(cells - full_waves * wave, 1, wave)  # where floats can no longer count the cells
    blocks = np.maximum(ceil_div(problem.k, TILE_K), split)
    total_steps = problem.batch * down * across * blocks

    elements = t["tile_rows"] * t["tile_cols"]
    plan = stream.plan(cells, wave, blocks, elements, split)
    partners = (t["stream"] > 0) * plan.partners
    busy = np.where(partners, plan.busy, last)  # clusters, in the last wave
    last_rounds = np.ceil(busy / places)
    grid = np.where(full_waves, wave, busy)
    sms = np.minimum(grid, places) * t["cluster"]

    # Rows beyond the edge are not loaded, so the average tile is smaller than a whole one.
    x_rows, y_rows = rows / down, cols / across
    x = _loads(problem, swap, x_rows, 64, t["gather_x"], t["cluster_cols"], np.minimum(across, sms))
    y = _loads(problem, ~swap, y_rows, t["col_unit"], t["gather_y"], t["cluster_rows"], np.minimum(down, sms))
    wgmma_rows = t["tile_rows"] / 64 * (64 + t["tile_cols"])
    d = problem.operands[2]
    stages = (1 - t["direct"]) * (dtypes.itemsize(d.dtype) == 2)
    tma_stores = d.alignment == FULL_ALIGNMENT and problem.n % 8 == 0
    return Work(
        rounds=np.stack([full_waves * np.ceil(wave / places), last_rounds]),
        resident=np.minimum(np.stack([np.ceil(wave / places), last_rounds]), t["blocks_per_sm"]),
        share=np.stack([1 - last / cells, last / cells]),
        steps=np.ceil(np.stack([blocks, np.where(partners, plan.head, blocks)]) / split),
        blocks=grid * t["cluster"],
        sms=sms,
        total_steps=total_steps,
        tensor_cycles=elements * (2 * TILE_K / gpu.flops_per_sm_cycle(gpu.tflops.fp16)),
        shared_bytes=2 * TILE_K * (wgmma_rows + x_rows + y_rows + 3 * t["gathered_rows"]),
        arriving_bytes=2 * TILE_K * (x_rows + y_rows),
        requests=x.requests + y.requests,
        total_requests=(x.requests + y.requests) * total_steps,
        total_straddles=(x.straddles + y.straddles) * total_steps,
        line_requests=np.maximum(x.line_requests, y.line_requests),
        dram_bytes=_dram_bytes(problem, t, gpu, rows, cols, sms / split),
        partners=partners,
        handed_bytes=last * partners * t["slot_bytes"],
        staged=stages * tma_stores,
        shifted=stages * ~swap * (not tma_stores),
        paired=~swap & (d.alignment >= 2 * dtypes.itemsize(d.dtype) and problem.n % 2 == 0),
        tile_outputs=x_rows * y_rows,
        biased=elements * problem.epilogue.bias,
        activated=elements * bool(problem.epilogue.activation),
        added=elements * problem.epilogue.c,
        repacked_bytes=4.0 * problem.batch * problem.k * (x.copied * rows + y.copied * cols),
        repacks=x.copied.astype(float) + y.copied,
    )


class _Loads(NamedTuple):
    """One operand's part of the Work that has the same names."""

    requests: Column
    straddles: Column
    line_requests: Column
    copied: Column


def _loads(
    problem: Problem, is_b: Column, rows: Column, width: Column | int, gathered: Column, group: Column, readers: Column
) -> _Loads:
    """Of a tile's `rows`, in strips `width` wide unless K is contiguous. `readers` need them, `group` by multicast."""
    (a, b, _), (a_odds, b_odds) = problem.operands, _straddling_odds(problem)
    strips = np.where(is_b, not b.transposed, a.transposed)
    turned = strips & (width < 16)
    strips &= ~turned
    # A strip has a line for each K, however little of its width lies inside the matrix.
    requests = np.where(strips, np.maximum(rows / width, 1) * TILE_K, rows) / np.minimum(group, readers)
    odds = np.maximum(gathered, np.where(is_b, b_odds, a_odds)) * np.where(strips, width / 64, 1)
    # Several such lines share a cache line when the operand has only a few rows.
    packed = np.where(strips, 64 / np.clip(np.where(is_b, problem.n, problem.m), 8, 64), 1)
    unaligned = np.where(is_b, b.alignment, a.alignment) < FULL_ALIGNMENT
    return _Loads(requests, requests * odds, readers / group * packed, turned | (unaligned & (gathered == 0)))


def resident_clusters(config: Config, gpu: Gpu) -> int:
    """How many the GPU holds at once, at least. A persistent launch asks the driver instead, where there is one."""
    assert isinstance(config, HopperConfig), "no other family has persistent kernels"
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
