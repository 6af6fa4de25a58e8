"""Random problems with log-uniform sizes, on which the model is fitted and the core set is chosen."""

import math
import random
from dataclasses import replace

from tilewright.hardware import Gpu
from tilewright.problem import Problem
from tilewright.problem.arithmetic import round_up

_MAX_US = 500  # at the GPU's peak
_MAX_ELEMENTS = 2e8


def size(rng: random.Random, low: int, high: int, step: int = 1, round_share: float = 0.5) -> int:
    """A multiple of `step`, or for a share of draws a round number: 4 to 8 times a power of two."""
    value = math.exp(rng.uniform(math.log(low), math.log(high)))
    step = 2 ** max(0, int(math.log2(value)) - 2) if rng.random() < round_share else step
    return max(low, round(value / step) * step)


def native(rng: random.Random, gpu: Gpu) -> Problem:
    """Mostly plain products, and enough of each other kind to price it."""
    (draw,) = rng.choices([_plain, _with_epilogue, _unaligned, _long, _batched, _thin], [60, 6, 12, 6, 6, 10])
    while True:
        p = replace(draw(rng), layout=rng.choices(["nt", "nn", "tn"], [13, 5, 2])[0])
        if p.layout[0] == "t" and draw in (_plain, _with_epilogue):
            p = replace(p, m=round_up(p.m, 8))
        if _is_quick(p, gpu):
            return p


def triton(rng: random.Random, gpu: Gpu) -> Problem:
    """Triton compiles anew for each layout and for sizes off 16, so most are of one kind."""
    layout, off = rng.choices([("nt", 0), ("nn", 0), ("nt", 8)], [14, 3, 3])[0]
    while True:
        p, dtype = _plain(rng, step=16), "bf16" if gpu.tflops.bf16 else "fp16"
        p = Problem(max(p.m, 2), p.n, p.k + off, dtype=dtype, layout=layout)
        if _is_quick(p, gpu):
            return p


def _is_quick(p: Problem, gpu: Gpu) -> bool:
    elements = p.batch * (p.m * p.k + p.k * p.n + p.m * p.n)
    return p.flops < _MAX_US * gpu.tflops.fp16 * 1e6 and elements < _MAX_ELEMENTS


def _plain(rng: random.Random, step: int = 8, round_share: float = 0.5) -> Problem:
    n, k = size(rng, 64, 32768, step, round_share), size(rng, 128, 16384, step, round_share)
    return Problem(size(rng, rng.choice([1, 64]), 32768), n, k)


def _with_epilogue(rng: random.Random) -> Problem:
    p, epilogue = _plain(rng), rng.choice([None, "bias", "bias+gelu", "c"])
    return Problem(p.m, p.n, p.k, epilogue=epilogue, out_dtype=None if epilogue else "fp32")


def _unaligned(rng: random.Random) -> Problem:
    return _plain(rng, step=1, round_share=0.35)


def _long(rng: random.Random) -> Problem:
    return Problem(size(rng, 1, 512), size(rng, 32, 1024, 8), size(rng, 8192, 1 << 20, 8))


def _batched(rng: random.Random) -> Problem:
    m, n, k = (size(rng, 16, 512, round_share=0.7) for _ in range(3))
    return Problem(m, n, k, batch=size(rng, 8, 2048))


def _thin(rng: random.Random) -> Problem:
    """Two of m, n, k and batch are small, and the other two make up a modest amount of work."""
    first = size(rng, 1, 1 << 22)
    sizes = [size(rng, 1, 12), size(rng, 1, 12), first, max(1, size(rng, 1 << 12, 1 << 23) // first)]
    m, n, k, batch = rng.sample(sizes, 4)
    return Problem(m, n, k, batch=batch, dtype=rng.choice(["bf16", "fp32"]))
