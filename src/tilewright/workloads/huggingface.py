"""A Hugging Face config.json, with the caller's token counts as m."""

from collections.abc import Iterator
from functools import partial
from itertools import product

from tilewright.errors import WorkloadError
from tilewright.problem import Problem, Span, dtypes
from tilewright.workloads import cells
from tilewright.workloads.document import Document
from tilewright.workloads.model_config import ModelConfig
from tilewright.workloads.reading import Reading, located
from tilewright.workloads.transformer import HIDDEN, linear_layers

_HYBRID_PREFIXES = ("hybrid_", "linear_", "mamba_", "ssm_", "layers_block_type", "attn_layer_")
_ATTENTION_LAYERS = ("attention", "full_attention", "sliding_attention", "chunked_attention")


def recognises(document: Document) -> bool:
    content = document.json
    return isinstance(content, dict) and any(key in content for key in ("model_type", "text_config", *HIDDEN))


def read(document: Document, reading: Reading) -> Iterator[tuple[Problem, int] | Span]:
    with located(document.name):
        tokens = reading.take("tokens")
        if tokens is None:
            raise WorkloadError(
                "a model config does not say how many tokens pass through the model at once. "
                "Add --tokens, such as --tokens 1,16,512 (in Python, tokens=[1, 16, 512])."
            )
        config = _text_model(document, reading)._replace(tp=reading.take("tp") or 1, fused=bool(reading.take("fused")))
        chosen, training = reading.take("dtype"), bool(reading.take("training"))
        dtype = chosen or _dtype(config)
        layers = linear_layers(config)
        fp8 = _runs_in_fp8(config, dtype, allowed=not chosen and not training)
        _notice_hybrids(config)
        for each, layer in product(tokens, layers):
            types = ("e4m3", dtype) if fp8 and layer.quantizable else (dtype, None)
            yield from layer.entries(each, *types, training)


def _text_model(document: Document, reading: Reading) -> ModelConfig:
    notice = partial(reading.notice, document.name)
    outer, text = document.json, document.json.get("text_config")
    if not isinstance(text, dict):
        return ModelConfig(outer, notice)
    notice("only the text model, under text_config, is read.")
    # Sizes at the top level may belong to another part of the model, so only these are inherited.
    inherited = {key: outer[key] for key in ("model_type", "vocab_size", "quantization_config") if key in outer}
    inherited["torch_dtype"] = outer.get("dtype") or outer.get("torch_dtype")
    return ModelConfig(inherited | {key: value for key, value in text.items() if value is not None}, notice)


def _dtype(config: ModelConfig) -> str:
    key = config.find("dtype", "torch_dtype")
    if key is None:
        config.notice("gives no type, so bf16 is assumed. Choose another with --dtype.")
        return "bf16"
    dtype = dtypes.canonical(cells.word(key, config.values[key]))
    if dtype in ("bf16", "fp16"):
        return dtype
    config.notice(
        f"{key} is {config.values[key]}, which describes the checkpoint and not how it is run, so bf16 is assumed. "
        "Choose another with --dtype."
    )
    return "bf16"


def _runs_in_fp8(config: ModelConfig, dtype: str, allowed: bool) -> bool:
    if not (quantization := config.values.get("quantization_config")):
        return False
    if allowed and isinstance(quantization, dict) and quantization.get("quant_method") in ("fp8", "fbgemm_fp8"):
        config.notice(
            "quantization_config is FP8, so all layers but the routers and the head are read as e4m3, without their "
            f"scales. For the 16-bit model, add --dtype {dtype}."
        )
        return True
    config.notice(f"quantization_config is not applied: every layer is read as {dtype}.")
    return False


def _notice_hybrids(config: ModelConfig) -> None:
    hybrid = [key for key, value in config.values.items() if value and key.startswith(_HYBRID_PREFIXES)]
    kinds = config.values.get("layer_types")
    if isinstance(kinds, list) and any(kind not in _ATTENTION_LAYERS for kind in kinds):
        hybrid.append("layer_types")
    if hybrid:
        config.notice(
            f"{hybrid[0]} marks a hybrid model, but every layer is read as attention and an MLP. "
            "The counts are off and the other layers' shapes are missing: add those in a CSV file."
        )
