"""Hugging Face configs. The expected layers are worked out by hand, as {(m, n, k): count}."""

import json
from pathlib import Path

import numpy as np
import pytest

from tilewright import Problem, TilewrightError, TilewrightWarning, WorkloadError
from tilewright.cli import main, options
from tilewright.problem import Span
from tilewright.workloads import read_workload

pytestmark = pytest.mark.filterwarnings("error::tilewright.TilewrightWarning")

DENSE = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 200,
    "num_attention_heads": 4,
    "num_hidden_layers": 6,
    "vocab_size": 1000,
    "torch_dtype": "bfloat16",
}
LATENT = {"q_lora_rank": 40, "kv_lora_rank": 16, "qk_nope_head_dim": 8, "qk_rope_head_dim": 4, "v_head_dim": 6}
MIXTURE = DENSE | {"num_experts": 10, "num_experts_per_tok": 2, "moe_intermediate_size": 24}


@pytest.fixture
def read(tmp_path):
    def read(config, tokens=20, **options):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return read_workload(tmp_path, tokens=tokens, **options)

    return read


def layers(workload):
    return {(problem.m, problem.n, problem.k): count for problem, count in workload.counts.items()}


def test_example_has_the_weights_of_llama_3_8b():
    workload = read_workload(Path(__file__).parents[1] / "examples" / "llama-3-8b.json", tokens=1)
    embedding, norms = 128256 * 4096, 65 * 4096
    assert sum(n * k * count for (_, n, k), count in layers(workload).items()) + embedding + norms == 8_030_261_248
    assert {(problem.dtype, problem.layout) for problem in workload} == {("bf16", "nt")}


def test_grouped_queries_with_their_own_head_size(read):
    assert layers(read(DENSE | {"num_key_value_heads": 1, "head_dim": 32})) == {
        (20, 128, 64): 6,
        (20, 32, 64): 12,
        (20, 64, 128): 6,
        (20, 200, 64): 12,
        (20, 64, 200): 6,
        (20, 1000, 64): 1,
    }


def test_null_counts_as_missing(read):
    assert read(DENSE | {"num_key_value_heads": None, "head_dim": None, "num_experts": None}) == read(DENSE)


def test_bert_has_no_gate(read):
    expected = {(20, 64, 64): 24, (20, 200, 64): 6, (20, 64, 200): 6, (20, 1000, 64): 1}
    assert layers(read(DENSE | {"model_type": "bert", "hidden_act": "gelu"})) == expected


def test_gpt2_fuses_qkv_and_stores_weights_untransposed(read):
    config = {"model_type": "gpt2", "n_embd": 64, "n_head": 4, "n_layer": 3, "n_inner": None, "vocab_size": 1000}
    assert [(p.n, p.k, p.layout, count) for p, count in read(config, dtype="fp16").counts.items()] == [
        (192, 64, "nn", 3),
        (64, 64, "nn", 3),
        (256, 64, "nn", 3),
        (64, 256, "nn", 3),
        (1000, 64, "nt", 1),
    ]


@pytest.mark.parametrize(("q_rank", "query"), [(40, [(20, 40, 64), (20, 48, 40)]), (None, [(20, 48, 64)])])
def test_latent_attention(read, q_rank, query):
    latent = LATENT | {"q_lora_rank": q_rank}
    attention = dict.fromkeys([*query, (20, 20, 64), (20, 56, 16), (20, 64, 24)], 6)
    assert layers(read(DENSE | latent)) == attention | {(20, 200, 64): 12, (20, 64, 200): 6, (20, 1000, 64): 1}


def test_experts_with_shared_experts_and_dense_layers(read):
    assert layers(read(MIXTURE | {"first_k_dense_replace": 1, "n_shared_experts": 2})) == {
        (20, 64, 64): 24,
        (20, 200, 64): 2,
        (20, 64, 200): 1,
        (20, 10, 64): 5,
        (4, 24, 64): 100,
        (4, 64, 24): 50,
        (20, 48, 64): 10,
        (20, 64, 48): 5,
        (20, 1000, 64): 1,
    }


@pytest.mark.parametrize(("tokens", "m", "busy"), [(1, 1, 2), (5, 1, 10), (12, 3, 10)])
def test_few_tokens_reach_few_experts(read, tokens, m, busy):
    assert layers(read(MIXTURE, tokens))[m, 64, 24] == 6 * busy


@pytest.mark.parametrize(
    ("keys", "sparse"),
    [
        ({}, 6),
        ({"mlp_only_layers": [0, 5]}, 4),
        ({"decoder_sparse_step": 4}, 1),
        ({"moe_layer_freq": 4}, 2),
        ({"moe_layer_freq": [0, 1, 1, 0, 1, 0]}, 3),
        ({"moe_layers": [1, 3]}, 2),
    ],
)
def test_which_layers_have_experts(read, keys, sparse):
    found = layers(read(MIXTURE | keys))
    assert (found[20, 10, 64], found.get((20, 64, 200), 0)) == (sparse, 6 - sparse)


def test_llama_4_widths(read):
    keys = {"num_local_experts": 10, "num_experts_per_tok": 1, "interleave_moe_layer_step": 2}
    found = layers(read(DENSE | keys | {"model_type": "llama4_text", "intermediate_size_mlp": 300}))
    assert (found[20, 64, 300], found[2, 64, 200], found[20, 64, 200]) == (3, 30, 3)


def test_text_config_inherits_the_type_but_not_sizes(read):
    config = {"dtype": "float16", "head_dim": 8, "text_config": DENSE | {"torch_dtype": None}}
    with pytest.warns(TilewrightWarning, match="only the text model"):
        workload = read(config)
    assert workload == read(DENSE, dtype="fp16")


@pytest.mark.parametrize(
    ("keys", "notice"),
    [
        ({"torch_dtype": None}, "no type, so bf16 is assumed.*--dtype"),
        ({"torch_dtype": "float32"}, "float32.* bf16 is assumed.*--dtype"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config is not applied.* bf16"),
        ({"hybrid_override_pattern": "M-M*"}, "hybrid model"),
        ({"layer_types": ["full_attention", "conv"]}, "hybrid model"),
        ({"model_type": "novel", "hidden_act": "gelu"}, "assumed to have a gate"),
        ({"moe_num_experts": 8}, "read as a dense model"),
    ],
)
def test_assumptions_are_noticed(read, keys, notice):
    with pytest.warns(TilewrightWarning, match=notice):
        workload = read(DENSE | keys)
    assert workload == read(DENSE)


def test_missing_depth_and_vocabulary_are_noticed(read):
    with pytest.warns(TilewrightWarning, match="num_hidden_layers is missing|vocab_size is missing") as caught:
        found = layers(read(DENSE | {"num_hidden_layers": None, "vocab_size": None}))
    assert len(caught) == 2
    assert found == {(20, 64, 64): 4, (20, 200, 64): 2, (20, 64, 200): 1}


def test_dtype_overrides_the_config(read):
    assert {problem.dtype for problem in read(DENSE | {"torch_dtype": "float16"}, dtype="fp32")} == {"fp32"}


@pytest.mark.parametrize("tokens", ["1,16, 512", [1, 16, 512], np.array([1, 16, 512])])
def test_several_token_counts(read, tokens):
    assert read(DENSE, tokens) == read(DENSE, 1) + read(DENSE, "16") + read(DENSE, np.int64(512))


@pytest.mark.parametrize("tokens", [None, 0, -1, 1.5, True, [], [1, 0], "", "1,,2", "4,096", "8:1", "many", 1 << 50])
def test_bad_tokens(read, tokens):
    with pytest.raises(TilewrightError, match="--tokens"):
        read(DENSE, tokens)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"intermediate_size": [8, 8]}, r"intermediate_size is \[8, 8\]"),
        ({"num_attention_heads": 5}, "the hidden size 64 is not a multiple of the 5 heads"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers is 1000000000, but may be at most"),
        ({"num_experts": 4, "num_experts_per_tok": 5}, "num_experts_per_tok is 5, but there are only 4"),
        ({"is_encoder_decoder": True}, "of encoder-decoder models, only"),
    ],
)
def test_refusals(read, keys, message):
    with pytest.raises(WorkloadError, match=rf"config\.json: {message}"):
        read(DENSE | keys)


@pytest.mark.parametrize(("groups", "key"), [(8, 16), (4, 8), (2, 8)])
def test_tensor_parallelism_keeps_at_least_one_key_value_head(read, groups, key):
    config = DENSE | {"num_attention_heads": 12, "num_key_value_heads": groups, "head_dim": 8}
    attention = {(20, 24, 64): 6, (20, key, 64): 12, (20, 64, 24): 6}
    assert layers(read(config, tp=4)) == attention | {(20, 50, 64): 12, (20, 64, 50): 6, (20, 250, 64): 1}


def test_fused(read):
    expected = {(20, 96, 64): 6, (20, 64, 64): 6, (20, 400, 64): 6, (20, 64, 200): 6, (20, 1000, 64): 1}
    config = DENSE | {"num_key_value_heads": 1}
    assert layers(read(config, fused=True)) == layers(read(config | {"model_type": "phi3"})) == expected


def test_low_rank_inputs_and_routers_are_not_split(read):
    attention = dict.fromkeys([(20, 60, 64), (20, 24, 40), (20, 28, 16), (20, 64, 12)], 6)
    others = {(20, 10, 64): 6, (4, 24, 64): 60, (4, 64, 12): 60, (20, 500, 64): 1}
    assert layers(read(MIXTURE | LATENT, tp=2, fused=True)) == attention | others


@pytest.mark.parametrize(("tp", "message"), [(3, "must divide the number of heads, which is 4"), (0, "--tp is 0")])
def test_bad_tp(read, tp, message):
    with pytest.raises(TilewrightError, match=message):
        read(DENSE, tp=tp)


@pytest.mark.parametrize(
    ("model_type", "gradients"),
    [("llama", [(20, 64, 200, "nn"), (200, 64, 20, "tn")]), ("gpt2", [(20, 64, 200, "nt"), (64, 200, 20, "tn")])],
)
def test_training_adds_two_gradients_to_each_layer(read, model_type, gradients):
    forward, both = (read(DENSE | {"model_type": model_type}, training=training) for training in (False, True))
    assert {(p.m, p.n, p.k, p.layout) for p in both} >= {*gradients}
    assert sum(p.flops * n for p, n in both.counts.items()) == 3 * sum(p.flops * n for p, n in forward.counts.items())


def test_an_fp8_checkpoint(read):
    config = MIXTURE | {"quantization_config": {"quant_method": "fp8"}, "torch_dtype": "float16"}
    with pytest.warns(TilewrightWarning, match="e4m3, without their scales.*--dtype fp16"):
        workload = read(config)
    assert {p.n for p in workload if p.dtype != "e4m3"} == {10, 1000} and {p.out_dtype for p in workload} == {"fp16"}
    with pytest.warns(TilewrightWarning, match="not applied"):
        assert read(config, dtype="bf16") == read(MIXTURE)


def test_an_encoder_and_a_decoder(read):
    sizes = {"d_model": 64, "d_ff": 200, "d_kv": 8, "num_heads": 4, "num_layers": 3, "num_decoder_layers": 2}
    config = sizes | {"is_encoder_decoder": True, "feed_forward_proj": "gated-gelu", "vocab_size": 1000}
    with pytest.warns(TilewrightWarning, match="both read with all the tokens"):
        found = layers(read(config, dtype="bf16"))
    assert found == {(20, 32, 64): 21, (20, 64, 32): 7, (20, 200, 64): 10, (20, 64, 200): 5, (20, 1000, 64): 1}


@pytest.mark.parametrize("tokens", ["3:9,100", ["3:9", 100], [range(3, 10), 100]])
def test_a_range_gives_spans_and_their_samples(read, tokens):
    workload = read(DENSE, tokens)
    assert workload.counts == read(DENSE, "3,4,8,9,100").counts
    assert set(workload.spans) == {Span(problem, "m", 3) for problem in read(DENSE, 9)}


def test_a_range_with_steps_is_a_list(read):
    assert read(DENSE, range(4, 13, 4)) == read(DENSE, "4,8,12")


def test_spans_of_experts_and_of_gradients(read):
    workload = read(MIXTURE, range(16, 41), training=True)
    expert, router = Problem(40, 24, 64), Problem(10, 64, 40, layout="tn")
    assert {Span(expert, "m", 1), Span(router, "k", 16)} <= set(workload.spans)
    # Forty tokens that choose two experts each can fill two experts, or give a row to all ten.
    assert (workload.counts[expert], workload.counts[Problem(1, 24, 64)]) == (12 * 2, 12 * 10)


def test_the_command_takes_the_options_and_keeps_spans(read, tmp_path, capsys):
    expected = read(DENSE, "1:4", tp=2, training=True, fused=True)
    with pytest.raises(SystemExit):
        main(["problems", str(tmp_path), "--tokens", "1:4", "--tp", "2", "--training", "--fused", "--json"])
    assert json.loads(capsys.readouterr().out) == expected.to_dicts()
    spans = options.read([str(tmp_path)], "1:4", None, None, True).spans
    assert len(spans) == 4 and all(span.problem.batch_invariant for span in spans)
