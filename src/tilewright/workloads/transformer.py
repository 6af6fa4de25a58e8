"""The linear layers of a transformer, worked out from the keys of its Hugging Face config."""

import reprlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tilewright.errors import WorkloadError
from tilewright.problem import Problem
from tilewright.problem.arithmetic import ceil_div
from tilewright.problem.gemm import whole_number
from tilewright.workloads import cells

MAX_LAYERS = 10_000

# Each size under all its spellings, the usual one first.
HIDDEN = ("hidden_size", "n_embd", "d_model", "dim")
HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads")
LAYERS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
WIDTH = ("intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size", "hidden_dim")
EXPERTS = ("num_local_experts", "num_experts", "n_routed_experts")

# No key says whether the MLP has a gate, or how weights are stored: only model_type tells.
CONV1D = {"gpt2", "openai-gpt"}
UNGATED = CONV1D | {
    *("albert", "bert", "camembert", "deberta", "deberta-v2", "distilbert", "electra", "mpnet", "roberta", "vit"),
    *("bloom", "falcon", "gpt_bigcode", "gpt_neo", "gpt_neox", "gptj", "mpt", "nemotron", "opt", "phi", "starcoder2"),
    "xlm-roberta",
}


class ModelConfig(NamedTuple):
    """A config's keys. A null value counts as missing."""

    values: Mapping[str, Any]
    notice: Callable[[str], None]

    @property
    def model_type(self) -> str:
        return cells.word("model_type", self.values.get("model_type") or "")

    def find(self, *keys: str) -> str | None:
        return next((key for key in keys if self.values.get(key) is not None), None)

    def size(self, *keys: str, default: int | None = None) -> int:
        if key := self.find(*keys):
            return cells.size(key, self.values[key])
        if default is None:
            raise WorkloadError(f"{keys[0]} is missing, and a layer's size depends on it. Add it to the config.")
        return default

    def optional(self, *keys: str) -> int:
        """The size of a part that a model may lack, or 0."""
        return self.size(*(key for key in keys if self.values.get(key) not in (0, "0")), default=0)

    def listed(self, key: str) -> list[int]:
        values = self.values.get(key) or []
        if not isinstance(values, list) or not all(isinstance(value, int) for value in values):
            raise WorkloadError(f"{key} is {reprlib.repr(values)}, but must be a list of whole numbers.")
        return values


class Linear(NamedTuple):
    """`repeats` layers with n outputs and k inputs. Each token visits `chosen` of a layer's `experts` copies."""

    n: int
    k: int
    repeats: int
    layout: str = "nt"
    experts: int = 1
    chosen: int = 1

    def entry(self, tokens: int, dtype: str) -> tuple[Problem, int]:
        """The problem and its count in one pass, with tokens spread evenly over as many experts as they can reach."""
        visits = tokens * self.chosen
        busy = min(self.experts, visits)
        problem = Problem(ceil_div(visits, busy), self.n, self.k, dtype=dtype, layout=self.layout)
        return problem, whole_number("a layer's count", self.repeats * busy)


def linear_layers(config: ModelConfig) -> list[Linear]:
    if config.values.get("is_encoder_decoder"):
        raise WorkloadError("encoder-decoder models are not supported. List this one's shapes in a CSV file.")
    hidden, depth = config.size(*HIDDEN), _depth(config)
    sparse = _sparse_depth(config, depth)
    layers = _latent_attention(config, depth) if config.optional("kv_lora_rank") else _attention(config, depth)
    if sparse < depth:
        default = 4 * hidden if config.model_type in UNGATED else None
        width = config.optional("intermediate_size_mlp") or config.size(*WIDTH, default=default)
        layers += _mlp(config, width, depth - sparse)
    if sparse:
        layers += _mixture(config, sparse)
    if config.model_type in CONV1D:
        layers = [layer._replace(layout="nn") for layer in layers]
    if vocabulary := config.optional("vocab_size"):
        return [*layers, Linear(vocabulary, hidden, 1)]
    config.notice("vocab_size is missing, so the output head is left out.")
    return layers


def _depth(config: ModelConfig) -> int:
    key = config.find(*LAYERS)
    if key is None:
        config.notice(f"{LAYERS[0]} is missing, so the counts are those of one layer.")
        return 1
    depth = config.size(key)
    if depth > MAX_LAYERS:
        raise WorkloadError(f"{key} is {depth}, but may be at most {MAX_LAYERS}.")
    return depth


def _attention(config: ModelConfig, depth: int) -> list[Linear]:
    hidden, heads = config.size(*HIDDEN), config.size(*HEADS)
    if hidden % heads and not config.find("head_dim"):
        raise WorkloadError(f"the hidden size {hidden} is not a multiple of the {heads} heads. Add head_dim.")
    head = config.size("head_dim", default=hidden // heads)
    multi_query = config.values.get("multi_query") and not config.values.get("new_decoder_architecture")
    query, key = heads * head, head * (1 if multi_query else config.size("num_key_value_heads", "num_kv_heads", *HEADS))
    widths = [query + 2 * key] if config.model_type in CONV1D else [query, key, key]
    return [*(Linear(width, hidden, depth) for width in widths), Linear(hidden, query, depth)]


def _latent_attention(config: ModelConfig, depth: int) -> list[Linear]:
    hidden, heads = config.size(*HIDDEN), config.size(*HEADS)
    plain, rotary, value = map(config.size, ("qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"))
    query, q_rank, kv_rank = heads * (plain + rotary), config.optional("q_lora_rank"), config.size("kv_lora_rank")
    shapes = [(q_rank, hidden), (query, q_rank)] if q_rank else [(query, hidden)]
    shapes += [(kv_rank + rotary, hidden), (heads * (plain + value), kv_rank), (hidden, heads * value)]
    return [Linear(n, k, depth) for n, k in shapes]


def _mlp(config: ModelConfig, width: int, depth: int) -> list[Linear]:
    hidden, gated = config.size(*HIDDEN), config.model_type not in UNGATED
    # SiLU all but implies a gate. With any other activation, an unlisted model type could go either way.
    usual = config.values.get("hidden_act") in (None, "silu", "swish", "swiglu")
    if gated and not usual and not config.model_type.startswith("gemma"):
        config.notice(
            f"the MLP of model type {config.model_type!r} is assumed to have a gate. Only counts depend on it."
        )
    return [Linear(width, hidden, 2 * depth if gated else depth), Linear(hidden, width, depth)]


def _sparse_depth(config: ModelConfig, depth: int) -> int:
    """How many layers have experts in place of a dense MLP."""
    if config.optional(*EXPERTS) <= 1:
        if not config.find(*EXPERTS) and any(value and "expert" in key for key, value in config.values.items()):
            config.notice(f"mentions experts, but has none of {', '.join(EXPERTS)}, so it is read as a dense model.")
        return 0
    layers = set(range(config.optional("first_k_dense_replace"), depth)) - set(config.listed("mlp_only_layers"))
    if config.find("moe_layers"):
        return len(layers.intersection(config.listed("moe_layers")))
    if isinstance(config.values.get("moe_layer_freq"), list):
        return len(layers.intersection(index for index, used in enumerate(config.listed("moe_layer_freq")) if used))
    every = config.optional("moe_layer_freq") or 1
    step = config.optional("decoder_sparse_step", "interleave_moe_layer_step") or 1
    return sum(index % every == 0 and (index + 1) % step == 0 for index in layers)


def _mixture(config: ModelConfig, depth: int) -> list[Linear]:
    experts, chosen = config.optional(*EXPERTS), config.size("num_experts_per_tok", "experts_per_token")
    if chosen > experts:
        raise WorkloadError(f"num_experts_per_tok is {chosen}, but there are only {experts} experts.")
    width = config.optional("moe_intermediate_size") or config.size(*WIDTH)
    routed = [layer._replace(experts=experts, chosen=chosen) for layer in _mlp(config, width, depth)]
    # Llama 4 always has one shared expert, and no key for it.
    sharers = 1 if config.model_type.startswith("llama4") else config.optional("n_shared_experts", "num_shared_experts")
    shared = config.optional("shared_expert_intermediate_size", "shared_intermediate_size") or sharers * width
    return [Linear(experts, config.size(*HIDDEN), depth), *routed, *(_mlp(config, shared, depth) if shared else [])]
