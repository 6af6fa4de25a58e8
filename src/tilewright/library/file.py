"""The library's file: one SQLite database. docs/libraries.md describes the format.

Every change is one transaction, so a kill or a full disk leaves the file as it was before that change. The journal
exists only during a write, so the file can be copied alone and read from a read-only place.
"""

import contextlib
import os
import sqlite3
import stat
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import quote

from tilewright.errors import InvalidTypeError, LibraryError
from tilewright.files import SQLITE_HEADER
from tilewright.runtime import forks

APPLICATION_ID = int.from_bytes(b"TWLB", "big")
FORMAT_VERSION = 1

_SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE gpus (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL,
    arch TEXT NOT NULL, sms INTEGER NOT NULL, shared_bytes INTEGER NOT NULL, dram_gbs REAL NOT NULL
);
CREATE TABLE entries (
    gpu INTEGER NOT NULL REFERENCES gpus, problem TEXT NOT NULL, count INTEGER NOT NULL,
    config TEXT NOT NULL, recipe TEXT NOT NULL, time_us REAL NOT NULL, measured INTEGER NOT NULL,
    predicted_us REAL NOT NULL, cublas_us REAL, candidates INTEGER NOT NULL,
    driver TEXT, compiler TEXT, version TEXT NOT NULL, anchor TEXT, anchor_us REAL, epilogues TEXT, rival TEXT,
    PRIMARY KEY (gpu, problem)
);
CREATE TABLE spans (
    gpu INTEGER NOT NULL REFERENCES gpus, problem TEXT NOT NULL, axis TEXT NOT NULL, least INTEGER NOT NULL,
    configs TEXT NOT NULL, probes TEXT NOT NULL, measured INTEGER NOT NULL, candidates INTEGER NOT NULL,
    epilogues TEXT NOT NULL, version TEXT NOT NULL,
    PRIMARY KEY (gpu, problem, axis, least)
);
CREATE TABLE trials (
    gpu INTEGER NOT NULL REFERENCES gpus, problem TEXT NOT NULL, config TEXT NOT NULL, time_us REAL, failure TEXT,
    stamp TEXT,
    PRIMARY KEY (gpu, problem, config)
);
CREATE TABLE binaries (digest TEXT PRIMARY KEY, name TEXT NOT NULL, compiler TEXT NOT NULL, image BLOB NOT NULL);
"""
_BUSY_SECONDS = 60
_OLDEST_SQLITE = (3, 24)  # for ON CONFLICT DO UPDATE
# Closing the file after reading its header would drop another thread's POSIX locks on it. And no connection may be open
# across a fork: SQLite would have the child wait for its locks for ever.
_lock = forks.lock()


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InvalidTypeError(f"the library is {path!r}, but must be the path of a .twlib file.")
    return Path(path)


@contextlib.contextmanager
def transaction(path: Path, write: bool = False) -> Iterator[sqlite3.Connection]:
    """A consistent view of an existing library. With `write`, the changes are committed together or not at all."""
    try:
        with _lock, contextlib.closing(_open(path)) as database:
            database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise LibraryError(
                    f"{path} has format version {version}, but this release reads up to {FORMAT_VERSION}. "
                    "Upgrade Tilewright to use it."
                )
            yield database
            database.execute("COMMIT")
    except sqlite3.OperationalError as error:
        code = getattr(error, "sqlite_errorcode", None)  # Python's own errors have none, as for text that is not UTF-8
        if code in (None, sqlite3.SQLITE_ERROR):  # or a table or a column is missing
            raise damaged(path, error) from error
        reason = _why_unavailable(path, code) or error
        raise LibraryError(f"cannot {'write' if write else 'read'} {path}: {reason}. It is unchanged.") from error
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:  # SQLite's message may quote the damage
        raise damaged(path, error) from error


def damaged(path: Path, cause: object) -> LibraryError:
    return LibraryError(f"{path} is damaged ({cause}). Restore it from a copy, or tune into a new file.")


def create_if_missing(path: Path, fill: Callable[[sqlite3.Connection], None] | None = None) -> bool:
    """A new library appears whole, and never in the place of a file that holds anything. Says whether it did."""
    draft = path.parent / f".{uuid.uuid4().hex}.twlib.tmp"
    try:
        if _is_taken(path):
            return False
        if not path.parent.is_dir():
            raise LibraryError(f"cannot create {path}: the folder {path.parent} does not exist.")
        try:
            with _lock, contextlib.closing(_connect(draft, "rwc")) as database:
                database.executescript(f"BEGIN; {_SCHEMA}")
                if fill:
                    fill(database)
                database.commit()
            # The journal of a library that was deleted after a kill would be played back into this one.
            if (journal := _journal(path)).exists() and not _is_taken(path):
                journal.unlink(missing_ok=True)
            try:
                os.link(draft, path)  # unlike a rename, this fails if another process has just made the file
            except OSError:
                if _is_taken(path):
                    return False
                draft.replace(os.path.realpath(path))
            return True
        finally:
            with contextlib.suppress(OSError):  # Windows refuses while another process has the new library open
                draft.unlink()
    except (OSError, UnicodeEncodeError, sqlite3.Error) as error:
        raise LibraryError(f"cannot create {path}: {getattr(error, 'strerror', None) or error}.") from error


def _is_taken(path: Path) -> bool:
    """By anything but an empty file."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return not stat.S_ISREG(status.st_mode) or status.st_size > 0


def _journal(path: Path) -> Path:
    return Path(f"{os.path.realpath(path)}-journal")


def _why_unavailable(path: Path, code: int) -> str | None:
    if code == sqlite3.SQLITE_BUSY:
        return f"another program has kept it locked for {_BUSY_SECONDS} s. Close that, or work on a copy"
    if code == sqlite3.SQLITE_READONLY_ROLLBACK:
        return (
            "a write was cut short, and cannot be undone in a read-only place. "
            f"Copy it together with {_journal(path).name} to a folder that can be written, and open it there"
        )
    return None


def _open(path: Path) -> sqlite3.Connection:
    _check_header(path)
    # Even a reader asks for write access, to roll back a write that was killed. SQLite settles for less.
    return _connect(path, "rw")


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise LibraryError(
            f"this Python has SQLite {sqlite3.sqlite_version}, but libraries need "
            f"{'.'.join(map(str, _OLDEST_SQLITE))} or later. Use a Python that brings its own, such as conda's."
        )
    # Path.as_uri would make a Windows share's server the URI's host, which SQLite refuses.
    name = quote(os.fsencode(os.path.realpath(path)), safe="")
    return sqlite3.connect(f"file:{name}?mode={mode}", timeout=_BUSY_SECONDS, isolation_level=None, uri=True)


def _check_header(path: Path) -> None:
    """Keeps SQLite away from other programs' files, which it might otherwise recover or lock."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # from Python 3.14, is_file hides a lack of permission
            raise LibraryError(f"{path} is {'a folder' if path.is_dir() else 'a device'}, but a library is one file.")
        with path.open("rb") as file:
            header = file.read(72)
    except (FileNotFoundError, NotADirectoryError, UnicodeEncodeError):
        raise LibraryError(
            f"there is no library at {path}. Make one with: tilewright tune WORKLOAD -o {path}"
        ) from None
    except OSError as error:
        raise LibraryError(f"cannot read {path}: {error.strerror}.") from error
    if not header:
        raise LibraryError(f"{path} is empty. Make a library with: tilewright tune WORKLOAD -o {path}")
    if not header.startswith(SQLITE_HEADER) or int.from_bytes(header[68:], "big") != APPLICATION_ID:
        raise LibraryError(
            f"{path} is not a Tilewright library, and was left as it is. Name a .twlib file or a new one."
        )
