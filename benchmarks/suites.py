"""Tunes the suites, then checks and times them beside cuBLAS in fresh races: the tables of docs/performance.md.

Usage: python benchmarks/suites.py RESULTS.json
"""

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import tilewright as tw
from tilewright.library.active import named
from tilewright.library.writer import Writer
from tilewright.tuning.bench import bench, summarise
from tilewright.tuning.site import Site

SUITES = Path(__file__).with_name("suites")


def without_dependent_launch(library: tw.Library, path: Path, site: Site) -> Path:
    """The same winners, each launched only after the kernel before it has ended."""
    writer = Writer(path, site.gpu)
    for entry in library.entries:
        writer.add_entry(replace(entry, config=replace(entry.config, overlap="none", prefetch=0)), {})
    return path


def main(output: str, folder: Path) -> None:
    site, report = Site.find(None), {}
    dense, ragged = (list(tw.read_workload(SUITES / f"{name}.csv")) for name in ("dense", "ragged"))
    invariant = [replace(problem, batch_invariant=True) for problem in dense]
    library = tw.tune(tw.Workload(dense + ragged + invariant), folder / "tuned.twlib")
    serial = without_dependent_launch(library, folder / "serial.twlib", site)
    suites = {"dense": dense, "ragged": ragged, "dense, batch-invariant": invariant}
    print(f"{site.gpu.name}, {site.driver}, {site.compiler.version}")
    for mode, path in {"tuned": library.path, "tuned, no dependent launch": serial, "untuned": None}.items():
        results = {result.problem: result for result in bench(dense + ragged + invariant, site, named(path))}
        if failed := [result for result in results.values() if result.failure]:
            sys.exit(f"wrong results: {failed}")
        for suite, problems in suites.items():
            rows = [results[problem] for problem in problems]
            speed = summarise([(row.time_us, row.cublas_us) for row in rows])
            print(f"{suite}, {mode}:", ", ".join(f"{name} {value:.3f}" for name, value in speed.items()))
            for row in sorted(rows, key=lambda row: row.cublas_us / row.time_us)[:4]:
                print(f"    {row.problem}: {row.cublas_us / row.time_us:.2f}x")
            report[f"{suite}, {mode}"] = [row.to_dict() for row in rows]
        Path(output).write_text(json.dumps(report))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))
