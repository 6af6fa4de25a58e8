"""Times tw.suggest on shapes that it has not seen. Needs no GPU.

Usage: python benchmarks/query_time.py [RESULTS.json]
"""

import contextlib
import platform
import random
import re
import statistics
import time
from pathlib import Path

from output import parser_with_output, save

import tilewright as tw
from tilewright import hardware
from tilewright.model import targets
from tilewright.tuning import samples

GPU, SHAPES = "h100-sxm", 1000


def draw(rng: random.Random, step: int) -> list[tw.Problem]:
    """Log-uniform sizes from 16 to 16384, of which n and k are multiples of `step`."""
    return [tw.Problem(*(samples.size(rng, 16, 16384, s, 0) for s in (1, step, step))) for _ in range(SHAPES)]


def microseconds(problem: tw.Problem, target: str) -> float:
    start = time.perf_counter()
    tw.suggest(problem, GPU, target, top=8)
    return 1e6 * (time.perf_counter() - start)


def measure(problems: list[tw.Problem], target: str) -> dict:
    times = sorted(microseconds(problem, target) for problem in problems)
    tables = (targets.named(target).tables(problem, hardware.named(GPU)) for problem in problems)
    configs = statistics.median_low(sum(len(table.configs) for table in each) for each in tables)
    median, high = times[len(times) // 2], times[len(times) * 95 // 100]
    return {"configs": configs, "median_us": median, "high_us": high, "most_us": times[-1]}


def processor() -> str:
    with contextlib.suppress(OSError):
        if named := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M):
            return named[1]
    return platform.processor() or platform.machine()


if __name__ == "__main__":
    output, rng = parser_with_output(__doc__).parse_args().output, random.Random(0)
    results = {"processor": processor(), "first_us": microseconds(tw.Problem(64, 64, 64), "native"), "targets": {}}
    print(f"{results['processor']}, first query: {results['first_us'] / 1e3:.0f} ms")
    for target in ("native", "triton", "cutlass"):
        for rows, step in (("aligned", 8), ("unaligned", 1)):
            row = results["targets"].setdefault(target, {})[rows] = measure(draw(rng, step), target)
            print(f"{target}, {rows} rows: median {row['median_us']:.0f} us, 95th percentile {row['high_us']:.0f} us")
    save(output, results)
