"""Grids, and block-cyclic matrices on real ranks."""

import random

import ml_dtypes
import numpy as np
import pytest
import torch

import tilewright as tw
from tests.cyclic import check, dealt, drawn_layout, grain_of, grids, integers, peak_bytes, quantized, values
from tests.ranks import DEVICES, ranks, refusal
from tilewright.dist import Grid, Matrix
from tilewright.dist.arrays import to_numpy
from tilewright.problem.formats import FORMATS

TYPES = [torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.int8, torch.complex128]


def _seats(group):
    by_row, by_col = Grid(2, 2, group=group), Grid(2, 2, "col", group)
    assert by_row != by_col and by_col == by_row.T and hash(by_row.T) == hash(by_col)
    assert Grid(1, 4, "row", group) == Grid(1, 4, "col", group) != Grid(4, 1, "col", group)
    assert all(grid.rank_of(*grid.coords) == grid.rank == group.rank() for grid in grids(group))
    matrix = Matrix.from_global(torch.zeros(5, 3), by_col, 2, source=(1, 0))
    return by_row.coords, by_col.coords, Grid(4, 1, group=group).T.coords, repr(matrix)


def test_ranks_are_seated_by_row_or_by_column():
    by_row, by_col, in_line, texts = zip(*ranks(4).run(_seats), strict=True)
    assert by_row == ((0, 0), (0, 1), (1, 0), (1, 1)) and by_col == ((0, 0), (1, 0), (0, 1), (1, 1))
    assert in_line == ((0, 0), (0, 1), (0, 2), (0, 3))
    assert (
        texts[1]
        == "<Matrix of fp32, (5, 3) in blocks of (2, 2) from (1, 0) on Grid(2, 2, order='col'), with (3, 2) here>"
    )


def _round_trip(draw, choices, whole, grain=(1, 1)):
    check(matrix := dealt(draw, choices, whole, grain), whole)
    check(matrix.T, whole.T)
    again = Matrix.from_local(matrix.local, matrix.grid, matrix.shape, matrix.block, matrix.source)
    assert again.local is matrix.local
    transpose = draw.random() < 0.5
    layout = drawn_layout(draw, choices, grain[::-1] if transpose else grain)
    with tw.dist.trace() as events:
        moved = again.redistribute(*layout, transpose=transpose)
    assert [event.kind for event in events] == ["post", "wait"] and (moved.grid, moved.block, moved.source) == layout
    check(moved, wanted := whole.T if transpose else whole)
    gathered = moved.gather()
    assert type(gathered) is type(whole) and gathered.dtype == whole.dtype
    np.testing.assert_array_equal(values(gathered), values(wanted), strict=True)
    return gathered.T if transpose else gathered


def _plain(group, device):
    draw, choices = random.Random(group.size()), grids(group)
    for case in range(30):
        shape = [draw.choice([0, 1, 2, 9, 24, 61, 61]) for _ in range(2)]
        whole = integers(case, *shape, dtype=TYPES[case % 5], device=device, most=100)
        _round_trip(draw, choices, to_numpy(whole) if device == "cpu" and case % 3 == 0 else whole.conj())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("size", [1, 3, 4])
def test_any_layout_becomes_any_other_in_one_exchange(size, device):
    ranks(size).run(_plain, device)


def _scaled(group, device):
    draw, choices = random.Random(7), grids(group)
    for case, format in enumerate([*FORMATS] * 2):
        whole = quantized(case, 300 if "128x" in format else 13, draw.choice([34, 418]), format, device)
        plain = whole = to_numpy(whole) if device == "cpu" and case % 4 == 0 else whole
        if FORMATS[format].has_byte_scales and case < len(FORMATS):
            whole = whole.with_scale_layout("tiled")
        found = _round_trip(draw, choices, whole, grain_of(format))
        assert (found.format, found.transposed, found.scale.dtype) == (format, False, plain.scale.dtype)
        np.testing.assert_array_equal(values(found.scale).ravel(), values(plain.scale).ravel())


@pytest.mark.parametrize("device", DEVICES)
def test_every_format_travels_with_its_scales(device):
    ranks(3).run(_scaled, device)


def _memory_of_parts(group):
    grid, whole = Grid(group.size(), 1, group=group), np.arange(48.0).reshape(8, 6).astype(ml_dtypes.bfloat16)
    matrix = Matrix.from_global(whole, grid, (8, 6))
    made = [whole, matrix.local, matrix.gather(), matrix.redistribute().local]
    assert not any(np.shares_memory(x, y) for index, x in enumerate(made) for y in made[:index])
    turned = Matrix.from_global(whole, grid, (2, 3)).redistribute(transpose=True)
    assert (turned.grid, turned.block) == (grid, (3, 2)) and turned.local.flags.c_contiguous
    backwards = np.zeros_like(matrix.local)[::-1]
    held = Matrix.from_local(backwards, grid, (8, 6), (8, 6))
    held.T.local[...] = matrix.T.local
    np.testing.assert_array_equal(held.gather(), whole)


@pytest.mark.parametrize("size", [1, 2])
def test_only_from_local_and_the_transpose_share_memory(size):
    ranks(size).run(_memory_of_parts)


def _peaks(group, device):
    square, line = Grid(2, 2, group=group), Grid(1, 4, group=group)
    matrix = Matrix.from_global(torch.zeros(480, 480, device=device), square, 8)
    moves = [(square, 7, True), (line, 5, False), (square, 8, True), (square, (3, 16), False), (square, 8, False)]
    peaks = [peak_bytes(device, lambda m=m: matrix.redistribute(*m[:2], transpose=m[2])) for m in moves]
    with tw.dist.trace() as events:
        matrix.redistribute(transpose=True)
    return [peak / matrix.local.nbytes for peak in peaks], events.bytes_sent / matrix.local.nbytes


@pytest.mark.parametrize("device", DEVICES)
def test_a_redistribution_takes_two_shares_and_sends_only_what_must_move(device):
    peaks, sent = zip(*ranks(4).run(_peaks, device), strict=True)
    for patternless, *others in peaks:
        assert all(1 <= peak <= 2.05 for peak in others)  # the messages and the result, with a few indices
        assert 1 <= patternless <= (2.05 + 1 / 8) * (242 / 240) ** 2  # and a band. Blocks of 7 give 242 x 242
    assert sent == (0, 1, 1, 0)


def _refusals(group):
    rank, grid, other = group.rank(), Grid(2, 2, group=group), Grid(2, 2, "col", group)
    whole, local = torch.zeros(8, 8), torch.zeros(4, 4)
    matrix, mx = Matrix.from_global(whole, grid, 2), quantized(0, 8, 128, "mxfp8")

    def own_scales(format):
        return refusal(Matrix.from_local, tw.quantize(torch.full((4, 16), rank + 1.0), format), grid, (8, 32), (4, 16))

    found = {
        "must seat the group's 4 ranks": refusal(Grid, 2, 3, group=group),
        "disagree on the grid": refusal(Grid, *((4, 1) if rank else (1, 4)), group=group),
        "Did you mean 'col'": refusal(Grid, 2, 2, "column", group),
        "on rank 2, local has shape (4, 5), but grid position (1, 0) owns (4, 4)": refusal(
            Matrix.from_local, torch.zeros(4, 4 + (rank == 2)), grid, (8, 8), 2
        ),
        "disagree on the matrix's grid": refusal(Matrix.from_local, local, other if rank else grid, (8, 8), 2),
        "disagree on the matrix's type": refusal(Matrix.from_local, local.half() if rank else local, grid, (8, 8), 2),
        "disagree on the matrix's shape": refusal(Matrix.from_global, whole[rank:], grid, 2),
        "disagree on the new layout": refusal(matrix.redistribute, block=rank + 1),
        "disagree on the call": refusal(matrix.gather if rank else matrix.redistribute),
        "on rank 1, a is a list": refusal(Matrix.from_global, [[1]] if rank == 1 else whole, grid, 2),
        "must have two axes": refusal(Matrix.from_global, whole[0], grid, 2),
        "block[1] is 0": refusal(Matrix.from_global, whole, grid, (2, 0)),
        "the source column is 2": refusal(Matrix.from_global, whole, grid, 2, (0, 2)),
        "must be a tw.dist.Grid": refusal(matrix.redistribute, (2, 2)),
        "is made by": refusal(Matrix, local, grid),
        "a needs a gradient": refusal(Matrix.from_global, torch.nn.Parameter(whole), grid, 2),
        "the matrix needs a gradient": refusal(Matrix.from_local(torch.nn.Parameter(local), grid, (8, 8), 2).gather),
        "multiple of (1, 32), such as (3, 64)": refusal(Matrix.from_global, mx, grid, (3, 48)),
        "multiple of (32, 1), such as (32, 32)": refusal(
            Matrix.from_global(mx, grid, (1, 32)).redistribute, block=(1, 32), transpose=True
        ),
        "the scales differ between ranks 0 and 1": own_scales("fp8-tensor"),
        "the scales of grid row 0 differ between ranks 0 and 1": own_scales("int8-row"),
        "the global scales differ between ranks 0 and 1": own_scales("nvfp4"),
    }
    assert torch.equal(matrix.gather(), whole)
    return found


def test_all_ranks_refuse_alike_and_can_go_on():
    first, *others = ranks(4).run(_refusals)
    assert others == [first] * 3
    assert {words: message for words, (_, message) in first.items() if words not in message} == {}


def _changed_scale(group, device):
    grid = Grid(1, 2, group=group)
    matrix = Matrix.from_global(quantized(0, 4, 8, "fp8-row", device), grid, 2)
    matrix.local.scale[1] *= 1 + group.rank()
    lone = tw.quantize(torch.full((4, 0 if group.rank() else 2), 448.0 * 3, device=device), "fp8-tensor")
    lone = Matrix.from_local(lone, grid, (4, 2), 2).gather()
    return matrix.gather().dequantize().isnan().all(1).tolist(), lone.scale.item()


@pytest.mark.parametrize("device", DEVICES)
def test_shared_scales_that_come_to_differ_give_nan_and_those_of_empty_parts_do_not_count(device):
    assert ranks(2).run(_changed_scale, device) == [([False, True, False, False], 3)] * 2
