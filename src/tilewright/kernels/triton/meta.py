"""Reads a kernel's own meta-parameters as a TritonConfig."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

from tilewright.errors import InvalidTypeError, InvalidValueError, unknown
from tilewright.kernels.triton.config import TritonConfig

FIELDS = tuple(field.name for field in fields(TritonConfig))
_SPELLINGS = {
    **{f"block_{x}": f"block{x} blocksize{x} {x}block {x}blocksize tile{x} tilesize{x} b{x} blk{x}" for x in "mnk"},
    "num_warps": "numwarps",
    "num_stages": "numstages",
    "group_m": "groupm groupsizem groupsize",
    "split_k": "splitk numsplitk ksplit numksplit",
    "persistent": "persistent ispersistent",
    "tma": "tma usetma",
}
_USUAL = {spelling: field for field, spellings in _SPELLINGS.items() for spelling in spellings.split()}


def keys(names: Any) -> dict[str, str]:
    """From the kernel's keys to our fields. `names` may pair them either way round."""
    if names is None:
        return {}
    if not isinstance(names, Mapping) or not all(isinstance(word, str) for pair in names.items() for word in pair):
        raise InvalidTypeError(f"names is {names!r}, but must be a dict such as {{'ROWS': 'block_m'}}.")
    pairs = [(key, field) if field in FIELDS else (field, key) for key, field in names.items()]
    for (_, field), given in zip(pairs, names.values(), strict=True):
        if field not in FIELDS:
            raise unknown("field in names", given, FIELDS)
    return dict(pairs)


def fields_among(parameters: Iterable[str], keys: Mapping[str, str]) -> dict[str, str]:
    """From each of our fields that a kernel has to its key. Keys that say nothing about the tiling are passed over."""
    found: dict[str, str] = {}
    for key in (parameters := list(parameters)):
        usual = _USUAL.get(key.replace("_", "").lower())
        if field := keys.get(key) or (usual not in keys.values() and usual):
            if field in found:
                raise InvalidValueError(f"{found[field]} and {key} both look like {field}. Say which is, in names=.")
            found[field] = key
    if missing := [field for field in (*FIELDS[:3], *keys.values()) if field not in found]:
        raise InvalidValueError(
            f"no key stands for {missing[0]} among {', '.join(parameters)}. "
            f"Say which does, as in names={{'ITS_KEY': '{missing[0]}'}}."
        )
    return found


def config_of(meta: Mapping[str, Any], keys: Mapping[str, str]) -> TritonConfig:
    values = {field: getattr(meta[key], "value", meta[key]) for field, key in fields_among(meta, keys).items()}
    return TritonConfig(**values)
