"""Adds results to a library file, each in a transaction of its own."""

import json
import sqlite3
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from tilewright.hardware import Gpu, Traits
from tilewright.kernels import Config
from tilewright.library import file
from tilewright.library.library import Entry
from tilewright.problem import Problem
from tilewright.runtime.kernel import Kernel


class Trial(NamedTuple):
    """What became of one candidate: the evidence behind an entry."""

    config: Config
    time_us: float | None = None
    failure: str | None = None


class Writer:
    """Writes the results for one GPU. The file is created if there is none, and checked if there is."""

    def __init__(self, path: Path, gpu: Gpu) -> None:
        self._path, self._gpu = path, gpu
        file.create_if_missing(path)

    def add_entry(self, entry: Entry, binaries: Mapping[Kernel, bytes], trials: Iterable[Trial] = ()) -> None:
        """A prediction never replaces a measurement, even one that another process has just stored."""
        with file.transaction(self._path, write=True) as database:
            gpu, key = self._gpu_id(database), entry.problem.key
            values = {
                **{
                    name: getattr(entry, name) for name in ("count", "time_us", "measured", "predicted_us", "cublas_us")
                },
                **{name: getattr(entry, name) for name in ("candidates", "driver", "compiler", "version")},
                "config": str(entry.config),
                "recipe": json.dumps(entry.recipe),
            }
            database.execute(
                f"INSERT INTO entries (gpu, problem, {', '.join(values)}) VALUES (?, ?{', ?' * len(values)})"
                f" ON CONFLICT (gpu, problem) DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in values)}"
                " WHERE excluded.measured >= measured",
                (gpu, key, *values.values()),
            )
            self._insert_trials(database, gpu, entry.problem, trials)
            database.executemany(
                "INSERT OR REPLACE INTO binaries VALUES (?, ?, ?, ?)",
                [
                    (kernel.digest(self._gpu.arch), kernel.name, entry.compiler or "", zlib.compress(binary))
                    for kernel, binary in binaries.items()
                ],
            )

    def add_trial(self, problem: Problem, trial: Trial) -> None:
        with file.transaction(self._path, write=True) as database:
            self._insert_trials(database, self._gpu_id(database), problem, [trial])

    def _gpu_id(self, database: sqlite3.Connection) -> int:
        for identity, *traits in database.execute("SELECT id, arch, sms, shared_bytes, dram_gbs FROM gpus").fetchall():
            if self._gpu.traits.matches(Traits(*traits)):
                return int(identity)
        row = (self._gpu.name, *self._gpu.traits)
        return database.execute("INSERT INTO gpus VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid or 0

    @staticmethod
    def _insert_trials(database: sqlite3.Connection, gpu: int, problem: Problem, trials: Iterable[Trial]) -> None:
        rows = [(gpu, problem.key, str(trial.config), trial.time_us, trial.failure) for trial in trials]
        database.executemany("INSERT OR REPLACE INTO trials VALUES (?, ?, ?, ?, ?)", rows)
