"""What a file of many records adds up to: counts of problems, and one remark for each cause."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, NoReturn

from tilewright.errors import TilewrightError, WorkloadError
from tilewright.problem import Problem
from tilewright.workloads import limits
from tilewright.workloads.calls import Entry, Skipped
from tilewright.workloads.reading import Reading

MAX_CAUSES = 30
UNREADABLE = "skipped a record that cannot be read"


class Remark(NamedTuple):
    cause: str
    example: str = ""


Outcome = tuple[Entry | Remark, ...]
Place = str | Callable[[], str]  # a function where the place is costly to find, as only the first of a cause needs it


def outcome(parse: Callable[[], Iterable[Entry]]) -> Outcome:
    """A record's entries, or why it has none. One bad record does not spoil a log."""
    try:
        return tuple(parse())
    except Skipped as skipped:
        return (Remark(f"skipped {skipped}"),)
    except TilewrightError as error:
        return (Remark(UNREADABLE, str(error)),)


class Tally:
    def __init__(self, name: str) -> None:
        self._name = name
        self.counts = Counter[Problem]()
        self._times = Counter[str]()
        self._firsts: dict[str, tuple[str, str]] = {}  # the place and the example of each cause

    def add(self, found: Outcome, where: Place, times: int = 1) -> None:
        for item in found:
            if isinstance(item, Remark):
                self.remark(item.cause, where, times, item.example)
                continue
            self.counts[item.problem] += item.calls * times
            limits.check_problems(len(self.counts), self._name)
            for caveat in item.caveats:
                self.remark(caveat, where, times)

    def remark(self, cause: str, where: Place, times: int = 1, example: str = "") -> None:
        if cause not in self._firsts and len(self._firsts) >= MAX_CAUSES:
            cause, example = "skipped or changed a record for yet another cause", f"{cause}."
        if cause not in self._firsts:
            self._firsts[cause] = where if isinstance(where, str) else where(), example
        self._times[cause] += times

    def remarks(self) -> Iterator[tuple[str, str]]:
        """The first place of each cause, and what to say there."""
        for cause, (where, example) in self._firsts.items():
            more = f" (the first of {times:,})" if (times := self._times[cause]) > 1 else ""
            yield where, f"{cause}{more}{f': {example}' if example else '.'}"

    def report(self, reading: Reading) -> None:
        for where, text in self.remarks():
            reading.notice(where, text)

    def finish(self, reading: Reading) -> Iterable[tuple[Problem, int]]:
        """The problems, with the remarks turned into notices. With no problems, the remarks are the refusal."""
        if not self.counts:
            refuse(self._name, [self])
        self.report(reading)
        return self.counts.items()


def refuse(name: str, tallies: Iterable[Tally]) -> NoReturn:
    reasons = [f"\n  {where}: {text}" for tally in tallies for where, text in tally.remarks()]
    raise WorkloadError(f"{name}: has no matrix product that can be read.{''.join(reasons)}")
