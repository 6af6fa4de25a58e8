"""A length of time, as people write it."""

import re

from tilewright.errors import InvalidValueError


def seconds_in(budget: float | str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d*)?(?:e-?\d+)?) ?([smh]?)", str(budget).strip().lower())
    if match is None or not float(match[1]):
        raise InvalidValueError(f"budget is {budget!r}, but must be one positive time, such as 90s, 10m or 2h.")
    return float(match[1]) * {"": 1, "s": 1, "m": 60, "h": 3600}[match[2]]
