"""What the scanner needs to know about one kind of log."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tilewright.workloads.calls import Entry

JOINT = "\v"  # stands for the newline between two lines of one record

# All of an address but its last digit, which gives its alignment.
_ADDRESS = re.compile(r"0[xX][0-9a-fA-F]+(?=[0-9a-fA-F])")


def unchanged(text: str) -> str:
    return text


def without_addresses(record: str) -> str:
    return _ADDRESS.sub("0x", record)


def low_bits(address: str) -> int:
    match = re.search(r"0[xX][0-9a-fA-F]*([0-9a-fA-F])\)?$", address)
    return int(match[1], 16) if match else 0


def joined(match: re.Match[str]) -> str:
    return match[0].replace("\n", JOINT)


class Dialect(NamedTuple):
    name: str
    library: str  # dialects of one library may log the same call
    marker: str  # text that every record has, so that most of a log needs no closer look
    pattern: re.Pattern[str]  # finds a record in a line
    parse: Callable[[str], Iterable[Entry]]
    steady: Callable[[str], str] = unchanged  # takes from a record what differs between repeats of a call
    join: Callable[[str], str] = unchanged  # puts each record of a block on one line, with JOINT for its newlines
