"""From a call's arguments to the Call that serves them. A repeated call costs a read of each array and one look-up."""

import numbers
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.errors import InvalidTypeError, InvalidValueError
from tilewright.library import active
from tilewright.ops.cpu import CpuCall
from tilewright.ops.gpu import GpuCall
from tilewright.ops.request import SLOTS, Options, Request, understand
from tilewright.runtime.arrays import KINDS, Kind, kind_of

Call = CpuCall | GpuCall
_REMEMBERED_CALLS = 4096
_NO_EXTRAS: tuple[tuple[str, Any], ...] = ()


class Dispatcher:
    """Remembers a Call for each combination of array signatures and options. `admit` may refuse a new Request."""

    def __init__(self, admit: Callable[[Request], None] | None = None) -> None:
        self._calls: dict[Any, Call] = {}
        self._admit = admit

    def run(self, a: Any, b: Any, c: Any, alpha: Any, beta: Any, bias: Any, out: Any, options: tuple[Any, ...]) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_compiling():  # break the graph, and run as eager code would
            return torch.compiler.disable(self._run_eagerly)(a, b, c, alpha, beta, bias, out, options)
        call, values, _alive = self.resolve(a, b, c, alpha, beta, bias, out, options)
        return call(values, out)

    def _run_eagerly(self, *arguments: Any) -> Any:
        call, values, _alive = self.resolve(*arguments)
        return call(values, arguments[-2])

    def resolve(
        self, a: Any, b: Any, c: Any, alpha: Any, beta: Any, bias: Any, out: Any, options: tuple[Any, ...]
    ) -> tuple[Call, list[Any], list[Any]]:
        """The Call, the value of each Slot, and objects that must outlive the call. `options` are Options' fields."""
        kind = KINDS.get(type(a)) or kind_of(a, "a")
        a_signature, a_address, a_alive = kind.read(a, "a")
        b_signature, b_address, b_alive = kind.read(b, "b")
        values, alive, extras = [a_address, b_address, 0, 0, 0, alpha, 1, 0], [a_alive, b_alive], _NO_EXTRAS
        if not (c is None and bias is None and out is None and beta is None and type(alpha) in (int, float)):
            extras = _read_extras(kind, c, alpha, beta, bias, out, values, alive)
        library = active.current()
        key = (kind, a_signature, b_signature, extras, options, library)
        try:
            call = self._calls.get(key)
        except TypeError:
            raise InvalidTypeError(f"these options must be names, types or flags: {Options(*options)}") from None
        if call is None:
            signatures = (("a", a_signature), ("b", b_signature), *extras)
            call = self._prepare(kind, a, signatures, Options(*options), library)
            if len(self._calls) >= _REMEMBERED_CALLS:
                self._calls = dict(list(self._calls.items())[_REMEMBERED_CALLS // 2 :])
            self._calls[key] = call
        return call, values, alive

    def _prepare(
        self,
        kind: Kind,
        like: Any,
        signatures: tuple[tuple[str, Any], ...],
        options: Options,
        library: active.Active | None,
    ) -> Call:
        specs = {name: kind.spec(signature, name) for name, signature in signatures}
        request = understand(specs, options)
        if self._admit is not None:
            self._admit(request)
        if request.gpu is None:
            return CpuCall(request, options, kind, like, "out" not in specs)
        return GpuCall(request, options, kind, like, "out" not in specs, library)


def _read_extras(
    kind: Kind, c: Any, alpha: Any, beta: Any, bias: Any, out: Any, values: list[Any], alive: list[Any]
) -> tuple[tuple[str, Any], ...]:
    """Fills in `values` and `alive`, and returns the signatures of the arrays among the arguments."""
    arrays = [("c", c), ("bias", bias), ("out", out)]
    for name, scalar in (("alpha", alpha), ("beta", 1 if beta is None else beta)):
        number = scalar if type(scalar) in (int, float) else host_number(scalar, name)
        if number is None:
            arrays.append((name, scalar))
        values[SLOTS[name]] = number
    if c is None and beta is not None and values[SLOTS["beta"]] != 0:
        raise InvalidValueError(f"beta is {beta}, but there is no c for it to scale: pass c, or leave beta out.")
    signatures = []
    for name, array in arrays:
        if array is not None:
            signature, values[SLOTS[name]], keep = kind.read(array, name)
            signatures.append((name, signature))
            alive.append(keep)
    return tuple(signatures)


def host_number(scalar: Any, name: str) -> float | complex | None:
    """The scalar's value, or None for an array that only a kernel may read, or that has too many elements."""
    if isinstance(scalar, np.generic | np.ndarray) and scalar.size == 1:
        scalar = scalar.item()
    if isinstance(scalar, numbers.Complex):
        return float(scalar) if isinstance(scalar, numbers.Real) else complex(scalar)
    if not hasattr(scalar, "shape"):
        raise InvalidTypeError(f"{name} is {scalar!r}, but must be a number or an array of one element.")
    kind = kind_of(scalar, name)
    spec = kind.spec(kind.read(scalar, name)[0], name)
    if spec.gpu is None and set(spec.shape) <= {1} and hasattr(scalar, "item"):
        return host_number(scalar.item(), name)
    return None
