"""Wall time and peak memory of `tilewright tune` on 40 problems from an empty cache, with a GPU or without."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tilewright as tw

SUITES = Path(__file__).with_name("suites")


def measure(name: str, problems: list[tw.Problem]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        shapes = [f"{p.m}x{p.n}x{p.k}" for p in problems]
        command = [sys.executable, "-m", "tilewright", "tune", *shapes, "-o", f"{folder}/a.twlib"]
        start = time.monotonic()
        environment = os.environ | {"TILEWRIGHT_CACHE": folder}
        tuner = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(tuner.pid, 0)
        seconds, entries = time.monotonic() - start, tw.Library(f"{folder}/a.twlib").entries
        assert status == 0 and len(entries) == len(problems)
        print(
            f"{name}: {len(entries)} problems, {sum(entry.measured for entry in entries)} measured, "
            f"{len(list(Path(folder).glob('*/*.bin')))} kernels compiled on {len(os.sched_getaffinity(0))} cores, "
            f"{seconds:.1f} s, {usage.ru_maxrss / 1024:.0f} MiB in the largest process"
        )


if __name__ == "__main__":
    dense, ragged = (list(tw.read_workload(SUITES / f"{name}.csv")) for name in ("dense", "ragged"))
    measure("dense.csv's Llama rows", dense[:40])
    measure("ragged.csv, evenly spaced", [ragged[index * len(ragged) // 40] for index in range(40)])
