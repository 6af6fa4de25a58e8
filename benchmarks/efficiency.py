"""How close the model's choices come to the fastest config that a wide search finds: a table of docs/model.md.

Usage: python benchmarks/efficiency.py RESULTS.json [SUITE...] [--library FILE] [--races FILE] [--compile-only]

The constants are fitted afresh to a calibration's timings, less every (n, k) that is scored here. The search covers the
model's top 64, 200 random legal configs, and every winner in a library from suites.py, with its tuned arguments.
"""

import argparse
import os
import statistics
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import random_problems
import suites
import wide_search
from compiling import arguments_and_site
from output import save
from wide_search import Field, Outcome

import tilewright as tw
from tilewright.hardware import Gpu
from tilewright.model import calibration
from tilewright.model.fitting import Race, Score, Timings
from tilewright.runtime.cuda.device import device
from tilewright.runtime.device import Device
from tilewright.runtime.kernel import Kernel
from tilewright.tuning import timings_file
from tilewright.tuning.builder import Builder
from tilewright.tuning.stand import Stand

DATA = Path(__file__).with_name("data")
RANDOM_SHAPES = 40


def refit(timings: Path, scored: Iterable[tw.Problem], gpu: Gpu, folder: Path) -> None:
    """For the rest of this process. It starts from the first guesses, since the shipped constants saw every problem."""
    sizes = {(problem.n, problem.k) for problem in scored}
    races = [race for race in timings_file.read(timings) if (race.problem.n, race.problem.k) not in sizes]
    os.environ["TILEWRIGHT_CALIBRATION"] = str(folder)
    calibration.write(folder, gpu, "native", Timings(races, gpu).fit(), {})
    print(f"Fitted for {gpu.name} on {len(races)} problems of {timings.name}.", flush=True)


def row_of(field: Field, outcome: Outcome) -> dict:
    chosen = [outcome.last[config] for config in list(field.top)[:8]]
    best = min(outcome.last, key=outcome.last.__getitem__)
    times = {"best_us": outcome.last[best], "first_us": chosen[0], "best_of_8_us": min(chosen)}
    raced = len(field.top) + len(field.others)
    return {"case": str(field.problem), "raced": raced, "best": str(best), **times, "failures": outcome.failures}


def score(rows: list[dict], errors: list[float]) -> Score:
    firsts, eights = ([row["best_us"] / row[choice] for row in rows] for choice in ("first_us", "best_of_8_us"))
    mean = statistics.geometric_mean
    return Score(mean(firsts), min(firsts), mean(eights), statistics.median(errors))


def measure(fields: Mapping[str, list[Field]], gpu: Device, output: Path, races: Path | None = None) -> None:
    """Saves a row for each problem as it goes, and under "scores" each suite's so far."""
    timer, results, second_races = gpu.timer(), {"scores": {}}, []
    with Builder(gpu.compiler, gpu.gpu.arch) as builder:
        builder.request(wide_search.kernels((field for listed in fields.values() for field in listed), gpu.gpu))
        built: dict[Kernel, bytes] = {}

        def binary(kernel: Kernel) -> bytes:
            if kernel not in built:  # the builder hashes the source each time that it is asked
                built.update(builder.binaries([kernel]))
            return built[kernel]

        try:
            for suite, listed in fields.items():
                rows, errors = results.setdefault(suite, []), []
                for field in listed:
                    with Stand(field.problem, gpu, timer.stream, binary).set_up() as stand:
                        outcome = wide_search.search(field, stand, timer)
                    second_races.append(Race(field.problem, outcome.second))
                    rows.append(row_of(field, outcome))
                    errors += (abs(time_us / outcome.second[config] - 1) for config, time_us in field.top.items())
                    results["scores"][suite] = score(rows, errors)._asdict()
                    save(output, results)
                    for failure in outcome.failures:
                        print(f"Wrong on {field.problem}: {failure}", flush=True)
                print(f"{suite}, {len(rows)} shapes: {score(rows, errors)}", flush=True)
        finally:
            if races:
                timings_file.write(races, second_races)


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path, metavar="RESULTS.json")
    parser.add_argument("suites", nargs="*", default=("dense", "ragged", "random"), metavar="SUITE")
    parser.add_argument("--library", default=folder / "tuned.twlib", help="the shapes that it lacks are tuned into it")
    parser.add_argument("--calibration", type=Path, help="the timings to fit, in place of this GPU's in data/")
    parser.add_argument("--races", type=Path, help="write each problem's second race, for tests/test_accuracy.py")
    parser.add_argument("--seed", help="in place of the commit's hash")
    arguments, site = arguments_and_site(parser)
    if not (timings := arguments.calibration or DATA / f"{site.gpu.name}.native.csv.gz").is_file():
        parser.error(f"there is no {timings}. Give --calibration the timings from `tilewright calibrate`")
    seed = arguments.seed or random_problems.fresh_seed()
    problems = {suite: suites.problems_of(suite, seed) for suite in arguments.suites}
    del problems.get("random", [])[RANDOM_SHAPES:]
    scored = [problem for listed in problems.values() for problem in listed]

    # Tuning comes before the fit, so that the library is the one that suites.py would make.
    entries = [] if arguments.compile_only else tw.tune(tw.Workload(scored), arguments.library).entries
    winners = list(dict.fromkeys(entry.config for entry in entries))
    refit(timings, scored, site.gpu, folder)
    fields = {name: [wide_search.field_for(p, site.gpu, winners) for p in listed] for name, listed in problems.items()}
    if arguments.compile_only:
        kernels = wide_search.kernels((field for listed in fields.values() for field in listed), site.gpu)
        with Builder(site.compiler, site.gpu.arch) as builder:
            print(f"Compiling {builder.request(kernels)} kernels for {len(scored)} problems.", flush=True)
            builder.binaries(kernels)
        return
    print(f"{site.gpu.name}, {site.driver}, {site.compiler.version}, {len(winners)} winners", flush=True)
    measure(fields, device(), arguments.output, arguments.races)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
