"""Which problems Triton's dot serves, and which configs it can compile and launch."""

from collections.abc import Iterator, Sequence

from tilewright.hardware import Gpu
from tilewright.kernels.shape import Shape
from tilewright.kernels.table import Table
from tilewright.kernels.triton import work
from tilewright.kernels.triton.config import TritonConfig
from tilewright.problem import Problem
from tilewright.problem.gemm import FULL_ALIGNMENT

_MAX_ELEMENTS = 1 << 20  # of one tensor
_MAX_THREADS = 1024


def why_unsupported(problem: Problem, gpu: Gpu) -> str | None:
    if problem.dtype == "e2m1":
        return "the operands are e2m1, but tl.dot takes types of 8 bits or more"
    return None


def why_each_illegal(configs: Sequence[TritonConfig], problem: Problem, gpu: Gpu) -> list[str | None]:
    """The first rule that each config breaks, or None."""
    shape = Shape.of(problem, gpu)
    sizes = work.shared_bytes(shape, Table(configs), gpu)
    return [
        next(_broken_rules(c, int(size), problem, shape, gpu), None) for c, size in zip(configs, sizes, strict=True)
    ]


def _broken_rules(c: TritonConfig, shared_bytes: int, problem: Problem, s: Shape, gpu: Gpu) -> Iterator[str]:
    for name in ("block_m", "block_n", "block_k", "num_warps"):
        if (value := getattr(c, name)) & (value - 1):
            yield f"{name} is {value}, but Triton needs a power of two"
    if c.block_k < (least := 32 if s.itemsize == 1 else 16):
        yield f"block_k is {c.block_k}, but tl.dot needs at least {least} of {problem.dtype}"
    if max(c.block_m * c.block_n, c.block_k * max(c.block_m, c.block_n)) > _MAX_ELEMENTS:
        yield f"a block would have more than Triton's limit of {_MAX_ELEMENTS} elements"
    if c.num_warps > (most := _MAX_THREADS // work.warp_threads(gpu)):
        yield f"num_warps is {c.num_warps}, but a program may have at most {most}"
    if c.tma and gpu.capability < 90:
        yield f"it uses TMA, which {gpu.name} lacks"
    if c.tma and not (s.a_aligned and s.b_aligned and s.d_aligned):
        yield f"it uses TMA, which needs every row of A, B and D to start on {FULL_ALIGNMENT} bytes"
    if problem.batch_invariant and c.split_k > 1:
        yield "a split of K that is chosen for each m changes the order of summation, which batch_invariant forbids"
    if shared_bytes > gpu.shared_bytes:
        yield f"it needs about {shared_bytes} bytes of shared memory, but {gpu.name} has {gpu.shared_bytes}"
