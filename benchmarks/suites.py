"""Tunes the suites, then checks and times them beside cuBLAS in fresh races: the tables of docs/performance.md.

Usage: python benchmarks/suites.py RESULTS.json [SUITE...] [--seed TEXT] [--library FILE] [--compile-only]

The random suite is seeded by the commit's hash, so that no change can have been fitted to its shapes.
"""

import argparse
import json
import random
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

import random_problems
from compiling import compile_only

import tilewright as tw
from tilewright import model
from tilewright.kernels import Config
from tilewright.library import Entry
from tilewright.runtime.cuda.device import device
from tilewright.runtime.device import Timer
from tilewright.tuning import cublas
from tilewright.tuning.race import race
from tilewright.tuning.search import launches_in_a_turn
from tilewright.tuning.site import Site
from tilewright.tuning.speed import summarise
from tilewright.tuning.stand import Stand
from tilewright.tuning.tuner import DEFAULT_TOP

FOLDER = Path(__file__).with_name("suites")
SUITES = ("dense", "ragged", "deepbench", "cliffs", "thin", "random", "invariant")
RACES, ROUNDS, TURN_US = 3, 5, 1500
RIVALS = {"dense": "heuristic_algorithms", "ragged": "heuristic_algorithms", "cliffs": "padding_by_hand"}


def problems_of(suite: str, seed: str) -> list[tw.Problem]:
    if suite == "random":
        rng = random.Random(seed)
        return [random_problems.unseen(rng) for _ in range(100)]
    if suite == "invariant":
        return [replace(problem, batch_invariant=True) for problem in problems_of("dense", seed)]
    return list(tw.read_workload(FOLDER / f"{suite}.csv"))


def modes(tuned: Config, untuned: Config) -> dict[str, Config]:
    def serial(config: Config) -> Config:
        return replace(config, overlap="none", **({"prefetch": 0} if hasattr(config, "prefetch") else {}))

    return {"tuned": tuned, "tuned, serial": serial(tuned), "untuned": untuned, "untuned, serial": serial(untuned)}


def measure(entry: Entry, rival: str | None, timer: Timer) -> dict:
    """Each contestant's time in each of several races."""
    import rivals  # which needs torch

    problem, gpu = entry.problem, device()
    configs = modes(entry.config, model.untuned(problem, gpu.gpu).config)
    with Stand(problem, gpu, timer.stream).set_up() as stand:

        def run(runners: dict) -> dict:
            return race(timer, runners, launches_in_a_turn(stand, len(runners), TURN_US, entry.time_us), ROUNDS)

        for config in configs.values():
            if fault := stand.fault(config):
                raise SystemExit(f"{config} is wrong on {problem}: {fault}")
        runners = {mode: stand.runner(config) for mode, config in configs.items()}
        runners["cuBLAS"] = cublas.runner(stand, timer.stream)
        if rival:
            ways = getattr(rivals, rival)(stand, timer.stream)
            heat = run(dict(enumerate(ways)))
            runners["rival"] = ways[min(heat, key=heat.get)]
        races = [run(runners) for _ in range(RACES)]
    row = {"problem": str(problem), "configs": {mode: str(c) for mode, c in configs.items()}, "races": races}
    pairs = {mode: median_pair(row, mode, "cuBLAS") for mode in configs}
    pairs |= {"rival": median_pair(row, "tuned", "rival")} if rival else {}
    repacks = any("repack" in kernel for kernel in entry.recipe)
    return row | {"pairs": pairs, "aligned": min(problem.alignments) >= 16, "repacks": repacks}


def median_pair(row: dict, ours: str, theirs: str) -> tuple[float, float]:
    """The two times from the race in which their ratio was the median."""
    by_ratio = {times[theirs] / times[ours]: (times[ours], times[theirs]) for times in row["races"]}
    return by_ratio[statistics.median_low(by_ratio)]


def report(suite: str, rows: list[dict]) -> None:
    contests = [(mode, "cuBLAS") for mode in rows[0]["configs"]] + [("tuned", "rival")] * (suite in RIVALS)
    for ours, theirs in contests:
        pairs = {row["problem"]: median_pair(row, ours, theirs) for row in rows}
        speed = ", ".join(f"{name} {value:.3f}" for name, value in summarise(list(pairs.values())).items())
        print(f"{suite}, {ours}, against {RIVALS[suite] if theirs == 'rival' else theirs}: {speed}", flush=True)
        for ratio, problem in sorted((other / own, problem) for problem, (own, other) in pairs.items()):
            if ours == "tuned" and ratio < 0.98:
                print(f"    {problem}: {ratio:.2f}x")


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("suites", nargs="*", default=SUITES, metavar="SUITE", help=", ".join(SUITES))
    parser.add_argument("--seed", help="in place of the commit's hash")
    parser.add_argument("--library", default=folder / "tuned.twlib", help="keep the tuning here, and reuse it")
    parser.add_argument("--compile-only", action="store_true", help="fill the compile cache, with no GPU")
    arguments = parser.parse_args()
    seed = arguments.seed or random_problems.fresh_seed()
    suites = {suite: problems_of(suite, seed) for suite in arguments.suites}
    if arguments.compile_only:
        compile_only([p for problems in suites.values() for p in problems], Site.find(None), DEFAULT_TOP)
        return
    library = tw.tune(tw.Workload([p for problems in suites.values() for p in problems]), arguments.library)
    entries = {entry.problem: entry for entry in library.entries}
    gpu, results = device(), {}
    timer = gpu.timer()
    print(f"{gpu.gpu.name}, {gpu.driver_version}, {gpu.compiler.version}, seed {seed}")
    for suite, problems in suites.items():
        results[suite] = [measure(entries[problem], RIVALS.get(suite), timer) for problem in problems]
        report(suite, results[suite])
        arguments.output.write_text(json.dumps(results))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
