"""The kernels with which the tuner judges the others: random data, an FP64 reference, and a comparison."""

import functools
import math
from ctypes import c_float, c_int32, c_int64, c_uint64, c_void_p

from tilewright.kernels import arguments
from tilewright.kernels.assembly import assemble
from tilewright.problem import Problem
from tilewright.problem.product import Product
from tilewright.problem.view import Slot, View
from tilewright.runtime.kernel import Address, Kernel, Launch, struct

POISON = 0xFF  # in every byte, this is a NaN of each float type
EXPECTED_BYTES = 8  # for each element of D
FAULTS_BYTES = 16  # two counts, which come before the expected values in scratch memory

_THREADS = 256
_MAX_BLOCKS = 1 << 20
_PARAMS = {
    "random": struct("Params", data=c_void_p, count=c_uint64, seed=c_uint64),
    "reference": struct(
        "Params",
        **dict.fromkeys("abc", arguments.MatrixParams),
        bias=arguments.InputParams,
        expected=c_void_p,
        **dict.fromkeys(("batch", "m", "n", "k"), c_int64),
        alpha=c_float,
        beta=c_float,
        activation=c_int32,
    ),
    "compare": struct(
        "Params",
        **dict.fromkeys(("data", "expected", "faults"), c_void_p),
        **dict.fromkeys(("first", "end", "rows", "cols", "pitch"), c_int64),
    ),
}


def randomise(slot: Slot, dtype: str, count: int) -> Launch:
    values = {"data": Address(slot), "count": count, "seed": int(slot) + 1}
    return Launch(_kernel("random", Element=dtype), _blocks(count), values)


def reference(product: Product) -> Launch:
    """For a product with one batch axis at most, whose C has the type of its D."""
    batch, expression = math.prod(product.batch_shape), arguments.expression(product, product.c)
    values = {
        "a": arguments.matrix(product.a),
        "b": arguments.matrix(product.b.transposed),
        **{name: expression[name] for name in ("c", "bias", "activation")},
        "expected": Address(Slot.SCRATCH, FAULTS_BYTES),
        "batch": batch,
        "m": product.m,
        "n": product.n,
        "k": product.k,
        "alpha": Slot.ALPHA,
        "beta": Slot.BETA,
    }
    tiles = batch * math.ceil(product.m / 64) * math.ceil(product.n / 64)
    return Launch(_kernel("reference", Input=product.a.dtype, Output=product.d.dtype), min(tiles, _MAX_BLOCKS), values)


def compare(d: View, before: int, size: int) -> Launch:
    """D's rows have one pitch throughout. Its buffer starts `before` bytes ahead of its slot, and has `size` bytes."""
    first = -(before + d.offset) // d.itemsize
    values = {
        "data": arguments.address(d),
        "expected": Address(Slot.SCRATCH, FAULTS_BYTES),
        "faults": Address(Slot.SCRATCH),
        "first": first,
        "end": first + size // d.itemsize,
        "rows": math.prod(d.shape[:-1]),
        "cols": d.shape[-1],
        "pitch": d.strides[-2],
    }
    return Launch(_kernel("compare", Output=d.dtype), _blocks(size // d.itemsize), values)


def kernels(problem: Problem) -> list[Kernel]:
    """All that the check of a problem may launch, so that they can be compiled ahead."""
    return [
        *(_kernel("random", Element=dtype) for dtype in (problem.dtype, problem.out_dtype)),
        _kernel("reference", Input=problem.dtype, Output=problem.out_dtype),
        _kernel("compare", Output=problem.out_dtype),
    ]


def _blocks(count: int) -> int:
    return min(math.ceil(count / (16 * _THREADS)), _MAX_BLOCKS)


@functools.cache
def _kernel(job: str, **types: str) -> Kernel:
    shared_bytes = 2 * 16 * 65 * 8 if job == "reference" else 0
    name = "_".join(("tilewright", job, *types.values()))
    return assemble(name, f"check/{job}.cu", types, _PARAMS[job], threads=_THREADS, shared_bytes=shared_bytes)
