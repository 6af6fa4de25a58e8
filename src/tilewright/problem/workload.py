"""A workload: distinct problems, each with the number of times that it runs."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

from tilewright import files
from tilewright.errors import InvalidTypeError, WorkloadError, warn
from tilewright.problem.gemm import Problem, whole_number
from tilewright.problem.span import Span


class Workload:
    """Problems in the order of their first appearance. Repeats add up in `counts`.

    `spans` are ranges of sizes, all of which a library is to serve. They are not among the problems.

    >>> workload = Workload([Problem(1, 8, 8), (Problem(1, 8, 8), 4)])
    >>> len(workload), workload.counts[workload[0]]
    (1, 5)
    """

    def __init__(self, problems: Iterable[Problem | tuple[Problem, int]] = (), spans: Iterable[Span] = ()) -> None:
        if not isinstance(problems, Iterable):
            raise InvalidTypeError(f"a workload is made from a list of Problems, but was given {problems!r}.")
        counts: dict[Problem, int] = {}
        for item in problems.counts.items() if isinstance(problems, Workload) else problems:
            problem, count = item if isinstance(item, tuple) and len(item) == 2 else (item, 1)
            if not isinstance(problem, Problem):
                raise InvalidTypeError(f"a workload holds Problems or (Problem, count) pairs, but was given {item!r}.")
            counts[problem] = counts.get(problem, 0) + whole_number("count", count, least=1)
        self._counts = counts
        given = list(spans) if isinstance(spans, Iterable) else None
        if given is None or not all(isinstance(span, Span) for span in given):
            raise InvalidTypeError(f"spans is {given or spans!r}, but must be a list of Spans.")
        self._spans = tuple(dict.fromkeys([*(problems.spans if isinstance(problems, Workload) else ()), *given]))

    @property
    def counts(self) -> Mapping[Problem, int]:
        return MappingProxyType(self._counts)

    @property
    def spans(self) -> tuple[Span, ...]:
        return self._spans

    def map(self, change: Callable[[Problem], Problem]) -> "Workload":
        """With `change` applied to each problem, and to that of each span. Counts are kept."""
        problems = [(change(problem), count) for problem, count in self._counts.items()]
        return Workload(problems, [replace(span, problem=change(span.problem)) for span in self._spans])

    def to_dicts(self) -> list[dict[str, Any]]:
        """As `tilewright problems --json` lists them."""
        return [problem.to_dict() | {"count": count} for problem, count in self._counts.items()]

    def save(self, path: str | os.PathLike[str]) -> None:
        """As the JSON that `read_workload` and the commands read, with a problem on each line."""
        if not isinstance(path, str | os.PathLike) or "\0" in str(path):
            raise InvalidTypeError(f"path is {path!r}, but must be that of a file, such as 'shapes.json'.")
        if reason := files.why_unfit_for_text(os.fsdecode(path)):
            raise WorkloadError(f"cannot write {path}: {reason}. Name a file such as shapes.json.")
        rows = map(json.dumps, self.to_dicts())
        try:
            files.replace(Path(os.fsdecode(path)).resolve(), ("[\n" + ",\n".join(rows) + "\n]\n").encode())
        except OSError as error:
            raise WorkloadError(f"cannot write {path}: {error.strerror}.") from error
        if self._spans:
            warn(f"{path} lists single sizes, and not the ranges.")

    def __iter__(self) -> Iterator[Problem]:
        return iter(self._counts)

    def __len__(self) -> int:
        return len(self._counts)

    def __getitem__(self, index: int) -> Problem:
        return list(self._counts)[index]

    def __add__(self, other: Iterable[Problem | tuple[Problem, int]]) -> "Workload":
        added = Workload(other)
        return Workload([*self._counts.items(), *added._counts.items()], [*self._spans, *added._spans])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Workload) and self._counts == other._counts and set(self._spans) == set(other._spans)

    def __repr__(self) -> str:
        spans = f", spans={list(self._spans)}" if self._spans else ""
        return f"Workload({list(self._counts.items())}{spans})"
