"""Rewrites the marked regions of the docs, and the chart, from the stored results. It needs no GPU.

A region lies between the lines `<!-- figures: NAME -->` and `<!-- end -->`. One that lacks a result is left as it is.
"""

import re
from collections import defaultdict
from pathlib import Path

from benchmarks.figures import chart
from benchmarks.figures.markdown import blocks, listed, paragraph
from benchmarks.figures.regions import REGIONS
from benchmarks.running import store
from tilewright import files

PAGES = ("README.md", "docs/performance.md", "docs/model.md", "docs/triton.md")
MARKED = re.compile(r"^<!-- figures: (?P<name>\w+) -->\n(?P<text>(?:(?!<!-- figures:).)*?)^<!-- end -->$", re.M | re.S)
HARDWARE = "hardware"  # the region that says where all the others were measured


def render(root: Path) -> dict[str, str]:
    """Gives what is wrong with each part that has its results, but could not be written."""
    results, troubles = store.load(root / "benchmarks" / "results"), {}
    if (needed := _needed("chart", results)) and not chart.is_current(root / chart.PATH, needed):
        try:
            files.replace(root / chart.PATH, chart.svg(_of_one_gpu(needed)))
            print(f"Wrote {chart.PATH}")
        except (ImportError, ValueError) as error:
            troubles[chart.PATH] = f"was not drawn: {error}" + ". Install Matplotlib" * isinstance(error, ImportError)
    for page in PAGES:
        before = (root / page).read_text(encoding="utf-8")
        after, refused = rewritten(before, results)
        troubles |= {f"{page}'s {name}": f"was left as it is: {why}" for name, why in refused.items()}
        if after != before:
            files.replace(root / page, after.encode())
            print(f"Wrote {page}")
    return troubles


def rewritten(page: str, results: dict) -> tuple[str, dict[str, str]]:
    """And why any region that has its results was left."""
    old, new, refused = {match["name"]: match["text"].strip() for match in MARKED.finditer(page)}, {}, {}
    if unknown := old.keys() - {*REGIONS, HARDWARE} or page.count("<!-- figures:") - len(old):
        raise SystemExit(f"Each region needs one start, one end, and one of the names in regions.py: {unknown} do not.")
    for name in (name for name in old if name != HARDWARE):
        if needed := _needed(name, results):
            try:
                new[name] = REGIONS[name].write(_of_one_gpu(needed))
            except (LookupError, ValueError) as error:
                refused[name] = f"its results lack {error}" if isinstance(error, LookupError) else str(error)
    if HARDWARE in old and new:
        shown = {each: results[each] for name in new for each in REGIONS[name].needs}
        unstored = any(text and name not in new for name, text in old.items() if name != HARDWARE)
        new[HARDWARE] = _hardware(shown, old[HARDWARE].partition("\n\n")[0] if unstored else "")

    def replaced(match: re.Match) -> str:
        name = match["name"]
        return f"<!-- figures: {name} -->\n\n{new[name]}\n\n<!-- end -->" if name in new else match[0]

    return MARKED.sub(replaced, page), refused


def _needed(region: str, results: dict) -> dict | None:
    needs = REGIONS[region].needs
    return {name: results[name] for name in needs} if results.keys() >= set(needs) else None


def _of_one_gpu(results: dict) -> dict:
    if len(gpus := {result["stamp"].get("gpu") for result in results.values()} - {None}) > 1:
        raise ValueError(f"it would mix results from {listed(sorted(gpus))}")
    return results


def _hardware(results: dict, earlier: str) -> str:
    """The usual machine, and then each other with its benchmarks. `earlier` is that of figures with no results."""
    machines, torches = defaultdict(list), defaultdict(set)
    for name, stamp in sorted((name, result["stamp"]) for name, result in results.items() if "gpu" in result["stamp"]):
        machines[machine := (stamp["product"], stamp["driver"], stamp["compiler"])].append(f"`{name}`")
        torches[machine] |= {f"torch {stamp['torch'].partition('+')[0]}"} if "torch" in stamp else set()
    lines = [earlier] * bool(earlier)
    for machine in sorted(machines, key=lambda machine: -len(machines[machine])):
        where = f"on an {machine[0]} with {listed([*machine[1:], *sorted(torches[machine])])}."
        which = f"The figures of {listed(machines[machine])} were measured" if lines else "Measured"
        lines.append(paragraph(which, where))
    return blocks(*lines)
