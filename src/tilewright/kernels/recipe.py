"""Lowering: a product and a config become a Recipe, the launches that compute it and the scratch memory they need."""

import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from tilewright.kernels import repack
from tilewright.kernels.arguments import BATCH_AXES
from tilewright.kernels.config import Config
from tilewright.kernels.families import FAMILIES
from tilewright.problem import Problem
from tilewright.problem.arithmetic import round_up
from tilewright.problem.product import Product, canonical
from tilewright.problem.view import Slot, View
from tilewright.runtime.kernel import Kernel, Launch

# One launch counts in 32 bits. Larger products are cut into parts, at powers of two so that alignment survives.
MAX_EXTENT = 1 << 30
MAX_TILES = 1 << 27


@dataclass(frozen=True)
class Recipe:
    config: Config
    steps: tuple[Launch, ...]
    scratch_bytes: int

    @property
    def kernels(self) -> list[Kernel]:
        return list(dict.fromkeys(step.kernel for step in self.steps))


def lower(product: Product, config: Config, overwritten: Collection[str] = ()) -> Recipe:
    """`overwritten` names the inputs that share memory with D. Like operands that the kernel cannot read, they are
    copied to scratch memory first."""
    if not product.d.size:
        return Recipe(config, (), 0)
    family, dependent = FAMILIES[type(config)], config.dependent
    steps: list[Launch] = []
    scratch_bytes = 0
    turned = {"a": product.layout[0] == "t", "b": product.layout[1] == "t"}
    copies = family.copies(config, product)
    for name, view in product.inputs.items():
        if view.size and (name in copies or name in overwritten):
            turn = name == "b" if copies.get(name) else _copy_transposed(name, view, turned.get(name, False))
            copy, copying = repack.repack(view.transposed if turn else view, scratch_bytes, dependent)
            product = product.with_input(name, copy.transposed if turn else copy)
            steps += copying
            scratch_bytes = round_up(copy.offset + _padded_bytes(copy), 256)

    if product.k == 0:
        # Multiply one zero, broadcast. TMA cannot broadcast a row, but reads whatever lies outside a tensor as zero.
        zero, fill = repack.zero(product.a.dtype, scratch_bytes)
        a, b = zero.broadcast_to((*product.d.shape[:-1], 1)), zero.broadcast_to((*product.batch_shape, 1, product.n))
        product, scratch_bytes = replace(product, a=a, b=b), scratch_bytes + 256
        steps.append(fill)

    passes = [product]
    if product.k > MAX_EXTENT:
        sums = replace(View.packed(Slot.SCRATCH, "fp32", product.d.shape), offset=scratch_bytes)
        scratch_bytes = round_up(sums.span[1], 256)
        passes = list(_passes_over_k(product, sums))
    launched = [family.launch(config, part, scratch_bytes) for each in passes for part in _parts(each, config)]
    launches, ends = zip(*launched, strict=True)
    return Recipe(config, (*steps, *launches), max(scratch_bytes, *ends))


def kernels_for(problem: Problem, config: Config) -> list[Kernel]:
    """Those that the config launches on the problem's own arrays."""
    return lower(Product.of(problem), config).kernels


def kernels_to_store(problem: Problem, config: Config) -> list[Kernel]:
    """Those, and any that it launches on arrays with no contiguous rows, which count as the least aligned."""
    product, seen_as = Product.of(problem), canonical(problem)
    choices = [
        (view, replace(view, strides=tuple(2 * s for s in view.strides))) for view in (product.a, product.b, product.d)
    ]
    products = [
        replace(product, a=a, b=b, d=d, c=product.c and replace(d, slot=Slot.C))
        for a, b, d in itertools.product(*choices)
    ]
    same = [p for p in products if p.problem(problem.precision, problem.batch_invariant) == seen_as]
    return list(dict.fromkeys(kernel for each in same for kernel in lower(each, config).kernels))


def _copy_transposed(name: str, view: View, stored_transposed: bool) -> bool:
    """A copy keeps its operand's layout, unless rows along m or n would be mostly padding."""
    if name == "a":
        return stored_transposed and view.shape[-2] >= 8
    return stored_transposed or (name == "b" and view.shape[-1] < 8)


def _padded_bytes(copy: View) -> int:
    cols = copy.shape[-1] if copy.shape else 1
    return copy.span[1] - copy.offset + (repack.pitch(cols, copy.itemsize) - cols) * copy.itemsize


def _passes_over_k(product: Product, sums: View) -> Iterator[Product]:
    """Each pass adds its range of K to FP32 `sums`. The first brings in C, and the last finishes the epilogue."""
    for start in range(0, product.k, MAX_EXTENT):
        stop = min(start + MAX_EXTENT, product.k)
        part = replace(product, a=product.a.sliced(-1, start, stop), b=product.b.sliced(-2, start, stop))
        if start > 0:
            part = replace(part, c=sums, beta=1.0)
        yield part if stop == product.k else replace(part, d=sums, bias=None, activation=None)


def _parts(product: Product, config: Config) -> Iterator[Product]:
    """Parts that each fit one launch."""
    product = product.squeezed()
    shape, batch = product.d.shape, product.batch_shape
    tiles = (*batch, math.ceil(product.m / config.tile[0]), math.ceil(product.n / config.tile[1]))
    if len(batch) > BATCH_AXES:
        axis, step = batch.index(min(batch)), 1
    elif max(shape) > MAX_EXTENT or math.prod(tiles) > MAX_TILES:
        axis = shape.index(max(shape)) if max(shape) > MAX_EXTENT else tiles.index(max(tiles))
        step = 1 << (shape[axis] - 1).bit_length() - 1
    else:
        yield product
        return
    for start in range(0, shape[axis], step):
        yield from _parts(product.sliced(axis, start, min(start + step, shape[axis])), config)
