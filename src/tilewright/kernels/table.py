"""Configs of one family as columns of numbers, so that their work is counted all at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.kernels.config import Config

Column = NDArray[Any]


class Table:
    """Each field and property of the configs is a column."""

    def __init__(self, configs: Sequence[Config]) -> None:
        self.configs = configs
        self._columns: dict[str, Column] = {}

    def __getitem__(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = np.array([getattr(config, name) for config in self.configs], float)
        return self._columns[name]
