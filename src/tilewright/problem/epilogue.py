"""What follows the product in D = activation(alpha * A @ B + beta * C + bias)."""

from dataclasses import dataclass

from tilewright.errors import InvalidTypeError, InvalidValueError, unknown

ACTIVATIONS = ("relu", "gelu", "gelu_tanh", "silu")


@dataclass(frozen=True)
class Epilogue:
    """Which terms are present. As text it is its parts joined by "+", such as "bias+gelu", or "none"."""

    c: bool = False
    bias: bool = False
    activation: str | None = None

    def __post_init__(self) -> None:
        if self.activation is not None and self.activation not in ACTIVATIONS:
            raise unknown("activation", self.activation, ACTIVATIONS)

    @classmethod
    def parse(cls, text: "str | Epilogue | None") -> "Epilogue":
        if isinstance(text, Epilogue):
            return text
        if text is not None and not isinstance(text, str):
            raise InvalidTypeError(f"epilogue is {text!r}, but must be text such as 'bias+relu'.")
        parts = {part.strip() for part in (text or "").lower().split("+")} - {"", "none"}
        activations = sorted(parts - {"c", "bias"})
        for part in activations:
            if part not in ACTIVATIONS:
                raise unknown("epilogue part", part, ("c", "bias", *ACTIVATIONS))
        if len(activations) > 1:
            raise InvalidValueError(f"epilogue {text!r} has {len(activations)} activations, but may have only one.")
        return cls("c" in parts, "bias" in parts, activations[0] if activations else None)

    def __bool__(self) -> bool:
        return self.c or self.bias or self.activation is not None

    def __str__(self) -> str:
        parts = ("c" if self.c else None, "bias" if self.bias else None, self.activation)
        return "+".join(part for part in parts if part) or "none"
