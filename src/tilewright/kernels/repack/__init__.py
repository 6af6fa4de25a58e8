"""The repacking kernel: it turns any view into aligned rows in scratch memory."""

import functools
import math
from collections.abc import Iterator
from ctypes import c_uint32, c_void_p
from dataclasses import replace

from tilewright.kernels import arguments
from tilewright.kernels.assembly import Constants, assemble
from tilewright.problem import dtypes
from tilewright.problem.arithmetic import ceil_div, round_up
from tilewright.problem.view import Slot, View
from tilewright.runtime.kernel import Address, Kernel, Launch, struct

_THREADS = 256
_EACH = 2  # units of 16 bytes that a thread moves
MAX_UNITS = 1 << 27  # of one launch, which counts their elements in 32 bits
Params = struct(
    "Params",
    **dict.fromkeys(("source", "destination"), arguments.MatrixParams),
    **dict.fromkeys(("begin", "end"), c_void_p),
    **dict.fromkeys(("cols", "units"), c_uint32),
    **dict.fromkeys(("row_units", "rows", "inner_batch"), arguments.Divisor),
)


def pitch(cols: int, itemsize: int) -> int:
    """Rows start on 16 bytes, and on whole cache lines once they are long enough for that to cost little room."""
    step = (128 if cols * itemsize >= 512 else 16) // itemsize
    return round_up(cols, step)


def repack(view: View, offset: int, dependent: bool) -> tuple[View, list[Launch]]:
    """A copy of the view at `offset` in scratch memory, and the launches that make it. Broadcast batches stay so."""
    rank = len(view.shape)
    source = arguments.with_batch_axes(view)
    for axis, stride in enumerate(source.strides[:-2]):
        source = source if stride else source.sliced(axis, 0, 1)
    copy = View.packed(Slot.SCRATCH, view.dtype, source.shape, pitch(source.shape[-1], view.itemsize))
    copy = replace(copy, offset=offset)
    result = copy.with_axes(list(range(-rank, 0))).broadcast_to(view.shape)
    return result, list(_launches(source, copy, dependent))


def zero(dtype: str, offset: int) -> tuple[View, Launch]:
    """One zero at `offset` in scratch memory: the padding of a copy of nothing."""
    row = replace(View.packed(Slot.SCRATCH, dtype, (1, 1, 1, 1), pitch(1, dtypes.itemsize(dtype))), offset=offset)
    return row.with_axes([]), next(_launches(row.sliced(-1, 0, 0), row, dependent=False))


def _launches(source: View, copy: View, dependent: bool) -> Iterator[Launch]:
    if len(source.shape) > arguments.BATCH_AXES + 2:
        rest = list(range(1, len(source.shape)))
        for index in range(source.shape[0]):
            parts = [view.sliced(0, index, index + 1).with_axes(rest) for view in (source, copy)]
            yield from _launches(parts[0], parts[1], dependent)
        return
    _, inner, rows, _ = counts = (*copy.shape[:-1], ceil_div(copy.shape[-1] * copy.itemsize, 16))
    if math.prod(counts) > MAX_UNITS:
        axis = counts.index(max(counts))
        middle = 1 << (source.shape[axis] - 1).bit_length() - 1  # a power of two, so that a row is cut between units
        for start, stop in ((0, middle), (middle, source.shape[axis])):
            yield from _launches(source.sliced(axis, start, stop), copy.sliced(axis, start, stop), dependent)
        return
    values = {
        "source": arguments.matrix(source),
        "destination": arguments.matrix(copy),
        "begin": Address(source.slot, source.span[0]),
        "end": Address(source.slot, source.span[1]),
        "cols": source.shape[-1],
        "units": math.prod(counts),
        "row_units": arguments.divisor(counts[-1]),
        "rows": arguments.divisor(rows),
        "inner_batch": arguments.divisor(inner),
    }
    yield Launch(kernel(source.itemsize), ceil_div(math.prod(counts), _THREADS * _EACH), values, dependent=dependent)


@functools.cache
def kernel(itemsize: int) -> Kernel:
    element = f"u{8 * itemsize}"
    constants: Constants = {"Element": element, "EACH": _EACH}
    return assemble(f"tilewright_repack_{element}", "repack/repack.cu", constants, Params, threads=_THREADS)
