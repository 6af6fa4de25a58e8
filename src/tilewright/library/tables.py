"""Records as rows of a library's tables, in both directions. Whatever is read is checked."""

import contextlib
import functools
import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tilewright.errors import LibraryError, TilewrightError
from tilewright.hardware import Traits
from tilewright.kernels import Config, why_unrunnable
from tilewright.library import file
from tilewright.library.cover import Cover
from tilewright.library.entry import Entry, Trial
from tilewright.problem import Epilogue, Problem, Span, problem_from
from tilewright.problem.product import canonical
from tilewright.version import __version__

Row = Mapping[str, Any]
_config = functools.lru_cache(maxsize=4096)(Config.parse)
_LEAST, _MOST = 1e-6, 1e40  # past the microseconds of any problem, and the GB/s of any GPU


class Binary(NamedTuple):
    digest: str
    name: str
    compiler: str
    image: bytes  # compressed

    def inflated(self) -> bytes | None:
        """zlib's checksum catches damage that SQLite cannot see."""
        try:
            return zlib.decompress(self.image)
        except (zlib.error, TypeError):
            return None


class Record(NamedTuple):
    """A Trial, and where it was made."""

    gpu: str
    traits: Traits
    problem: str  # its key
    trial: Trial
    stamp: str | None  # equal for trials that a later run may take as its own


class Contents(NamedTuple):
    entries: list[Entry]
    covers: list[Cover]
    binaries: list[Binary]
    trials: list[Record]

    @property
    def results(self) -> list[Entry | Cover]:
        return [*self.entries, *self.covers]


def read(database: sqlite3.Connection, path: Path, with_trials: bool = False) -> Contents:
    (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise file.damaged(path, " ".join(verdict.split()))
    with _checked(database, path):
        return Contents(
            [_entry(row) for row in _rows(database, "entries")],
            [_cover(row) for row in _rows(database, "spans")],
            [Binary(*row) for row in database.execute("SELECT digest, name, compiler, image FROM binaries")],
            read_trials(database, path) if with_trials else [],
        )


def read_trials(database: sqlite3.Connection, path: Path, where: str = "1", *values: Any) -> list[Record]:
    with _checked(database, path):
        return [_record(row) for row in _rows(database, "trials", where, *values)]


def gpu_id(database: sqlite3.Connection, name: str, traits: Traits) -> int:
    """Adds the GPU, unless one like it is there."""
    for identity, *known in database.execute("SELECT id, arch, sms, shared_bytes, dram_gbs FROM gpus").fetchall():
        if traits.matches(Traits(*known)):
            return int(identity)
    statement = "INSERT INTO gpus (name, arch, sms, shared_bytes, dram_gbs) VALUES (?, ?, ?, ?, ?)"
    return database.execute(statement, (name, *traits)).lastrowid or 0


def insert_entry(database: sqlite3.Connection, gpu: int, entry: Entry) -> None:
    values = {name: value for name, value in entry.to_dict().items() if name in vars(entry) and name != "gpu"}
    _upsert(database, "entries", {"gpu": gpu, "problem": entry.problem.key}, values)


def insert_cover(database: sqlite3.Connection, gpu: int, cover: Cover) -> None:
    span, listed = cover.span, cover.to_dict()
    probes = {size: {str(c): time_us for c, time_us in times.items()} for size, times in cover.probes.items()}
    values = {name: listed[name] for name in ("measured", "configs", "epilogues")}
    values |= {"probes": probes, "candidates": cover.candidates, "version": cover.version}
    _upsert(
        database, "spans", {"gpu": gpu, "problem": span.problem.key, "axis": span.axis, "least": span.least}, values
    )


def insert_trials(
    database: sqlite3.Connection, gpu: int, problem: str, trials: Iterable[Trial], stamp: str | None
) -> None:
    rows = [(gpu, problem, str(trial.config), trial.time_us, trial.failure, stamp) for trial in trials]
    names = "gpu, problem, config, time_us, failure, stamp"
    database.executemany(f"INSERT OR REPLACE INTO trials ({names}) VALUES (?, ?, ?, ?, ?, ?)", rows)


def insert_binaries(database: sqlite3.Connection, binaries: Iterable[Binary]) -> None:
    database.executemany(
        "INSERT OR REPLACE INTO binaries (digest, name, compiler, image) VALUES (?, ?, ?, ?)", binaries
    )


def delete_binaries(database: sqlite3.Connection, binaries: Iterable[Binary]) -> None:
    """Not one that another process has replaced since it was read."""
    rows = [(binary.digest, binary.image) for binary in binaries]
    database.executemany("DELETE FROM binaries WHERE digest IS ? AND image IS ?", rows)


def _upsert(database: sqlite3.Connection, table: str, key: Row, values: Row) -> None:
    """A prediction never replaces a measurement, even one that another process has just stored."""
    row = {name: json.dumps(v) if isinstance(v, list | dict) else v for name, v in {**key, **values}.items()}
    database.execute(
        f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))}) ON CONFLICT ({', '.join(key)})"
        f" DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in values)}"
        " WHERE excluded.measured >= measured",
        tuple(row.values()),
    )


@contextlib.contextmanager
def _checked(database: sqlite3.Connection, path: Path) -> Iterator[None]:
    try:
        yield
    except (TilewrightError, ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        if isinstance(error, LibraryError):
            raise
        others = database.execute("SELECT DISTINCT version FROM entries WHERE version != ? ORDER BY 1", (__version__,))
        if releases := " and ".join(str(version) for (version,) in others):
            raise LibraryError(
                f"{path} holds results of Tilewright {releases}, and a row that {__version__} cannot read: "
                f"{str(error).rstrip('.')}. Use the release that wrote it. If that fails too, the file is damaged."
            ) from error
        raise file.damaged(path, f"a row cannot be read: {error}") from error


def _rows(database: sqlite3.Connection, table: str, where: str = "1", *values: Any) -> Iterator[Row]:
    found = database.execute(
        f"SELECT {table}.*, gpus.name, gpus.arch, gpus.sms, gpus.shared_bytes, gpus.dram_gbs"
        f" FROM {table} JOIN gpus ON gpus.id = {table}.gpu WHERE {where} ORDER BY {table}.rowid",
        values,
    )
    names = [column[0] for column in found.description]
    return (dict(zip(names, row, strict=True)) for row in found.fetchall())


def _entry(row: Row) -> Entry:
    anchor = row["anchor"]
    entry = Entry(
        problem=problem_from(json.loads(row["problem"])),
        count=int(row["count"]),
        gpu=str(row["name"]),
        traits=_traits(row),
        config=_config(row["config"]),
        recipe=tuple(map(str, json.loads(row["recipe"]))),
        time_us=_time(row["time_us"]),
        measured=bool(row["measured"]),
        predicted_us=_time(row["predicted_us"]),
        cublas_us=None if row["cublas_us"] is None else _time(row["cublas_us"]),
        candidates=int(row["candidates"]),
        driver=_text(row["driver"]),
        compiler=_text(row["compiler"]),
        version=_text(row["version"]) or "",
        anchor=None if anchor is None else _config(anchor),
        anchor_us=None if anchor is None else _time(row["anchor_us"]),
        epilogues=_epilogues(row),
        rival=_text(row["rival"]),
    )
    _require_runnable(entry.config, canonical(entry.problem), entry.traits)
    return entry


def _cover(row: Row) -> Cover:
    span, traits = Span(problem_from(json.loads(row["problem"])), row["axis"], row["least"]), _traits(row)
    configs = tuple(map(_config, json.loads(row["configs"])))
    probes = {
        int(size): {_config(config): _time(time_us) for config, time_us in times.items()}
        for size, times in json.loads(row["probes"]).items()
    }
    for size, times in probes.items():
        problem = span.at(size)
        for config in times:
            _require_runnable(config, problem, traits)
    samples = span.samples()
    if unfit := [config for config in configs if all(why_unrunnable(config, p, traits) for p in samples)]:
        raise ValueError(f"{unfit[0]} cannot run {span}")
    version = _text(row["version"]) or ""
    return Cover(span, str(row["name"]), traits, configs, probes, int(row["candidates"]), version, _epilogues(row))


def _require_runnable(config: Config, problem: Problem, traits: Traits) -> None:
    if reason := why_unrunnable(config, problem, traits):
        raise ValueError(f"{config} cannot run {problem}: {reason}.")


def _record(row: Row) -> Record:
    time_us = None if row["time_us"] is None else _time(row["time_us"])
    trial = Trial(_config(row["config"]), time_us, _text(row["failure"]))
    return Record(str(row["name"]), _traits(row), str(row["problem"]), trial, _text(row["stamp"]))


def _traits(row: Row) -> Traits:
    sms, shared_bytes = (int(_figure(name, row[name], least=1)) for name in ("sms", "shared_bytes"))
    return Traits(str(row["arch"]), sms, shared_bytes, _figure("dram_gbs", row["dram_gbs"]))


def _epilogues(row: Row) -> tuple[Epilogue, ...]:
    return tuple(map(Epilogue.parse, json.loads(row["epilogues"])))


def _time(value: Any) -> float:
    return _figure("a time", value)


def _figure(name: str, value: Any, least: float = _LEAST) -> float:
    if not least <= float(value) < _MOST:
        raise ValueError(f"{name} is {value}")
    return float(value)


def _text(value: Any) -> str | None:
    if value is not None and not isinstance(value, str):
        raise ValueError(f"{value!r} is not text")
    return value
