"""Configs as columns of numbers, so that their work is counted all at once."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

# A number for each config. It is an array, or a plain number where all are equal, or a symbol while it is traced.
Column = Any


class Table:
    """Each field and property of the configs, which are all of one family, is a column."""

    def __init__(self, configs: Sequence[Any], family: Hashable = None) -> None:
        self.configs = configs
        self.family: Any = family or type(configs[0])
        self._columns: dict[str, Column] = {}

    def __getitem__(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = np.array([getattr(config, name) for config in self.configs], float)
        return self._columns[name]
