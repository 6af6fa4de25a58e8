"""What takes the place of a module's `forward`."""

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any, NamedTuple

import torch

from tilewright.torch.routing import Policy
from tilewright.torch.watching import Watch, is_watched

Way = Callable[..., Any]  # takes a policy, the forward that it replaces, the module, and then the call's arguments


class Route(NamedTuple):
    way: Way
    policy: Policy
    earlier: Any = None  # another library's forward, which stood in the module's own attributes before


_routes: dict[Any, Route] = {}  # by the function behind a method


def install(module: Any, way: Way, policy: Policy) -> None:
    """As a method if it can, since torch.compile shares its work only among modules whose forward is one function."""
    if (earlier := own_forward(module)) is None:
        module.forward = MethodType(_method(way, policy, type(module).forward), module)
    else:  # a partial is copied with its module, and a closure would not be
        module.forward = functools.update_wrapper(functools.partial(watched, policy, earlier), earlier, updated=())


def own_forward(module: Any) -> Any:
    """The one in the module's own attributes. Pickling a routed module leaves its class's there, which is none."""
    forward = vars(module).get("forward")
    return None if forward == MethodType(type(module).forward, module) else forward


def route_of(forward: Any) -> Route | None:
    if isinstance(forward, functools.partial) and forward.func is watched:
        return Route(watched, *forward.args)
    return _routes.get(forward.__func__) if isinstance(forward, MethodType) else None


@functools.cache
def _method(way: Way, policy: Policy, original: Any) -> Any:
    def forward(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return way(policy, original, self, *arguments, **keywords)

    # Hugging Face reads a model's arguments from the original's signature.
    functools.update_wrapper(forward, original, assigned=("__doc__",), updated=())
    _routes[forward] = Route(way, policy)
    return forward


def linear(policy: Policy, _: Any, module: Any, /, input: Any) -> Any:
    weight, bias = module.weight, module.bias  # read once: a parametrization may have state
    result = NotImplemented if is_watched() else policy.linear(input, weight, bias)
    return torch.nn.functional.linear(input, weight, bias) if result is NotImplemented else result


def conv1d(policy: Policy, original: Any, module: Any, /, x: Any) -> Any:
    """Hugging Face's Conv1D is a linear layer whose weight is stored as [k, n]."""
    result = NotImplemented if is_watched() else policy.matmul(x, module.weight, module.bias)
    return original(module, x) if result is NotImplemented else result


def watched(policy: Policy, original: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Runs the module's own code, and catches the products that it asks of torch."""
    if torch.compiler.is_dynamo_compiling() or is_watched():  # a compiled checkpoint cannot hold a mode
        return original(*arguments, **keywords)
    with Watch(policy):
        return original(*arguments, **keywords)
