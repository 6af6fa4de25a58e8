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
    stream_launch_us: float = 0.1  # more for stream-K's scheduler
    gather_launch_us: float = 0.3  # more to shift the first stage

    tensor_efficiency: float = 0.97
    throttling: float = 0.2  # how much longer cycles get under a sustained full load
    burst_us: float = 100  # a kernel much shorter than this is not throttled
    step_cycles: float = 200  # the least that a step takes, however small
    multicast_step_cycles: float = 10  # more when blocks must keep in step
    overlap_exponent: float = 0.8  # two blocks on an SM issue steps 2 ** this times as fast as one
    shared_bytes_per_cycle: float = 250
    sm_bytes_per_cycle: float = 90  # from L2 into one SM
    request_cycles: float = 0.3  # for each row of 128 bytes that one SM asks for
    l2_requests_per_cycle: float = 50  # on an H100's 132 SMs, and in proportion on others
    straddle_requests: float = 1  # more for a row that lies across two cache lines
    hot_line_cycles: float = 5  # for each of the requests that queue for one line
    latency_cycles: float = 800  # of a load, which the stages in flight must cover
    multicast_latency_cycles: float = 300
    gather_cycles: float = 250  # of a step, for the loader's warps
    gather_cycles_per_row: float = 4
    dram_efficiency: float = 0.92
    sharpness: float = 5  # how closely the mainloop follows its slowest resource: the exponent of a norm

    tile_cycles: float = 400  # to finish one tile and start the next
    staged_cycles: float = 0.05  # for each element that is stored through TMA
    transposed_cycles: float = 0.005  # more when it is transposed on the way
    box_cycles: float = 20  # for each box of such a store
    shifted_cycles: float = 0.1  # for each element that is staged, and shifted into unaligned rows
    shifted_rolled_cycles: float = 0.05  # more where the tile leaves no registers to unroll that
    shifted_row_cycles: float = 5  # for the ends of each such row
    direct_tile_cycles: float = 200  # to start storing a tile from registers
    direct_cycles: float = 0.2  # for each element that is stored from registers
    direct_transposed_cycles: float = 0.1  # more when the tile is swapped
    direct_unpaired_cycles: float = 0.2  # more when D's rows are not even on 4 bytes
    bias_cycles: float = 0.02  # for each element
    activation_cycles: float = 0.15
    addend_cycles: float = 0.3
    lone_epilogue: float = 1.3  # how much slower one warpgroup finishes an element than several do
    exposed_epilogue: float = 0.1  # the share of an epilogue that another team's mainloop fails to hide
    reduction_cycles: float = 300
    reduction_cycles_per_element: float = 0.25
    handover_cycles: float = 1000  # for a finisher to see its partners' flags
    partner_cycles: float = 40  # for each partner
    handover_cycles_per_element: float = 0.08  # of each partner's sums
    handover_bytes_per_cycle: float = 5000  # through L2, on the whole GPU
    repack_launch_us: float = 1.3
    repack_efficiency: float = 0.8  # of the DRAM's rate

    # The CUDA-core family. These are an SM's cycles for one warp's share of the work,
    simt_load_cycles: float = 1.2
    simt_fma_cycles: float = 0.3
    simt_line_cycles: float = 1  # for each cache line that a load touches
    simt_sector_cycles: float = 1  # for each 32 bytes that a store touches
    simt_warp_cycles: float = 30  # to find its cells
    simt_output_cycles: float = 3
    simt_reduction_cycles: float = 0.6  # for each sum, each time that the ways are halved
    # and these are the time that one block takes.
    simt_launch_us: float = 1.0
    simt_latency_cycles: float = 1100  # of a trip's loads
    simt_block_cycles: float = 500  # to replace a block that has ended
    simt_bytes_per_cycle: float = 35  # from L2 into one SM
    simt_exchange_cycles: float = 10
    simt_store_cycles: float = 15
    simt_partner_cycles: float = 50  # for each sum that a finishing thread reads
    simt_dram_efficiency: float = 0.92
    simt_sharpness: float = 3


@functools.cache
def fitted() -> Constants:
    text = resources.files(__package__).joinpath(f"{CALIBRATED_ON}.json").read_text("utf-8")
    return Constants(**json.loads(text))
