"""How close the model's choices come to the fastest config that a wide search finds: the table of docs/model.md.

Usage: python benchmarks/efficiency.py RACES.csv.gz CALIBRATION.csv.gz --library FILE [SUITE...] [--seed TEXT]

The constants are fitted afresh to a calibration's timings, less every (n, k) that is scored here. The search covers the
model's top 64, 200 random legal configs, and every winner in a library from suites.py, with its tuned arguments.
"""

import argparse
import functools
import os
import random
import statistics
import tempfile
from pathlib import Path

import random_problems
import suites

import tilewright as tw
from tilewright import model
from tilewright.hardware import Gpu
from tilewright.kernels import check, kernels_for, why_illegal
from tilewright.model import candidates
from tilewright.model.fitting import Race
from tilewright.runtime import cache
from tilewright.runtime.cuda.device import device
from tilewright.runtime.device import Timer
from tilewright.tuning import timings_file
from tilewright.tuning.builder import Builder
from tilewright.tuning.race import race
from tilewright.tuning.search import launches_in_a_turn
from tilewright.tuning.stand import Stand

TOP, RANDOM, RANDOM_SHAPES = 64, 200, 40
HOPELESS, LONG_US = 10, 1000  # a config past both is not raced. On CUDA cores, a large product takes seconds
CONTENDERS, FINALISTS = 24, 8  # that go on from the first race and from the second, besides the model's


def entrants(problem: tw.Problem, gpu: Gpu, winners: list) -> tuple[list[tw.Estimate], list]:
    """The model's top, and the others."""
    legal = [config for table in candidates.tables(problem, gpu) for config in table.configs]
    drawn = random.Random(problem.key).sample(legal, min(RANDOM, len(legal)))
    others = [estimate.config for estimate in model.rank(problem, gpu, drawn)]
    others += [config for config in winners if not why_illegal(config, problem, gpu)]
    top, estimates = tw.suggest(problem, gpu, top=TOP), tw.suggest(problem, gpu, top=len(others), among=others)
    return top, [e.config for e in estimates if e.time_us < max(HOPELESS * top[0].time_us, LONG_US)]


def measure(problem: tw.Problem, top: list[tw.Estimate], others: list, timer: Timer, binary) -> tuple[Race, Race]:
    """The second race and the last. Each is longer than the one before, so that luck does not decide the best."""
    with Stand(problem, device(), timer.stream, binary).set_up() as stand:

        def run(configs: list, turn_us: float, rounds: int) -> dict:
            runners = {config: stand.runner(config) for config in configs}
            launches = launches_in_a_turn(stand, len(runners), turn_us, top[0].time_us)
            return dict(sorted(race(timer, runners, launches, rounds).items(), key=lambda item: item[1]))

        chosen = [estimate.config for estimate in top]
        second = run(chosen + list(run(others, 40, 1))[:CONTENDERS], 400, 3)
        finalists = chosen[:8] + list(second)[:FINALISTS]
        for config in finalists:
            if fault := stand.fault(config):
                raise SystemExit(f"{config} is wrong on {problem}: {fault}")
        return Race(problem, second), Race(problem, run(finalists, 1000, 7))


def report(name: str, results: list[tuple[list[tw.Estimate], Race, Race]]) -> None:
    firsts, eights, errors = {}, [], []
    for top, second, (problem, times) in results:
        firsts[problem] = min(times.values()) / times[top[0].config]
        eights.append(min(times.values()) / min(times[estimate.config] for estimate in top[:8]))
        errors += [abs(estimate.time_us / second.times[estimate.config] - 1) for estimate in top]
    worst, mean = min(firsts, key=firsts.get), statistics.geometric_mean
    print(
        f"{name}, {len(results)} shapes: first choice {mean(firsts.values()):.3f}, best of 8 {mean(eights):.3f}, "
        f"median error {statistics.median(errors):.1%}. The worst first choice is {firsts[worst]:.2f}, on {worst}",
        flush=True,
    )


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="each problem's second race, for tests/test_accuracy.py")
    parser.add_argument("calibration", type=Path)
    parser.add_argument("suites", nargs="*", default=("dense", "ragged", "random"), metavar="SUITE")
    parser.add_argument("--library", required=True, action="append")
    parser.add_argument("--seed", help="in place of the commit's hash")
    arguments, gpu = parser.parse_args(), device()
    seed = arguments.seed or random_problems.fresh_seed()
    problems = {suite: suites.problems_of(suite, seed) for suite in arguments.suites}
    del problems.get("random", [])[RANDOM_SHAPES:]

    scored = {(problem.n, problem.k) for listed in problems.values() for problem in listed}
    races = [r for r in timings_file.read(arguments.calibration) if (r.problem.n, r.problem.k) not in scored]
    timings_file.write(folder / "others.csv.gz", races)
    os.environ["TILEWRIGHT_CALIBRATION"] = str(folder)
    tw.calibrate(timings=folder / "others.csv.gz")

    winners = list(dict.fromkeys(entry.config for path in arguments.library for entry in tw.Library(path).entries))
    print(f"{gpu.gpu.name}, {gpu.driver_version}, fitted on {len(races)} problems, {len(winners)} winners", flush=True)
    fields = {p: entrants(p, gpu.gpu, winners) for listed in problems.values() for p in listed}
    timer, results = gpu.timer(), {}
    binary = functools.cache(lambda kernel: cache.binary(kernel, gpu.gpu.arch, gpu.compiler))
    with Builder(gpu.compiler, gpu.gpu.arch) as builder:
        asked = set()
        for p, (top, others) in fields.items():
            kind = p.dtype, p.out_dtype, p.layout, p.epilogue, p.contiguous_alignment
            new = {(kind, c.kernel_text): c for c in (*others, *(e.config for e in top))}
            builder.request([*check.kernels(p), *(k for x in new.keys() - asked for k in kernels_for(p, new[x]))])
            asked |= new.keys()
        for suite, listed in problems.items():
            try:
                for p in listed:
                    results[p] = fields[p][0], *measure(p, *fields[p], timer, binary)
            finally:  # so that an interrupted run keeps what it has
                timings_file.write(arguments.output, [second for _, second, _ in results.values()])
                if done := [results[problem] for problem in listed if problem in results]:
                    report(suite, done)
    report("all", list(results.values()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
