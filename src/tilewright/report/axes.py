"""A logarithmic axis. Places are percentages, so a chart fills any width while its text keeps its size."""

import math
from collections.abc import Callable, Iterable

from tilewright.report import words

_MARGIN = 0.05  # beyond the values, as a share of their range
_LEAST_DECADES = 0.24  # enough to hold two round values, wherever it lies
_GAP = 13  # the least between two ticks, in percent: what a label needs on a phone
_MANTISSAS = (1, 2, 5, 3, 1.5, 7, 8, 1.2, 9, 1.1, 4, 6, 2.5)  # the roundest first


class Axis:
    """Holds all of `values`.

    >>> [label for _, label in Axis("", [0.8, 3000]).ticks]
    ['1', '10', '100', '1,000']
    """

    def __init__(self, title: str, values: Iterable[float], label: Callable[[float], str] = words.round_number) -> None:
        logs = [math.log10(value) for value in values]
        spread = max(logs) - min(logs)
        margin = max(_MARGIN * spread, (_LEAST_DECADES - spread) / 2)
        self._low, self._high = min(logs) - margin, max(logs) + margin
        self.title, self.low, self.high = title, 10**self._low, 10**self._high
        self.ticks = [(self.place(value), label(value)) for value in sorted(self._round_values())]

    def place(self, value: float) -> float:
        return 100 * (math.log10(value) - self._low) / (self._high - self._low)

    def _round_values(self) -> list[float]:
        powers = sorted(range(math.floor(self._low), math.ceil(self._high)), key=abs)
        chosen: list[float] = []
        for mantissa in _MANTISSAS if self._high - self._low < 2.3 else _MANTISSAS[:1]:
            for value in (mantissa * 10.0**power for power in powers):
                place = self.place(value)
                if 0 <= place <= 100 and all(abs(place - self.place(other)) >= _GAP for other in chosen):
                    chosen.append(value)
        return chosen
