"""A library in memory: a snapshot of its file, with look-up. It keeps no connection, so it survives a fork."""

import json
import math
import os
import warnings
import zlib
from dataclasses import dataclass, replace
from typing import Any

from tilewright.errors import TilewrightError, TilewrightWarning
from tilewright.hardware import Gpu, Traits
from tilewright.kernels import Config, require_legal
from tilewright.library import file
from tilewright.problem import Epilogue, Problem, Workload
from tilewright.problem.product import canonical
from tilewright.runtime.kernel import Kernel


@dataclass(frozen=True)
class Entry:
    """The best config known for one problem on one GPU."""

    problem: Problem
    count: int  # how often the workload runs it
    gpu: str
    traits: Traits
    config: Config
    recipe: tuple[str, ...]  # the names of the kernels that it launches
    time_us: float
    measured: bool  # false where the time is the model's
    predicted_us: float
    cublas_us: float | None  # from the same race as time_us
    candidates: int  # how many of the model's best were tried
    driver: str | None
    compiler: str | None
    version: str  # of Tilewright

    def to_dict(self) -> dict[str, Any]:
        values = {name: value for name, value in vars(self).items() if name not in ("problem", "traits")}
        return self.problem.to_dict() | values | {"config": str(self.config), "recipe": list(self.recipe)}


class Library:
    """The contents of a library file. `tw.use` makes calls consult it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = file.as_path(path)
        with file.transaction(self.path) as database:
            (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok":
                raise file.damaged(self.path, " ".join(verdict.split()))
            rows = database.execute(
                "SELECT problem, count, name, arch, sms, shared_bytes, dram_gbs, config, recipe, time_us, measured,"
                " predicted_us, cublas_us, candidates, driver, compiler, version"
                " FROM entries JOIN gpus ON gpus.id = entries.gpu ORDER BY entries.rowid"
            ).fetchall()
            images = database.execute("SELECT digest, image FROM binaries").fetchall()
        try:
            self.entries = tuple(_entry(*row) for row in rows)
        except (TilewrightError, ValueError, TypeError, OverflowError) as error:
            raise file.damaged(self.path, f"an entry cannot be read: {error}") from error
        self._binaries = {digest: binary for digest, image in images if (binary := _inflated(image))}
        if lost := len(images) - len(self._binaries):
            warnings.warn(f"{self.path} has {lost} damaged binaries. Tune again to mend it.", TilewrightWarning, 3)
        self._by_shape: dict[Problem, list[Entry]] = {}
        for entry in self.entries:
            self._by_shape.setdefault(_shape(entry.problem), []).append(entry)
        self._misses: dict[Problem, None] = {}

    @property
    def misses(self) -> Workload:
        """The problems that calls asked for and did not find, ready for `tw.tune`."""
        return Workload(list(self._misses))

    @property
    def binary_count(self) -> int:
        return len(self._binaries)

    def entries_for(self, gpu: Gpu) -> list[Entry]:
        return [entry for entry in self.entries if gpu.traits.matches(entry.traits)]

    def find(self, problem: Problem, gpu: Gpu) -> Entry | None:
        """The problem's entry, or else one that differs only in its epilogue."""
        entries = [entry for entry in self._by_shape.get(_shape(problem), ()) if gpu.traits.matches(entry.traits)]
        return max(
            entries, key=lambda entry: (entry.problem.epilogue == problem.epilogue, entry.measured), default=None
        )

    def binary(self, kernel: Kernel, arch: str) -> bytes | None:
        return self._binaries.get(kernel.digest(arch))

    def note_miss(self, problem: Problem) -> None:
        self._misses[problem] = None

    def __len__(self) -> int:
        return len(self.entries)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<Library {self.path}: {len(self.entries)} entries, {self.binary_count} binaries>"


def _shape(problem: Problem) -> Problem:
    return replace(canonical(problem), epilogue=Epilogue())


def _entry(problem: str, count: int, gpu: str, *rest: Any) -> Entry:
    traits, (config, recipe, time_us, measured, predicted_us, cublas_us, candidates, *stamps) = rest[:4], rest[4:]
    times = [float(time_us), float(predicted_us), None if cublas_us is None else float(cublas_us)]
    if not all(time is None or 0 < time < math.inf for time in times):
        raise ValueError(f"its times are {times}")
    if not all(stamp is None or isinstance(stamp, str) for stamp in stamps):
        raise ValueError("its stamps are not text")
    entry = Entry(
        Problem(**json.loads(problem)),
        int(count),
        str(gpu),
        Traits(str(traits[0]), int(traits[1]), int(traits[2]), float(traits[3])),
        Config.parse(config),
        tuple(map(str, json.loads(recipe))),
        float(time_us),
        bool(measured),
        float(predicted_us),
        times[2],
        int(candidates),
        *stamps,
    )
    require_legal(entry.config, canonical(entry.problem), entry.traits)
    return entry


def _inflated(image: Any) -> bytes | None:
    """zlib's checksum catches damage that SQLite cannot see."""
    try:
        return zlib.decompress(image)
    except (zlib.error, TypeError):
        return None
