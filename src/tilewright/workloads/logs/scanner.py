"""Finds the records in a log of any length. Logs repeat themselves, so each distinct record is parsed once."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from tilewright.workloads import limits
from tilewright.workloads.document import Document
from tilewright.workloads.logs.dialect import JOINT, Dialect
from tilewright.workloads.tally import UNREADABLE, Outcome, Place, Remark, Tally, outcome

MAX_CACHED = 32 << 20  # bytes, roughly
_COST_OF_AN_OUTCOME = 1000  # bytes
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class Scanner:
    def __init__(self, document: Document, dialects: Sequence[Dialect]) -> None:
        self._document, self._dialects = document, dialects
        self.tallies: dict[Dialect, Tally] = {}
        self.others = Tally(document.name)  # of the lines that hold no record
        self._cache: dict[str, Outcome] = {}
        self._cached = 0

    def scan(self) -> None:
        for first, block, dialects in self._blocks():
            skipped, first_skipped = 0, ""
            for line, times in Counter(block.split("\n")).items():
                if not (text := line.lstrip()) or text.startswith("#!"):
                    continue
                if dialects and text[0] != "#":
                    where = partial(self._place, first, block, line)
                    if self._add(line, times, dialects, where):
                        continue
                skipped, first_skipped = skipped + times * (1 + line.count(JOINT)), first_skipped or line
            if skipped:
                where = partial(self._place, first, block, first_skipped)
                self.others.remark("skipped a line that logs no matrix product", where, skipped)
            limits.check_problems(sum(len(tally.counts) for tally in self.tallies.values()), self._document.name)
            if not block.endswith("\n"):
                self._check_ending(first, block, dialects)

    def _blocks(self) -> Iterator[tuple[int, str, list[Dialect]]]:
        """The number of each block's first line, its text with a record to a line, and the dialects it may have."""
        first, rest = 1, ""
        for block in self._document.blocks():
            block = rest + _COLOUR.sub("", block.replace(JOINT, " ").replace("\0", ""))
            dialects = self._present(block)
            for join in dict.fromkeys(dialect.join for dialect in dialects):
                block = join(block)
            # The last record may go on in the next block.
            end = block.rfind("\n", 0, len(block.rstrip())) + 1
            block, rest = block[:end], block[end:].replace(JOINT, "\n")
            if end:
                yield first, block, dialects
            first += block.count("\n") + block.count(JOINT)
            if len(rest) > limits.MAX_LINE:
                raise self._document.too_long(first)
        dialects = self._present(rest)
        for dialect in dialects:
            rest = dialect.join(rest)
        yield first, rest, dialects

    def _present(self, block: str) -> list[Dialect]:
        found = {marker for marker in {dialect.marker for dialect in self._dialects} if marker in block}
        return [dialect for dialect in self._dialects if dialect.marker in found]

    def _add(self, line: str, times: int, dialects: list[Dialect], where: Place) -> bool:
        """Whether the line has a record."""
        for dialect in dialects:
            if dialect.marker in line and (records := dialect.pattern.findall(line)):
                if (tally := self.tallies.get(dialect)) is None:
                    tally = self.tallies[dialect] = Tally(self._document.name)
                for record in records:
                    tally.add(self._outcome(dialect, record), where, times)
                return True
        return False

    def _outcome(self, dialect: Dialect, record: str) -> Outcome:
        if len(record) > limits.MAX_RECORD:
            return (Remark(UNREADABLE, f"it is longer than {limits.MAX_RECORD >> 10} KiB."),)
        record = dialect.steady(record)
        if (found := self._cache.get(record)) is None:
            if self._cached > MAX_CACHED:
                self._cache, self._cached = {}, 0
            found = self._cache[record] = outcome(partial(dialect.parse, record))
            self._cached += len(record) + _COST_OF_AN_OUTCOME * len(found)
        return found

    def _check_ending(self, first: int, last: str, dialects: list[Dialect]) -> None:
        """A program that is killed leaves part of a line, which may pass for a whole one with other sizes."""
        for dialect in dialects:
            for record in map(dialect.steady, dialect.pattern.findall(last)[-1:]):
                if any(other.startswith(record) and other[len(record) :].strip() for other in self._cache):
                    self.others.remark("the last record seems to be cut short", self._document.line(first))

    def _place(self, first: int, block: str, line: str) -> str:
        start = f"\n{block}\n".find(f"\n{line}\n")
        return self._document.line(first + block.count("\n", 0, start) + block.count(JOINT, 0, start))
