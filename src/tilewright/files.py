"""Where the package keeps a user's files, and how it replaces one."""

import contextlib
import os
import sys
import uuid
from pathlib import Path

from tilewright.errors import InvalidValueError

SQLITE_HEADER = b"SQLite format 3\0"


def user_folder(override: str, windows: str, xdg: str, default: str) -> Path:
    """The first three are environment variables: one that names the folder itself, and the system's for its parent."""
    if chosen := os.environ.get(override):
        return Path(chosen)
    base = os.environ.get(windows if sys.platform == "win32" else xdg)
    return Path(base or os.path.expanduser(default)) / "tilewright"  # noqa: PTH111 (never raises without a home)


def replace(path: Path, content: bytes) -> None:
    """Readers see the old content or the new, never a part."""
    draft = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def save(path: Path, content: bytes) -> None:
    """`replace`, for a path that the user named."""
    try:
        replace(path, content)
    except OSError as error:
        raise InvalidValueError(f"{path} cannot be written: {str(error.strerror).lower()}.") from None


def why_unfit_for_text(name: str) -> str | None:
    """Why a page or a list may not be saved under a name that the user gave. Above all, it never replaces a library."""
    try:
        return _why_unfit(name)
    except OSError as error:
        return str(error.strerror).lower()


def _why_unfit(text: str) -> str | None:
    path = Path(text)
    if not text:
        return "the path is empty"
    if path.is_dir() or text.endswith(("/", os.sep)):
        return "it is a folder"
    if not path.exists():
        if not (folder := Path(os.path.realpath(path)).parent).is_dir():
            return f"the folder {folder} does not exist"
        return "that is a library's name" if path.suffix.lower() == ".twlib" else None
    if not path.is_file():
        return "it is a device or a pipe"
    with path.open("rb") as existing:
        if existing.read(len(SQLITE_HEADER)) == SQLITE_HEADER or path.suffix.lower() == ".twlib":
            return "it is a library or another database, and was left as it is"
    return None
