"""What a tuned range of tokens loses to tuning each size by itself, on sizes that the range never measured.

Usage: python benchmarks/token_range.py [RESULTS.json] [--tokens 1:8192] [--sizes 6] [--seed TEXT] [--folder FOLDER]

Half of the sizes are drawn evenly and half by ratio. They are seeded by the commit's hash where there is one, so that
no change can have been fitted to them. The range's choices are made under strict=True, and run from its own binaries.
"""

import math
import pkgutil
import random
import statistics
import tempfile
import time
from pathlib import Path

from output import parser_with_output, save
from random_problems import fresh_seed

import tilewright as tw
from tilewright import model
from tilewright.kernels import kernels_for
from tilewright.library.active import Active
from tilewright.ops.choice import choose
from tilewright.problem import Span
from tilewright.problem.product import Product
from tilewright.tuning.race import race
from tilewright.tuning.search import launches_in_a_turn
from tilewright.tuning.site import Site
from tilewright.tuning.stand import Stand
from tilewright.tuning.tuner import Tuner

LAYERS = ((6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336))  # n and k in a block of Llama 3 8B
RACES, ROUNDS, TURN_US = 3, 5, 1500


def unseen(span: Span, measured: set[int], count: int, rng: random.Random) -> list[tw.Problem]:
    sizes: set[int] = set()
    while len(sizes) < min(count, span.greatest - span.least + 1 - len(measured)):
        by_ratio = round(math.exp(rng.uniform(math.log(span.least), math.log(span.greatest))))
        sizes |= {by_ratio if len(sizes) % 2 else rng.randint(span.least, span.greatest)} - measured
    return [span.at(size) for size in sorted(sizes)]


def losses(problem: tw.Problem, ranged: tw.Library, each: tw.Library, device, timer) -> dict[str, float]:
    """Time over that of the problem's own winner, less 1, as the median of several races."""
    gpu, entry = device.gpu, each.find(problem, device.gpu)
    configs = {
        "own": entry.config,
        "range": choose(Product.of(problem), problem, None, gpu, Active(ranged, strict=True)).config,
        "model": model.suggest(problem, gpu, top=1)[0].config,
    }
    if ranged.misses or not all(ranged.binary(kernel, gpu.arch) for kernel in kernels_for(problem, configs["range"])):
        raise SystemExit(f"the range does not serve {problem}")
    with Stand(problem, device, timer.stream).set_up() as stand:
        for config in configs.values():
            if fault := stand.fault(config):
                raise SystemExit(f"{config} is wrong on {problem}: {fault}")
        runners = {name: stand.runner(config) for name, config in configs.items()}
        launches = launches_in_a_turn(stand, len(runners), TURN_US, entry.time_us)
        races = [race(timer, runners, launches, ROUNDS) for _ in range(RACES)]
    found = {name: statistics.median(times[name] / times["own"] for times in races) - 1 for name in ("range", "model")}
    print(f"{problem}: {found['range']:+.1%} with {configs['range']}, against {entry.config}", flush=True)
    return found


def tuned(name: str, workload: tw.Workload, site: Site, path: Path) -> tuple[tw.Library, float]:
    start = time.monotonic()
    library = Tuner(site, path).run(workload)
    seconds = time.monotonic() - start
    print(f"{name}: {library.binary_count} binaries, tuned in {seconds:.1f} s", flush=True)
    return library, seconds


def main(folder: Path) -> None:
    parser = parser_with_output(__doc__)
    parser.add_argument("--tokens", default="1:8192")
    parser.add_argument("--sizes", type=int, default=6, help="to try in each layer")
    parser.add_argument("--seed", help="in place of the commit's hash")
    parser.add_argument("--folder", type=Path, default=folder, help="keep the libraries here, and reuse them")
    arguments = parser.parse_args()
    seed, site = arguments.seed or fresh_seed(), Site.find(None)
    if site.opener is None:
        raise SystemExit("this needs a GPU and NVRTC")
    print(f"{site.gpu.name}, {site.driver}, {site.compiler.version}, seed {seed}")

    least, greatest = map(int, arguments.tokens.split(":"))
    spans, rng = [Span(tw.Problem(greatest, n, k), "m", least) for n, k in LAYERS], random.Random(seed)
    ranged, seconds = tuned(f"{len(spans)} spans", tw.Workload(spans=spans), site, arguments.folder / "range.twlib")
    covers = {cover.span: cover for cover in ranged.covers_for(site.gpu)}
    problems = [p for span in spans for p in unseen(span, set(covers[span].probes), arguments.sizes, rng)]
    each, _ = tuned(f"{len(problems)} sizes", tw.Workload(problems), site, arguments.folder / "each.twlib")

    device = pkgutil.resolve_name(site.opener)()
    timer = device.timer()
    rows = [losses(problem, ranged, each, device, timer) for problem in problems]
    for name, label in (("range", "the range"), ("model", "the model's first choice")):
        values = [row[name] for row in rows]
        print(f"{label} loses {statistics.mean(values):.2%} on average, and {max(values):.1%} at worst")
    kernels = {config.kernel_text for cover in covers.values() for config in cover.configs}
    served = len(spans) * (greatest - least + 1)
    print(f"the range has {len(kernels)} kernels for {served} problems")
    results = {"tokens": arguments.tokens, "seconds": seconds, "kernels": len(kernels), "problems": served}
    save(arguments.output, results | {"losses": dict(zip(map(str, problems), rows, strict=True))})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
