"""GPUs, as data."""

from tilewright.hardware.description import DEFAULT_GPU, catalogue, describe, named
from tilewright.hardware.gpu import Gpu, Rates, Traits

__all__ = ["DEFAULT_GPU", "Gpu", "Rates", "Traits", "catalogue", "describe", "named"]
