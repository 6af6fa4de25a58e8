"""Our JSON: a list of objects, as `Workload.to_dicts` gives and `tilewright problems --json` prints."""

import reprlib
from collections.abc import Iterator

from tilewright.errors import WorkloadError
from tilewright.problem import Problem
from tilewright.workloads import rows
from tilewright.workloads.document import Document
from tilewright.workloads.reading import Reading, located


def recognises(document: Document) -> bool:
    return isinstance(document.json, list)


def read(document: Document, reading: Reading) -> Iterator[tuple[Problem, int]]:
    unknown: dict[str, None] = {}
    for number, item in enumerate(document.json, start=1):
        with located(f"{document.name}, item {number}"):
            if not isinstance(item, dict):
                raise WorkloadError(f'{reprlib.repr(item)} must be an object such as {{"m": 16, "n": 64, "k": 64}}.')
            fields = dict(zip(item, rows.match_fields(list(item), "key"), strict=True))
            entry = rows.entry({field: item[key] for key, field in fields.items() if field}, reading)
        unknown.update((key, None) for key, field in fields.items() if not field)
        yield entry
    if unknown:
        reading.notice(document.name, rows.ignored(list(unknown), "key"))
