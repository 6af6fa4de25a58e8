"""Reads a Problem and a config from the arguments of a call to a user's kernel."""

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from tilewright.errors import InvalidTypeError, InvalidValueError, unknown
from tilewright.kernels.triton import meta
from tilewright.kernels.triton.config import TritonConfig
from tilewright.problem import Problem, dtypes
from tilewright.problem.gemm import canonical_layout

# An argument's name, a fixed size, or a function of all the arguments.
Size = str | int | Callable[[Mapping[str, Any]], int]
TRAITS = ("batch", "dtype", "layout", "precision", "persistent", "tma")
_PRECISIONS = ("tf32", "ieee")  # as tl.dot names them


@dataclass(frozen=True)
class Signature:
    """Where a kernel's arguments have the sizes, and what the caller has said of the rest."""

    m: Size
    n: Size
    k: Size
    batch: Size = 1
    dtype: Any = None
    layout: str | None = None
    precision: str | None = None
    persistent: bool = False
    tma: bool = False

    @classmethod
    def of(cls, m: Size, n: Size, k: Size, traits: Mapping[str, Any]) -> "Signature":
        for name in traits.keys() - set(TRAITS):
            raise unknown("option", name, TRAITS)
        return cls(m, n, k, **traits)

    def __post_init__(self) -> None:
        for name, size in self.sizes.items():
            if not (isinstance(size, str | int) or callable(size)):
                raise InvalidTypeError(f"{name} is {size!r}, but must be the name of the kernel's argument for it.")
        Problem(1, 1, 1, dtype=self.dtype or "bf16", layout=self.layout or "nt")
        if self.precision not in (None, *_PRECISIONS):
            raise unknown("precision", self.precision, _PRECISIONS)

    @property
    def sizes(self) -> dict[str, Size]:
        return {"m": self.m, "n": self.n, "k": self.k, "batch": self.batch}

    def config(self, arguments: Mapping[str, Any], keys: Mapping[str, str]) -> TritonConfig:
        """`arguments` include a config's. A tensor descriptor among them shows that the kernel uses TMA."""
        config, described = meta.config_of(arguments, keys), any(map(_is_descriptor, arguments.values()))
        return replace(config, persistent=config.persistent or self.persistent, tma=config.tma or self.tma or described)

    def problem(self, arguments: Mapping[str, Any]) -> Problem:
        """The first two tensors are taken for A and B. A size of 0 counts as 1, since any config will do then."""
        m, n, k, batch = (max(_size(name, size, arguments), 1) for name, size in self.sizes.items())
        tensors = [x.base if _is_descriptor(x) else x for x in arguments.values()]
        tensors = [x for x in tensors if hasattr(x, "data_ptr") and hasattr(x, "dtype")]
        if self.dtype is None and not tensors:
            raise InvalidValueError("the kernel has no tensor from which to read the operands' type. Give dtype=.")
        dtype = dtypes.canonical(self.dtype or str(tensors[0].dtype).removesuffix("uz"))  # AMD's FP8 is "fnuz"
        operands = [*tensors, None, None]
        layout = self.layout or _letter(operands[0], m, k, "n") + _letter(operands[1], k, n, "t")
        # tl.dot narrows FP32 unless it is told not to.
        precision = "tf32" if dtype == "fp32" and self.precision != "ieee" else None
        return Problem(m, n, k, batch=batch, dtype=dtype, layout=canonical_layout(layout), precision=precision)


def _is_descriptor(argument: Any) -> bool:
    return hasattr(argument, "block_shape")


def _size(name: str, size: Size, arguments: Mapping[str, Any]) -> int:
    if isinstance(size, str) and size not in arguments:
        raise unknown(f"argument for {name}", size, arguments)
    value = arguments[size] if isinstance(size, str) else size(arguments) if callable(size) else size
    try:
        return operator.index(value)
    except TypeError:
        raise InvalidTypeError(f"{name} is {value!r} in this call, but must be a whole number.") from None


def _letter(tensor: Any, rows: int, cols: int, usual: str) -> str:
    """How a [rows, cols] operand is stored, whether the tensor has that shape or the transposed one."""
    shape = tuple(getattr(tensor, "shape", ()))
    if len(shape) < 2 or math.prod(shape[-2:]) != rows * cols or 1 in (rows, cols):
        return usual
    by_rows = tensor.stride()[-1] == 1
    return "n" if by_rows == (shape[-2:] == (rows, cols)) else "t"
