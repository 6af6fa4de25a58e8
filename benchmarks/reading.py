"""Times `tilewright problems` on a generated log of each kind, and measures its peak memory. Needs no GPU.

Usage: reading.py [MEGABYTES [KIND...]]. Each log has 2,000 distinct calls in random order, with their own addresses
and times, and one line in ten is a program's output.
"""

import gzip
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DISTINCT = 2000


def cublaslt(m: int, n: int, k: int, noise: int) -> str:
    shapes = zip("ABCD", ((k, m), (k, n), (m, n), (m, n)), strict=True)
    matrices = " ".join(f"{x}=0X7F{noise:08X}00 {x}desc=[type=R_16BF rows={r} cols={c} ld={r}]" for x, (r, c) in shapes)
    return (
        f"[2026-01-05 09:{noise % 60:02}:00][cublasLt][41][Trace][cublasLtMatmul] {matrices} "
        f"computeDesc=[computeType=COMPUTE_32F scaleType=R_32F transa=OP_T] workSpace=0X7F{noise:08X}00 beta=0\n"
    )


def cublas(m: int, n: int, k: int, noise: int) -> str:
    pointer = f"POINTER (IN HEX:0x0x7f{noise:08x}00)"
    values = {"handle": pointer, "transa": "CUBLAS_OP_T(1)", "transb": "CUBLAS_OP_N(0)", "m": m, "n": n, "k": k}
    values |= dict.fromkeys(("alpha", "A", "B", "beta", "C"), pointer) | {"lda": k, "ldb": k, "ldc": m}
    return (
        "I! cuBLAS (v12.4) function cublasStatus_t cublasSgemm_v2(cublasHandle_t) called:\n"
        + "".join(f"i!  {name}: type=int; val={value}\n" for name, value in values.items())
        + f"i! Time: 2026-01-05T09:00:00 elapsed from start {noise / 6e7:f} minutes or {noise / 1e6:f} seconds\n"
        + f"i!Process=41; Thread=1400; GPU=0; Handle={pointer}; MathMode=CUBLAS_DEFAULT_MATH\n"
    )


def hipblaslt(m: int, n: int, k: int, noise: int) -> str:
    return (
        f"hipblaslt-bench --api_method c -m {m} -n {n} -k {k} --lda {k} --ldb {k} --ldc {m} --ldd {m} --alpha 1.0 "
        "--beta 0.0 --transA T --transB N --batch_count 1 --a_type bf16_r --b_type bf16_r --c_type bf16_r "
        "--d_type bf16_r --compute_type f32_r\n"
    )


def tunableop(m: int, n: int, k: int, noise: int) -> str:
    return f"GemmTunableOp_BFloat16_TN,tn_{m}_{n}_{k}_ld_{k}_{k}_{m}\n"


def trace(m: int, n: int, k: int, noise: int) -> str:
    """One product, and nine events that are not."""
    args = {"Input Dims": [[n, k], [k, m]], "Input Strides": [[k, 1], [1, k]], "Input type": ["c10::Half"] * 2}
    rest = json.dumps({"pid": 41, "tid": 41, "ts": noise / 1e3, "dur": 9.5, "args": args | {"Ev Idx": noise}})[1:]
    return "".join(f'{{"ph": "X", "cat": "cpu_op", "name": "aten::{x}", {rest},\n' for x in ["mm", *["add"] * 9])


KINDS = {kind.__name__: kind for kind in (cublaslt, cublas, hipblaslt, tunableop, trace)}
KINDS |= {"cublaslt.gz": cublaslt, "trace.gz": trace}


def write(path: Path, kind: str, size: int) -> int:
    """Gives the number of calls."""
    rng, record, calls = random.Random(0), KINDS[kind], 0
    shapes = [[8 * rng.randint(1, 2048) for _ in "mnk"] for _ in range(DISTINCT)]
    with gzip.open(path, "wt", compresslevel=1) if kind.endswith(".gz") else path.open("w") as file:
        file.write('{"traceEvents": [\n' * (record is trace))
        while size > 0:
            size -= file.write(record(*rng.choice(shapes), rng.getrandbits(32)))
            calls += 1
            if record is not trace and calls % 9 == 0:
                size -= file.write(f"step {calls}: loss {rng.random():.4f}\n")
        file.write("{}]}" * (record is trace))
    return calls


def measure(path: Path) -> tuple[int, float, float, float]:
    """The calls that were read, the wall and CPU seconds, and the peak resident megabytes."""
    command, start = [sys.executable, "-m", "tilewright", "problems", str(path), "--json"], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        calls = sum(row["count"] for row in json.load(process.stdout))
        _, _, usage = os.wait4(process.pid, 0)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return calls, time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak / 1e6


if __name__ == "__main__":
    megabytes = int(sys.argv[1]) if sys.argv[1:] else 1000
    for kind in sys.argv[2:] or KINDS:
        with tempfile.TemporaryDirectory() as folder:
            written = write(Path(folder, kind), kind, megabytes * 10**6)
            calls, wall, cpu, peak = measure(Path(folder, kind))
        if calls != written:
            sys.exit(f"{kind}: {written:,} calls were written, but {calls:,} were read")
        print(f"{kind}: {calls:,} calls, {wall:.1f} s ({cpu:.1f} s of CPU), peak {peak:.0f} MB", flush=True)
