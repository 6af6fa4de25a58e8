"""What the pricing of every family shares. Each result is a column of microseconds, with an entry for each config."""

from typing import NamedTuple

import numpy as np

from tilewright.kernels.table import Column


class Times(NamedTuple):
    terms: dict[str, Column]  # stages that follow one another, and add up to the total
    limits: dict[str, Column]  # what the mainloop would take if only this resource counted

    @property
    def total(self) -> Column:
        return np.asarray(sum(self.terms.values()))


def norm(parts: list[Column], exponent: float) -> Column:
    """A little more than the largest part, since resources never overlap perfectly."""
    largest = np.maximum.reduce(parts) + 1e-12
    return np.asarray(largest * sum((part / largest) ** exponent for part in parts) ** (1 / exponent))
