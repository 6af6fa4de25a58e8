"""What follows the product in D = out_scale * activation(z), where z = alpha * A @ B + beta * C + bias."""

import functools
import re
from dataclasses import dataclass

from tilewright.errors import InvalidTypeError, InvalidValueError, unknown
from tilewright.problem.derivative import gradient
from tilewright.problem.elementwise import Elementwise, text_of

# Each activation by its name, in lower case, as an Elementwise of x alone. "d" before a name gives z * f'(aux).
FORMULAS = {
    "relu": "max(x, 0)",
    "gelu": "x * (1 + erf(x * 0.7071067811865476)) / 2",
    "gelu_tanh": "x * sigmoid(1.5957691216057308 * (x + 0.044715 * x ** 3))",
    "silu": "x * sigmoid(x)",
}
# These are also written by hand, so that they share one binary. An Epilogue holds any other name as its formula.
ACTIVATIONS = ("relu", "gelu", "gelu_tanh", "silu")
GRADIENTS = {f"d{name}": name for name in ACTIVATIONS}  # each gives z * f'(aux), and this is its f
GATES = ("swiglu", "swiglu_interleaved")  # silu(gate) * up, which are the halves of z, or its even and odd columns
BUILT_IN = (*ACTIVATIONS, *GRADIENTS, *GATES)
NAMED_GRADIENTS = tuple(f"d{name}" for name in FORMULAS)
NAMED_ACTIVATIONS = (*FORMULAS, *NAMED_GRADIENTS, *GATES)
Activation = str | Elementwise
_FLAGS = ("c", "bias", "aux_out", "out_scale", "amax")
_BIAS_GRADS = {"d": "bias_grad", "a": "bias_grad_a", "b": "bias_grad_b"}
_EXPRESSION = re.compile(r"(\{[^{}]*\})")


@dataclass(frozen=True)
class Epilogue:
    """Which terms are present. As text it is its parts joined by "+", such as "bias+gelu", "bias+{x * x}" or "none"."""

    c: bool = False
    bias: bool = False
    activation: Activation | None = None
    out_scale: bool = False
    amax: bool = False  # the largest magnitude before out_scale is reported
    aux_out: bool = False  # z is written too
    bias_grad: str | None = None  # "d" sums D's columns before out_scale and rounding, and "a" or "b" that over k

    def __post_init__(self) -> None:
        if not (self.activation in (None, *BUILT_IN) or isinstance(self.activation, Elementwise)):
            if self.activation not in NAMED_ACTIVATIONS:
                hint = " One of your own is a tw.Elementwise, such as tw.Elementwise('x * x')."
                raise InvalidValueError(f"{unknown('activation', self.activation, NAMED_ACTIVATIONS)}{hint}")
            object.__setattr__(self, "activation", formula(self.activation))
        if self.bias_grad not in (None, *_BIAS_GRADS):
            raise unknown("bias_grad_of", self.bias_grad, _BIAS_GRADS)

    @classmethod
    def parse(cls, text: "str | Epilogue | None") -> "Epilogue":
        if isinstance(text, Epilogue):
            return text
        if text is not None and not isinstance(text, str):
            raise InvalidTypeError(f"epilogue is {text!r}, but must be text such as 'bias+relu'.")
        pieces = _EXPRESSION.split(text or "")
        parts = {part.strip() for part in "{}".join(pieces[::2]).lower().split("+")} - {"", "none"}
        known = (*_FLAGS, *_BIAS_GRADS.values(), *NAMED_ACTIVATIONS)
        for part in sorted(parts.difference(known, ["{}"])):
            raise unknown("epilogue part", part, (*known, "{an expression}"))
        activations = [activation_from(each) for each in (*parts.intersection(NAMED_ACTIVATIONS), *pieces[1::2])]
        sums = [of for of, name in _BIAS_GRADS.items() if name in parts]
        for name, found in (("activations", activations), ("bias gradients", sums)):
            if len(found) > 1:
                raise InvalidValueError(f"epilogue {text!r} has {len(found)} {name}, but may have only one.")
        flags = {flag: flag in parts for flag in _FLAGS}
        return cls(activation=next(iter(activations), None), bias_grad=next(iter(sums), None), **flags)

    @property
    def is_basic(self) -> bool:
        """Whether every family of real products has it."""
        return not (self.aux_out or self.bias_grad) and (self.activation is None or self.activation in ACTIVATIONS)

    @property
    def is_gated(self) -> bool:
        """Whether D is half as wide as z."""
        return self.activation in GATES

    @property
    def aux(self) -> bool:
        """Whether the activation reads a second matrix."""
        activation = self.activation
        return activation.reads_aux if isinstance(activation, Elementwise) else activation in GRADIENTS

    def __bool__(self) -> bool:
        return self.c or self.bias or self.activation is not None or self.out_scale or self.amax or not self.is_basic

    def __str__(self) -> str:
        before = ("c" * self.c, "bias" * self.bias, "aux_out" * self.aux_out, str(self.activation or ""))
        after = (_BIAS_GRADS.get(self.bias_grad or ""), "out_scale" * self.out_scale, "amax" * self.amax)
        return "+".join(part for part in (*before, *after) if part) or "none"


@functools.cache
def formula(name: str) -> Elementwise:
    """Of an activation in FORMULAS, or of its gradient.

    >>> formula("dsilu")
    Elementwise('x * (sigmoid(aux) + aux * (sigmoid(aux) * (1 - sigmoid(aux))))')
    """
    if name in FORMULAS:
        return Elementwise(FORMULAS[name])
    return Elementwise(text_of(gradient(formula(name.removeprefix("d")).tree)))


def activation_from(text: str) -> Activation:
    """The inverse of `str`."""
    return Elementwise(text[1:-1]) if text.startswith("{") else text
