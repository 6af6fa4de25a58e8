"""What takes the place of a module's `forward`. Each is plain data, so that the model can be copied and pickled."""

import inspect
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode

from tilewright.torch.routing import Policy


class Forward:
    """Stands in the module's own attributes, in front of its class's method."""

    def __init__(self, module: Any, policy: Policy) -> None:
        self.module, self.policy = module, policy
        self.earlier = vars(module).get("forward")  # another library's, which stood there before

    def original(self, *arguments: Any, **keywords: Any) -> Any:
        if self.earlier is not None:
            return self.earlier(*arguments, **keywords)
        return type(self.module).forward(self.module, *arguments, **keywords)

    @property
    def __signature__(self) -> inspect.Signature:
        """Hugging Face reads a model's arguments from this."""
        return inspect.signature(self.earlier or type(self.module).forward.__get__(self.module))


class LinearForward(Forward):
    def __call__(self, input: Any) -> Any:
        weight, bias = self.module.weight, self.module.bias  # read once: a parametrization may have state
        result = NotImplemented if _is_watched() else self.policy.linear(input, weight, bias)
        return torch.nn.functional.linear(input, weight, bias) if result is NotImplemented else result


class Conv1DForward(Forward):
    """Hugging Face's Conv1D is a linear layer whose weight is stored as [k, n]."""

    def __call__(self, x: Any) -> Any:
        result = NotImplemented if _is_watched() else self.policy.matmul(x, self.module.weight, self.module.bias)
        return self.original(x) if result is NotImplemented else result


class WatchedForward(Forward):
    """Runs the module's own code, and catches the products that it asks of torch."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if _is_watched():
            return self.original(*arguments, **keywords)
        with _Watch(self.policy):
            return self.original(*arguments, **keywords)


def _mm(policy: Policy, a: Any, b: Any, bias: Any = None) -> Any:
    return policy.matmul(a, b, bias) if a.dim() == b.dim() == 2 else NotImplemented


def _bmm(policy: Policy, a: Any, b: Any) -> Any:
    return policy.matmul(a, b) if a.dim() == b.dim() == 3 and a.shape[0] == b.shape[0] else NotImplemented


def _addmm(policy: Policy, bias: Any, a: Any, b: Any) -> Any:
    return _mm(policy, a, b, bias)


_Tensor = torch.Tensor
# Each function's counterpart, and the names of the arguments that this takes.
_PRODUCTS: dict[Any, Any] = {
    torch.nn.functional.linear: (Policy.linear, ("input", "weight", "bias")),
    **dict.fromkeys((torch.matmul, _Tensor.matmul, _Tensor.__matmul__), (Policy.matmul, ("input", "other"))),
    **dict.fromkeys((torch.mm, _Tensor.mm), (_mm, ("input", "mat2"))),
    **dict.fromkeys((torch.bmm, _Tensor.bmm), (_bmm, ("input", "mat2"))),
    **dict.fromkeys((torch.addmm, _Tensor.addmm), (_addmm, ("input", "mat1", "mat2"))),
}
PRODUCT_NAMES = frozenset(("linear", "matmul", "mm", "bmm", "addmm"))


class _Watch(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in _PRODUCTS:
            product, names = _PRODUCTS[function]
            given = [*args, *(kwargs[name] for name in names[len(args) :] if name in kwargs)]
            whole = len(given) == len(args) + len(kwargs) <= len(names)  # no out, alpha, beta or out_dtype
            if whole and all(isinstance(operand, _Tensor) for operand in given[:2]):
                result = product(self.policy, *given)
                if result is not NotImplemented:
                    return result
        return function(*args, **kwargs)


def _is_watched() -> bool:
    """Then a layer's call of torch is caught anyway, and its reads of tensors would each be caught too."""
    return isinstance(_get_current_function_mode(), _Watch)
