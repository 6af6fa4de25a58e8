"""Checks and times the fused complex kernels beside the best route, and beside what the model predicts for each.

Usage: python benchmarks/planar.py [RESULTS.json] [--compile-only]
"""

from pathlib import Path

from compiling import arguments_and_site, compile_configs
from complex import KINDS
from output import parser_with_output, save
from scaled import Case, measure

import tilewright as tw
from tilewright.hardware import Gpu
from tilewright.kernels import Config, judge_for, kernels_for
from tilewright.kernels.route import RoutedConfig
from tilewright.tuning.builder import Builder
from tilewright.tuning.site import Site
from tilewright.tuning.supervisor import Supervisor

FUSED = ("planar-fp16", "complex64", "complex128")
SIZES = (512, 1024, 4096)
TILES = 3


def contestants(problem: tw.Problem, gpu: Gpu) -> dict[str, Config]:
    """The best route, and the best config of each of the best few tiles."""
    ranked = [estimate.config for estimate in tw.suggest(problem, gpu, top=2000)]
    by_tile = {}
    for config in ranked:
        if not isinstance(config, RoutedConfig):
            by_tile.setdefault(config.tile, config)
    fused = list(by_tile.values())[:TILES]
    route = next(config for config in ranked if isinstance(config, RoutedConfig))
    return {"route": route} | {f"fused {place}": config for place, config in enumerate(fused, 1)}


def run(problems: dict[str, list[tw.Problem]], site: Site, output: Path | None) -> None:
    gpu, results = site.gpu, {name: [] for name in problems}
    fields = [(name, problem, contestants(problem, gpu)) for name, listed in problems.items() for problem in listed]
    with Builder(site.compiler, gpu.arch) as builder, Supervisor(site.opener, cublas=False) as supervisor:
        for _, problem, configs in fields:
            builder.request(judge_for(problem, gpu).kernels(problem))
            builder.request(kernel for config in configs.values() for kernel in kernels_for(problem, config))
        for name, problem, configs in fields:
            results[name].append(row := measure(Case(problem), configs, site, builder, supervisor))
            print(problem, *row["failures"], sep="\n  ")
            for mode, us in sorted(row["us"].items(), key=lambda item: item[1]):
                predicted, tflops = row["predicted_us"][mode], problem.flops / us / 1e6
                print(f"  {us:9.1f} us, predicted {predicted:9.1f}, {tflops:5.0f} TFLOP/s  {configs[mode]}", flush=True)
            save(output, results)


def main() -> None:
    parser = parser_with_output(__doc__)
    arguments, site = arguments_and_site(parser)
    problems = {name: [tw.Problem(n, n, n, layout="nn", **KINDS[name].options) for n in SIZES] for name in FUSED}
    if arguments.compile_only:
        compile_configs({p: contestants(p, site.gpu).values() for listed in problems.values() for p in listed}, site)
    else:
        run(problems, site, arguments.output)


if __name__ == "__main__":
    main()
