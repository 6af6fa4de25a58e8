"""Launches of move.cu, which rearranges the parts of complex matrices and finishes products."""

import functools
import itertools
from collections.abc import Sequence
from ctypes import c_double, c_float, c_int32, c_int64, c_uint32
from typing import Any

from tilewright.kernels import arguments
from tilewright.kernels.assembly import Constants, assemble
from tilewright.kernels.complex.parts import Parts
from tilewright.kernels.complex.rules import sum_type
from tilewright.kernels.route import Move
from tilewright.problem import dtypes
from tilewright.problem.arithmetic import ceil_div
from tilewright.problem.complex import ComplexProduct
from tilewright.problem.product import Scalar
from tilewright.problem.view import View
from tilewright.runtime.kernel import Kernel, Launch, struct

_THREAD_BITS = 8
_THREADS = 1 << _THREAD_BITS
_Parts = struct(
    "Parts",
    **dict.fromkeys(("real", "imag"), arguments.MatrixParams),
    **dict.fromkeys(("real_sign", "imag_sign"), c_float),
    order=c_int32,
)
_Number = struct(
    "Number",
    **dict.fromkeys(("real", "imag"), arguments.InputParams),
    **dict.fromkeys(("real_value", "imag_value"), c_double),
)
_Params = struct(
    "Params",
    **dict.fromkeys(("source", "destination", "second", "c"), _Parts),
    **dict.fromkeys(("alpha", "beta", "bias"), _Number),
    c_storage=c_int32,
    **dict.fromkeys(("rows", "cols"), c_int64),
    **dict.fromkeys(("row_bits", "col_bits"), c_uint32),
    **dict.fromkeys(("reads_downwards", "writes_downwards"), c_int32),
    **dict.fromkeys(("across", "down", "inner_batch"), arguments.Divisor),
)


def copying(source: Parts, *destinations: Parts) -> Move:
    """To one destination, or to two that have the same type and strides."""
    return _move({"source": source, **dict(zip(("destination", "second"), destinations, strict=False))}, {})


def finishing(product: ComplexProduct, *terms: Parts) -> Move:
    """From one or two terms that add up to A @ B, to D."""
    imag, values = product.imag, {"alpha": _number(product.alpha, product.imag.alpha)}
    matrices = {"destination": Parts(product.d, imag.d), **dict(zip(("source", "second"), terms, strict=False))}
    if product.bias:
        values["bias"] = _number(product.bias, imag.bias or 0.0)
    if product.c is None:
        return _move(matrices, values)
    of_c = {"beta": _number(product.beta, imag.beta), "c_storage": arguments.STORAGE.index(product.c.dtype)}
    return _move(matrices | {"c": Parts(product.c, imag.c)}, values | of_c)


def _move(matrices: dict[str, Parts], values: dict[str, Any]) -> Move:
    moved = sum(view.size * view.itemsize for parts in matrices.values() for view in parts.views)
    return Move(moved, functools.partial(_launches, matrices, values))


def _launches(matrices: dict[str, Parts], values: dict[str, Any], dependent: bool) -> Sequence[Launch]:
    """One for each index of the leading axes that a launch cannot walk."""
    shape = matrices["source"].real.shape
    beyond = shape[: -arguments.BATCH_AXES - 2]

    def at(index: tuple[int, ...], view: View) -> View:
        for axis, place in enumerate(index):
            view = view.sliced(axis, place, place + 1)
        return arguments.with_batch_axes(view.with_axes(list(range(len(index), len(shape)))))

    return [
        _launch(
            {name: each.with_views(functools.partial(at, index)) for name, each in matrices.items()}, values, dependent
        )
        for index in itertools.product(*map(range, beyond))
        if all(shape)
    ]


def _launch(matrices: dict[str, Parts], values: dict[str, Any], dependent: bool) -> Launch:
    source, destination = matrices["source"].real, matrices["destination"].real
    outer, inner, rows, cols = source.shape
    reads, writes = _is_denser_downwards(source), _is_denser_downwards(destination)
    kind = source.dtype, destination.dtype, "alpha" in values
    bits = _tile_bits(*kind)
    along, lines = (rows, cols) if writes else (cols, rows)
    along_bits = _bits_along(along, lines, bits, turns=reads != writes)
    row_bits, col_bits = (along_bits, bits - along_bits) if writes else (bits - along_bits, along_bits)
    down, across = ceil_div(rows, 1 << row_bits), ceil_div(cols, 1 << col_bits)
    values = values | {name: _parts(each) for name, each in matrices.items()}
    values |= {"rows": rows, "cols": cols, "row_bits": row_bits, "col_bits": col_bits}
    values |= {"reads_downwards": int(reads), "writes_downwards": int(writes), "inner_batch": arguments.divisor(inner)}
    values |= {"across": arguments.divisor(across), "down": arguments.divisor(down)}
    return Launch(kernel(*kind), outer * inner * down * across, values, dependent=dependent)


def _tile_bits(source: str, destination: str, finishes: bool) -> int:
    """Of a tile's count of elements. FP64 has no registers for more. Copies of FP32 lose little by a small tile, and
    those of small matrices then spread evenly over the SMs, even when they start beside the kernel before."""
    return 10 if sum_type(source, destination) == "fp64" or (source == "fp32" and not finishes) else 11


def _bits_along(along: int, lines: int, bits: int, turns: bool) -> int:
    """Of a tile's length along the axis that is written, within the limits that the kernel's Walk gives."""
    needed, spare = (along - 1).bit_length(), bits - (lines - 1).bit_length()
    if turns:  # square, unless the matrix is too thin either way
        return min(max(min(max(ceil_div(bits, 2), spare), needed), bits - _THREAD_BITS), _THREAD_BITS)
    return bits if min(needed, spare) > _THREAD_BITS else min(needed, _THREAD_BITS)


def _is_denser_downwards(view: View) -> bool:
    (rows, cols), (pitch, step) = view.shape[-2:], view.strides[-2:]
    return rows > 1 and (cols == 1 or abs(pitch) < abs(step))


def _parts(parts: Parts) -> dict[str, Any]:
    return {
        "real": arguments.matrix(parts.real),
        "imag": parts.imag and arguments.matrix(parts.imag),
        "real_sign": parts.real_sign,
        "imag_sign": parts.imag_sign,
        "order": 0 if parts.imag is None else _is_pair(parts.real, parts.imag) + 2 * _is_pair(parts.imag, parts.real),
    }


def _is_pair(first: View, second: View) -> bool:
    """Whether each element of the second follows one of the first, and the two can move in one access."""
    if (first.slot, first.strides, first.offset + first.itemsize) != (second.slot, second.strides, second.offset):
        return False
    steps = [stride * first.itemsize for extent, stride in zip(first.shape, first.strides, strict=True) if extent > 1]
    return all(each % (2 * first.itemsize) == 0 for each in (first.slot_alignment, first.offset, *steps))


def _number(real: Scalar, imag: Scalar) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, part in (("real", real), ("imag", imag)):
        if isinstance(part, View):
            storage, stride = arguments.STORAGE.index(part.dtype), part.strides[-1] if part.strides else 0
            values[name] = {"data": arguments.address(part), "stride": stride, "storage": storage}
        else:
            values[f"{name}_value"] = part
    return values


@functools.cache
def kernel(source: str, destination: str, finishes: bool) -> Kernel:
    real = sum_type(source, destination)
    count = 1 << _tile_bits(source, destination, finishes)
    constants: Constants = {"Input": source, "Output": destination, "Real": real, "EACH": count // _THREADS}
    name = f"tilewright_complex_{'finish' if finishes else 'move'}_{source}_{destination}"
    room = (count + count // 32) * 2 * dtypes.itemsize(real)
    constants = {**constants, "FINISHES": finishes}
    return assemble(name, "complex/move.cu", constants, _Params, threads=_THREADS, shared_bytes=room)
