"""A workload file, opened and decoded once for all the readers."""

import codecs
import io
import json
import re
import reprlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tilewright.errors import WorkloadError

MAX_BYTES = 32 << 20

# Stricter than a first bracket, with which a table's title may also start.
_JSON_START = re.compile(r'\s*(\{|\[\s*([]["{]|$))')

# UTF-32's little-endian mark starts with UTF-16's, so it is tried first.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@dataclass(frozen=True)
class Document:
    name: str
    text: str

    @classmethod
    def load(cls, path: Path) -> "Document":
        """A folder stands for the config.json in it."""
        try:
            if path.is_dir():
                path = _config_in(path)
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        except (OSError, ValueError) as error:
            raise _unreadable(path, error) from None
        text = _decode(data)
        if "\0" in text:
            raise WorkloadError(
                f"{path}: this is a binary file, but a workload is text. Save a spreadsheet as CSV, unpack an archive, "
                "or name a model's config.json."
            )
        if len(data) > MAX_BYTES:
            raise WorkloadError(f"{path}: a workload file may have at most {MAX_BYTES >> 20} MiB. Split this one.")
        if not text.strip():
            raise WorkloadError(f"{path}: the file is empty. Write the header m,n,k, then a line for each problem.")
        return cls(str(path), text)

    def lines(self) -> Iterator[str]:
        """Each ends in a plain newline, whichever system wrote it."""
        return io.StringIO(self.text, newline=None)

    def line(self, number: int) -> str:
        """A place in the file, for messages."""
        return f"{self.name}, line {number}"

    @cached_property
    def json(self) -> Any:
        """The parsed content, or None if it does not start as a JSON list or object does."""
        if not _JSON_START.match(self.text):
            return None
        try:
            return json.loads(self.text, object_pairs_hook=self._object)
        except json.JSONDecodeError as error:
            raise WorkloadError(
                f"{self.line(error.lineno)}: invalid JSON at column {error.colno}: {error.msg}. "
                "Check for a missing end, a comment, or a comma after the last item."
            ) from None
        except WorkloadError:
            raise
        except RecursionError:
            raise WorkloadError(f"{self.name}: the JSON is nested far too deeply to be a workload.") from None
        except ValueError:
            raise WorkloadError(f"{self.name}: a number has thousands of digits, but sizes end at 2^40.") from None

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        values = dict(pairs)
        for key, value in pairs:
            if value is not values[key] and value != values[key]:
                raise WorkloadError(f"{self.name}: the key {reprlib.repr(key)} has two values in one object. Keep one.")
        return values


def _config_in(folder: Path) -> Path:
    config = folder / "config.json"
    if not config.exists():
        raise OSError("it is a folder with no config.json in it")
    return config


def _unreadable(path: Path, error: Exception) -> WorkloadError:
    reason = getattr(error, "strerror", None) or str(error)
    return WorkloadError(
        f"{path}: cannot be read: {reason.lower()}. Name a CSV or JSON file, a model's folder, or a shape such as "
        "4096x4096x4096."
    )


def _decode(data: bytes) -> str:
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS.items() if data.startswith(mark)), None)
    # With no mark, UTF-16 shows as a zero in every other byte.
    if encoding is None and re.match(rb"(\0[^\0]){4}|([^\0]\0){4}", data):
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeDecodeError:
        # All that matters in a workload is ASCII, so any 8-bit code page will do for the rest.
        text = data.decode("cp1252", errors="replace")
    return text.replace("\ufeff", "")
