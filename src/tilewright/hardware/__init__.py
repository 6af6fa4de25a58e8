"""GPUs, as data."""

from tilewright.hardware.gpu import DEFAULT_GPU, Gpu, Traits, catalogue, named

__all__ = ["DEFAULT_GPU", "Gpu", "Traits", "catalogue", "named"]
