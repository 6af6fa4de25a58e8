"""From tw.matmul's arguments to the operator's. torch.compile traces all of this."""

from operator import index
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._subclasses import FakeTensor

from tilewright.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from tilewright.kernels import Config
from tilewright.kernels.operations import FP32_PRECISIONS
from tilewright.ops.further import check_bias_grad_of
from tilewright.ops.memory import array_at
from tilewright.ops.pytorch import operator  # noqa: F401 (registers it)
from tilewright.ops.pytorch.running import IN_OPERATOR, run, run_further
from tilewright.ops.pytorch.schema import USUAL, Further, Inputs
from tilewright.ops.quantizing.quantized import Quantized
from tilewright.ops.reading import FURTHER, Rare, data_of, host_number
from tilewright.ops.request import Options
from tilewright.problem import Elementwise, Epilogue, dtypes
from tilewright.problem.view import Slot, View
from tilewright.runtime.arrays.torch_tensors import autocast_type, has_tangent, no_memory, outline

__all__ = [
    "IN_OPERATOR",
    "as_text",
    "autocast_overrules",
    "check_apart",
    "check_tensor",
    "check_writable",
    "checked",
    "checked_rare",
    "config_text",
    "is_real",
    "matmul",
    "torch_type",
]

_NUMBERS = (int, float, complex, torch.SymInt, torch.SymFloat)


class Arguments(NamedTuple):
    a: Any
    b: Any
    c: Any
    alpha: Any
    beta: Any
    bias: Any
    out: Any


def checked(a: Any, b: Any, c: Any, alpha: Any, beta: Any, bias: Any, out: Any) -> Arguments:
    """With the operands cast as autocast asks. Whatever the operator would get wrong is refused."""
    if not isinstance(first := data_of(a), torch.Tensor):
        raise InvalidTypeError(f"a scalar is a tensor that torch is following, but a is a {type(first).__name__}.")
    alpha, beta = _scalar(alpha, "alpha"), None if beta is None else _scalar(beta, "beta")
    for name, operand in (("a", a), ("b", b)):
        if isinstance(operand, Quantized):
            check_tensor(operand.stored.data, name)
            _check_given(operand.stored.scale, f"{name}_scale")
            _check_given(operand.stored.global_scale, f"{name}_global_scale")
        else:
            check_tensor(operand, name)
    for name, array in (("c", c), ("bias", bias), ("out", out)):
        if array is not None:
            check_tensor(array, name)
    check_writable(out, "out")
    if torch._C._is_any_autocast_enabled():
        a, b = _autocast(a), _autocast(b)
    return Arguments(a, b, c, alpha, beta, bias, out)


def checked_rare(out_scale: Any, amax_out: Any, offsets: Any, *further: Any) -> Rare:
    for place, tensor in enumerate(further):
        _check_given(tensor, FURTHER[place])
        if FURTHER[place] != "aux":
            check_writable(tensor, FURTHER[place])
    _check_given(offsets, "offsets")
    _check_given(amax_out, "amax_out")
    if amax_out is not None:
        if amax_out.dtype != torch.float32:
            raise InvalidTypeError(f"amax_out is {amax_out.dtype}, but must be fp32.")
        if amax_out.numel() != 1:
            raise InvalidValueError(f"amax_out has shape {tuple(amax_out.shape)}, but must have one element.")
        if amax_out.requires_grad and torch.is_grad_enabled():
            raise UnsupportedError("amax_out needs a gradient, but carries none. Pass it detached.")
    return None if out_scale is None else _scalar(out_scale, "out_scale"), amax_out, offsets, *further


def autocast_overrules(precision: Any, a: Any) -> bool:
    """Code that asks for a precision of fp32 must still run under autocast, which makes its operands narrower yet."""
    if precision not in FP32_PRECISIONS or not isinstance(a, torch.Tensor):
        return False
    return a.itemsize == 2 and a.device.type in ("cpu", "cuda") and bool(torch.is_autocast_enabled(a.device.type))


def is_real(tensor: Any) -> bool:
    return not (torch.compiler.is_compiling() or torch.jit.is_tracing() or _has_no_values(tensor))


def matmul(arguments: Arguments, options: Options, rare: Rare | None, yields: bool) -> Any:
    a, b, c, alpha, beta, bias, out = arguments
    out_dtype = torch_type(options.out_dtype)
    if out is not None and out_dtype not in (None, out.dtype):
        raise InvalidTypeError(f"out is {out.dtype}, but out_dtype is {out_dtype}: make them agree, or give only one.")
    if options.batch_invariant not in (True, False):
        raise InvalidTypeError(f"batch_invariant is {options.batch_invariant!r}, but must be True or False.")
    aux, aux_out, sums_out = (None, None, None) if rare is None or len(rare) == 3 else rare[3:]
    if out is not None or aux_out is not None:  # the backward pass may need their old values
        a, b, c, aux = (x.clone() if x is not None and (x is out or x is aux_out) else x for x in (a, b, c, aux))
    if options.bias_grad_of != "d":
        check_bias_grad_of(options.bias_grad_of, sums_out is not None)
    alpha_tensor, alpha = (alpha, 1) if isinstance(alpha, torch.Tensor) else (None, alpha)
    beta_tensor, beta = (beta, None) if isinstance(beta, torch.Tensor) else (None, beta)
    inputs = Inputs(
        *(data_of(a), data_of(b), c, bias, alpha_tensor, beta_tensor, alpha, beta),
        None if options.activation is None else _activation_text(options.activation),
        out_dtype if out is None else out.dtype,
        as_text(options.precision, "precision"),
        bool(options.batch_invariant),
        config_text(options.config),
        yields,
    )
    out_scale, amax_out, offsets = rare[:3] if rare else (None, None, None)
    if rare is not None or inputs.a is not a or inputs.b is not b:
        inputs = _with_scales(inputs, a, b, out_scale, offsets, as_text(options.ragged, "ragged"))
    if options.spare_sms:
        inputs = Inputs._make((*inputs[:-1], options.spare_sms))
    if amax_out is not None and amax_out.device != inputs.a.device:
        raise InvalidValueError(f"a is on {inputs.a.device} and amax_out is on {amax_out.device}: move them together.")
    if rare is not None and len(rare) > 3:
        written = {"out": out, "aux_out": aux_out, "bias_grad_out": sums_out, "amax_out": amax_out}
        return _with_further(inputs, aux, written, options.bias_grad_of)
    if out is None:
        return run(inputs, amax_out)
    amax = None if amax_out is None else torch.empty_like(amax_out)  # nothing is written if out is refused
    result = run(inputs, amax)
    _check_fits("out", out, result)
    if amax_out is not None:
        amax_out.copy_(amax)
    return out.copy_(result)


def _with_further(inputs: Inputs, aux: Any, written: dict[str, Any], of: str) -> Any:
    """Each of the arrays that are written acts as the target of a `copy_`, and so carries a gradient."""
    out, aux_out, sums_out, amax_out = written.values()
    if aux_out is not None and aux_out.dtype not in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
        raise InvalidTypeError(f"aux_out is {aux_out.dtype}, but must be one of {', '.join(dtypes.REAL)}.")
    if is_real(inputs.a):
        check_apart({name: tensor for name, tensor in written.items() if tensor is not None})
    per_group = sums_out is not None and inputs.offsets is not None and sums_out.dim() > 1
    z_dtype, sums_of = None if aux_out is None else aux_out.dtype, None if sums_out is None else of
    results = run_further(inputs, Further(aux, z_dtype, sums_of, per_group, amax_out is not None))
    if sums_out is not None and sums_out.dtype != results[2].dtype:
        raise InvalidTypeError(f"bias_grad_out is {sums_out.dtype}, but for this result must be {results[2].dtype}.")
    for place, name in enumerate(("out", "aux_out", "bias_grad_out")):
        if written[name] is not None:
            _check_fits(name, written[name], results[place])
    for place, tensor in enumerate(written.values()):
        if tensor is not None:
            tensor.copy_(results[place])
    return results[0] if out is None else out


def _check_fits(name: str, given: Any, result: Any) -> None:
    if given.shape != result.shape or given.device != result.device:
        what = "the result" if name == "out" else "what it gets"
        raise InvalidValueError(
            f"{name} has shape {tuple(given.shape)} on {given.device}, "
            f"but {what} has shape {tuple(result.shape)} on {result.device}."
        )


def check_apart(written: dict[str, Any]) -> None:
    seen: dict[str, Any] = {}
    for name, tensor in written.items():
        spec = outline(tensor, name)
        array = array_at(View(Slot.A, spec.dtype, spec.shape, spec.strides), [tensor.data_ptr()])  # which is never read
        for other in (other for other in seen if np.shares_memory(array, seen[other])):
            raise InvalidValueError(f"{name} overlaps {other}, but must be an array of its own.")
        seen[name] = array


def _with_scales(inputs: Inputs, a: Any, b: Any, out_scale: Any, offsets: Any, ragged: Any) -> Inputs:
    tensor, number = (out_scale, None) if isinstance(out_scale, torch.Tensor) else (None, out_scale)
    (a_scales, a_form), (b_scales, b_form) = _taken_apart(a), _taken_apart(b)
    later = (tensor, offsets, *a_scales, *b_scales, number, ragged, *a_form, *b_form, inputs.spare_sms)
    return Inputs._make((*inputs[:USUAL], *later))


def _taken_apart(operand: Any) -> tuple[Any, Any]:
    if not isinstance(operand, Quantized):
        return (None, None), (None, False, False)
    stored = operand.stored
    return (stored.scale, stored.global_scale), (stored.format.name, stored.tiled, operand.transposed)


def _autocast(operand: Any) -> Any:
    return operand if isinstance(operand, Quantized) else operand.to(autocast_type(operand))


def _has_no_values(tensor: Any) -> bool:
    return bool(tensor.is_meta) or isinstance(tensor, FakeTensor)


def _check_given(tensor: Any, name: str) -> None:
    if tensor is not None:
        check_tensor(tensor, name)


def check_writable(tensor: Any, name: str) -> None:
    """What `copy_` would refuse only once the outputs before this one had been written."""
    if tensor is None or not is_real(tensor):
        return
    if tensor.requires_grad and torch.is_grad_enabled() and _is_of_a_leaf(tensor):
        raise InvalidValueError(
            f"{name} is a leaf that needs a gradient, or a view of one, which torch does not let change in place. "
            "Pass another tensor, or call under torch.no_grad()."
        )
    if not tensor.is_contiguous() and View(Slot.D, "fp32", tuple(tensor.shape), tensor.stride()).may_overlap_itself:
        raise InvalidValueError(
            f"{name} has strides {tensor.stride()}, which let its elements overlap: pass a plain array."
        )


def _is_of_a_leaf(tensor: Any) -> bool:
    return bool(tensor.is_leaf or (tensor._base is not None and tensor._base.is_leaf and tensor._base.requires_grad))


def check_tensor(tensor: Any, name: str) -> None:
    if not isinstance(tensor, torch.Tensor):
        raise IN_OPERATOR.foreign(tensor, name)
    if tensor.layout != torch.strided or tensor.is_nested:
        raise no_memory(name)
    if torch.compiler.is_dynamo_compiling():
        return
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        raise no_memory(name)
    if has_tangent(tensor):
        raise UnsupportedError(f"{name} needs a gradient in forward mode, but this product has only reverse mode.")


def _scalar(scalar: Any, name: str) -> Any:
    if isinstance(scalar, torch.Tensor):
        check_tensor(scalar, name)
    elif not isinstance(scalar, _NUMBERS):
        if (number := host_number(scalar, name)) is None:
            raise IN_OPERATOR.foreign(scalar, name)
        return number
    return scalar


def as_text(value: Any, name: str) -> str | None:
    if value is None or isinstance(value, str):
        return value
    hint = ": pass its .config" if hasattr(value, "config") else ""
    raise InvalidTypeError(f"{name} is a {type(value).__name__}, and not a name{hint}.")


def _activation_text(activation: Any) -> str | None:
    """The operator takes an expression in braces, which a caller's own text must not pass for."""
    if isinstance(activation, Elementwise):
        return "{" + activation.expression + "}"
    if isinstance(activation, str) and activation.startswith("{"):
        Epilogue(activation=activation)  # refuses it
    return as_text(activation, "activation")


def config_text(config: Any) -> str | None:
    """dynamic=True makes a config's numbers symbols, which `operator.index` turns back into guarded constants."""
    if not isinstance(config, Config):
        return as_text(config, "config")
    fields = {name: getattr(config, name) for name in config.__dataclass_fields__ if name != "PATTERN"}
    return _spelt(type(config), **{n: v if isinstance(v, str | bool) else index(v) for n, v in fields.items()})


def _spelt(family: type[Config], **fields: Any) -> str:
    return str(family(**fields))


_spelt = torch.compiler.assume_constant_result(_spelt)


def torch_type(dtype: Any) -> Any:
    if dtype is None or isinstance(dtype, torch.dtype):
        return dtype
    name = dtypes.DTYPES[dtypes.canonical(dtype)].array_name
    if not hasattr(torch, name):
        raise InvalidTypeError(f"out_dtype is {dtype!r}, which torch lacks.")
    return getattr(torch, name)
