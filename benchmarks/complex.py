"""Tunes complex products of 512 to 4096 cubed, then checks and times them beside cuBLAS, tuned and untuned.

Usage: python benchmarks/complex.py RESULTS.json [--kinds KIND...] [--sizes N...] [--layouts LAYOUT...] [--top N]
       [--compile-only]
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import NamedTuple

from compiling import arguments_and_site, compile_only
from precisions import Field, measure
from verdicts import Goal, describe

import tilewright as tw
from tilewright import model
from tilewright.hardware import Gpu
from tilewright.tuning.budget import Budget
from tilewright.tuning.builder import Builder
from tilewright.tuning.contest import Contest
from tilewright.tuning.shelf import Shelf
from tilewright.tuning.site import Site
from tilewright.tuning.supervisor import Supervisor
from tilewright.tuning.tuner import DEFAULT_TOP


class Kind(NamedTuple):
    options: dict
    goal: Goal


KINDS = {
    "planar-fp16": Kind({"dtype": "fp16", "planar": True}, Goal("four cuBLAS calls", 1.15)),
    "complex64-tf32": Kind({"dtype": "complex64", "precision": "tf32"}, Goal("cuBLAS", 1.5)),
    "complex64": Kind({"dtype": "complex64"}, Goal("cuBLAS", 0.8)),
    "complex128": Kind({"dtype": "complex128"}, Goal("cuBLAS", 0.8)),
}


def field(problem: tw.Problem, gpu: Gpu, top: int) -> Field:
    listed = model.shortlist(problem, gpu, top)
    return Field(problem, [each.config for each in listed], model.untuned(problem, gpu).config, listed[0].time_us)


def verdict(name: str, rows: list[dict]) -> str:
    return KINDS[name].goal.verdict(name, rows)


def run(problems: dict[str, list[tw.Problem]], site: Site, top: int, folder: Path, output: Path) -> None:
    results, budget = {}, Budget()
    print(f"{site.gpu.name}, {site.driver}, {site.compiler.version}", flush=True)
    with Builder(site.compiler, site.gpu.arch) as builder, Supervisor(site.opener) as supervisor:
        shelf = Shelf(site, folder / "failures.twlib", builder, budget, ())
        contest = Contest(site, builder, supervisor, shelf, budget)
        fields = [(name, field(problem, site.gpu, top)) for name, listed in problems.items() for problem in listed]
        for _, each in fields:
            contest.request(each.problem, [*each.candidates, each.untuned], anchored=False)
        for name, each in fields:
            row = measure(each, contest) | {"predicted_us": each.predicted_us, "goal": KINDS[name].goal}
            results.setdefault(name, []).append(row)
            print(describe(row), flush=True)
            output.write_text(json.dumps(results, indent=1))
    print("", *(verdict(name, rows) for name, rows in results.items()), sep="\n")


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path, metavar="RESULTS.json")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--sizes", nargs="+", type=int, default=[512, 1024, 2048, 4096])
    parser.add_argument("--layouts", nargs="+", default=["nn", "nt"])
    parser.add_argument("--top", type=int, default=DEFAULT_TOP, help="candidates for each problem")
    arguments, site = arguments_and_site(parser)
    shapes = [(size, layout) for layout in arguments.layouts for size in arguments.sizes]
    problems = {
        name: [tw.Problem(size, size, size, layout=layout, **KINDS[name].options) for size, layout in shapes]
        for name in arguments.kinds
    }
    if arguments.compile_only:
        compile_only([problem for listed in problems.values() for problem in listed], site, arguments.top)
    else:
        run(problems, site, arguments.top, folder, arguments.output)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
