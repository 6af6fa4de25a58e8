"""A workload file. Every reader may look at its head, and the one that recognises it reads it through."""

import io
import json
import re
import reprlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tilewright.errors import WorkloadError
from tilewright.workloads import limits, stream

HEAD_CHUNKS = 4

# Stricter than a first bracket, with which a table's title or a program's output may also start.
_JSON_START = re.compile(r'\s*+(//.*\n\s*+)?(\{\s*(["}/]|$)|\[\s*([]["{/]|$))')


@contextmanager
def opened(path: Path) -> Iterator["Document"]:
    """A folder stands for the config.json in it."""
    try:
        if path.is_dir():
            if not (path / "config.json").exists():
                raise stream.unreadable(path, "it is a folder with no config.json in it")
            path /= "config.json"
    except OSError as error:
        raise stream.unreadable(path, error.strerror or str(error)) from None
    with closing(stream.text_chunks(path)) as chunks:
        yield Document(str(path), chunks)


class Document:
    def __init__(self, name: str, chunks: Iterator[str]) -> None:
        self.name, self.head, self._rest = name, "".join(islice(chunks, HEAD_CHUNKS)), chunks
        if not self.head.strip():
            raise WorkloadError(f"{name}: the file is empty. Write the header m,n,k, then a line for each problem.")

    def chunks(self) -> Iterator[str]:
        """All the text, in pieces. This and what builds on it can run only once."""
        starts = range(0, len(self.head), stream.CHUNK)
        return chain((self.head[start : start + stream.CHUNK] for start in starts), self._rest)

    def blocks(self) -> Iterator[str]:
        """All the text, in pieces that end where a line does."""
        rest, lines = "", 0
        for chunk in self.chunks():
            end = chunk.rfind("\n") + 1
            if len(rest) + (chunk.find("\n") if end else len(chunk)) > limits.MAX_LINE:
                raise self.too_long(lines + 1)
            if end:
                yield rest + chunk[:end]
                rest, lines = "", lines + chunk.count("\n")
            rest += chunk[end:]
        if rest:
            yield rest

    def lines(self) -> Iterator[str]:
        return chain.from_iterable(map(io.StringIO, self.blocks()))

    def line(self, number: int) -> str:
        """A place in the file, for messages."""
        return f"{self.name}, line {number}"

    def too_long(self, number: int) -> WorkloadError:
        return WorkloadError(f"{self.line(number)}: a line or an event may have at most {limits.MAX_LINE >> 20} MiB.")

    @cached_property
    def text(self) -> str:
        chunks, length = [], 0
        for chunk in self.chunks():
            if (length := length + len(chunk)) > limits.MAX_WHOLE:
                raise WorkloadError(
                    f"{self.name}: a list or a config may have at most {limits.MAX_WHOLE >> 20} MiB. Split this one."
                )
            chunks.append(chunk)
        return "".join(chunks)

    @property
    def starts_as_json(self) -> bool:
        return bool(_JSON_START.match(self.head))

    @cached_property
    def is_json(self) -> bool:
        """Whether it is meant as one JSON value, right or wrong. A log may start with a line of JSON and go on."""
        if not self.starts_as_json:
            return False
        first, _, others = self.head.strip().partition("\n")
        try:
            json.loads(first)
        except (ValueError, RecursionError):
            return True
        return not others

    @cached_property
    def json(self) -> Any:
        """The parsed content, or None if it is not meant as JSON."""
        if not self.is_json:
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
