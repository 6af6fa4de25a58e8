"""The items of a JSON list that is too large to hold, one at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tilewright.errors import WorkloadError
from tilewright.workloads import limits
from tilewright.workloads.document import Document

_BETWEEN_ITEMS = re.compile(r"[\s,]*")
_OVERLAP = 200  # characters: more than the start of a list takes


class JsonStream:
    def __init__(self, document: Document) -> None:
        self._document, self._chunks = document, document.chunks()
        self._text, self._position, self._lines = "", 0, 0

    def seek(self, start: re.Pattern[str]) -> bool:
        """Moves past the next match, if there is one."""
        while not (match := start.search(self._text, self._position)):
            self._position = max(self._position, len(self._text) - _OVERLAP)
            if not self._extend():
                return False
        self._position = match.end()
        return True

    def items(self) -> Iterator[Any]:
        """Of the list that has just been opened."""
        # Profilers copy names into a trace without escaping their control characters.
        decode, skip = json.JSONDecoder(strict=False).raw_decode, _BETWEEN_ITEMS.match
        while True:
            gap = skip(self._text, self._position)
            assert gap is not None
            self._position = gap.end()
            if self._text.startswith("]", self._position):
                return
            try:
                item, self._position = decode(self._text, self._position)
            except json.JSONDecodeError as error:
                self._recover(error)
            except (RecursionError, ValueError):
                reason = "an event is nested far too deeply, or has a number of thousands of digits"
                raise WorkloadError(f"{self._document.line(self._line(self._position))}: {reason}.") from None
            else:
                yield item

    def _recover(self, error: json.JSONDecodeError) -> None:
        """Reads on if the item may only be incomplete."""
        line = self._line(error.pos)
        at_end = error.pos > len(self._text) - _OVERLAP or error.msg.startswith("Unterminated")
        if at_end and len(self._text) - self._position > limits.MAX_LINE:
            raise self._document.too_long(line)
        if not (at_end and self._extend()):
            advice = " If the file is cut short, record it again." * at_end
            raise WorkloadError(f"{self._document.line(line)}: invalid JSON: {error.msg.removesuffix(' at')}.{advice}")

    def _extend(self) -> bool:
        if chunk := next(self._chunks, ""):
            self._lines = self._line(self._position) - 1
            self._text, self._position = self._text[self._position :] + chunk, 0
        return bool(chunk)

    def _line(self, position: int) -> int:
        return self._lines + self._text.count("\n", 0, position) + 1
