"""Tensile's benchmark configs, in one file or two, and its library logic files."""

import re
import reprlib
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from tilewright.errors import WorkloadError
from tilewright.problem import Problem
from tilewright.workloads import limits, safe_yaml
from tilewright.workloads.document import Document
from tilewright.workloads.reading import Reading, located
from tilewright.workloads.tally import Tally, outcome
from tilewright.workloads.tensile.problem_sizes import expand, listed, mapping
from tilewright.workloads.tensile.problem_type import ProblemType

_CONFIG = re.compile(r"""^ {0,8}["']?(?:BenchmarkProblems|ProblemType)["']? *:""", re.MULTILINE)
_LIST = re.compile(r"(?:\s*+(?:#.*+|---)\n)*+\s*+- \{?(?:Exact|Range|MinimumRequiredVersion) *:")

Group = tuple[str, dict[Any, Any], Any]  # where it is, its ProblemType and its ProblemSizes, or None for the default


def recognises(document: Document) -> bool:
    return bool(_CONFIG.search(document.head) or _LIST.match(document.head))


def read(document: Document, reading: Reading) -> Iterable[tuple[Problem, int]]:
    text, tally = document.text, Tally(document.name)
    with located(document.name):
        content = safe_yaml.load(text)
        flat = isinstance(content, dict) and "BenchmarkProblems" not in content
        groups = [] if flat else list(_groups(content, reading))
    if flat:
        reading.check_nothing_awaited()
        reading.awaiting_sizes = document.name, content
        return ()
    # All sizes are counted before any becomes a problem, so that too many are refused at once.
    expanded, room = [], limits.MAX_PROBLEMS
    for place, keys, entries in groups:
        with located(where := f"{document.name}, {place}"):
            kind = ProblemType(keys)
            if kind.is_convolution:
                tally.remark("skipped the sizes of a convolution", where)
                continue
            for entry in _default_sizes(kind) if entries is None else listed("ProblemSizes", entries):
                if ignored := [key for key in mapping("a size", entry) if key not in ("Exact", "Range")]:
                    tally.remark(f"skipped the entry {reprlib.repr(ignored[0])}", where)
                sizes = expand(entry, kind.indices, room)
                expanded.append((where, kind, sizes))
                room -= len(sizes)
    for where, kind, sizes in expanded:
        for size in sizes:
            tally.add(outcome(partial(kind.entries, size)), where)
    return tally.finish(reading)


def _groups(content: Any, reading: Reading) -> Iterator[Group]:
    if isinstance(content, dict):
        for number, problem in enumerate(listed("BenchmarkProblems", content["BenchmarkProblems"]), start=1):
            keys, *groups = listed(f"item {number} of BenchmarkProblems", problem) or [None]
            for group in groups:
                for sizes in _final_sizes(mapping("a group of sizes", group)):
                    yield f"problem {number}", _with_beta(keys, content), sizes
    elif "MinimumRequiredVersion" in mapping("the first item", (listed("the file", content) or [None])[0]):
        if len(content) < 8:
            raise WorkloadError(f"a logic file has at least 8 items, with its sizes last, but this has {len(content)}.")
        rows = [listed("a row of sizes", row) or [None] for row in listed("the table of sizes", content[7] or [])]
        yield "its table", mapping("ProblemType", content[4]), [{"Exact": row[0]} for row in rows]
    elif reading.awaiting_sizes:
        (_, config), reading.awaiting_sizes = reading.awaiting_sizes, None
        yield "its sizes", _with_beta(config.get("ProblemType"), config), content
    else:
        raise WorkloadError("has Tensile's sizes but no ProblemType. Name the file that has one before it.")


def _final_sizes(group: dict[Any, Any]) -> list[Any]:
    final = listed("BenchmarkFinalParameters", group.get("BenchmarkFinalParameters") or [])
    found = [item["ProblemSizes"] for item in final if "ProblemSizes" in mapping("a final parameter", item)]
    return found or [None]


def _with_beta(keys: Any, config: dict[Any, Any]) -> dict[Any, Any]:
    """The kernels may take a beta which the benchmark sets to zero."""
    zero = mapping("GlobalParameters", config.get("GlobalParameters") or {}).get("DataInitTypeBeta") == 0
    return mapping("ProblemType", keys) | ({"UseBeta": False} if zero else {})


def _default_sizes(kind: ProblemType) -> list[Any]:
    """m = n = k in 64, 128, 256 and 448."""
    batch = {index: [1] for index in kind.batch}
    return [{"Range": [[64, 64, 64, 512], *(batch.get(index, 0) for index in range(1, kind.indices))]}]
