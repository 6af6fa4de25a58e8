"""Prices work counts. Every result is a column of microseconds, with one entry for each config."""

from typing import NamedTuple

import numpy as np

from tilewright.hardware import Gpu
from tilewright.kernels.hopper.work import Column, Table, Work
from tilewright.model.constants import Constants
from tilewright.problem import Problem


class Times(NamedTuple):
    terms: dict[str, Column]  # stages that follow one another, and add up to the total
    limits: dict[str, Column]  # what the mainloop would take if only this resource counted

    @property
    def total(self) -> Column:
        return np.asarray(sum(self.terms.values()))


def price(problem: Problem, t: Table, w: Work, gpu: Gpu, c: Constants) -> Times:
    cycle = 1 / gpu.clock_mhz
    dram_us = w.dram_bytes / (gpu.dram_gbs * 1e3)
    path = w.rounds * w.steps * cycle  # microseconds for each cycle that a step takes on the busiest SM
    multicast = t["cluster"] > t["split_k"]
    lone = (t["consumers"] - t["pingpong"]) * w.resident == 1
    in_flight = (t["stages"] - 1) * w.resident
    peak_us = w.total_steps * w.tensor_cycles * cycle / gpu.sms
    energy_us = (
        peak_us * c.tensor_power
        + (w.total_requests * c.request_power_cycles + w.total_steps * w.shared_bytes / 128 * c.shared_power)
        * (cycle / gpu.sms)
        + dram_us * c.dram_power
    )
    limits = {
        "tensor cores": path * (w.tensor_cycles / c.tensor_efficiency + lone * c.lone_step_cycles),
        "issue": path * c.step_cycles / w.resident,
        "shared memory": path * w.shared_bytes / c.shared_bytes_per_cycle,
        "SM's link": path * np.maximum(w.arriving_bytes / c.sm_bytes_per_cycle, w.requests * c.request_cycles),
        "latency": path * (c.latency_cycles + multicast * c.multicast_latency_cycles) / in_flight,
        "L2": w.total_requests * cycle / (c.l2_requests_per_cycle * gpu.sms / 132),
        "DRAM": dram_us / c.dram_efficiency,
        "power": energy_us * (1 - 0.5 * c.burst_us / (c.burst_us + energy_us)),
    }
    slowest = np.maximum.reduce(list(limits.values()))
    mainloop = slowest * sum((limit / slowest) ** c.sharpness for limit in limits.values()) ** (1 / c.sharpness)

    elements = t["tile_rows"] * t["tile_cols"] / t["split_k"]
    boxes = t["tile_rows"] / 64 * t["tile_cols"] / t["col_unit"]
    staged = elements * (c.staged_cycles + t["swap"] * c.transposed_cycles) + boxes * c.box_cycles
    direct = w.tile_outputs / t["split_k"] * (c.direct_cycles + t["swap"] * c.direct_transposed_cycles)
    fused = elements * (bool(problem.epilogue) * c.fused_cycles + problem.epilogue.c * c.addend_cycles)
    per_tile = c.tile_cycles + np.where(w.staged, staged, direct) + fused
    hidden = (t["pingpong"] > 0) | (w.resident > 1)
    reduction = c.reduction_cycles + t["tile_rows"] * t["tile_cols"] * c.reduction_cycles_per_element
    repack = w.repacks * c.launch_us + w.repacked_bytes / (gpu.dram_gbs * 1e3 * c.repack_efficiency)
    terms = {
        "repack": np.full_like(mainloop, repack),
        "launch": c.launch_us + (t["cluster"] - 1) * c.cluster_launch_us + t["consumers"] * c.warpgroup_launch_us,
        "mainloop": mainloop,
        "reduction": (t["split_k"] > 1) * w.rounds * reduction * cycle,
        "epilogue": per_tile * (1 + (w.rounds - 1) * np.where(hidden, c.exposed_epilogue, 1)) * cycle,
    }
    return Times(terms, limits)
