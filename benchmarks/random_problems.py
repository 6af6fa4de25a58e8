"""Problems drawn with no regard to the suites."""

import random
import shutil
import subprocess
import time
from pathlib import Path

import tilewright as tw
from tilewright.tuning.samples import size


def fresh_seed() -> str:
    """The commit's hash, which no change can have been fitted to. Without git, or outside a clone, the time."""
    command, folder = ["git", "rev-parse", "HEAD"], Path(__file__).parent
    found = shutil.which("git") and subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout.strip()
    return found or str(time.time_ns())


def unseen(rng: random.Random) -> tw.Problem:
    """bf16 `nt` with log-uniform sizes, aligned so that cuBLAS runs its best kernels."""
    m, n, k = (size(rng, low, 16384, step, round_share=0) for low, step in ((1, 1), (64, 8), (64, 8)))
    return tw.Problem(m, n, k)
