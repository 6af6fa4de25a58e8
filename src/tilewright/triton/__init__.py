"""Adapters that let the model choose what `triton.autotune` times. Triton itself is imported on first use."""

from tilewright.triton.hooks import autotune, configs, early_config_prune, perf_model

__all__ = ["autotune", "configs", "early_config_prune", "perf_model"]
