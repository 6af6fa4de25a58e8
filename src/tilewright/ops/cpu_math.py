"""The arithmetic that NumPy lacks."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.problem.elementwise import FUNCTIONS, Elementwise, evaluate
from tilewright.problem.epilogue import GATES, GRADIENTS, Activation

_TANH_FORM = 2 * math.sqrt(2 / math.pi)
_LOGITS = {"silu": (1, 0), "gelu_tanh": (_TANH_FORM, _TANH_FORM * 0.044715)}  # the factors of x and of its cube


def sum_in_order(a: NDArray[Any], b: NDArray[Any]) -> Any:
    """BLAS picks its order of summation by the shape. Here every element takes the same steps, one k at a time."""
    if a.dtype.kind == "c":  # NumPy's complex product fuses its roundings in some lanes and not in others
        real = sum_in_order(a.real, b.real) - sum_in_order(a.imag, b.imag)
        total = real.astype(a.dtype)
        total.imag = sum_in_order(a.real, b.imag) + sum_in_order(a.imag, b.real)
        return total
    total = np.matmul(a[..., :0], b[..., :0, :])
    for index in range(a.shape[-1]):
        total += a[..., index, None] * b[..., None, index, :]
    return total


def activate(x: NDArray[Any], activation: Activation | None, aux: NDArray[Any] | None = None) -> Any:
    """The result shares no memory with `aux`."""
    if activation is None:
        return x
    if activation == "relu":
        return np.maximum(x, 0)
    aux = None if aux is None else aux.astype(x.dtype)
    if isinstance(activation, Elementwise):
        value = evaluate(activation.tree, _operations(x.dtype.name), {"x": x, "aux": aux})
        return np.broadcast_to(value, x.shape).astype(x.dtype)
    if activation in GATES:
        gate, up = np.split(x, 2, axis=-1) if activation == "swiglu" else (x[..., ::2], x[..., 1::2])
        return activate(gate, "silu") * up
    if aux is not None:
        return np.where(aux <= 0, 0, x) if activation == "drelu" else x * _slope(aux, GRADIENTS[activation])
    from scipy import special

    if activation == "gelu_tanh":
        return x * special.expit(_TANH_FORM * (x + 0.044715 * x * x * x))
    return x * {"gelu": special.ndtr, "silu": special.expit}[activation](x)


def _slope(x: NDArray[Any], activation: str) -> Any:
    from scipy import special

    x = x.clip(-1e4, 1e4)  # past which each slope is 0 or 1, and the terms below would be inf * 0
    if activation == "gelu":
        return special.ndtr(x) + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    linear, cubic = _LOGITS[activation]
    logit = x * (linear + cubic * x * x)
    return special.expit(logit) * (1 + x * (linear + 3 * cubic * x * x) * special.expit(-logit))


@functools.cache
def _operations(dtype: str) -> dict[str, Callable[..., Any]]:
    """Those of an Elementwise, on numbers of this type."""
    from scipy import special

    def as_number(test: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *operands: test(*operands).astype(dtype)

    tests: dict[str, Any] = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
    tests |= {"==": np.equal, "!=": np.not_equal, "and": np.logical_and, "or": np.logical_or, "not": np.logical_not}
    return {
        **{name: getattr(np, name) for name in FUNCTIONS if hasattr(np, name)},
        **{name: as_number(test) for name, test in tests.items()},
        **{"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "**": np.power, "neg": np.negative},
        **{"min": np.minimum, "max": np.maximum, "erf": special.erf, "sigmoid": special.expit},
        **{"if": np.where, "number": np.dtype(dtype).type},
    }


def scaled(factor: complex, x: NDArray[Any]) -> NDArray[Any]:
    """A real `x` is scaled in place.

    A complex one goes part by part, as NumPy makes NaN of a real factor times an infinity, and fuses its roundings in
    some lanes and not in others.
    """
    if factor == 1:
        return x
    if x.dtype.kind != "c":
        x *= factor
        return x
    result = np.empty_like(x)
    result.real, result.imag = factor.real * x.real, factor.real * x.imag
    if factor.imag:
        result.real -= factor.imag * x.imag
        result.imag += factor.imag * x.real
    return result
