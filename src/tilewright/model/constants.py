"""The model's fitted constants. Each has a physical meaning; none remembers a shape."""

import functools
import json
from importlib import resources
from typing import NamedTuple

CALIBRATED_ON = "h100-sxm"


class Constants(NamedTuple):
    """The defaults are first guesses, from which a fit starts. Cycles are an SM's, at the tensor cores' clock."""

    launch_us: float = 1.2  # from one kernel's end to the next one's first data
    crowded_launch_us: float = 0.4  # more when the next kernel has no room to set up beside this one
    grid_launch_us: float = 0.1  # more for a grid that fills the GPU
    cluster_launch_us: float = 0.03  # more for each block of a cluster
    warpgroup_launch_us: float = 0.05  # more for each consumer

    tensor_efficiency: float = 0.97
    throttling: float = 0.2  # how much longer cycles get under a sustained full load
    burst_us: float = 100  # a kernel much shorter than this is not throttled
    step_cycles: float = 240  # the least that a step takes, however small
    multicast_step_cycles: float = 10  # more when blocks must keep in step
    overlap_exponent: float = 0.8  # two blocks on an SM issue steps 2 ** this times as fast as one
    shared_bytes_per_cycle: float = 250
    sm_bytes_per_cycle: float = 90  # from L2 into one SM
    request_cycles: float = 0.3  # for each row of 128 bytes that one SM asks for
    l2_requests_per_cycle: float = 50  # on an H100's 132 SMs, and in proportion on others
    straddle_requests: float = 1  # more for a row that lies across two cache lines
    latency_cycles: float = 800  # of a load, which the stages in flight must cover
    multicast_latency_cycles: float = 300
    dram_efficiency: float = 0.92
    sharpness: float = 5  # how closely the mainloop follows its slowest resource: the exponent of a norm

    tile_cycles: float = 400  # to finish one tile and start the next
    staged_cycles: float = 0.05  # for each element that is stored through TMA
    transposed_cycles: float = 0.005  # more when it is transposed on the way
    box_cycles: float = 20  # for each box of such a store
    direct_tile_cycles: float = 200  # to start storing a tile from registers
    direct_cycles: float = 0.2  # for each element that is stored from registers
    direct_transposed_cycles: float = 0.1
    bias_cycles: float = 0.02  # for each element
    activation_cycles: float = 0.15
    addend_cycles: float = 0.3
    lone_epilogue: float = 1.3  # how much slower one warpgroup finishes an element than several do
    exposed_epilogue: float = 0.1  # the share of an epilogue that another team's mainloop fails to hide
    reduction_cycles: float = 300
    reduction_cycles_per_element: float = 0.25
    repack_efficiency: float = 0.6  # of the DRAM's rate


@functools.cache
def fitted() -> Constants:
    text = resources.files(__package__).joinpath(f"{CALIBRATED_ON}.json").read_text("utf-8")
    return Constants(**json.loads(text))
