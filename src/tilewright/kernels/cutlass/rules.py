"""Which problems CUTLASS's dense GEMMs serve, and which configs it can build."""

from collections.abc import Iterator, Sequence

from tilewright.hardware import Gpu
from tilewright.kernels.cutlass.config import CutlassConfig
from tilewright.problem import Problem, dtypes
from tilewright.problem.gemm import FULL_ALIGNMENT

EPILOGUE_BYTES = 18 << 10  # of shared memory, that a warp-specialised kernel keeps for its stores and barriers
_MAX_SUMS = 208  # registers of each thread
_MAX_CLUSTER = 8


def why_unsupported(problem: Problem, gpu: Gpu) -> str | None:
    if not gpu.capability:
        return f"{gpu.name} is {gpu.arch}, but CUTLASS runs on NVIDIA's GPUs. The target 'triton' covers this one"
    if problem.dtype == "e2m1":
        return "the operands are e2m1, but only types of 8 bits or more are modelled for CUTLASS"
    if dtypes.itemsize(problem.dtype) == 1 and problem.layout != "nt":
        return (
            f"the layout is {problem.layout}, but CUTLASS needs K contiguous in {problem.dtype} operands, which is nt"
        )
    return None


def why_not_specialised(problem: Problem, gpu: Gpu) -> str | None:
    if gpu.capability not in (90, 100, 103):
        return f"its schedule is modelled on Hopper and data-centre Blackwell GPUs, and {gpu.name} is {gpu.arch}"
    if problem.dtype == "fp64" or (problem.dtype == "fp32" and problem.precision != "tf32"):
        return f"its schedule has no kernel for {problem.dtype} at full precision"
    if min(problem.alignments) < FULL_ALIGNMENT:
        return f"its schedule uses TMA, which needs every row of A, B and D to start on {FULL_ALIGNMENT} bytes"
    return None


def why_each_illegal(configs: Sequence[CutlassConfig], problem: Problem, gpu: Gpu) -> list[str | None]:
    """The first rule that each config breaks, or None."""
    unsuited = why_not_specialised(problem, gpu)
    return [unsuited if c.specialised and unsuited else next(_broken_rules(c, problem, gpu), None) for c in configs]


def _broken_rules(c: CutlassConfig, problem: Problem, gpu: Gpu) -> Iterator[str]:
    size = dtypes.itemsize(problem.dtype)
    if c.specialised:
        if c.tile_m % (step := 16 * c.warps) or c.tile_n % 8 or max(c.tile_m, c.tile_n) > 256:
            yield f"a {c.schedule} tile needs an M that is a multiple of {step} and an N of 8, both up to 256"
        if c.cluster_m * c.cluster_n > (most := min(_MAX_CLUSTER, gpu.sms)):
            yield f"a cluster may have at most {most} blocks"
    else:
        if any(side & (side - 1) or side < 32 for side in (c.tile_m, c.tile_n)):
            yield "a multistage tile needs an M and an N that are powers of two, from 32"
        if c.cluster_m * c.cluster_n > 1:
            yield "a multistage kernel has no clusters"
        if c.stages > 2 and gpu.capability < 80:
            yield f"it has {c.stages} stages, but {gpu.name} has no asynchronous copies, and so allows 2"
    if c.tile_k * size % 32:
        yield f"the tile's K is {c.tile_k}, but must be a multiple of {32 // size} in {problem.dtype}"
    if c.stages < 2:
        yield "it needs at least 2 stages"
    if c.warps > 8 or c.tile_m * c.tile_n * max(size // 4, 1) > _MAX_SUMS * 32 * c.warps:
        yield "its sums would not fit in registers: use a smaller tile"
    if (needed := c.stages * c.stage_bytes(size) + c.specialised * EPILOGUE_BYTES) > gpu.shared_bytes:
        yield f"it needs about {needed} bytes of shared memory, but {gpu.name} has {gpu.shared_bytes}"
    if c.swizzle_size not in (1, 2, 4, 8):
        yield f"swizzle_size is {c.swizzle_size}, but must be 1, 2, 4 or 8"
    if problem.batch_invariant and c.split_k > 1:
        yield "a split of K that is chosen for each m changes the order of summation, which batch_invariant forbids"
