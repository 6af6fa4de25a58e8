"""Problems with log-uniform sizes, drawn with no regard to the suites."""

import math
import random
from dataclasses import replace

import tilewright as tw

MAX_PRODUCTS = 2.5e11  # m * n * k * batch: under a millisecond
MAX_ELEMENTS = 4e8


def size(rng: random.Random, low: int, high: int, step: int = 1, round_share: float = 0.5) -> int:
    """A multiple of `step`, or for a share of draws a round number: 4 to 8 times a power of two."""
    value = math.exp(rng.uniform(math.log(low), math.log(high)))
    step = 2 ** max(0, int(math.log2(value)) - 2) if rng.random() < round_share else step
    return max(low, round(value / step) * step)


def unseen(rng: random.Random) -> tw.Problem:
    """For the benchmark: bf16 `nt`, aligned so that cuBLAS runs its best kernels."""
    m, n, k = (size(rng, low, 16384, step, round_share=0) for low, step in ((1, 1), (64, 8), (64, 8)))
    return tw.Problem(m, n, k)


def varied(rng: random.Random) -> tw.Problem:
    """For the model: mostly plain products, and enough of each other kind to price it."""
    (draw,) = rng.choices([_plain, _with_epilogue, _unaligned, _long, _batched, _thin], [56, 7, 14, 6, 7, 10])
    while True:
        p = replace(draw(rng), layout=rng.choices(["nt", "nn", "tn"], [6, 3, 1])[0])
        if p.layout[0] == "t" and draw in (_plain, _with_epilogue):
            p = replace(p, m=-(-p.m // 8) * 8)
        if p.flops < 2 * MAX_PRODUCTS and p.batch * (p.m * p.k + p.k * p.n + p.m * p.n) < MAX_ELEMENTS:
            return p


def _plain(rng: random.Random, step: int = 8, round_share: float = 0.5) -> tw.Problem:
    n, k = size(rng, 64, 32768, step, round_share), size(rng, 128, 16384, step, round_share)
    return tw.Problem(size(rng, rng.choice([1, 64]), 32768), n, k)


def _with_epilogue(rng: random.Random) -> tw.Problem:
    options = [{"out_dtype": "fp32"}, *({"epilogue": epilogue} for epilogue in ("bias", "bias+gelu", "c"))]
    return replace(_plain(rng), **rng.choice(options))


def _unaligned(rng: random.Random) -> tw.Problem:
    return _plain(rng, step=1, round_share=0.35)


def _long(rng: random.Random) -> tw.Problem:
    return tw.Problem(size(rng, 1, 512), size(rng, 32, 1024, 8), size(rng, 8192, 1 << 20, 8))


def _batched(rng: random.Random) -> tw.Problem:
    m, n, k = (size(rng, 16, 512, round_share=0.7) for _ in range(3))
    return tw.Problem(m, n, k, batch=size(rng, 8, 2048))


def _thin(rng: random.Random) -> tw.Problem:
    """Two of m, n, k and batch are small, and the other two make up a modest amount of work."""
    first = size(rng, 1, 1 << 22)
    sizes = [size(rng, 1, 12), size(rng, 1, 12), first, max(1, size(rng, 1 << 12, 1 << 23) // first)]
    m, n, k, batch = rng.sample(sizes, 4)
    return tw.Problem(m, n, k, batch=batch, dtype=rng.choice(["bf16", "fp32"]))
