"""Adds results to a library file, in a transaction for each call."""

import contextlib
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from tilewright.hardware import Gpu
from tilewright.library import file, tables
from tilewright.library.cover import Cover
from tilewright.library.entry import Entry, Trial
from tilewright.problem import Problem
from tilewright.runtime.kernel import Kernel
from tilewright.runtime.triton import Triton, TritonKernel


class Writer:
    """Writes the results for one GPU. The file is created if there is none, and checked if there is."""

    def __init__(self, path: Path, gpu: Gpu, compiler: str = "") -> None:
        self._path, self._gpu, self._compiler = path, gpu, compiler
        file.create_if_missing(path)

    def add(self, results: Iterable[Entry | Cover], binaries: Mapping[Kernel, bytes]) -> None:
        with self._transaction() as (database, gpu):
            for result in results:
                if isinstance(result, Entry):
                    tables.insert_entry(database, gpu, result)
                else:
                    tables.insert_cover(database, gpu, result)
            tables.insert_binaries(database, packed(binaries, self._gpu.arch, self._compiler))

    def drop(self, binaries: Iterable[tables.Binary]) -> None:
        with file.transaction(self._path, write=True) as database:
            tables.delete_binaries(database, binaries)

    def add_trials(self, problem: Problem, trials: Iterable[Trial], stamp: str) -> None:
        with self._transaction() as (database, gpu):
            tables.insert_trials(database, gpu, problem.key, trials, stamp)

    def trials(self, problem: Problem | None = None) -> list[tables.Record]:
        """This GPU's trials of one problem; or, given none, its failures on any."""
        where = ("failure IS NOT NULL",) if problem is None else ("problem = ?", problem.key)
        with file.transaction(self._path) as database:
            records = tables.read_trials(database, self._path, *where)
        return [record for record in records if self._gpu.traits.matches(record.traits)]

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[tuple[sqlite3.Connection, int]]:
        with file.transaction(self._path, write=True) as database:
            yield database, tables.gpu_id(database, self._gpu.name, self._gpu.traits)


def packed(binaries: Mapping[Kernel, bytes], arch: str, compiler: str) -> list[tables.Binary]:
    """`compiler` is that which built the CUDA kernels."""
    makers = {k: Triton().version if isinstance(k, TritonKernel) else compiler for k in binaries}
    return [tables.Binary(k.digest(arch), k.name, makers[k], zlib.compress(image)) for k, image in binaries.items()]
