"""Times many configs on random problems, as data for fit.py.

Usage: python benchmarks/sweep.py TIMINGS.csv.gz [--seed N] [--problems N]
"""

import argparse
import csv
import gzip
import random
import sys

import random_problems

import tilewright as tw
from tilewright import model
from tilewright.kernels import check, kernels_for
from tilewright.problem import Epilogue
from tilewright.tuning.builder import Builder
from tilewright.tuning.search import Job
from tilewright.tuning.site import Site
from tilewright.tuning.supervisor import Supervisor

BEST, OTHERS = 22, 10  # the model's shortlist, and a sample of those that it thinks up to twice as slow


def candidates(problem: tw.Problem, site: Site, rng: random.Random) -> list:
    listed = model.shortlist(problem, site.gpu, BEST)
    plausible = [e for e in tw.suggest(problem, site.gpu, top=600) if e.time_us < 2 * listed[0].time_us]
    chosen = list(dict.fromkeys(e.config for e in listed + rng.sample(plausible, min(OTHERS, len(plausible)))))
    return chosen[::3] if problem.epilogue != Epilogue() or problem.out_dtype != problem.dtype else chosen


def jobs(seed: int, count: int, site: Site) -> dict:
    rng = random.Random(seed)
    problems = [random_problems.varied(rng) for _ in range(count)]
    return {problem: candidates(problem, site, rng) for problem in problems}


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
    arguments, site = parser.parse_args(), Site.find(None)
    measure(jobs(arguments.seed, arguments.problems, site), site, arguments.output)


if __name__ == "__main__":
    main()
