"""SASS from a cubin, through nvdisasm."""

import contextlib
import shutil
import subprocess
import tempfile
from pathlib import Path

from tilewright.errors import CompileError

INSTALL_HINT = "Run: pip install nvidia-cuda-nvdisasm"


def find() -> str | None:
    with contextlib.suppress(ImportError):
        from cuda.pathfinder import find_nvidia_binary_utility

        if found := find_nvidia_binary_utility("nvdisasm"):
            return str(found)
    return shutil.which("nvdisasm")


def disassemble(cubin: bytes) -> str:
    if (program := find()) is None:
        raise CompileError(f"nvdisasm is not installed, so SASS cannot be shown. {INSTALL_HINT}")
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernel.cubin")).write_bytes(cubin)
        done = subprocess.run([program, "--print-code", path], capture_output=True, text=True, check=False)
    if done.returncode:
        raise CompileError(f"{program} could not read the kernel: {done.stderr.strip()}")
    return done.stdout
