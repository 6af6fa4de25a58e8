"""Finds the modules of a model that multiply matrices, and swaps their `forward` in and out."""

import dis
import inspect
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

import torch
from torch import nn

from tilewright.errors import InvalidTypeError, InvalidValueError, TilewrightWarning
from tilewright.torch import forwards
from tilewright.torch.forwards import Way, route_of
from tilewright.torch.routing import Policy
from tilewright.torch.watching import PRODUCT_NAMES

Model = TypeVar("Model")

_FUSED = "torch computes its products inside one function"
_CLOSED = {
    torch.jit.ScriptModule: "TorchScript does not run Python's forward",
    torch.fx.GraphModule: "a traced graph rewrites its own forward",
    nn.MultiheadAttention: _FUSED,
    nn.RNNBase: _FUSED,
    nn.RNNCellBase: _FUSED,
    nn.Bilinear: _FUSED,
    nn.modules.conv._ConvNd: "convolutions are not supported",
}


class Found(NamedTuple):
    name: str
    module: Any
    way: Way | str  # how it is routed, or why it cannot be


def optimize(model: Model, *, batch_invariant: bool = False, always: bool = False) -> Model:
    """Route a model's matrix products through Tilewright, forward and backward. It changes in place, and is returned.

    Its parameters, classes, hooks and state_dict stay as they were. Products that no kernel serves, or that are
    faster in torch, stay with torch: `summary` says which and why. `always` routes the slower ones too, and so does
    `batch_invariant`, which every routed product is then held to. `restore` undoes it.

    >>> layer = optimize(nn.Linear(4, 2, bias=False), always=True)
    >>> layer(torch.ones(1, 4)).grad_fn.name()
    'TilewrightMatmulBackward'
    """
    for name, flag in (("batch_invariant", batch_invariant), ("always", always)):
        if flag not in (True, False):
            raise InvalidTypeError(f"{name} is {flag!r}, but must be True or False.")
    policy = Policy(bool(batch_invariant), bool(always or batch_invariant))
    if any(isinstance(module, nn.DataParallel) for _, module in _modules(model)):
        raise InvalidValueError(
            "the model has an nn.DataParallel, whose replicas would all use the first GPU's weights. "
            "Use DistributedDataParallel."
        )
    for _, module, way in list(find(restore(model))):
        if not isinstance(way, str):
            forwards.install(module, way, policy)
    return model


def restore(model: Model) -> Model:
    """Give all of a model's products back to torch."""
    for name, module in _modules(model):
        if route := route_of(forward := vars(module).get("forward")):
            del module.forward
            if route.earlier is not None:
                module.forward = route.earlier
        elif route_of(forward and inspect.unwrap(forward, stop=route_of)):
            message = f"{name or 'the model'} stays routed, since its forward has been wrapped again. Undo that first."
            warnings.warn(message, TilewrightWarning, stacklevel=2)
    return model


def find(model: Any) -> Iterator[Found]:
    """A module that is closed to us stands for all that it holds."""
    closed: set[int] = set()
    for name, module in _modules(model):
        if id(module) in closed:
            continue
        if reason := next((reason for kind, reason in _CLOSED.items() if isinstance(module, kind)), None):
            if isinstance(module, nn.MultiheadAttention | torch.jit.ScriptModule):
                closed |= set(map(id, module.modules()))
            yield Found(name, module, reason)
        elif way := _way(module):
            yield Found(name, module, way)


def is_matrix(parameter: Any) -> bool:
    return not nn.parameter.is_lazy(parameter) and bool(parameter.dim() >= 2)


def _modules(model: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(model, nn.Module):
        raise InvalidTypeError(f"model is a {type(model).__name__}, but must be a torch.nn.Module.")
    yield from model.named_modules()


def _way(module: Any) -> Way | None:
    own, method = forwards.own_forward(module), type(module).forward
    if route := route_of(own):
        return route.way
    conv1d = (method.__module__, method.__qualname__) == ("transformers.pytorch_utils", "Conv1D.forward")
    if method is nn.Linear.forward or conv1d:
        return forwards.watched if own is not None else forwards.conv1d if conv1d else forwards.linear
    # Watching costs each operation some microseconds, so it is kept to modules that are likely to multiply.
    if method.__module__.startswith("torch."):
        return None
    has_matrices = any(map(is_matrix, module.parameters(recurse=False)))
    return forwards.watched if has_matrices or _names_a_product(method, module) else None


def _names_a_product(method: Any, module: Any) -> bool:
    code = getattr(inspect.unwrap(method), "__code__", None)
    if code is None:
        return False
    names = PRODUCT_NAMES.intersection(code.co_names) - dict(module.named_children()).keys()
    return bool(names) or any(step.argrepr in ("@", "@=") for step in dis.get_instructions(code))
