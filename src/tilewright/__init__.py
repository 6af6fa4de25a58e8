"""Tilewright writes GPU matrix-multiply kernels, predicts and measures the best, and packs them into a library."""

from tilewright.errors import (
    CompileError,
    DeviceError,
    InvalidTypeError,
    InvalidValueError,
    LibraryError,
    TilewrightError,
    TilewrightWarning,
    UnsupportedError,
    WorkloadError,
)
from tilewright.library import Library, use
from tilewright.model import Estimate, estimate, suggest
from tilewright.ops.matmul import Plan, matmul, plan
from tilewright.problem import Problem, Workload
from tilewright.version import __version__

__all__ = [
    "CompileError",
    "DeviceError",
    "Estimate",
    "InvalidTypeError",
    "InvalidValueError",
    "Library",
    "LibraryError",
    "Plan",
    "Problem",
    "TilewrightError",
    "TilewrightWarning",
    "UnsupportedError",
    "Workload",
    "WorkloadError",
    "__version__",
    "estimate",
    "matmul",
    "plan",
    "suggest",
    "use",
]
