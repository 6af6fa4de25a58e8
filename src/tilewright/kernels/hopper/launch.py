"""The arguments and the grid of one launch."""

import math
from typing import Any

from tilewright.kernels import arguments
from tilewright.kernels.hopper import source, stream
from tilewright.kernels.hopper.config import TILE_K, HopperConfig
from tilewright.kernels.hopper.rules import k_major
from tilewright.problem.gemm import FULL_ALIGNMENT
from tilewright.problem.product import Product
from tilewright.problem.view import View
from tilewright.runtime.kernel import Address, Launch, TensorMap


def launch(config: HopperConfig, product: Product, scratch: int) -> tuple[Launch, int]:
    """The product needs no copies, and has two batch axes at most. Scratch memory is free from offset `scratch`.

    Also returns how much scratch memory must exist for this launch.
    """
    x, y, d, c = product.a, product.b.transposed, product.d, product.c
    if config.swap:
        x, y, d, c = y, x, d.transposed, c and c.transposed
    variant = source.Variant(
        x.dtype,
        d.dtype,
        product.layout,
        store=_store(config, product.d),
        epilogue="full" if product.activation or c else "scale" if arguments.is_plain(product) else "bias",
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
    clusters, slots = schedule["total"], 0
    if config.stream:
        schedule["stream"], clusters, slots = _stream(config, schedule["total"], schedule["k_blocks"])
    warps = config.cluster * config.consumers * 4
    handover, scratch_bytes = arguments.handover(scratch, slots * config.slot_bytes, slots * warps)
    values = {
        "x": _operand(x, x_k_major, config.gather_x, config.tile_rows, 64),
        "y": _operand(y, y_k_major, config.gather_y, config.tile_cols, config.col_unit),
        "d": {"map": _output_map(config, product.d)} if variant.store == "tma" else {"matrix": arguments.matrix(d)},
        "expression": arguments.expression(product, c),
        "schedule": schedule,
        "handover": handover,
        "prefetch_blocks": config.prefetch,
        "next_starts_early": int(config.early),
    }
    kernel, persistent = source.kernel(config.compiled, variant), config.split_k == 1 and not config.stream
    return Launch(kernel, clusters, values, persistent, dependent=config.dependent), scratch_bytes


def _store(config: HopperConfig, d: View) -> str:
    """TMA clips stores in whole units of 16 bytes, so its rows must end on one as well as start on one."""
    if not config.direct and d.itemsize == 2:
        if d.row_alignment == FULL_ALIGNMENT and d.shape[-1] % 8 == 0:
            return "tma"
        if d.has_rows and not config.swap:
            return "shifting"
    return "pairs" if arguments.paired(d) and not config.swap else "elements"


def _stream(config: HopperConfig, cells: int, k_blocks: int) -> tuple[dict[str, Any], int, int]:
    """A StreamScheduler's argument, the clusters of its grid, and the slots that they fill with sums."""
    whole_turns = stream.whole_turns(cells, config.stream, config.split_k)
    last = cells - whole_turns * config.stream
    plan = stream.Plan(*map(int, stream.plan(last, config.stream, k_blocks, config.tile_elements, config.split_k)))
    middle_blocks, longer = divmod(k_blocks - plan.head - plan.tail, plan.middles or 1)
    values = {
        "whole_turns": whole_turns,
        "cells": arguments.divisor(plan.cells),
        "middles": plan.middles,
        "helpers": plan.helpers,
        "head_end": plan.head,
        "middle_blocks": middle_blocks,
        "longer": longer,
        "tail_begin": k_blocks - plan.tail,
    }
    return values, config.stream if whole_turns else plan.busy, plan.cells * int(plan.partners)


def _operand(view: View, k_contiguous: bool, gathered: bool, tile: int, strip: int) -> dict[str, Any]:
    """`view` is [..., rows, k]. The boxes are those of KMajorTile and RowMajorTile, in operand.cuh."""
    rows, k = view.shape[-2:]
    if gathered:
        stored = view if k_contiguous else view.transposed
        return {"matrix": arguments.matrix(stored), "end": Address(view.slot, view.span[1]), "k": k}
    outer_stride, inner_stride = arguments.with_batch_axes(view).strides[:2]
    values: dict[str, Any] = {"outer_step": int(outer_stride != 0), "inner_step": int(inner_stride != 0)}
    if not k_contiguous:
        return values | {"map": _tensor_map(view.transposed, strip, TILE_K)}
    values["map"] = _tensor_map(view, TILE_K, min(tile, rows))
    if rows > tile and rows % tile:
        values["edge_map"] = _tensor_map(view, TILE_K, rows % tile)
    return values


def _output_map(config: HopperConfig, d: View) -> TensorMap:
    return _tensor_map(d, 64, config.box_cols) if config.swap else _tensor_map(d, config.box_cols, 16)


def _tensor_map(view: View, box_cols: int, box_rows: int) -> TensorMap:
    view = arguments.with_batch_axes(view)
    outer = list(zip(view.shape[:-1], view.strides[:-1], strict=True))[::-1]
    # An axis of size 1 still needs a stride that TMA accepts. A broadcast one becomes such an axis.
    axes = [(extent, stride * view.itemsize) if extent > 1 and stride else (1, 16) for extent, stride in outer]
    extents, strides = zip(*axes, strict=True)
    box = (box_cols, box_rows, 1, 1)
    return TensorMap(arguments.address(view), (view.shape[-1], *extents), strides, box, box_cols * view.itemsize)
