"""From an einsum's arguments to the call that serves them. A repeated one costs a read of each array and a look-up."""

from collections.abc import Sequence
from typing import Any

from tilewright.errors import InvalidTypeError, TilewrightError
from tilewright.kernels.contraction.copying import can_copy
from tilewright.library.active import Active, current
from tilewright.ops.dispatch import unhashable
from tilewright.ops.einsum.calls import EinsumCall
from tilewright.ops.einsum.requests import steps_of
from tilewright.ops.quantizing.quantized import Quantized
from tilewright.ops.reading import NUMBERS, Rare, Signatures, read_extras, read_scales
from tilewright.ops.remembering import Remembered
from tilewright.ops.request import Forms, Options
from tilewright.problem.view import Slot
from tilewright.runtime.arrays import KINDS, Indirect, Kind, find_kind, kind_of
from tilewright.runtime.arrays.loaded import loaded_torch

Extras = tuple[Any, Any, Any, Any, Any]  # c, alpha, beta, bias and out
_ALPHA = int(Slot.ALPHA)


class EinsumDispatcher:
    """Remembers a call for each combination of subscripts, signatures and options. `kind` overrides the arrays' own."""

    def __init__(self, kind: Kind | None = None) -> None:
        self._calls = Remembered[EinsumCall]()
        self._kind = kind

    def run(self, subscripts: str, operands: Sequence[Any], extras: Extras, options: Any, rare: Rare | None) -> Any:
        """Raises Indirect if torch must see the call. `options` are the fields of Options."""
        c, alpha, beta, bias, out = extras
        values = [0, 0, 0, 0, 0, alpha, 1, 0]  # by Slot
        others: Signatures = ()
        forms = ()
        try:
            kind = self._kind or KINDS.get(type(operands[0])) or kind_of(operands[0], "operand 0")
            readings = [kind.read(each, "a") for each in operands]  # under a name that autocast applies to
            signatures, addresses, _alive = zip(*readings, strict=True)
            if not (c is None and bias is None and out is None and beta is None and type(alpha) in NUMBERS):
                others, _also_alive = read_extras(kind, c, alpha, beta, bias, out, values)
            if rare is not None:
                forms, more, _rare_alive = read_scales(kind, None, None, rare, values)
                others += more
        except TilewrightError:
            self._refuse_by_name(operands, {"c": c, "bias": bias, "out": out, "amax_out": rare and rare[1]})
            raise
        library, factor = current(), values[_ALPHA]
        is_alone = len(operands) == 1 and factor == 1 and type(factor) is not complex  # a real product refuses 1+0j
        key = (subscripts, kind, signatures, others, forms, options, is_alone, library)
        try:
            call = self._calls.get(key)
        except TypeError:
            raise unhashable(options) from None
        if call is None:
            given = subscripts, kind, operands, others, Options(*options), Forms.of(*forms)
            call = self._prepare(*given, is_alone, library)
            self._calls.keep(key, call, library)
        return call.run(list(addresses), values, out, rare and rare[1])

    def _prepare(
        self,
        subscripts: str,
        kind: Kind,
        operands: Sequence[Any],
        others: Signatures,
        options: Options,
        forms: Forms,
        is_alone: bool,
        library: Active | None,
    ) -> EinsumCall:
        like, names = operands[0], [f"operand {place}" for place in range(len(operands))]
        specs = [kind.spec(kind.read(each, name)[0], name) for each, name in zip(operands, names, strict=True)]
        extras = {name: kind.spec(signature, name) for name, signature in others}
        if options.precision is not None and self._kind is None and loaded_torch():
            from tilewright.ops.pytorch.entry import autocast_overrules

            if autocast_overrules(options.precision, like):
                raise Indirect
        gpu = specs[0].gpu
        may_copy = is_alone and options.config is None and (gpu is None or can_copy(kind.device(gpu).gpu.traits))
        steps = steps_of(subscripts, specs, extras, options, forms, may_copy)
        return EinsumCall(steps, options, kind, like, "out" not in extras, library)

    def _refuse_by_name(self, operands: Sequence[Any], others: dict[str, Any]) -> None:
        """A Kind speaks of "a". Where it has refused an array, this says the same with the operands' own names."""
        named = {f"operand {place}": each for place, each in enumerate(operands)}
        for name, array in (named | {name: each for name, each in others.items() if each is not None}).items():
            check_alike(array, name, operands[0])
            if name in named:
                try:
                    (self._kind or kind_of(array, name)).read(array, name)
                except TilewrightError as error:
                    raise error from None


def check_alike(array: Any, name: str, first: Any) -> None:
    if isinstance(array, Quantized):
        raise InvalidTypeError(
            f"{name} is a Quantized, but einsum takes plain arrays: pass its .dequantize()."
        ) from None
    if (kind := find_kind(array)) is None:
        wanted = "a NumPy, torch or CuPy array, or support DLPack"
        raise InvalidTypeError(f"{name} is a {type(array).__name__}, but must be {wanted}.") from None
    if kind is not (own := kind_of(first, "operand 0")):
        raise InvalidTypeError(
            f"{name} is a {kind.name}, but operand 0 is a {own.name}. All the arrays of a call must come from one "
            "library, which orders their streams: convert with its from_dlpack or asarray."
        ) from None
