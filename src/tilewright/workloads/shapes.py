"""Shapes typed as MxNxK."""

import re
import reprlib

from tilewright.errors import WorkloadError
from tilewright.problem import Workload
from tilewright.workloads import rows
from tilewright.workloads.reading import Reading, located

_TIMES = "x\N{MULTIPLICATION SIGN}"
_ONLY_SIZES = re.compile(rf"[-+.,*\s\d{_TIMES}]*")
_SIZE_OR_LETTER = re.compile(r"-?\d+[a-z]?|[a-z]")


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
        return Workload([rows.entry(dict(zip(rows.SIZES, parts, strict=True)), reading)])


def _parts(text: str) -> list[str]:
    return [part.strip() for part in re.split(f"[{_TIMES}]", text.lower())]
