"""The operator's arguments. Exported programs store calls to it, so new ones may only be appended, with defaults."""

from typing import Any, NamedTuple

from tilewright.ops.request import Options

SCHEMA = (
    "(Tensor a, Tensor b, Tensor? c, Tensor? bias, Tensor? alpha_tensor, Tensor? beta_tensor, Scalar alpha, "
    "Scalar? beta, str? activation, ScalarType? out_dtype, str? precision, bool batch_invariant, str? config, "
    "bool yields) -> Tensor"
)
TENSORS = 6  # the arguments that may be tensors come first


class Inputs(NamedTuple):
    a: Any
    b: Any
    c: Any = None
    bias: Any = None
    alpha_tensor: Any = None  # takes the place of alpha
    beta_tensor: Any = None
    alpha: Any = 1
    beta: Any = None
    activation: str | None = None
    out_dtype: Any = None
    precision: str | None = None
    batch_invariant: bool = False
    config: str | None = None
    yields: bool = False  # to torch's own product, where the library in use measured that as faster

    @property
    def tensors(self) -> dict[str, Any]:
        named = zip(("a", "b", "c", "bias", "alpha", "beta"), self, strict=False)
        return {name: tensor for name, tensor in named if tensor is not None}

    @property
    def scalars(self) -> tuple[Any, Any]:
        """alpha and beta, each in the form that was given."""
        alpha, beta = self.alpha_tensor, self.beta_tensor
        return self.alpha if alpha is None else alpha, self.beta if beta is None else beta

    @property
    def options(self) -> Options:
        return Options(self.activation, self.out_dtype, self.precision, self.batch_invariant, self.config)
