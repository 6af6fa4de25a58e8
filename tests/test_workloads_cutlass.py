"""CUTLASS's list of problems."""

import json

import pytest

import tilewright as tw

ITEM = {"m": 24, "n": 2816, "k": 1152, "layout": "tnt", "dtype_a": "bf16", "dtype_b": "bf16", "dtype_d": "bf16"}


def read(tmp_path, **changes):
    (tmp_path / "list.json").write_text(json.dumps([ITEM | changes]))
    (problem,) = tw.read_workload(tmp_path / "list.json")
    return problem


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"beta": None, "batch_count": None}, tw.Problem(24, 2816, 1152)),
        ({}, tw.Problem(24, 2816, 1152)),
        ({"layout": "tnn"}, tw.Problem(2816, 24, 1152)),
        (
            {"layout": "nnn", "batch_count": 4, "beta": 1.0},
            tw.Problem(2816, 24, 1152, layout="nn", batch=4, epilogue="c"),
        ),
        ({"layout": "tnn", "alignment_a": 2}, tw.Problem(2816, 24, 1152, alignment=(16, 4, 16))),
        (
            {"dtype_a": "tf32", "dtype_b": "tf32", "dtype_d": "f32"},
            tw.Problem(24, 2816, 1152, dtype="fp32", precision="tf32"),
        ),
        ({"dtype_a": "e4m3", "dtype_b": "e4m3"}, tw.Problem(24, 2816, 1152, dtype="e4m3", precision="fast")),
        ({"dtype_a": "e4m3", "dtype_b": "e4m3", "use_fast_acc": False}, tw.Problem(24, 2816, 1152, dtype="e4m3")),
    ],
)
def test_an_item_is_read_in_our_view(tmp_path, changes, expected):
    assert read(tmp_path, **changes) == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"layout": "tn"}, "three of n and t"),
        ({"k": None}, "'k' is missing"),
        ({"operation": "conv2d"}, "unknown operation"),
        ({"beta": "one"}, "beta is 'one'"),
        ({"alignment_b": 3}, "alignment_b is 3"),
    ],
)
def test_a_bad_item_is_refused_with_its_place(tmp_path, changes, message):
    with pytest.raises(tw.WorkloadError, match=f"item 1: .*{message}"):
        read(tmp_path, **changes)
