"""The compile cache: one file for each binary, shared by every process of a user.

An entry is written under a private name and renamed into place, so readers see all of it or none. It starts with a
checksum, so one that was damaged later is rebuilt. There are no locks to go stale: processes that race each build
the same bytes. A cache that cannot be written only costs time.
"""

import contextlib
import hashlib
import os
import sys
import uuid
from pathlib import Path

from tilewright.runtime.device import Compiler
from tilewright.runtime.kernel import Kernel

_CHECKSUM_BYTES = 32


def directory() -> Path:
    if chosen := os.environ.get("TILEWRIGHT_CACHE"):
        return Path(chosen)
    base = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    return Path(base or os.path.expanduser("~/.cache")) / "tilewright"  # noqa: PTH111 (never raises without a home)


def binary(kernel: Kernel, arch: str, compiler: Compiler) -> bytes:
    """The kernel's binary, from the cache or else compiled and added to it."""
    path = directory() / compiler.version.lower().replace(" ", "-") / f"{kernel.digest(arch)}.bin"
    with contextlib.suppress(OSError):
        if (cached := unseal(path.read_bytes())) is not None:
            return cached
    image = compiler.compile(kernel, arch)
    draft = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(seal(image))
        draft.replace(path)
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()
    return image


def seal(image: bytes) -> bytes:
    return hashlib.sha256(image).digest() + image


def unseal(sealed: bytes) -> bytes | None:
    """What `seal` was given, or None if any byte has changed."""
    image = sealed[_CHECKSUM_BYTES:]
    return image if seal(image) == sealed else None
