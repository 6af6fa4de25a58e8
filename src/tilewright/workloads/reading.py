"""What all readers share during one call: the caller's options, the notices, and a way to say where an error lies."""

import re
import reprlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tilewright.errors import TilewrightError, WorkloadError
from tilewright.problem import dtypes
from tilewright.problem.gemm import canonical_layout, whole_number


class Reading:
    """Readers `take` the options that they apply, so that an option which none applied cannot pass unremarked."""

    def __init__(self, *, tokens: Any, dtype: Any, layout: Any) -> None:
        parsers = {
            "tokens": (tokens, _tokens),
            "dtype": (dtype, dtypes.canonical),
            "layout": (layout, canonical_layout),
        }
        self._options = {name: parse(value) for name, (value, parse) in parsers.items() if value is not None}
        self._unused = set(self._options)
        self._notices: dict[str, None] = {}  # an ordered set

    def take(self, option: str) -> Any:
        """The option's value, or None if the caller gave none."""
        self._unused.discard(option)
        return self._options.get(option)

    def notice(self, where: str, text: str) -> None:
        self._notices[f"{where}: {text}"] = None

    def finish(self) -> list[str]:
        """The notices, each once."""
        if "tokens" in self._unused:
            raise WorkloadError(
                "--tokens applies only to a model's config.json, and none was given. Leave it out: "
                "other sources state their own m."
            )
        for name in sorted(self._unused):
            self.notice(f"--{name} {self._options[name]}", f"changes nothing, as every problem has its own {name}.")
        return list(self._notices)


@contextmanager
def located(where: str) -> Iterator[None]:
    """Turns any refusal into a WorkloadError that starts with the place, such as "shapes.csv, line 3"."""
    try:
        yield
    except TilewrightError as error:
        raise WorkloadError(f"{where}: {error}") from None


def _tokens(tokens: Any) -> tuple[int, ...]:
    if isinstance(tokens, str):
        # With no leading zeros, "4,096" cannot pass for two token counts.
        parts = [re.fullmatch(r"[1-9][0-9]{0,17}", part.strip()) for part in tokens.split(",")]
        values = [int(part[0]) for part in parts if part] if all(parts) else []
    else:
        several = isinstance(tokens, Iterable) and getattr(tokens, "ndim", None) != 0
        values = list(tokens) if several else [tokens]
    if not values:
        raise WorkloadError(
            f"--tokens is {reprlib.repr(tokens)}, but must be positive whole numbers with commas only between them, "
            "such as 4096 or 1,16,512."
        )
    return tuple(whole_number("--tokens", value, least=1) for value in values)
