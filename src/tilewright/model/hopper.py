"""Prices the work of the Hopper family."""

from dataclasses import replace

import numpy as np

from tilewright.hardware import Gpu
from tilewright.kernels.hopper.config import HopperConfig
from tilewright.kernels.hopper.work import Work
from tilewright.kernels.table import Column, Table
from tilewright.model.constants import Constants
from tilewright.model.terms import Times, norm
from tilewright.problem.arithmetic import round_up

_CROWDING_US = 8  # a shorter kernel gains more by a dependent launch than crowding can cost it
_FULL_ENOUGH = 0.8  # of the SMs
_SHORT_US = 30  # a longer kernel gains nothing by prefetching while the previous one ends


def price(t: Table, w: Work, gpu: Gpu, c: Constants) -> Times:
    cycle = 1 / gpu.clock_mhz
    limits = _limits(t, w, gpu, c)
    mainloop = norm(list(limits.values()), c.sharpness).sum(axis=0)
    rounds = w.rounds.sum(axis=0)

    finish = _finishing_cycles(t, w, c) * cycle
    covered = (t["pingpong"] > 0) | (w.resident[0] > 1)  # another team's mainloop runs meanwhile
    exposed = np.where(covered, np.maximum(finish * c.exposed_epilogue, finish - mainloop / rounds), finish)
    elements = t["tile_rows"] * t["tile_cols"]
    reduction = (t["split_k"] > 1) * rounds * (c.reduction_cycles + elements * c.reduction_cycles_per_element)
    handover = w.partners * (c.partner_cycles + elements * c.handover_cycles_per_element)
    handover += (w.partners > 0) * c.handover_cycles + w.handed_bytes / c.handover_bytes_per_cycle
    repack = w.repacks * c.repack_launch_us + w.repacked_bytes / (gpu.dram_gbs * 1e3 * c.repack_efficiency)
    launch = c.launch_us + (t["cluster"] - 1) * c.cluster_launch_us + t["consumers"] * c.warpgroup_launch_us
    launch += (t["stream"] > 0) * c.stream_launch_us + (t["gathered_rows"] > 0) * c.gather_launch_us
    room = t["blocks_per_sm"] > w.resident[1]  # for the next kernel to set up beside this one
    terms = {
        "repack": repack,
        "launch": launch + ~room * c.crowded_launch_us + w.sms / gpu.sms * c.grid_launch_us,
        "mainloop": mainloop,
        "reduction": (reduction + handover) * cycle,
        "epilogue": finish + (rounds - 1) * exposed,
    }
    return Times(terms, {name: limit.sum(axis=0) for name, limit in limits.items()})


def settle(config: HopperConfig, w: Work, times: Times, index: int, gpu: Gpu) -> HopperConfig:
    """With the launch's arguments that are best on average. The tuner tries others.

    A dependent launch puts blocks wherever there is room at that moment, and not evenly. So a grid that leaves much
    room may be crowded into part of the GPU. And started late, blocks that fit two to an SM double up on the SMs that
    emptied first, whereas started early they find room for one on each.
    """
    mainloop_us, blocks = times.terms["mainloop"][index], int(w.blocks[index])
    if mainloop_us > _CROWDING_US and blocks < _FULL_ENOUGH * round_up(blocks, gpu.sms):
        return replace(config, overlap="none", prefetch=0)
    doubles_up = mainloop_us > _CROWDING_US and config.blocks_per_sm > 1 and blocks <= gpu.sms
    return replace(config, overlap="early" if doubles_up else "late", prefetch=2 if mainloop_us < _SHORT_US else 0)


def _limits(t: Table, w: Work, gpu: Gpu, c: Constants) -> dict[str, Column]:
    """For the full waves and for the last one. Some resources are an SM's own, and the others the whole GPU's."""
    cycle = 1 / gpu.clock_mhz
    path = w.rounds * w.steps * cycle  # microseconds for each cycle that a step takes on the busiest SM
    multicast = t["cluster"] > t["split_k"]
    dram_us = w.dram_bytes / (gpu.dram_gbs * 1e3)
    tensor_us = w.total_steps * w.tensor_cycles * cycle / gpu.sms
    # The clock falls as the tensor cores get busier for longer.
    load = w.total_steps / (gpu.sms * (w.rounds * w.steps).sum(axis=0))
    slowdown = 1 + c.throttling * load * tensor_us / (tensor_us + c.burst_us)
    latency = c.latency_cycles + multicast * c.multicast_latency_cycles
    l2_requests = w.total_requests + w.total_straddles * c.straddle_requests
    gathering = (t["gathered_rows"] > 0) * c.gather_cycles + t["gathered_rows"] * c.gather_cycles_per_row
    return {
        "tensor cores": path * w.tensor_cycles * slowdown / c.tensor_efficiency,
        "issue": path * (c.step_cycles + multicast * c.multicast_step_cycles) / w.resident**c.overlap_exponent,
        "shared memory": path * w.shared_bytes * slowdown / c.shared_bytes_per_cycle,
        "SM's link": path * (w.arriving_bytes / c.sm_bytes_per_cycle + w.requests * c.request_cycles),
        "gathering": path * gathering / w.resident**c.overlap_exponent,
        "latency": path * latency / ((t["stages"] - 1) * w.resident),
        "L2": w.share * cycle * 132 / gpu.sms * l2_requests / c.l2_requests_per_cycle,
        "hot lines": w.rounds * np.ceil(w.steps / t["stages"]) * w.line_requests * c.hot_line_cycles * cycle,
        "DRAM": w.share * dram_us / c.dram_efficiency,
    }


def _finishing_cycles(t: Table, w: Work, c: Constants) -> Column:
    """From a tile's last wgmma to the next tile's first."""
    elements = t["tile_rows"] * t["tile_cols"] / t["split_k"]
    boxes = t["tile_rows"] / 64 * t["tile_cols"] / t["col_unit"]
    staged = elements * (c.staged_cycles + t["swap"] * c.transposed_cycles) + boxes * c.box_cycles
    rolled = t["accumulators"] > 128
    shifted = (
        w.tile_outputs * (c.shifted_cycles + rolled * c.shifted_rolled_cycles) + t["tile_rows"] * c.shifted_row_cycles
    )
    each = c.direct_cycles + np.where(t["swap"], c.direct_transposed_cycles, ~w.paired * c.direct_unpaired_cycles)
    direct = c.direct_tile_cycles + w.tile_outputs / t["split_k"] * each
    store = np.where(w.staged, staged, np.where(w.shifted, shifted, direct))
    terms = (w.biased * c.bias_cycles + w.activated * c.activation_cycles + w.added * c.addend_cycles) / t["split_k"]
    lone = np.where(t["consumers"] - t["pingpong"] == 1, c.lone_epilogue, 1)
    return np.asarray(c.tile_cycles + (store + terms) * lone)
