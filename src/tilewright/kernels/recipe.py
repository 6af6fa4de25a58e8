"""Lowering: a product and a config become a Recipe, the launches that compute it and the scratch memory they need."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from tilewright.kernels import fusion, repack
from tilewright.kernels.arguments import BATCH_AXES, MAX_EXTENT, MAX_TILES
from tilewright.kernels.config import Config
from tilewright.kernels.contraction.copying import copiers, copy_launches
from tilewright.kernels.families import FAMILIES
from tilewright.kernels.finishing import routes
from tilewright.kernels.kinds import route_for
from tilewright.kernels.repack import Copier, Copy
from tilewright.kernels.route import Move, RoutedConfig
from tilewright.problem import Elementwise, Problem, dtypes
from tilewright.problem.arithmetic import round_up
from tilewright.problem.complex import ComplexProduct
from tilewright.problem.contraction import ContractionProduct
from tilewright.problem.formats import FORMATS
from tilewright.problem.gemm import FULL_ALIGNMENT
from tilewright.problem.product import Product, canonical
from tilewright.problem.scaling import Scaling
from tilewright.problem.view import Slot, View
from tilewright.runtime.kernel import Kernel, Launch

MAX_SCALED_K = 1 << 24  # so that a tile's byte scales lie within 2 GiB
_OF_SIZE = {1: "int8", 2: "bf16", 4: "fp32", 8: "fp64"}


@dataclass(frozen=True)
class Recipe:
    config: Config
    steps: tuple[Launch, ...]
    scratch_bytes: int

    @property
    def kernels(self) -> list[Kernel]:
        return list(dict.fromkeys(step.kernel for step in self.steps))

    def sparing(self, sms: int) -> "Recipe":
        """With launches that leave so many SMs free. The config must be legal for such a problem."""
        if not sms:
            return self
        return replace(self, steps=tuple(replace(step, spare_sms=sms, dependent=False) for step in self.steps))


def lower(product: Product, config: Config, overwritten: Collection[str] = (), scratch: int = 0) -> Recipe:
    """`overwritten` names the inputs that share memory with an output. Like operands that the kernel cannot read, they
    are copied to scratch memory first, which is free from the offset `scratch`."""
    if isinstance(config, RoutedConfig) or product.kind != "real":
        return _lower_other(product, config, overwritten, scratch)
    family = FAMILIES[type(config)]
    steps = [repack.clear(product.amax, config.dependent)] if product.amax else []
    if not product.d.size:
        return Recipe(config, (*steps, *routes.of_nothing(product, scratch, config.dependent)), scratch)
    copies = dict.fromkeys(overwritten, Copy.ALIGNED) | family.copies(config, product)
    product, copying, scratch_bytes = _with_copies(product, copies, scratch, config)
    steps += copying

    if product.k == 0:
        product, fill = _of_one_zero(product, copies, scratch_bytes, family.copy)
        steps, scratch_bytes = [*steps, fill], scratch_bytes + 256

    passes, longest = [product], _longest_k(product)
    if product.k > longest:
        sum_type = product.d.dtype if product.d.dtype in ("int32", "fp64") else "fp32"
        sums = replace(View.packed(Slot.SCRATCH, sum_type, (*product.d.shape[:-1], product.n)), offset=scratch_bytes)
        scratch_bytes = round_up(sums.span[1], 256)
        passes = list(_passes_over_k(product, sums, longest))
    needed = scratch_bytes
    for each in passes:
        copies = family.copies(config, each) if len(passes) > 1 else {}  # its scales still have the whole k's pitch
        readable, copying, free = _with_copies(each, copies, scratch_bytes, config)
        parts, adding, free = fusion.with_own_sums(list(_parts(readable, config)), free, config.dependent)
        launches, ends = zip(*(family.launch(config, part, free) for part in parts), strict=True)
        steps += itertools.chain(copying, *launches, adding)
        needed = max(needed, free, *ends)
    return Recipe(config, tuple(steps), needed)


def _lower_other(product: Product, config: Config, overwritten: Collection[str], scratch: int) -> Recipe:
    """Along a route, or with a family that makes its own copies."""
    if not any(view.size for view in product.outputs.values()):
        return Recipe(config, (repack.clear(product.amax, config.dependent),) if product.amax else (), scratch)
    steps: list[Launch] = []
    for name in overwritten:
        product, copying, scratch = _moved_aside(product, product.inputs[name], scratch, config)
        steps += copying
    if isinstance(product, ContractionProduct) and product.is_copy:
        return Recipe(config, (*steps, *copy_launches(product, config.dependent)), scratch)
    if not isinstance(config, RoutedConfig):
        pieces = _parts(product, config) if product.kind == "complex" else [product]
        launches, ends = zip(*(FAMILIES[type(config)].launch(config, each, scratch) for each in pieces), strict=True)
        return Recipe(config, (*steps, *itertools.chain(*launches)), max(scratch, *ends))
    route, parts = route_for(product, config.route, scratch), iter(config.parts)
    needed = route.scratch_end
    for step in route.steps:
        if isinstance(step, Move):
            steps += step.launches(config.dependent)
        else:
            recipe = lower(step, next(parts), scratch=round_up(route.scratch_end, 256))
            steps, needed = steps + list(recipe.steps), max(needed, recipe.scratch_bytes)
    return Recipe(config, tuple(steps), needed)


def _moved_aside(product: Product, view: View, offset: int, config: Config) -> tuple[Product, list[Launch], int]:
    """With all that the view spans copied to scratch memory. Its strides stay, so the routes of the product do too."""
    if not view.size:
        return product, [], offset
    (low, high), size = view.span, min(view.itemsize, 8)
    run = replace(view, dtype=_OF_SIZE[size], shape=((high - low) // size,), strides=(1,), offset=low)
    first = config
    while isinstance(first, RoutedConfig):
        first = first.parts[0]
    copy, launches = repack.repack(run, offset, config.dependent, FAMILIES[type(first)].copy)

    def moved(each: View) -> View:
        shifted = replace(each, slot=Slot.SCRATCH, slot_alignment=FULL_ALIGNMENT, offset=each.offset - low + offset)
        return shifted if each.slot == view.slot else each

    return product.with_views(moved), launches, round_up(offset + _padded_bytes(copy), 256)


def kernels_for(problem: Problem, config: Config) -> list[Kernel]:
    """Those that the config launches on the problem's own arrays."""
    return lower(Product.of(problem), config).kernels


def kernels_to_store(problem: Problem, config: Config) -> list[Kernel]:
    """Those, and any for a copy, or for arrays with no contiguous rows, which count as the least aligned."""
    if problem.kind == "complex":
        alike = ComplexProduct.laid_out(problem).lookalikes()
        return list(dict.fromkeys(kernel for each in alike for kernel in lower(each, config).kernels))
    if problem.kind != "real":
        return list(dict.fromkeys(kernels_for(problem, config) + copiers(problem)))
    product, seen_as = Product.of(problem), canonical(problem)

    def spread(*names: str) -> dict[str, Any]:
        views = {name: view for name in names if (view := getattr(product, name))}
        return {name: replace(view, strides=tuple(2 * s for s in view.strides)) for name, view in views.items()}

    choices = [(spread(), spread(*names)) for names in (["a"], ["b"], ["d", "c"])]
    products = [replace(product, **a, **b, **d) for a, b, d in itertools.product(*choices)]
    saved, epilogue = product.aux_out, problem.epilogue
    if saved and saved.itemsize < 4 and (epilogue.out_scale or isinstance(epilogue.activation, Elementwise)):
        products.append(replace(product, aux_out=replace(saved, dtype="fp32", offset=0)))  # as autograd keeps z there
    same = [p for p in products if p.problem_under(problem) == seen_as]
    return list(dict.fromkeys(kernel for each in same for kernel in lower(each, config).kernels))


def _with_copies(
    product: Product, copies: Mapping[str, Copy], offset: int, config: Config
) -> tuple[Product, list[Launch], int]:
    """With these inputs copied to scratch memory from `offset` on. Also the launches, and the next free offset."""
    steps: list[Launch] = []
    for name, view in reversed(product.inputs.items()):  # scales come before the operand that they are applied to
        if view.size and name in copies:
            product, copying, end = _copied(product, name, copies[name], offset, config)
            steps, offset = steps + copying, round_up(end, 256)
    return product, steps, offset


def _copied(product: Product, name: str, how: Copy, offset: int, config: Config) -> tuple[Product, list[Launch], int]:
    """With one input copied to `offset` in scratch memory. Also the launches that do so, and where the copy ends."""
    view = product.inputs[name]
    turn = (name == "b") == (how is not Copy.ACROSS_K) if how is not Copy.ALIGNED else _copy_transposed(product, name)
    view = view.transposed if turn else view
    if how is Copy.WIDENED:
        scaling = getattr(product, field := f"{name}_scaling")
        applied = scaling if scaling and scaling.format.has_byte_scales else None
        copy, launches = repack.widen(view, applied, _wide_type(product), offset, config.dependent)
        if applied:
            left: dict[str, Any] = {
                field: applied.global_scale and Scaling(FORMATS["fp8-tensor"], applied.global_scale)
            }
            product = replace(product, **left)
    elif how is Copy.ALIGNED:
        copy, launches = repack.repack(view, offset, config.dependent, FAMILIES[type(config)].copy)
    else:
        copy, launches = repack.turn(view, how.split_type or view.dtype, offset, config.dependent)
    return product.with_input(name, copy.transposed if turn else copy), launches, copy.offset + _padded_bytes(copy)


def _wide_type(product: Product) -> str:
    return "fp16" if "fp16" in (product.a.dtype, product.b.dtype) else "bf16"


def _copy_transposed(product: Product, name: str) -> bool:
    """A copy keeps its operand's layout, unless rows along m or n would be mostly padding."""
    if product.offsets and product.ragged == "k":
        return name == "a"
    if name == "a":
        return product.layout[0] == "t" and product.m >= 8
    return name == "b" and (product.layout[1] == "t" or product.n < 8)


def _of_one_zero(product: Product, copies: Mapping[str, Copy], offset: int, copier: Copier) -> tuple[Product, Launch]:
    """For a k of 0. TMA cannot broadcast a row, but reads whatever lies outside a tensor as zero."""
    zero, fill = repack.zero(product.a.dtype, offset, copier)
    halves = {name for name, how in copies.items() if how is Copy.WIDENED or how.split_type}
    a, b = (
        replace(zero, dtype=_wide_type(product) if name in halves else view.dtype).broadcast_to(shape)
        for name, view, shape in (
            ("a", product.a, (*product.d.shape[:-1], 1)),
            ("b", product.b, (*product.batch_shape, 1, product.n)),
        )
    )
    offsets = product.offsets if product.ragged == "m" else None
    return replace(product, a=a, b=b, a_scaling=None, b_scaling=None, offsets=offsets, ragged="m"), fill


def _padded_bytes(copy: View) -> int:
    cols = copy.shape[-1] if copy.shape else 1
    return copy.span[1] - copy.offset + (repack.pitch(cols, copy.dtype) - cols) * copy.itemsize


def _passes_over_k(product: Product, sums: View, longest: int) -> Iterator[Product]:
    """Each pass adds its range of K to `sums`. The first brings in C, and the last finishes the epilogue."""
    for start in range(0, product.k, longest):
        stop = min(start + longest, product.k)
        part = product.sliced_along_k(start, stop)
        if start > 0:
            part = replace(part, c=sums, beta=1.0)
        if stop < product.k:
            part = replace(part, d=sums, bias=None, activation=None, out_scale=None, amax=None)
            part = replace(part, aux=None, aux_out=None, bias_grad=None)
        yield part


def _longest_k(product: Product) -> int:
    """That one launch may sum."""
    if product.a.dtype == product.b.dtype == "int8" and product.d.dtype != "int32":
        return dtypes.MAX_EXACT_K
    if dtypes.SPLIT_TYPES.keys() & {product.a.dtype, product.b.dtype}:
        return MAX_EXTENT // 2  # TMA counts the parts
    in_bytes = any(each and each.format.has_byte_scales for each in (product.a_scaling, product.b_scaling))
    return min(MAX_EXTENT, MAX_SCALED_K) if in_bytes else MAX_EXTENT


def _parts(product: Product, config: Config) -> Iterator[Product]:
    """Parts that each fit one launch."""
    product = product.squeezed()
    shape, batch = product.d.shape, product.batch_shape
    tiles = (*batch, math.ceil(product.m / config.tile[0]), math.ceil(product.n / config.tile[1]))
    if product.offsets:
        yield product
        return
    cuttable = tiles[:-1] if fusion.keeps_rows_whole(product) else tiles
    if len(batch) > BATCH_AXES:
        axis, step = batch.index(min(batch)), 1
    elif max(shape) > MAX_EXTENT or math.prod(tiles) > MAX_TILES:
        axis = shape.index(max(shape)) if max(shape) > MAX_EXTENT else tiles.index(max(cuttable))
        step = 1 << (shape[axis] - 1).bit_length() - 1
    else:
        yield product
        return
    for start in range(0, shape[axis], step):
        yield from _parts(product.sliced(axis, start, min(start + step, shape[axis])), config)
