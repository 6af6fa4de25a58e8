"""The registry of file formats. A new format is one reader module and one line here."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from tilewright.errors import WorkloadError
from tilewright.problem import Problem, Workload
from tilewright.workloads import csv_table, cutlass_list, huggingface, json_list
from tilewright.workloads.document import Document
from tilewright.workloads.reading import Reading


class Format(NamedTuple):
    description: str
    recognises: Callable[[Document], bool]
    read: Callable[[Document, Reading], Iterable[tuple[Problem, int]]]


# The first to recognise a file reads it. CSV is last, since its header may be on any line.
FORMATS = (
    Format("CUTLASS's list of problems", cutlass_list.recognises, cutlass_list.read),
    Format('a JSON list such as [{"m": 16, "n": 4096, "k": 4096}]', json_list.recognises, json_list.read),
    Format("a Hugging Face config.json", huggingface.recognises, huggingface.read),
    Format("a CSV table under a header with the columns m, n and k", csv_table.recognises, csv_table.read),
)


def read(document: Document, reading: Reading) -> Workload:
    for candidate in FORMATS:
        if candidate.recognises(document):
            workload = Workload(candidate.read(document, reading))
            if not workload:
                raise WorkloadError(f"{document.name}: lists no problems. Add at least one, with its m, n and k.")
            return workload
    start = next(line.strip() for line in document.lines() if line.strip())
    raise WorkloadError(
        f"{document.name}: not in a known format: it starts with {start[:60]!r}. "
        f"A workload file is {', or '.join(candidate.description for candidate in FORMATS)}."
    )
