"""The analytical model: work counts and a Gpu give a time, term by term, with no GPU present."""

from tilewright.kernels.cutlass.config import CutlassConfig
from tilewright.kernels.triton.config import TritonConfig
from tilewright.model.advice import Hint, hints
from tilewright.model.answer import Estimate
from tilewright.model.ranking import estimate, rank, shortlist, suggest, untuned

__all__ = [
    "CutlassConfig",
    "Estimate",
    "Hint",
    "TritonConfig",
    "estimate",
    "hints",
    "rank",
    "shortlist",
    "suggest",
    "untuned",
]
