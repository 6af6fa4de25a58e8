"""From a call's arguments to the Call that serves them. A repeated call costs a read of each array and one look-up."""

import numbers
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.errors import InvalidTypeError, InvalidValueError
from tilewright.library.active import Active, current
from tilewright.ops.cpu import CpuCall
from tilewright.ops.gpu import GpuCall
from tilewright.ops.request import SLOTS, Options, Request, understand
from tilewright.runtime.arrays import KINDS, Indirect, Kind, kind_of

Call = CpuCall | GpuCall
_REMEMBERED_CALLS = 4096
_Signatures = tuple[tuple[str, Any], ...]
_NO_EXTRAS: _Signatures = ()
_NUMBERS = (int, float)


class Dispatcher:
    """Remembers a Call for each combination of array signatures and options.

    `library` says which library to consult, `admit` may refuse a new Request, and `kind` overrides the arrays' own.
    """

    yields = False  # whether it leaves to torch what is faster there

    def __init__(
        self,
        library: Callable[[], Active | None] = current,
        admit: Callable[[Request], None] | None = None,
        kind: Kind | None = None,
    ) -> None:
        self._calls: dict[Any, Call] = {}
        self._library, self._admit, self._kind = library, admit, kind
        self._last_library: Active | None = None
        self._plain: Dispatcher | None = None  # prepares what goes through torch, so that `admit` sees that too

    def run(
        self, a: Any, b: Any, c: Any, alpha: Any, beta: Any, bias: Any, out: Any, options: Any, execute: bool = True
    ) -> Any:
        """The product, or without `execute` the Call that would compute it. `options` are the fields of Options."""
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_dynamo_compiling():
            if execute and isinstance(a, torch.Tensor):
                return self._through_torch(a, b, c, alpha, beta, bias, out, options, execute)
            return torch.compiler.disable(self.run)(a, b, c, alpha, beta, bias, out, options, execute)
        try:
            kind = self._kind or KINDS.get(type(a)) or kind_of(a, "a")
            operands, a_address, b_address, _alive = kind.read_operands(a, b)
            values, extras = [a_address, b_address, 0, 0, 0, alpha, 1, 0], _NO_EXTRAS  # by Slot
            if not (c is None and bias is None and out is None and beta is None and type(alpha) in _NUMBERS):
                extras, _also_alive = _read_extras(kind, c, alpha, beta, bias, out, values)
            library = self._library()
            key = (kind, operands, extras, options, library)
            try:
                call = self._calls.get(key)
            except TypeError:
                raise _unhashable(options) from None
            if call is None:
                call = self._remember(key, self._prepare(kind, a, b, extras, Options(*options), library), library)
        except Indirect:
            pass  # leaves the handler, so that later errors do not point back to it
        else:
            return call.run(values, out) if execute else call
        return self._through_torch(a, b, c, alpha, beta, bias, out, options, execute)

    def _through_torch(
        self, a: Any, b: Any, c: Any, alpha: Any, beta: Any, bias: Any, out: Any, options: Any, execute: bool
    ) -> Any:
        from tilewright.ops.pytorch import entry

        arguments = entry.checked(a, b, c, alpha, beta, bias, out)
        if not execute or (self._admit is not None and entry.is_real(a)):
            self._plain = self._plain or Dispatcher(self._library, self._admit, entry.IN_OPERATOR)
            call = self._plain.run(*arguments, options, execute=False)
            if not execute:
                return call
        return entry.matmul(arguments, Options(*options), self.yields)

    def _remember(self, key: Any, call: Call, library: Active | None) -> Call:
        if library is not self._last_library:  # so that a library which is no longer in use can be freed
            self._calls, self._last_library = {}, library
        elif len(self._calls) >= _REMEMBERED_CALLS:
            self._calls = dict(list(self._calls.items())[_REMEMBERED_CALLS // 2 :])
        self._calls[key] = call
        return call

    def _prepare(
        self, kind: Kind, a: Any, b: Any, extras: _Signatures, options: Options, library: Active | None
    ) -> Call:
        signatures = (("a", kind.read(a, "a")[0]), ("b", kind.read(b, "b")[0]), *extras)
        specs = {name: kind.spec(signature, name) for name, signature in signatures}
        request = understand(specs, options)
        if self._admit is not None:
            self._admit(request)
        call: Call = self._call_for(request, options, kind, a, "out" not in specs, library)
        return call

    def _call_for(
        self, request: Request, options: Options, kind: Kind, like: Any, allocates: bool, library: Active | None
    ) -> Any:
        if request.gpu is None:
            return CpuCall(request, options, kind, like, allocates)
        return GpuCall(request, options, kind, like, allocates, library)


def _unhashable(options: Any) -> InvalidTypeError:
    name, value = next(item for item in zip(Options._fields, options, strict=True) if not _hashable(item[1]))
    hint = ": pass its .config" if hasattr(value, "config") else ""
    return InvalidTypeError(f"{name} is a {type(value).__name__}, and not a name or flag{hint}.")


def _hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _read_extras(
    kind: Kind, c: Any, alpha: Any, beta: Any, bias: Any, out: Any, values: list[Any]
) -> tuple[_Signatures, list[Any]]:
    """Fills in `values`. Returns the signatures of the arrays among the arguments, and what must outlive the call."""
    arrays = {"c": c, "bias": bias, "out": out}
    if beta is not None or type(alpha) not in _NUMBERS:
        for name, scalar in (("alpha", alpha), ("beta", 1 if beta is None else beta)):
            values[SLOTS[name]] = number = scalar if type(scalar) in _NUMBERS else host_number(scalar, name, kind)
            arrays[name] = scalar if number is None else None
        if c is None and beta is not None and values[SLOTS["beta"]] != 0:
            raise InvalidValueError(f"beta is {beta}, but there is no c for it to scale: pass c, or leave beta out.")
    signatures, alive = [], []
    for name, array in arrays.items():
        if array is not None:
            signature, values[SLOTS[name]], keep = kind.read(array, name)
            signatures.append((name, signature))
            alive.append(keep)
    return tuple(signatures), alive


def host_number(scalar: Any, name: str, calls_kind: Kind | None = None) -> float | complex | None:
    """The scalar's value, or None for an array that only a kernel may read, or that has too many elements."""
    if isinstance(scalar, np.generic | np.ndarray) and scalar.size == 1:
        scalar = scalar.item()
    if isinstance(scalar, numbers.Complex):
        return float(scalar) if isinstance(scalar, numbers.Real) else complex(scalar)
    if not hasattr(scalar, "shape"):
        raise InvalidTypeError(f"{name} is {scalar!r}, but must be a number or an array of one element.")
    kind = kind_of(scalar, name)
    kind = calls_kind if calls_kind is not None and type(calls_kind) is type(kind) else kind
    kind.read(scalar, name)  # which notices one that needs a gradient
    if kind.on_host(scalar) and set(scalar.shape) <= {1} and hasattr(scalar, "item"):
        return host_number(scalar.item(), name)
    return None
