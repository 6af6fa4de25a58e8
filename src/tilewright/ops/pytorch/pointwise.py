"""Activations' gradients, and users' expressions, in torch's own operations, which can be differentiated in turn."""

import operator
from collections.abc import Callable
from typing import Any

import torch

from tilewright.problem.derivative import derivative
from tilewright.problem.elementwise import FUNCTIONS, Elementwise, Tree, evaluate
from tilewright.problem.epilogue import GATES, GRADIENTS, activation_from, formula

_aten = torch.ops.aten
# From the result's gradient and the activation's input. For relu, its output serves as well.
SLOPES: dict[str, Callable[[Any, Any], Any]] = {
    "relu": lambda grad, z: _aten.threshold_backward(grad, z, 0),
    "gelu": lambda grad, z: _aten.gelu_backward(grad, z),
    "gelu_tanh": lambda grad, z: _aten.gelu_backward(grad, z, approximate="tanh"),
    "silu": lambda grad, z: _silu_slope(grad, z) if torch.is_grad_enabled() else _aten.silu_backward(grad, z),
}
_BINARY = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "**": operator.pow}
_BINARY |= {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_BINARY |= {"==": operator.eq, "!=": operator.ne, "and": torch.logical_and, "or": torch.logical_or}


def of_z(activation: str, grad: Any, z: Any, aux: Any) -> Any:
    """The gradient of an activation's input, from that of its output."""
    if activation in SLOPES:
        return SLOPES[activation](grad, z if z.dtype == grad.dtype else z.to(grad.dtype))
    if activation in GRADIENTS:
        wide = torch.promote_types(grad.dtype, aux.dtype)
        return SLOPES[GRADIENTS[activation]](grad.to(wide), aux.to(wide).expand_as(grad))
    if activation not in GATES:
        return _chained(_tree(activation), "x", grad, z, aux)
    gate, up = gate_and_up(activation, z.to(grad.dtype))
    both = SLOPES["silu"](grad * up, gate), grad * torch.nn.functional.silu(gate)
    return torch.cat(both, -1) if activation == "swiglu" else torch.stack(both, -1).reshape(z.shape)


def of_aux(activation: str, grad: Any, z: Any, aux: Any) -> Any:
    """Still to be summed over the axes along which aux was broadcast."""
    return _chained(_tree(activation), "aux", grad, z, aux)


def gate_and_up(activation: str, z: Any) -> tuple[Any, Any]:
    half = z.shape[-1] // 2
    return (z[..., :half], z[..., half:]) if activation == "swiglu" else (z[..., 0::2], z[..., 1::2])


def value_of(tree: Tree, x: Any, aux: Any) -> Any:
    """In the type of x. Numbers stay numbers where torch takes them, which saves a launch for each."""

    def tensor(value: Any) -> Any:
        return x.new_full((), value) if isinstance(value, float) else value

    def on_tensors(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *operands: function(*map(tensor, operands))

    def binary(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
        return lambda u, v: function(tensor(u) if isinstance(v, float) else u, v).to(x.dtype)

    operations: dict[str, Callable[..., Any]] = {
        **{name: on_tensors(getattr(torch, name)) for name in FUNCTIONS},
        **{name: binary(function) for name, function in _BINARY.items()},
        **{"neg": operator.neg, "min": on_tensors(torch.minimum), "max": on_tensors(torch.maximum)},
        "not": lambda u: (tensor(u) == 0).to(x.dtype),
        "if": on_tensors(lambda condition, u, v: torch.where(condition != 0, u, v)),
        "number": float,
    }
    return tensor(evaluate(tree, operations, {"x": x, "aux": aux}))


def _tree(activation: str) -> Tree:
    own = activation_from(activation)
    return (own if isinstance(own, Elementwise) else formula(own)).tree


def _chained(tree: Tree, variable: str, grad: Any, z: Any, aux: Any) -> Any:
    wide = torch.promote_types(grad.dtype, torch.float32)
    return grad * value_of(derivative(tree, variable), z.to(wide), None if aux is None else aux.to(wide))


def _silu_slope(grad: Any, z: Any) -> Any:
    """torch's own has no derivative."""
    sigmoid = z.sigmoid()
    return grad * sigmoid * (1 + z * (1 - sigmoid))
