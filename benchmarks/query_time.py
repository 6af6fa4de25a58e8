"""Times tw.suggest on shapes that it has not seen. Needs no GPU."""

import random
import time

import tilewright as tw
from tilewright.tuning import samples

GPU, SHAPES = "h100-sxm", 1000


def draw(rng: random.Random, step: int) -> list[tw.Problem]:
    """Log-uniform sizes from 16 to 16384, of which n and k are multiples of `step`."""
    return [tw.Problem(*(samples.size(rng, 16, 16384, s, 0) for s in (1, step, step))) for _ in range(SHAPES)]


def microseconds(problem: tw.Problem, target: str) -> float:
    start = time.perf_counter()
    tw.suggest(problem, GPU, target, top=8)
    return 1e6 * (time.perf_counter() - start)


if __name__ == "__main__":
    rng = random.Random(0)
    print(f"first query: {microseconds(tw.Problem(64, 64, 64), 'native') / 1e3:.0f} ms")
    for target in ("native", "triton", "cutlass"):
        for step in (8, 1):
            times = sorted(microseconds(problem, target) for problem in draw(rng, step))
            median, high = times[SHAPES // 2], times[SHAPES * 95 // 100]
            print(f"{target}, n and k in steps of {step}: median {median:.0f} us, 95th percentile {high:.0f} us")
