"""The analytical model: work counts and a Gpu give a time, term by term, with no GPU present."""

from tilewright.model.ranking import Estimate, estimate, rank, shortlist, suggest, untuned

__all__ = ["Estimate", "estimate", "rank", "shortlist", "suggest", "untuned"]
