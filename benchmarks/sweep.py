"""Times many configs on random problems, as data for fit.py.

Usage: python benchmarks/sweep.py TIMINGS.csv.gz [--seed N] [--problems N]
"""

import argparse
import csv
import gzip
import math
import random
import sys

import tilewright as tw
from tilewright.kernels import check, kernels_for
from tilewright.tuning.builder import Builder
from tilewright.tuning.search import Job
from tilewright.tuning.site import Site
from tilewright.tuning.supervisor import Supervisor

BEST, OTHERS = 24, 20  # the model's favourites, and a sample of those that it thinks up to twice as slow


def random_problem(rng: random.Random, varied: float) -> tw.Problem:
    """Log-uniform sizes, which are round numbers half of the time. A share `varied` is not plain bf16 `nt`."""

    def size(low: int, high: int, step: int) -> int:
        value = math.exp(rng.uniform(math.log(low), math.log(high)))
        step = 2 ** max(0, int(math.log2(value)) - 2) if rng.random() < 0.5 else step
        return max(low, round(value / step) * step)

    while True:
        m, n, k = size(rng.choice([1, 64]), 16384, 1), size(128, 32768, 8), size(128, 16384, 8)
        if m * n * k < 2.5e11:
            break
    if rng.random() >= varied:
        return tw.Problem(m, n, k)
    options = [{"layout": "nn"}, {"layout": "tn"}, {"out_dtype": "fp32"}, {"alignment": (2, 2, 16)}]
    options += [{"epilogue": epilogue} for epilogue in ("bias", "bias+gelu", "c")]
    return tw.Problem(-(-m // 8) * 8, n, k, **rng.choice(options))


def candidates(problem: tw.Problem, site: Site, rng: random.Random) -> list:
    ranked = tw.suggest(problem, site.gpu, top=600)
    plausible = [estimate for estimate in ranked[BEST:] if estimate.time_us < 2 * ranked[0].time_us]
    chosen = ranked[:BEST] + rng.sample(plausible, min(OTHERS, len(plausible)))
    return chosen if problem == tw.Problem(problem.m, problem.n, problem.k) else chosen[::3]


def measure(jobs: dict, site: Site, path: str) -> None:
    """`jobs` has the configs for each problem."""
    kernels = {
        problem: [*check.kernels(problem), *(k for c in configs for k in kernels_for(problem, c))]
        for problem, configs in jobs.items()
    }
    with Builder(site.compiler, site.gpu.arch) as builder, Supervisor() as gpu, gzip.open(path, "wt") as file:
        builder.request(kernel for needed in kernels.values() for kernel in needed)
        rows = csv.writer(file, lineterminator="\n")
        rows.writerow(["problem", "config", "time_us"])
        for problem, configs in jobs.items():
            binaries = {k.digest(site.gpu.arch): binary for k, binary in builder.binaries(kernels[problem]).items()}
            predicted_us = tw.estimate(problem, configs[0], site.gpu).time_us
            job = Job(problem, configs, predicted_us, binaries, search=False, rounds=3, turn_us=500)
            outcome = gpu.run(job, lambda trial, problem=problem: print(problem, *trial, file=sys.stderr))
            if isinstance(outcome, str):
                print(problem, outcome, file=sys.stderr)
                continue
            times = outcome.times | ({"cublas": outcome.cublas_us} if outcome.cublas_us else {})
            rows.writerows((problem.key, config, f"{time_us:.4g}") for config, time_us in times.items())
            file.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--problems", type=int, default=150)
    parser.add_argument("--varied", type=float, default=0.15)
    arguments = parser.parse_args()
    rng, site = random.Random(arguments.seed), Site.find(None)
    problems = [random_problem(rng, arguments.varied) for _ in range(arguments.problems)]
    measure({p: [e.config for e in candidates(p, site, rng)] for p in problems}, site, arguments.output)


if __name__ == "__main__":
    main()
