"""Records what a NumPy formula does with a few numbers that vary, and works out the rest of it at once.

The formula runs on Symbols. Whatever depends only on configs and constants is ordinary NumPy, and comes out as arrays.
Steps that are repeated, unused or without effect are dropped. None is reordered, so the bits stay the same.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin


class Symbol(NDArrayOperatorsMixin):
    """An input, or the result of a step. A truth value is 0 or 1, and is for multiplying by or for np.where."""

    def __init__(self, known: dict[Any, Any], ufunc: Any = None, operands: Sequence[Any] = ()) -> None:
        self._known, self.ufunc, self.operands = known, ufunc, operands

    def __bool__(self) -> bool:
        raise TypeError("a traced formula cannot branch on its inputs: use np.where")

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is not np.where:
            return NotImplemented
        condition, yes, no = args
        return condition * yes + (1 - condition) * no

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        if method != "__call__" or keywords:
            return NotImplemented
        a, b = inputs[0], inputs[-1]
        if ufunc is np.square:
            return a * a
        if ufunc is np.multiply and (_all(a, 0) or _all(b, 0)):
            return 0.0
        neutral = {np.add: 0, np.subtract: 0, np.multiply: 1, np.divide: 1}.get(ufunc)
        if _all(b, neutral):
            return a
        if ufunc in (np.add, np.multiply) and _all(a, neutral):
            return b
        operands = [_interned(value, self._known) for value in inputs]
        return self._known.setdefault((ufunc, *map(id, operands)), Symbol(self._known, ufunc, operands))


class Trace(NamedTuple):
    """A value is a Symbol, a column, or a number in an array with no axes."""

    inputs: list[Symbol]
    values: list[Any]  # all that the results need, each after its operands
    results: list[Any]


def trace(formula: Callable[..., Sequence[Any]], inputs: int) -> Trace:
    known: dict[Any, Any] = {}
    symbols = [Symbol(known) for _ in range(inputs)]
    results, needed = [_interned(result, known) for result in formula(*symbols)], {}

    def need(value: Any) -> None:
        if id(value) not in needed:
            for operand in getattr(value, "operands", ()):
                need(operand)
            needed[id(value)] = value

    for result in results:
        need(result)
    return Trace(symbols, list(needed.values()), results)


def _interned(value: Any, known: dict[Any, Any]) -> Any:
    """The one object that stands for all equal values."""
    if isinstance(value, Symbol):
        return value
    array = np.asarray(value, float)
    array = np.asarray(array.flat[0]) if _all(array, array.flat[0]) else array
    return known.setdefault(array.tobytes(), array)


def _all(value: Any, number: Any) -> bool:
    return number is not None and not isinstance(value, Symbol) and bool(np.all(value == number))
