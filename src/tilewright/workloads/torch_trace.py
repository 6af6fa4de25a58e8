"""A trace of PyTorch's profiler, recorded with record_shapes=True. It is read as a stream."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from tilewright.errors import WorkloadError
from tilewright.problem import Problem
from tilewright.workloads import aten, limits
from tilewright.workloads.calls import Entry
from tilewright.workloads.document import Document
from tilewright.workloads.json_stream import JsonStream
from tilewright.workloads.reading import Reading
from tilewright.workloads.tally import UNREADABLE, Outcome, Tally, outcome

MAX_ARGUMENTS = 4000  # characters that describe the arguments of one product

_EVENTS = re.compile(r'"traceEvents"\s{0,50}:\s{0,50}\[')
_BARE_LIST = re.compile(r'\s*\[(?=\s*\{[^]]{0,2000}"(?:ph|cat|Input [Dd]ims|Input type)"\s*:)')
_OPERATORS = ("cpu_op", "Operator", None)  # the category, today and in older traces
_NO_SHAPES = "skipped a product that was recorded without shapes"
_RECORD_AGAIN = "record again with torch.profiler.profile(record_shapes=True)."


def recognises(document: Document) -> bool:
    return document.starts_as_json and bool(_EVENTS.search(document.head) or _BARE_LIST.match(document.head))


def read(document: Document, reading: Reading) -> Iterable[tuple[Problem, int]]:
    trace = _Trace(document.name)
    for number, event in enumerate(_events(document), start=1):
        name = event.get("name") if isinstance(event, dict) else None
        if isinstance(name, str) and name in aten.NAMES and event.get("cat") in _OPERATORS and event.get("ph") != "E":
            where = f"{document.name}, event {number}"
            try:
                trace.add(name, event, where)
            except RecursionError:
                raise WorkloadError(f"{where}: the arguments are nested far too deeply.") from None
    return trace.finish(reading)


def _events(document: Document) -> Iterator[Any]:
    stream = JsonStream(document)
    if not _EVENTS.search(document.head):
        stream.seek(re.compile(r"\["))
        yield from stream.items()
    while stream.seek(_EVENTS):  # there are several where the traces of ranks were joined
        yield from stream.items()


class _Trace:
    def __init__(self, name: str) -> None:
        self._name, self._tally = name, Tally(name)
        self._parse = lru_cache(10_000)(_parse)
        self._starts: dict[Problem, float] = {}  # events are not in the order of time
        self._outer: tuple[Any, float, float] | None = None  # the thread, start and end of a compound product
        self._unlaid = Counter[Problem]()  # products recorded without strides
        self._linears = Counter[tuple[int, ...]]()  # the m, n and k of the linear layers among them

    def add(self, name: str, event: dict[str, Any], where: str) -> None:
        args = event["args"] if isinstance(event.get("args"), dict) else {}
        dims, strides = args.get("Input Dims", args.get("Input dims")), args.get("Input Strides")
        types, values = args.get("Input type"), args.get("Concrete Inputs")
        if name == aten.LINEAR:
            if not strides and len(self._linears) < limits.MAX_PROBLEMS:
                self._linears[aten.linear_sizes(dims)] += 1
        elif self._is_inside_another(name, event):
            self._tally.remark("skipped a product that is a step of another", where)
        elif not dims:
            self._tally.remark(_NO_SHAPES, where, example=_RECORD_AGAIN)
        elif len(key := json.dumps([dims, types, strides, values])) > MAX_ARGUMENTS:
            self._tally.remark(UNREADABLE, where, example=f"{name} has far too many arguments.")
        else:
            self._tally.add(found := self._parse(name, key), where)
            if isinstance(entry := found[0], Entry):
                self._starts[entry.problem] = min(_time(event, "ts"), self._starts.get(entry.problem, math.inf))
                if not strides:
                    self._unlaid[entry.problem] += 1

    def _is_inside_another(self, name: str, event: dict[str, Any]) -> bool:
        """On a CPU, a batched or scaled product may run plain ones. They follow it in the file."""
        thread, start = (event.get("pid"), event.get("tid")), _time(event, "ts")
        end = start + _time(event, "dur")
        if self._outer and self._outer[0] == thread and self._outer[1] < start and end < self._outer[2] < math.inf:
            return True
        self._outer = (thread, start, end) if name in aten.COMPOUND else None
        return False

    def finish(self, reading: Reading) -> Iterator[tuple[Problem, int]]:
        guessed, layout = 0, "nt"
        for problem, count in sorted(self._tally.finish(reading), key=lambda item: self._starts[item[0]]):
            # A linear layer is x @ w.T, and wraps one product of its own sizes.
            sizes = (problem.m, problem.n, problem.k)
            linear = min(self._unlaid[problem], self._linears[sizes]) if problem.batch == 1 else 0
            if linear:
                self._linears[sizes] -= linear
            unknown = self._unlaid[problem] - linear
            if count > unknown:
                yield problem, count - unknown
            if unknown:
                guessed, layout = guessed + unknown, reading.take("layout") or layout
                yield problem if layout == problem.layout else replace(problem, layout=layout), unknown
        if guessed:
            reading.notice(
                self._name,
                f"records no strides, so the layout is taken to be {layout} for the {guessed:,} products outside "
                "linear layers. Choose another with --layout, or record with a newer PyTorch.",
            )


def _time(event: dict[str, Any], key: str) -> float:
    """Infinite if it is not there."""
    value = event.get(key)
    return value if isinstance(value, int | float) and abs(value) < 1e30 else math.inf


def _parse(name: str, arguments: str) -> Outcome:
    return outcome(partial(aten.entries, name, *json.loads(arguments)))
