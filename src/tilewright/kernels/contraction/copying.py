"""A contraction that is a copy. It needs no product, only the permuting kernels."""

from tilewright.hardware import Traits
from tilewright.kernels.permute import permute
from tilewright.problem import Problem
from tilewright.problem.contraction import ContractionProduct
from tilewright.runtime.kernel import Kernel, Launch


def can_copy(traits: Traits) -> bool:
    """Those kernels are written in CUDA."""
    return bool(traits.capability)


def copy_launches(copy: ContractionProduct, dependent: bool) -> list[Launch]:
    return permute(copy.a_like_d, copy.d, dependent)


def copiers(problem: Problem) -> list[Kernel]:
    """What a library keeps beside a product's own kernels, for a call with the same Problem that is a copy."""
    if problem.kind != "contraction":
        return []
    product = ContractionProduct.laid_out(problem).with_factors_of_one()
    return [launch.kernel for launch in copy_launches(product, False)] if product.is_copy else []
