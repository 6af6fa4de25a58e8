"""The model's fitted constants. Each has a physical meaning; none remembers a shape."""

import functools
import json
from importlib import resources
from typing import NamedTuple

CALIBRATED_ON = "h100-sxm"


class Constants(NamedTuple):
    """The defaults are first guesses, from which a fit starts. Cycles are an SM's, at the tensor cores' clock."""

    launch_us: float = 1.8  # from one kernel's end to the next one's first data
    cluster_launch_us: float = 0.05  # more for each block of a cluster
    warpgroup_launch_us: float = 0.05  # more for each consumer
    tensor_efficiency: float = 0.95
    lone_step_cycles: float = 40  # the bubble between steps when no other warpgroup can fill it
    step_cycles: float = 150  # the least that a step takes, however small
    shared_bytes_per_cycle: float = 160
    sm_bytes_per_cycle: float = 64  # from L2 into one SM
    request_cycles: float = 2  # for each line that one SM asks for
    l2_requests_per_cycle: float = 24  # on the whole of an H100, scaled by the number of SMs
    latency_cycles: float = 1200  # of a load, which the stages in flight must cover
    multicast_latency_cycles: float = 200
    dram_efficiency: float = 0.92
    tensor_power: float = 1.25  # time under the power cap, for each unit of time at the tensor cores' peak
    request_power_cycles: float = 1  # the same for a request, in cycles of one SM
    shared_power: float = 0.05
    dram_power: float = 0.1
    burst_us: float = 100  # a kernel much shorter than this does not feel the cap
    sharpness: float = 6  # how closely the mainloop follows its slowest resource: the exponent of a norm
    tile_cycles: float = 300  # to finish one tile and start the next
    staged_cycles: float = 0.04  # for each element that is stored through TMA
    transposed_cycles: float = 0.01  # more, when it is transposed on the way
    direct_cycles: float = 0.2  # for each element that is stored from registers
    direct_transposed_cycles: float = 0.2
    box_cycles: float = 10  # for each box of a staged store
    exposed_epilogue: float = 0.1  # the share of an epilogue that another team's mainloop fails to hide
    reduction_cycles: float = 800
    reduction_cycles_per_element: float = 0.2
    fused_cycles: float = 0.06  # for each element, with a bias or an activation
    addend_cycles: float = 0.15  # for each element of C
    repack_efficiency: float = 0.6  # of the DRAM's rate


@functools.cache
def fitted() -> Constants:
    text = resources.files(__package__).joinpath(f"{CALIBRATED_ON}.json").read_text("utf-8")
    return Constants(**json.loads(text))
