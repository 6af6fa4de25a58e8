"""A library in memory: a snapshot of its file, with look-up. It keeps no connection, so it survives a fork."""

import os
from dataclasses import dataclass

from tilewright.errors import warn
from tilewright.hardware import Gpu
from tilewright.library import file, tables
from tilewright.library.cover import Cover
from tilewright.library.entry import Entry, shape_of
from tilewright.problem import Problem, Span, Workload
from tilewright.runtime.kernel import Kernel


@dataclass(slots=True)
class Tally:
    calls: int = 0


class Library:
    """The contents of a library file. `tw.use` makes calls consult it. Its length is that of `entries`.

    >>> import tilewright as tw
    >>> _ = tw.tune("16x4096x4096", "model.twlib", gpu="a100-80gb")
    >>> [str(entry.problem) for entry in Library("model.twlib").entries]
    ['16x4096x4096 bf16 nt']
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = file.as_path(path)
        with file.transaction(self.path) as database:
            contents = tables.read(database, self.path)
        self.entries, self.covers = tuple(contents.entries), tuple(contents.covers)
        self._binaries = {binary.digest: image for binary in contents.binaries if (image := binary.inflated())}
        self.damaged = [binary for binary in contents.binaries if binary.digest not in self._binaries]
        if self.damaged:
            warn(f"{self.path} has {len(self.damaged)} damaged binaries. Tune again to mend it.")
        self._by_shape: dict[Problem, list[Entry]] = {}
        for entry in self.entries:
            self._by_shape.setdefault(shape_of(entry.problem), []).append(entry)
        self._misses: dict[Problem, Tally] = {}

    @property
    def spans(self) -> tuple[Span, ...]:
        """The ranges of sizes that it serves, on any of its GPUs."""
        return tuple(dict.fromkeys(cover.span for cover in self.covers))

    @property
    def misses(self) -> Workload:
        """The problems that calls asked for and did not find, and how often, ready for `tw.tune`."""
        return Workload((problem, max(tally.calls, 1)) for problem, tally in self._misses.copy().items())

    @property
    def binary_count(self) -> int:
        return len(self._binaries)

    def entries_for(self, gpu: Gpu) -> list[Entry]:
        return [entry for entry in self.entries if gpu.traits.matches(entry.traits)]

    def covers_for(self, gpu: Gpu) -> list[Cover]:
        return [cover for cover in self.covers if gpu.traits.matches(cover.traits)]

    def find(self, problem: Problem, gpu: Gpu) -> Entry | None:
        """The problem's entry, or else one that differs only in its epilogue."""
        entries = [entry for entry in self._by_shape.get(shape_of(problem), ()) if gpu.traits.matches(entry.traits)]
        wanted = problem.epilogue
        return max(entries, key=lambda e: (e.problem.epilogue == wanted, e.serves(wanted), e.measured), default=None)

    def find_cover(self, problem: Problem, gpu: Gpu) -> Cover | None:
        """That of a span in which the problem lies: with its epilogue if possible, then measured, then narrow."""
        covers = [cover for cover in self.covers_for(gpu) if cover.span.problem.n == problem.n and cover.holds(problem)]
        return max(
            covers,
            key=lambda c: (c.serves(problem.epilogue), c.measured, c.span.least / c.span.greatest),
            default=None,
        )

    def binary(self, kernel: Kernel, arch: str) -> bytes | None:
        return self._binaries.get(kernel.digest(arch))

    def is_built(self, result: Entry | Cover) -> bool:
        """Whether it holds every binary that this release needs for the entry or span."""
        return all(self.binary(kernel, result.traits.arch) for kernel in result.kernels())

    def note_miss(self, problem: Problem) -> None:
        self._misses.setdefault(problem, Tally())

    def tally(self, problem: Problem) -> Tally | None:
        """Where calls are counted, if the problem has been missed."""
        return self._misses.get(problem)

    def __len__(self) -> int:
        return len(self.entries)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        spans = f", {len(self.covers)} spans" if self.covers else ""
        return f"<Library {self.path}: {len(self.entries)} entries{spans}, {self.binary_count} binaries>"
