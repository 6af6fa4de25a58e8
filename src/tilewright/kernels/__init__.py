"""Kernel families, one to a folder, and the lowering of a product to a Recipe of their launches."""

from tilewright.kernels.hopper.config import HopperConfig as Config
from tilewright.kernels.recipe import Recipe, lower

__all__ = ["Config", "Recipe", "lower"]
