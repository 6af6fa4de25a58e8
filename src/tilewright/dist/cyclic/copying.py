"""Copies between some rows and columns of a matrix and a dense one. The host never waits for a GPU here.

An axis whose places follow no stride is indexed by a list. Two lists are never used at once, since CUDA would expand
them to an index for each element.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import torch

from tilewright.dist.cyclic.indices import Comb, Integers, Picks
from tilewright.problem.arithmetic import ceil_div

_BANDS = 8  # of rows, where neither axis follows a stride. One at a time is copied twice


def take(matrix: Any, rows: Picks, cols: Picks) -> Any:
    """A view where one will do."""
    if (down := rows.as_slice) and (across := cols.as_slice):
        return matrix[down, across]
    dense = matrix.new_empty(rows.size, cols.size)
    if rows.combs and cols.combs:
        for spread, packed in _views(matrix, dense, rows, cols):
            packed.copy_(spread)
    elif rows.combs or cols.combs:
        for spread, listed, packed in _listed_views(matrix, dense, rows, cols):
            packed.copy_(spread[listed])
    else:
        for reach, listed_rows, listed_cols, packed in _bands(matrix, dense, rows, cols):
            packed.copy_(reach[listed_rows][:, listed_cols])
    return dense


def put(matrix: Any, rows: Picks, cols: Picks, dense: Any) -> None:
    if rows.combs and cols.combs:
        for spread, packed in _views(matrix, dense, rows, cols):
            spread.copy_(packed)
    elif rows.combs or cols.combs:
        for spread, listed, packed in _listed_views(matrix, dense, rows, cols):
            spread[listed] = packed
    else:
        for reach, listed_rows, listed_cols, packed in _bands(matrix, dense, rows, cols):
            band = reach[listed_rows]
            band[:, listed_cols] = packed
            reach[listed_rows] = band


def _views(matrix: Any, dense: Any, rows: Picks, cols: Picks) -> Iterator[tuple[Any, Any]]:
    for (row, dense_row), (col, dense_col) in itertools.product(_with_dense(rows), _with_dense(cols)):
        yield _combed(matrix, row, col), _combed(dense, dense_row, dense_col)


def _listed_views(matrix: Any, dense: Any, rows: Picks, cols: Picks) -> Iterator[tuple[Any, Any, Any]]:
    """With the listed axis first, and whole."""
    if rows.combs:
        matrix, dense, rows, cols = matrix.T, dense.T, cols, rows
    listed = _uploaded(rows.places(), matrix.device)
    for col, dense_col in _with_dense(cols):
        spread, packed = (_combed(x, Comb(0, 1, len(x), 0), comb)[0] for x, comb in ((matrix, col), (dense, dense_col)))
        yield spread, listed, packed


def _bands(matrix: Any, dense: Any, rows: Picks, cols: Picks) -> Iterator[tuple[Any, Any, Any, Any]]:
    places, height = cols.places(), ceil_div(rows.size, _BANDS)
    reach, across = matrix[:, places[0] : places[-1] + 1], _uploaded(places - places[0], matrix.device)
    for down, packed in zip(_uploaded(rows.places(), matrix.device).split(height), dense.split(height), strict=True):
        yield reach, down, across, packed


def _with_dense(picks: Picks) -> Iterator[tuple[Comb, Comb]]:
    start = 0
    for comb in picks.combs:
        yield comb, Comb(start, comb.teeth, comb.length, comb.length)
        start += comb.teeth * comb.length


def _combed(matrix: Any, row: Comb, col: Comb) -> Any:
    down, across = matrix.stride()
    return matrix.as_strided(
        (row.teeth, row.length, col.teeth, col.length),
        (row.pitch * down, down, col.pitch * across, across),
        matrix.storage_offset() + row.start * down + col.start * across,
    )


def _uploaded(places: Integers, device: Any) -> Any:
    index = torch.from_numpy(places)
    return index if device.type == "cpu" else index.pin_memory().to(device, non_blocking=True)
