"""The repacking kernel: it turns any view into aligned rows in scratch memory."""

import functools
import math
from collections.abc import Iterator
from ctypes import c_uint64, c_void_p
from dataclasses import replace

from tilewright.kernels import arguments
from tilewright.kernels.assembly import assemble
from tilewright.problem import dtypes
from tilewright.problem.arithmetic import round_up
from tilewright.problem.view import Slot, View
from tilewright.runtime.kernel import Kernel, Launch, struct

_THREADS = 256
_MAX_BLOCKS = 1 << 20
Params = struct(
    "Params",
    source=arguments.MatrixParams,
    destination=c_void_p,
    **dict.fromkeys(("inner_batch", "rows", "cols", "pitch", "vectors"), c_uint64),
)


def pitch(cols: int, itemsize: int) -> int:
    """Rows start on 16 bytes, and on whole cache lines once they are long enough for that to cost little room."""
    step = (128 if cols * itemsize >= 512 else 16) // itemsize
    return round_up(cols, step)


def repack(view: View, offset: int) -> tuple[View, list[Launch]]:
    """A copy of the view at `offset` in scratch memory, and the launches that make it. Broadcast batches stay so."""
    rank = len(view.shape)
    source = arguments.with_batch_axes(view)
    for axis, stride in enumerate(source.strides[:-2]):
        source = source if stride else source.sliced(axis, 0, 1)
    copy = View.packed(Slot.SCRATCH, view.dtype, source.shape, pitch(source.shape[-1], view.itemsize))
    copy = replace(copy, offset=offset)
    result = copy.with_axes(list(range(-rank, 0))).broadcast_to(view.shape)
    return result, list(_launches(source, copy))


def zero(dtype: str, offset: int) -> tuple[View, Launch]:
    """One zero at `offset` in scratch memory: the padding of a copy of nothing."""
    row = replace(View.packed(Slot.SCRATCH, dtype, (1, 1, 1, 1), pitch(1, dtypes.itemsize(dtype))), offset=offset)
    return row.with_axes([]), next(_launches(row.sliced(-1, 0, 0), row))


def _launches(source: View, copy: View) -> Iterator[Launch]:
    if len(source.shape) > arguments.BATCH_AXES + 2:
        rest = list(range(1, len(source.shape)))
        for index in range(source.shape[0]):
            yield from _launches(*(view.sliced(0, index, index + 1).with_axes(rest) for view in (source, copy)))
        return
    outer, inner, rows, cols = source.shape
    row_vectors = copy.strides[-2] * copy.itemsize // 16
    vectors = outer * inner * rows * row_vectors
    values = {
        "source": arguments.matrix(source),
        "destination": arguments.address(copy),
        "inner_batch": inner,
        "rows": rows,
        "cols": cols,
        "pitch": row_vectors,
        "vectors": vectors,
    }
    yield Launch(kernel(source.itemsize), min(math.ceil(vectors / _THREADS), _MAX_BLOCKS), values)


@functools.cache
def kernel(itemsize: int) -> Kernel:
    element = f"u{8 * itemsize}"
    return assemble(f"tilewright_repack_{element}", "repack/repack.cu", {"Element": element}, Params, threads=_THREADS)
