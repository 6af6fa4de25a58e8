"""Typed shapes, objects, options, and files that cannot be read at all."""

import doctest
import json
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tilewright import Problem, TilewrightError, TilewrightWarning, Workload, WorkloadError
from tilewright.problem import Span
from tilewright.workloads import read_workload, sources

pytestmark = pytest.mark.filterwarnings("error::tilewright.TilewrightWarning")


def test_docstring_example():
    result = doctest.testmod(sources)
    assert result.attempted and not result.failed


@pytest.mark.parametrize("text", ["1x2x3", "1X2X3", "1\N{MULTIPLICATION SIGN}2\N{MULTIPLICATION SIGN}3", " 1 x 2 x 3 "])
def test_typed_shape(text):
    assert list(read_workload(text)) == [Problem(1, 2, 3)]


@pytest.mark.parametrize(
    "text", ["-1x2x3", "4x4", "1x2x3x4", "0x2x3", "1.5x2x3", "4kx4kx4k", "MxNxK", "4,4,4", "4*4*4", "4096", "1x2x", ""]
)
def test_near_miss_is_refused_as_a_shape(text):
    with pytest.raises(WorkloadError, match=r"^shape "):
        read_workload(text)


def test_a_range_in_a_shape():
    workload = read_workload("3:9x2x5", Workload(read_workload("6x7x1:2")), "4:4x1x1")
    assert workload.spans == (Span(Problem(9, 2, 5), "m", 3), Span(Problem(6, 7, 2), "k", 1))
    assert [(p.m, p.k) for p in workload] == [(3, 5), (4, 5), (8, 5), (9, 5), (6, 1), (6, 2), (4, 1)]


@pytest.mark.parametrize("text", ["9:3x2x5", "0:3x2x5", "1x2:4x5", "1:2x2x1:2", "1:2:4x2x5", ":4x2x5"])
def test_bad_ranges(text):
    with pytest.raises(WorkloadError, match=r"^shape "):
        read_workload(text)


def test_file_named_like_a_shape_wins(tmp_path, monkeypatch):
    (tmp_path / "1x2x3").write_text("m,n,k\n7,8,9\n")
    monkeypatch.chdir(tmp_path)
    assert list(read_workload("1x2x3")) == [Problem(7, 8, 9)]


def test_sources_add_up_in_order(tmp_path):
    path = tmp_path / "shapes"
    path.write_text("m,n,k,count\n4,5,6,2\n1,2,3,10\n")
    small = Problem(1, 2, 3)
    workload = read_workload("1x2x3", [path, small], Workload([(small, 100)]), str(path))
    assert list(workload.counts.items()) == [(small, 122), (Problem(4, 5, 6), 4)]


def test_options_fill_in_only_what_is_not_said(tmp_path):
    path = tmp_path / "shapes.csv"
    path.write_text("m,n,k,dtype,layout\n1,2,3,,tt\n1,2,3,fp32,\n")
    assert list(read_workload(path, "1x2x3", dtype=np.float16, layout="NN")) == [
        Problem(1, 2, 3, dtype="fp16", layout="tt"),
        Problem(1, 2, 3, dtype="fp32", layout="nn"),
        Problem(1, 2, 3, dtype="fp16", layout="nn"),
    ]


def test_option_that_changes_nothing_is_noticed_at_the_call():
    with pytest.warns(TilewrightWarning, match="--dtype fp16: changes nothing") as caught:
        assert list(read_workload(Problem(1, 2, 3), dtype="half")) == [Problem(1, 2, 3)]
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((), {}, "no problems were given"),
        ((Workload(),), {}, "no problems were given"),
        ((Problem(0, 2, 3),), {}, "m is 0, which leaves nothing to tune"),
        (((1, 2, 3),), {}, "source is 1, but must be a path"),
        (("1x2x3",), {"tokens": 16}, "--tokens applies only to a model"),
        (("1x2x3",), {"tp": 2}, "--tp applies only to a model"),
        (("1x2x3",), {"training": True}, "--training applies only to a model"),
        (("1x2x3",), {"fused": "no"}, "fused is 'no', but must be True or False"),
        (("1x2x3",), {"dtype": "bf17"}, "unknown type 'bf17'"),
        (("1x2x3",), {"layout": "rc"}, "unknown layout 'rc'"),
        (("1x2x3.csv",), {}, "1x2x3.csv: cannot be read: no such file"),
        (("a\0b",), {}, "cannot be read"),
        (("a" * 5000,), {}, "cannot be read"),
    ],
)
def test_bad_arguments(arguments, options, message):
    with pytest.raises(TilewrightError, match=message):
        read_workload(*arguments, **options)


def test_folder_needs_a_config(tmp_path):
    with pytest.raises(WorkloadError, match=r"folder with no config\.json"):
        read_workload(tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf \r\n", "empty"),
        (b"PK\3\4\0\0", "binary file"),
        (b"1,2,3\n", "starts with '1,2,3'.*header with the columns m, n and k"),
        (b'{"name": "x"}', "not in a known format"),
        (b"// exported\n[{}]", "line 1: invalid JSON.*a comment"),
        (b"[]", "lists no problems"),
        (b'[\n{"m": 1,}]', "line 2: invalid JSON"),
        (b"[" * 200_000, "nested far too deeply"),
        (b'[{"m": ' + b"9" * 5000 + b"}]", "thousands of digits"),
        (b'[{"m": 1, "m": 2, "n": 1, "k": 1}]', "'m' has two values"),
        (b'[{"m": 1, "n": 2, "k": 3}, [1, 2, 3]]', "item 2: .* must be an object"),
        (b'[{"m": true, "n": 2, "k": 3}]', "item 1: m is True"),
        (b'[{"m": 1, "n": 2}]', "key 'k' is missing"),
        (b'[{"m": 1, "n": 2, "k": 3, "dtype": ["fp16"]}]', "must be a name"),
        (b'[{"m": 1, "n": 2, "k": 3, "batch_count": 4}]', "looks like 'batch'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(tmp_path, content, message):
    path = tmp_path / "input"
    path.write_bytes(content)
    with pytest.raises(WorkloadError, match=message) as caught:
        read_workload(path)
    assert str(caught.value).startswith(str(path))


def test_json_reads_back_equal(tmp_path):
    full = Problem(
        5, 64, 32, dtype="e4m3", b_dtype="e5m2", out_dtype="fp32", layout="tn", batch=3, epilogue="c+bias+gelu"
    )
    exact = Problem(8, 64, 64, dtype="fp32", alignment=(4, 16, 8), precision="tf32", batch_invariant=True)
    workload = Workload([(full, 7), exact, Problem(1, 1, 1)])
    path = tmp_path / "named.csv"
    path.write_text(json.dumps(workload.to_dicts(), indent=2))
    assert read_workload(path) == workload


def test_unknown_json_keys_are_noticed(tmp_path):
    path = tmp_path / "shapes.json"
    path.write_text('[{"M": 1, "N": 2.0, "K": "3", "notes": "sizes are, m, n, k, in order"}]')
    with pytest.warns(TilewrightWarning, match="ignored the unknown key 'notes'"):
        assert list(read_workload(path)) == [Problem(1, 2, 3)]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.integers(0, 8) | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=4,
)
ROW = Problem(8, 8, 8).to_dict() | {"count": 1}
CONFIG = {
    **dict.fromkeys(("hidden_size", "intermediate_size", "vocab_size", "num_attention_heads", "num_experts"), 8),
    **dict.fromkeys(("num_hidden_layers", "num_experts_per_tok"), 2),
    **dict.fromkeys(("model_type", "dtype", "head_dim", "kv_lora_rank", "text_config", "hidden_act", "layer_types")),
    **dict.fromkeys(("moe_layer_freq", "moe_layers", "mlp_only_layers", "decoder_sparse_step", "n_shared_experts")),
    **dict.fromkeys(("is_encoder_decoder", "d_ff", "decoder_layers", "feed_forward_proj", "quantization_config")),
}
MODEL_OPTIONS = {"tokens": "1:2,4", "tp": 2, "training": True}
CUTLASS = {"m": 8, "n": 8, "k": 8, "layout": "tnn", "dtype_a": "f16", "dtype_b": "f16", "dtype_d": "f16", "beta": 1}
CUTLASS |= dict.fromkeys(("dtype_c", "dtype_acc", "alignment_a", "batch_count", "operation", "use_fast_acc"))
FILES = st.one_of(
    st.binary(),
    st.binary().map(lambda rest: b"\x1f\x8b\x08" + rest),
    st.dictionaries(st.sampled_from(list(CUTLASS)), VALUES, max_size=2).map(
        lambda odd: json.dumps([CUTLASS | odd]).encode()
    ),
    st.text('0123456789,,,;."\n\r\t #e-\0').map(lambda body: f"m,n,k,alignment\n{body}".encode()),
    st.dictionaries(st.sampled_from(list(ROW)), VALUES, max_size=2).map(lambda odd: json.dumps([ROW | odd]).encode()),
    st.dictionaries(st.sampled_from(list(CONFIG)), VALUES, max_size=2).map(
        lambda odd: json.dumps(CONFIG | odd).encode()
    ),
)


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(FILES)
def test_any_file_gives_problems_or_a_refusal_that_names_it(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "fuzzed"
    path.write_bytes(content)
    try:
        with warnings.catch_warnings(action="ignore"):
            workload = read_workload(path, **MODEL_OPTIONS if b"hidden_size" in content else {})
    except WorkloadError as error:
        assert str(error).startswith(str(path))
    else:
        assert workload and not any(problem.empty for problem in workload)
