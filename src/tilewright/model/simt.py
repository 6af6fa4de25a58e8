"""Prices the work of the CUDA-core family."""

from dataclasses import replace

import numpy as np

from tilewright.hardware import Gpu
from tilewright.kernels.simt.config import THREADS, SimtConfig
from tilewright.kernels.simt.work import Work
from tilewright.kernels.table import Table
from tilewright.model.constants import Constants
from tilewright.model.terms import Times, norm

_WARPS = THREADS // 32


def price(t: Table, w: Work, gpu: Gpu, c: Constants) -> Times:
    cycle = 1 / gpu.clock_mhz
    sums = t["rows"] * t["cols"]
    trip = w.loads * c.simt_load_cycles + t["depth"] * sums * c.simt_fma_cycles
    ends = c.simt_warp_cycles + sums * (c.simt_output_cycles + np.log2(t["ways"]) * c.simt_reduction_cycles)
    waves = np.maximum(1, w.blocks / t["blocks_per_sm"])
    limits = {
        "issue": w.blocks * _WARPS * (w.trips * trip + ends) * cycle,
        "L1": w.blocks * _WARPS * w.trips * w.lines * c.simt_line_cycles * cycle,
        "SM's link": w.blocks
        * (w.l2_bytes / c.simt_bytes_per_cycle + _WARPS * w.output_sectors * c.simt_sector_cycles)
        * cycle,
        "latency": (waves * (w.trips * c.simt_latency_cycles + c.simt_block_cycles) - c.simt_block_cycles) * cycle,
        "DRAM": w.dram_bytes / (gpu.dram_gbs * 1e3 * c.simt_dram_efficiency),
    }
    handover = (w.partners > 0) * c.handover_cycles + np.ceil(w.partners / t["ways"]) * sums * c.simt_partner_cycles
    terms = {
        "launch": np.full_like(sums, c.simt_launch_us),
        "mainloop": norm(list(limits.values()), c.simt_sharpness),
        "reduction": handover * cycle,
        "epilogue": sums * (c.simt_store_cycles + np.log2(t["ways"]) * c.simt_exchange_cycles) * cycle,
    }
    return Times(terms, limits)


def settle(config: SimtConfig, w: Work, times: Times, index: int, gpu: Gpu) -> SimtConfig:
    return replace(config, overlap="late")
