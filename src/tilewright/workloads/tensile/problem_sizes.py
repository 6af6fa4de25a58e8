"""The entries of Tensile's ProblemSizes, with their ranges written out."""

import itertools
import math
import reprlib
from typing import Any, NamedTuple

from tilewright.errors import WorkloadError
from tilewright.problem.gemm import MAX_SIZE
from tilewright.workloads import limits

LEADING = "DCAB"  # the order of the leading dimensions that may follow the sizes


class Size(NamedTuple):
    extents: tuple[int, ...]  # one for each index, then perhaps the leading dimensions
    strides: dict[str, list[int]] | None = None  # by tensor, in the tensor's own order of indices; -1 is packed
    calls: int = 1


def listed(name: str, value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise WorkloadError(f"{name} is {shown(value)}, but must be a list.")
    return value


def mapping(name: str, value: Any) -> dict[Any, Any]:
    if not isinstance(value, dict):
        raise WorkloadError(f"{name} is {shown(value)}, but must be a map of keys and values.")
    return value


def numbers(name: str, value: Any) -> list[int]:
    if not all(type(number) is int and -1 <= number <= MAX_SIZE for number in listed(name, value)):
        raise WorkloadError(f"{name} is {shown(value)}, but must be a list of whole numbers up to 2^40.")
    return list(value)


def shown(value: Any) -> str:
    return reprlib.repr(value)


def expand(entry: dict[Any, Any], indices: int, room: int) -> list[Size]:
    """`room` is how many more sizes the file may have."""
    sizes = _range(listed("Range", entry["Range"]), indices, room) if "Range" in entry else []
    sizes += [_exact(entry["Exact"], indices)] if "Exact" in entry else []
    _check_room(len(sizes), room)
    return sizes


def _exact(value: Any, indices: int) -> Size:
    keys = value if isinstance(value, dict) else {"sizes": value}
    extents = numbers("Exact", keys.get("sizes"))
    if len(extents) not in (indices, indices + len(LEADING)) or min(extents[:indices]) < 0:
        raise WorkloadError(
            f"Exact is {shown(extents)}, but this ProblemType needs {indices} sizes, and perhaps 4 leading dimensions. "
            "A batched GEMM has [m, n, batch, k]."
        )
    strides = {name: numbers(f"strides{name}", keys.get(f"strides{name}") or []) for name in LEADING}
    return Size(tuple(extents), strides, max(1, *numbers("count", [keys.get("count", 1)])))


def _range(specs: list[Any], indices: int, room: int) -> list[Size]:
    if len(specs) > indices + len(LEADING):
        raise WorkloadError(f"Range has {len(specs)} items, but may have {indices} sizes and 4 leading dimensions.")
    specs = specs + [0] * (indices - len(specs))
    own, sources = (
        list[list[int]](),
        list[int](),
    )  # the lists of values, and the one that each index takes its value from
    for index, spec in enumerate(specs):
        if isinstance(spec, list):
            sources.append(len(own))
            own.append(_values(numbers("an item of Range", spec), room))
        elif type(spec) is int and 0 <= spec < index:
            sources.append(sources[spec])
        else:
            raise WorkloadError(
                f"item {index + 1} of Range is {shown(spec)}, but must be a list such as [128], or the bare number of "
                "an earlier index to copy."
            )
    _check_room(math.prod(map(len, own)), room)
    # Index 0 varies fastest.
    return [Size(tuple(values[-1 - source] for source in sources)) for values in itertools.product(*own[::-1])]


def _values(spec: list[int], room: int) -> list[int]:
    """[size], [first, last] in steps of first, [first, step, last], or [first, step, growth of the step, last]."""
    if len(spec) == 1 or (len(spec) <= 4 and spec and spec[0] == spec[-1]):
        return spec[:1]
    if not 2 <= len(spec) <= 4 or spec[0] > spec[-1] or min(spec) < 0 or not any(spec[1:-1] or spec[:1]):
        raise WorkloadError(f"Range has {shown(spec)}, which must be 1 to 4 numbers that rise by steps to the last.")
    value, step, growth = spec[0], spec[len(spec) > 2], spec[2] if len(spec) == 4 else 0
    values: list[int] = []
    while value <= spec[-1]:
        _check_room(len(values), room)
        values.append(value)
        value, step = value + step, step + growth
    return values


def _check_room(count: int, room: int) -> None:
    if count > room:
        raise WorkloadError(f"the file expands to over {limits.MAX_PROBLEMS:,} sizes. Take larger steps, or split it.")
