"""A file or a pipe as a stream of text: unpacked, decoded and with plain newlines, in bounded memory."""

import codecs
import gzip
import io
import os
import re
import zlib
from collections.abc import Generator, Iterator
from itertools import chain
from pathlib import Path

from tilewright.errors import WorkloadError
from tilewright.workloads import limits

CHUNK = 1 << 20

# UTF-32's little-endian mark starts with UTF-16's, so it is tried first.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def text_chunks(path: Path) -> Generator[str]:
    """The file is read once from start to end, so it may be a pipe."""
    try:
        with path.open("rb") as file:
            chunks = _unpacked(file, path)
            first = next(chunks, b"")
            decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(_encoding(first))("replace"), True)
            for chunk in chain([first], chunks, [b""]):
                if text := decoder.decode(chunk, final=not chunk).replace("\ufeff", ""):
                    yield text
    except WorkloadError:
        raise
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise WorkloadError(f"{path}: the gzip data is damaged or cut short: {error}. Copy the file again.") from None
    except (OSError, ValueError) as error:
        raise unreadable(path, getattr(error, "strerror", None) or str(error)) from None


def unreadable(path: Path, reason: str) -> WorkloadError:
    return WorkloadError(
        f"{path}: cannot be read: {reason.lower()}. Name a workload file, a model's folder, or a shape such as "
        "4096x4096x4096."
    )


class _Counted(io.BufferedIOBase):
    """Knows how far it has read, which a pipe cannot tell."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file, self.count = file, 0

    def read(self, size: int | None = -1) -> bytes:
        data = self._file.read(size)
        self.count += len(data)
        return data


def _unpacked(file: io.BufferedReader, path: Path) -> Iterator[bytes]:
    packed, size, total = _Counted(file), os.fstat(file.fileno()).st_size, 0
    # A pipe is sure to show only one byte. No text starts with this one.
    source = gzip.GzipFile(fileobj=packed, mode="rb") if file.peek(1).startswith(b"\x1f") else packed
    while chunk := source.read(CHUNK):
        total += len(chunk)
        if max(size, total) > limits.MAX_BYTES:
            raise WorkloadError(f"{path}: a file may have at most {limits.MAX_BYTES >> 30} GiB. Split this one.")
        if total > max(limits.RATIO_FROM, limits.MAX_RATIO * packed.count):
            raise WorkloadError(
                f"{path}: unpacks to over {limits.MAX_RATIO} times its size, which no log or trace does. "
                "If it is one, unpack it first."
            )
        yield chunk


def _encoding(start: bytes) -> str:
    if marked := next((name for mark, name in _BYTE_ORDER_MARKS.items() if start.startswith(mark)), None):
        return marked
    # With no mark, UTF-16 shows as a zero in every other byte.
    if re.match(rb"(\0[^\0]){4}|([^\0]\0){4}", start):
        return "utf-16-le" if start[0] else "utf-16-be"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start, final=len(start) < CHUNK)
    except UnicodeDecodeError:
        # All that matters in a workload is ASCII, so any 8-bit code page will do for the rest.
        return "utf-8" if start.startswith(codecs.BOM_UTF8) else "cp1252"
    return "utf-8"
