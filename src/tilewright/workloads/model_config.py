"""The keys of a Hugging Face config, and how the caller runs the model."""

import reprlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tilewright.errors import WorkloadError
from tilewright.workloads import cells


class ModelConfig(NamedTuple):
    """A config's keys. A null value counts as missing."""

    values: Mapping[str, Any]
    notice: Callable[[str], None]
    tp: int = 1  # the GPUs that share each layer
    fused: bool = False  # layers that read the same input are one product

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

    def share(self, what: str, whole: int) -> int:
        """One GPU's part."""
        if whole % self.tp:
            raise WorkloadError(f"--tp is {self.tp}, but must divide {what}, which is {whole}.")
        return whole // self.tp
