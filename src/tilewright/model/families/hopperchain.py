"""Prices a fused chain on Hopper, with that family's constants. Its unit is a slab: 64 rows through both products."""

import functools
from typing import Any

import numpy as np

from tilewright.hardware import Gpu
from tilewright.kernels.chain.hopper import space
from tilewright.kernels.chain.hopper.config import DEPTH, HopperChainConfig
from tilewright.kernels.shape import LINE, Shape
from tilewright.kernels.table import Column, Table
from tilewright.model.families.hopper import PRICING, Constants
from tilewright.model.terms import Times, slowest

_STREAMED_STEP_CYCLES = 340  # that a warpgroup loses to each stage of streamed weights, as timed on an H100
_table = functools.lru_cache(maxsize=256)(Table)  # a query compiles its formula once for each


def tables(problem: Any, gpu: Gpu, core: bool) -> list[Table]:
    configs = space.space(problem.n, problem.k, problem.n1, problem.epilogue1.bias, problem.batch > 1, core)
    return [_table(configs)] if configs else []


def price(s: Shape, t: Table, gpu: Gpu, c: Constants, choose: bool) -> Times:
    """If it is to `choose`, the configs' own starts are ignored."""
    cycle, streamed, width, consumers = 1 / gpu.clock_mhz, t["streamed"], t["width"], t["consumers"]
    k_blocks, panels = np.ceil(s.k / DEPTH), np.ceil(s.d_cols / t["panel"])
    tiles = s.batch * np.ceil(s.m / t["rows"])
    busy, rounds = np.minimum(tiles, gpu.sms) * (1 / gpu.sms), np.ceil(tiles / gpu.sms)
    slabs = rounds * (t["rows"] / 64)  # of the busiest SM

    flops = 2 * 64 * width * (k_blocks * DEPTH + panels * t["panel"])
    tensor = flops * (cycle / (gpu.flops_per_sm_cycle(s.tflops) * c.tensor_efficiency))
    finishing = _finishing_cycles(s, t, c, panels) * cycle
    gaps = (1 + panels) * c.tile_cycles + streamed * (k_blocks + panels) * _STREAMED_STEP_CYCLES
    alone = tensor + finishing * c.lone_epilogue + gaps * cycle  # a warpgroup overlaps nothing

    weight_lines = k_blocks * width + panels * (t["panel_bytes"] / LINE)
    a_lines = k_blocks * t["rows"] * (1 + s.a_straddles * c.straddle_requests)
    steps = rounds * (k_blocks + streamed * panels)
    waits = np.maximum(steps - t["stages"], 0) / np.maximum(t["stages"] - c.held_stages, 0.5)
    dram_us_per_byte = (1 + (1 - busy) * c.idle_dram_loss) * (1e-3 / (gpu.dram_gbs * c.dram_efficiency))
    sm_limits = {
        "tensor cores": slabs * tensor * (1 + streamed * c.lockstep_loss + busy * c.throttling),
        "epilogues": slabs * finishing,
        "warpgroups": np.ceil(slabs / consumers) * alone,
        "issue": steps * (c.step_cycles * cycle),
        "latency": waits * (c.latency_cycles * cycle),
        "GPC's link": rounds * (a_lines + streamed * weight_lines) * (c.gpc_request_cycles * cycle),
    }
    dram = (s.operand_bytes + s.output_bytes) * dram_us_per_byte

    serial = 0 if choose else 1 - t["dependent"]
    first_lines = t["rows"] + width * (streamed + (1 - streamed) * k_blocks)  # that the first wgmma waits for
    copies, copied_bytes = s.chain_copies
    terms = {
        "repack": copies * c.repack_launch_us + copied_bytes * (c.repack_traffic / (gpu.dram_gbs * 1e3)),
        "launch": c.launch_us + c.cold_start_us + serial * c.serial_launch_us + (1 - serial) * c.crowded_launch_us,
        "prologue": first_lines * (c.gpc_request_cycles * cycle)
        + (t["rows"] + width) * (LINE / c.first_bytes_per_cycle * cycle),
        "mainloop": slowest(*sm_limits.values(), dram),
    }
    return Times(terms, sm_limits | {"DRAM": dram})


def settle(config: HopperChainConfig) -> HopperChainConfig:
    """A block fills its SM, so a dependent launch cannot put two on one."""
    return config.launched(overlap="late")


def _finishing_cycles(s: Shape, t: Table, c: Constants, panels: Column) -> Column:
    """Of both epilogues of a slab. Packing the intermediate, with any ReLU, is taken to cost what a bias does."""
    halves = s.out_itemsize == 2
    staged = (c.staged_cycles + c.box_cycles / (64 * t["storing.box_cols"])) * (1 + (s.out_itemsize == 4))
    direct = c.direct_cycles + (1 - s.d_paired) * c.direct_unpaired_cycles
    unaligned = halves * (c.shifted_cycles + c.shifted_row_cycles / t["panel"]) + (1 - halves) * direct
    first = (1 + s.bias) * c.bias_cycles + s.smooth * c.activation_cycles
    second = s.d_aligned * staged + (1 - s.d_aligned) * unaligned
    second = second + s.bias1 * c.bias_cycles + s.smooth1 * c.activation_cycles
    return 64 * (t["width"] * first + panels * (t["panel"] * second))


PRICINGS = {HopperChainConfig: PRICING.borrowed(price=price, settle=settle)}
