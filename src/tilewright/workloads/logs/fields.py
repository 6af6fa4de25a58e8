"""The named values of one logged call."""

import reprlib
from collections.abc import Iterable

from tilewright.errors import WorkloadError
from tilewright.workloads import cells


class Fields(dict[str, str]):
    """Names are in lower case."""

    @classmethod
    def of(cls, pairs: Iterable[tuple[str, str]]) -> "Fields":
        fields = cls()
        for name, value in pairs:
            if fields.setdefault(name.lower(), value) != value:
                raise WorkloadError(f"{name[:40]} has two values, as when two processes write to one file.")
        return fields

    def __missing__(self, name: str) -> str:
        raise WorkloadError(f"{name} is missing.")

    def whole(self, name: str, default: int | None = None) -> int:
        return cells.whole(name, self[name]) if default is None or name in self else default

    def stride(self, name: str) -> int | None:
        return abs(cells.integer(name, self[name])) if name in self else None

    def is_set(self, name: str) -> bool:
        """Of a switch, which is on when it is named with no value."""
        return self.get(name, "0").lower() not in ("0", "false", "none")

    def is_nonzero(self, name: str) -> bool:
        """Of a scalar, which may be complex. One that the log does not know counts as zero."""
        text = self.get(name, "?")
        try:
            return text != "?" and any(float(part.replace(".NaN", "nan")) for part in text.strip("()").split(","))
        except ValueError:
            raise WorkloadError(f"{name} is {reprlib.repr(text)}, but must be a number.") from None
