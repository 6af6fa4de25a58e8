"""PyTorch's operators that multiply matrices, from the arguments that its profiler records."""

import math
import reprlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from tilewright.errors import WorkloadError
from tilewright.problem import Epilogue, dtypes
from tilewright.problem.gemm import MAX_SIZE
from tilewright.problem.product import Product
from tilewright.problem.view import Slot, View
from tilewright.workloads import calls
from tilewright.workloads.calls import Entry, Skipped


class Operator(NamedTuple):
    rank: int
    adds: bool = False  # it takes an addend before the operands


# aten::linear, matmul and einsum wrap these, and would count twice.
OPERATORS = {
    **dict.fromkeys(("aten::mm", "aten::_int_mm", "aten::_scaled_mm", "aten::_scaled_mm_v2"), Operator(2)),
    **dict.fromkeys(("aten::addmm", "aten::addmm_", "aten::_addmm_activation"), Operator(2, adds=True)),
    **dict.fromkeys(("aten::baddbmm", "aten::baddbmm_"), Operator(3, adds=True)),
    "aten::bmm": Operator(3),
}
UNSUPPORTED = (
    "aten::_grouped_mm",
    "aten::_scaled_grouped_mm",
    "aten::_weight_int4pack_mm",
    "aten::_weight_int8pack_mm",
)
COMPOUND = ("aten::bmm", "aten::baddbmm", "aten::baddbmm_", "aten::_scaled_mm", "aten::_scaled_mm_v2")
LINEAR = "aten::linear"
NAMES = {*OPERATORS, *UNSUPPORTED, LINEAR}

# The numbers of torch's ScalarType.
_TYPE_CODES = {"3": "int32", "5": "fp16", "6": "fp32", "7": "fp64", "15": "bf16", "23": "e5m2", "24": "e4m3"}
_TYPE_CODES |= {"25": "float8_e5m2fnuz", "26": "float8_e4m3fnuz"}


class _Argument(NamedTuple):
    dims: Any = ()
    type: str = ""
    strides: Any = None
    value: str = ""

    @property
    def is_tensor(self) -> bool:
        return self.type not in ("", "Scalar", "ScalarList")


def linear_sizes(dims: Any) -> tuple[int, ...]:
    """The m, n and k of aten::linear, or nothing."""
    sound = isinstance(dims, list) and len(dims) > 1 and all(_are_sizes(each) and each for each in dims[:2])
    return (math.prod(dims[0][:-1]), dims[1][0], dims[0][-1]) if sound else ()


def entries(name: str, dims: Any, types: Any, strides: Any, values: Any) -> Iterator[Entry]:
    """Each list has an item for each argument. With no strides, the layout is "nt"."""
    if name in UNSUPPORTED:
        raise Skipped(f"{name}, which is not supported")
    operator = OPERATORS[name]
    arguments = _arguments(dims, types, strides, values)
    addend = arguments.pop(0) if operator.adds else None
    x, w, *others = arguments
    a, b = _view(Slot.A, x, operator.rank), _view(Slot.B, w, operator.rank)
    if a.shape[:-2] != b.shape[:-2] or a.shape[-1] != b.shape[-2]:
        raise WorkloadError(f"{name} cannot multiply {x.dims} by {w.dims}.")
    if not a.size * b.size:
        raise Skipped("an empty product")
    caveats = calls.type_caveats(x.type, w.type)
    out_type, epilogue, fast = dtypes.DTYPES[a.dtype].result, Epilogue(), False
    if name == "aten::_scaled_mm":
        scale_a, scale_b, bias, _, out, fast_sums = others[:6]
        # With no type named, the result has the operands'.
        out_type, epilogue, fast = _named_type(out, x.type), Epilogue(bias=bias.is_tensor), fast_sums.value == "True"
        caveats += [calls.SCALES] * any(scale.dims not in ([], [1], [1, 1]) for scale in (scale_a, scale_b))
        caveats += ["took the result of aten::_scaled_mm to be bf16, as its type is not recorded"] * (not values)
        out_type = out_type if values else "bf16"
    elif name == "aten::_scaled_mm_v2":
        caveats.append("read aten::_scaled_mm_v2 as a plain product, without its scales, bias or result type")
    else:
        # An out_dtype follows the operands, and in addmm it comes before beta and alpha.
        scalars = [other for other in others if other.type == "Scalar"]
        if name != "aten::_addmm_activation" and len(scalars) == 1 + 2 * operator.adds:
            out_type = _named_type(scalars.pop(0), out_type)
        if addend:
            epilogue = _epilogue(name, addend, scalars, b.shape[-1])
    d = View.packed(Slot.D, calls.element_type(out_type), (*a.shape[:-1], b.shape[-1]))
    problem = replace(Product(a, b, d).problem("fast" if fast else None), epilogue=epilogue)
    if x.strides is None or w.strides is None:
        problem = replace(problem, layout="nt", alignment=None)
    elif problem.batch > 1 and 0 in (a.strides[0], b.strides[0]):
        caveats.append(calls.SHARED)
    yield Entry(problem, 1, tuple(caveats))


def _arguments(dims: Any, types: Any, strides: Any, values: Any) -> list[_Argument]:
    """Followed by enough blank ones for any operator."""
    count = len(dims) if isinstance(dims, list) else -1
    columns = [dims, types, strides or [None] * count, values or [""] * count]
    if not all(isinstance(column, list) and len(column) == count for column in columns):
        raise WorkloadError("Input Dims, Input type and Input Strides must be lists of the same length.")
    found = [
        _Argument(dims, str(type_), strides, str(value)) for dims, type_, strides, value in zip(*columns, strict=True)
    ]
    return [*found, *[_Argument()] * 8]


def _are_sizes(values: Any) -> bool:
    return isinstance(values, list) and len(values) <= 64 and all(type(v) is int and 0 <= v <= MAX_SIZE for v in values)


def _view(slot: Slot, operand: _Argument, rank: int) -> View:
    for name, values in (("sizes", operand.dims), ("strides", operand.strides)):
        if not (_are_sizes(values) and len(values) == rank) and (name, values) != ("strides", None):
            raise WorkloadError(f"an operand's {name} are {reprlib.repr(values)}, but must be {rank} whole numbers.")
    view = View.packed(slot, calls.element_type(operand.type), tuple(operand.dims))
    return view if operand.strides is None else replace(view, strides=tuple(operand.strides))


def _named_type(argument: _Argument, default: str) -> str:
    return _TYPE_CODES.get(argument.value, argument.value) or default


def _epilogue(name: str, addend: _Argument, scalars: list[_Argument], n: int) -> Epilogue:
    beta, _, use_gelu = [*(scalar.value for scalar in scalars), "", "", ""][:3]
    activation = None if name != "aten::_addmm_activation" else "gelu_tanh" if use_gelu == "True" else "relu"
    added, is_row = beta not in ("0", "0.", "0.0"), addend.dims in ([n], [1, n], [1, 1, n])
    bias = added and is_row and beta in ("", "1", "1.", "1.0")
    return Epilogue(added and not bias, bias, activation)
