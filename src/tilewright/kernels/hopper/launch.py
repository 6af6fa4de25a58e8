"""The arguments and the grid of one launch."""

import math
from typing import Any

from tilewright.kernels import arguments
from tilewright.kernels.hopper import source
from tilewright.kernels.hopper.config import TILE_K, HopperConfig
from tilewright.kernels.hopper.space import k_major
from tilewright.problem.gemm import FULL_ALIGNMENT
from tilewright.problem.product import Product
from tilewright.problem.view import View
from tilewright.runtime.kernel import Launch, TensorMap


def tma_can_store(d: View) -> bool:
    """TMA clips stores in whole units of 16 bytes, so rows must end on one as well as start on one."""
    return d.itemsize == 2 and d.row_alignment == FULL_ALIGNMENT and d.shape[-1] % 8 == 0


def launch(config: HopperConfig, product: Product) -> Launch:
    """The product's operands must be fully aligned, and it may have two batch axes at most."""
    x, y, d, c = product.a, product.b.transposed, product.d, product.c
    if config.swap:
        x, y, d, c = y, x, d.transposed, c and c.transposed
    tma_store = not config.direct and tma_can_store(product.d)
    variant = source.Variant(
        x.dtype,
        d.dtype,
        product.layout,
        store="tma" if tma_store else "pairs" if arguments.paired(d) and not config.swap else "elements",
        epilogue="full" if product.activation or c else "scale" if product.inputs.keys() == {"a", "b"} else "bias",
        c_dtype=c.dtype if c else None,
        c_paired=c is not None and arguments.paired(c) and not config.swap,
    )
    x_k_major, y_k_major = k_major(config, variant.layout)
    schedule = arguments.schedule(
        d,
        config.tile_rows * config.cluster_rows,
        config.tile_cols * config.cluster_cols,
        band=config.band // config.cluster_rows,
        k_blocks=max(math.ceil(product.k / TILE_K), config.split_k),  # every share gets one, if only of zeros
    )
    values = {
        "x": _operand(x, x_k_major, config.tile_rows, config.cluster_cols, 64),
        "y": _operand(y, y_k_major, config.tile_cols, config.cluster_rows, config.col_unit),
        "d": {"map": _output_map(config, product.d)} if tma_store else {"matrix": arguments.matrix(d)},
        "expression": arguments.expression(product, c),
        "schedule": schedule,
        "prefetch_blocks": config.prefetch,
        "next_starts_early": int(config.overlap == "early"),
    }
    return Launch(
        source.kernel(config.compiled, variant),
        clusters=schedule["total"],
        arguments=values,
        persistent=config.split_k == 1,
        dependent=config.overlap != "none",
    )


def _operand(view: View, k_contiguous: bool, tile: int, parts: int, strip: int) -> dict[str, Any]:
    """`view` is [..., rows, k]. The boxes are those of KMajorTile and RowMajorTile, in operand.cuh."""
    outer_stride, inner_stride = arguments.with_batch_axes(view).strides[:2]
    values: dict[str, Any] = {"outer_step": int(outer_stride != 0), "inner_step": int(inner_stride != 0)}
    if not k_contiguous:
        return values | {"map": _tensor_map(view.transposed, strip, TILE_K // parts)}
    rows, part_rows = view.shape[-2], tile // parts
    values["map"] = _tensor_map(view, TILE_K, min(part_rows, rows))
    if rows > part_rows and rows % part_rows:
        values["edge_map"] = _tensor_map(view, TILE_K, rows % part_rows)
    return values


def _output_map(config: HopperConfig, d: View) -> TensorMap:
    box_cols = min(config.col_unit, config.store_chunk)
    return _tensor_map(d, 64, box_cols) if config.swap else _tensor_map(d, box_cols, 16)


def _tensor_map(view: View, box_cols: int, box_rows: int) -> TensorMap:
    view = arguments.with_batch_axes(view)
    outer = list(zip(view.shape[:-1], view.strides[:-1], strict=True))[::-1]
    # An axis of size 1 still needs a stride that TMA accepts. A broadcast one becomes such an axis.
    axes = [(extent, stride * view.itemsize) if extent > 1 and stride else (1, 16) for extent, stride in outer]
    extents, strides = zip(*axes, strict=True)
    box = (box_cols, box_rows, 1, 1)
    return TensorMap(arguments.address(view), (view.shape[-1], *extents), strides, box, box_cols * view.itemsize)
