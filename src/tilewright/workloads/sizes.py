"""A size that may be a range, as in --tokens 1:512,4096 and in the shape 1:8192x4096x4096."""

import re
import reprlib
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

from tilewright.errors import WorkloadError
from tilewright.problem.gemm import whole_number

MAX_TOKEN_COUNTS = 10_000

# With no leading zeros, "4,096" cannot pass for two token counts.
_TOKENS = re.compile(r"\s*([1-9][0-9]{0,17})\s*(?::\s*([1-9][0-9]{0,17})\s*)?")


class Range(NamedTuple):
    """Both ends are included. A single size is both."""

    least: int
    greatest: int

    @classmethod
    def of(cls, name: str, least: Any, greatest: Any) -> "Range":
        least, greatest = whole_number(name, least, least=1), whole_number(name, greatest, least=1)
        if least > greatest:
            raise WorkloadError(f"{name} is {least}:{greatest}, but the lesser must come first: {greatest}:{least}.")
        return cls(least, greatest)


def token_ranges(tokens: Any) -> tuple[Range, ...]:
    """From text, a number, a `range`, or a list of these."""
    several = isinstance(tokens, Iterable) and not isinstance(tokens, str | bytes) and not _is_run(tokens)
    items = list(islice(tokens, MAX_TOKEN_COUNTS + 1)) if several and getattr(tokens, "ndim", None) != 0 else [tokens]
    ranges = [each for item in items for each in _ranges(item)]
    if not 1 <= len(ranges) <= MAX_TOKEN_COUNTS:
        raise WorkloadError(
            f"--tokens is {reprlib.repr(tokens)}, but must have from 1 to {MAX_TOKEN_COUNTS:,} numbers. "
            "A range such as 1:8192 counts as one."
        )
    return tuple(ranges)


def _ranges(item: Any) -> list[Range]:
    if _is_run(item):
        return [Range.of("--tokens", item[0], item[-1])]
    if not isinstance(item, str):
        return [Range.of("--tokens", item, item)]
    matches = [_TOKENS.fullmatch(part) for part in item.split(",")]
    if not all(matches):
        raise WorkloadError(
            f"--tokens is {reprlib.repr(item)}, but must be positive whole numbers or ranges with commas only between "
            "them, such as 4096 or 1,16,512 or 1:8192."
        )
    return [Range.of("--tokens", int(match[1]), int(match[2] or match[1])) for match in matches if match]


def _is_run(value: Any) -> bool:
    return isinstance(value, range) and value.step == 1 and bool(value)
