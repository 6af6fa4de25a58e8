"""The work that a Triton matmul does, counted for all configs at once. It rests on what Triton 3.6 generates."""

from typing import NamedTuple

import numpy as np

from tilewright.hardware import Gpu
from tilewright.kernels.shape import LINE, Shape
from tilewright.kernels.table import Column, Table
from tilewright.kernels.traffic import reread_bytes

_MAX_REGISTERS = 255
_WARPS_PER_SM = {75: 32, 86: 48, 87: 48, 89: 48, 120: 48, 0: 32}  # by capability. The others hold 64


class Loads(NamedTuple):
    """Of one operand, by one program in one step."""

    inside: Column  # rows of the tile
    beyond: Column  # that lie past the edge of a matrix smaller than the tile
    row_lines: Column  # cache lines of data in each
    run: Column  # cache lines that are contiguous in memory
    straddles: Column
    off_sector: Column


class Work(NamedTuple):
    """A step is one K block of one tile. The last wave of programs is counted apart from the full ones."""

    tiles: Column  # times the split of K
    steps: Column  # of each
    full_waves: Column
    resident: Column  # programs on an SM in a full wave,
    last_resident: Column  # and on the busiest in the last
    last_share: Column  # of all the tiles
    grouped: Column  # 1 where whole warpgroups multiply, straight from shared memory
    second_best: Column  # 1 where they do not, although the GPU needs that to reach its peak
    pipelined: Column  # 1 where loads run ahead of the step that needs them
    tensor_cycles: Column  # of one step, at the tensor cores' peak
    stage_bytes: Column
    shared_bytes: Column  # written and read in one step
    a: Loads
    b: Loads
    a_readers: Column  # running programs that need the same tile of A
    vector_loads: Column  # of 16 bytes, by each thread in one step
    scalar_loads: Column  # where Triton cannot prove that rows are aligned
    spills: Column  # registers of each thread
    read_bytes: Column  # from DRAM


def warp_threads(gpu: Gpu) -> int:
    return 32 if gpu.capability else 64


def shared_bytes(s: Shape, t: Table, gpu: Gpu) -> Column:
    """Warps that multiply from registers need one buffer fewer, and an operand that is not pipelined needs only one."""
    more = np.maximum(t["num_stages"] - 2 + _has_groups(s, gpu) * t["fills_groups"], 0)
    a, b = (1 + _pipelined(s, t, gpu, by_16) * more for by_16 in (s.a_by_16, s.b_by_16))
    # A persistent program stages its output while the next tile's loads are in flight.
    output = t["persistent"] * np.minimum(t["block_m"] * t["block_n"] * s.out_itemsize, (1 + t["tma"]) * 32768)
    return (a * t["block_m"] + b * t["block_n"]) * t["block_k"] * s.itemsize + output


def count(s: Shape, t: Table, gpu: Gpu) -> Work:
    rows, cols, depth, split = t["block_m"], t["block_n"], t["block_k"], t["split_k"]
    threads, row_bytes = t["num_warps"] * warp_threads(gpu), depth * s.itemsize
    grouped = _has_groups(s, gpu) * t["fills_groups"]
    vector_loads = (1 - t["tma"]) * (s.a_by_16 * rows + s.b_by_16 * cols) * row_bytes / (16 * threads)
    scalar_loads = (1 - t["tma"]) * ((1 - s.a_by_16) * rows + (1 - s.b_by_16) * cols) * depth / threads
    # Sums, and a pointer and a little more for each load.
    registers = rows * cols / threads * np.maximum(s.itemsize / 4, 1) + 26 + vector_loads * 3.5 + scalar_loads * 3
    by_registers = (65536 if gpu.capability else 131072) / threads / np.minimum(registers, _MAX_REGISTERS)
    by_memory = (gpu.shared_bytes + 1024) / (shared_bytes(s, t, gpu) + 1024)
    most = np.where(t["persistent"], 1, _WARPS_PER_SM.get(gpu.capability, 64) / t["num_warps"])
    resident = np.maximum(np.floor(np.minimum(np.minimum(by_registers, by_memory), most)), 1)

    down, across = np.ceil(s.m / rows), np.ceil(s.n / cols)
    tiles, wave = down * across * split * s.batch, resident * gpu.sms
    full_waves = np.ceil(tiles / wave) - 1
    last = np.maximum(tiles - full_waves * wave, 1)
    # A wave is a band of tile rows, as many columns wide as it fills.
    at_once = np.minimum(down * across, wave)
    band = np.minimum(down, np.maximum(t["group_m"], at_once / across))
    columns = np.maximum(at_once / band, 1)
    # Each warp reads its own part of both tiles, unless warpgroups read them together.
    by_groups = np.maximum(rows, t["num_warps"] * 16) + rows / 64 * cols
    reads = np.where(grouped, by_groups, 2 * np.sqrt(rows * cols * t["num_warps"]))

    def loads(tile: Column, extent: Column, k_contiguous: Column, straddles: Column, off_sector: Column) -> Loads:
        inside, run = np.minimum(tile, extent), np.where(k_contiguous, depth, tile) * s.itemsize / LINE
        return Loads(inside, tile - inside, row_bytes / LINE, run, straddles, off_sector)

    return Work(
        tiles=tiles,
        steps=np.ceil(s.k / (depth * split)),
        full_waves=full_waves,
        resident=resident,
        last_resident=np.ceil(last / gpu.sms),
        last_share=last / tiles,
        grouped=grouped,
        second_best=_has_groups(s, gpu) - grouped,
        pipelined=_pipelined(s, t, gpu, s.a_by_16 * s.b_by_16) * (t["num_stages"] > 1),
        tensor_cycles=2 * np.maximum(rows, 16) * np.maximum(cols, 8) * depth / gpu.flops_per_sm_cycle(s.tflops),
        stage_bytes=(rows + cols) * row_bytes,
        shared_bytes=(reads + rows + cols) * row_bytes,
        a=loads(rows, s.m, 1 - s.a_transposed, s.a_straddles, s.a_off_sector),
        b=loads(cols, s.n, s.b_transposed, s.b_straddles, s.b_off_sector),
        a_readers=columns,
        vector_loads=vector_loads,
        scalar_loads=scalar_loads,
        spills=np.maximum(registers - _MAX_REGISTERS, 0),
        read_bytes=s.operand_bytes + reread_bytes(s, gpu, 2 / (1 / (band * rows) + 1 / (columns * cols))),
    )


def _has_groups(s: Shape, gpu: Gpu) -> Column:
    """Whether the GPU has instructions for whole warpgroups on these operands."""
    return float(gpu.capability in (90, 100, 103)) * ((s.itemsize < 4) | (s.tflops == gpu.tflops.tf32))


def _pipelined(s: Shape, t: Table, gpu: Gpu, by_16: Column) -> Column:
    """An asynchronous copy moves at least 4 bytes, and GPUs before Ampere have none."""
    return float(gpu.capability not in (70, 75)) * np.maximum(np.maximum(t["tma"], s.itemsize >= 4), by_16)
