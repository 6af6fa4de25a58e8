"""Shapes typed as MxNxK, where m or k may be a range."""

import re
import reprlib

from tilewright.errors import WorkloadError
from tilewright.problem import Span, Workload
from tilewright.workloads import cells, rows
from tilewright.workloads.reading import Reading, located
from tilewright.workloads.sizes import Range

_TIMES = "x\N{MULTIPLICATION SIGN}"
_ONLY_SIZES = re.compile(rf"[-+.,:*\s\d{_TIMES}]*")
_SIZE_OR_LETTER = re.compile(r"(\d+:)?-?\d+[a-z]?|[a-z]")


def resembles(text: str) -> bool:
    """Whether the text was meant as a shape, right or wrong, rather than as a path."""
    parts = _parts(text)
    if len(parts) == 3 and all(map(_SIZE_OR_LETTER.fullmatch, parts)):
        return True
    return bool(_ONLY_SIZES.fullmatch(text.lower()))


def read(text: str, reading: Reading) -> Workload:
    parts = _parts(text)
    with located(f"shape {reprlib.repr(text)}"):
        if len(parts) != 3 or not all(parts):
            raise WorkloadError("a shape is three sizes written MxNxK, such as 4096x4096x4096.")
        row = dict(zip(rows.SIZES, parts, strict=True))
        if ":" not in text:
            return Workload([rows.entry(row, reading)])
        if text.count(":") > 1 or ":" in row["n"]:
            raise WorkloadError("only one size may be a range, and it must be m or k, as in 1:8192x4096x4096.")
        axis = "m" if ":" in row["m"] else "k"
        least, greatest = Range.of(axis, *(cells.size(axis, end) for end in row[axis].split(":")))
        span = Span(rows.entry(row | {axis: greatest}, reading)[0], axis, least)
        return Workload(span.samples(), [span] if least < greatest else [])


def _parts(text: str) -> list[str]:
    return [part.strip() for part in re.split(f"[{_TIMES}]", text.lower())]
