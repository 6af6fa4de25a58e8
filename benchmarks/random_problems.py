"""Problems drawn with no regard to the suites."""

import random

import tilewright as tw
from tilewright.tuning.samples import size


def unseen(rng: random.Random) -> tw.Problem:
    """bf16 `nt` with log-uniform sizes, aligned so that cuBLAS runs its best kernels."""
    m, n, k = (size(rng, low, 16384, step, round_share=0) for low, step in ((1, 1), (64, 8), (64, 8)))
    return tw.Problem(m, n, k)
