"""Where the package keeps a user's files, and how it replaces one."""

import contextlib
import os
import sys
import uuid
from pathlib import Path

from tilewright.errors import InvalidValueError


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
