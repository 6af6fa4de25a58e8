"""A Triton matmul, tuned by Tilewright's decorator and then by timing every config. Needs torch and a GPU.

Usage: python examples/triton_autotune.py [MxNxK...]
"""

import os
import sys
import tempfile
import time

import torch
import triton
import triton.language as tl

import tilewright as tw

SHAPES = ["16x4096x4096", "200x6144x4096", "3000x4096x4096"]


def matmul(x, w, y, M, N, K, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    """y = x @ w.T, with tiles walked in bands of 8 rows."""
    band, inside = tl.program_id(0) // (8 * tl.cdiv(N, BLOCK_N)), tl.program_id(0) % (8 * tl.cdiv(N, BLOCK_N))
    height = min(8, tl.cdiv(M, BLOCK_M) - band * 8)
    rows = (band * 8 + inside % height) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    cols = inside // height * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    depth = tl.arange(0, BLOCK_K)
    left, right = x + rows % M * K + depth[None, :], w + cols % N * K + depth[:, None]
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, K, BLOCK_K):
        live = depth < K - start
        total = tl.dot(tl.load(left + start, live[None, :], 0.0), tl.load(right + start, live[:, None], 0.0), total)
    tl.store(y + rows * N + cols, total.to(y.dtype.element_ty), (rows < M) & (cols < N))


def launcher(kernel, x, w, y):
    (m, k), n = x.shape, w.shape[0]

    def grid(meta):
        return (triton.cdiv(m, meta["BLOCK_M"]) * triton.cdiv(n, meta["BLOCK_N"]),)

    return lambda: kernel[grid](x, w, y, m, n, k)


def tune(kernel, operands) -> list[float]:
    """Seconds for each shape's first call, from an empty compile cache."""
    seconds = []
    with tempfile.TemporaryDirectory() as os.environ["TRITON_CACHE_DIR"]:
        for x, w, y in operands:
            start = time.perf_counter()
            launcher(kernel, x, w, y.fill_(torch.nan))()
            torch.cuda.synchronize()
            seconds.append(time.perf_counter() - start)
            exact = x.double() @ w.double().T
            assert (y - exact).norm() < 2**-8 * exact.norm()
    return seconds


if __name__ == "__main__":
    problems = list(tw.read_workload(sys.argv[1:] or SHAPES))
    operands = [
        [torch.randn(shape, dtype=torch.bfloat16, device="cuda") for shape in ((p.m, p.k), (p.n, p.k), (p.m, p.n))]
        for p in problems
    ]
    configs = [
        triton.Config({"BLOCK_M": rows, "BLOCK_N": cols, "BLOCK_K": depth}, 8 if rows * cols > 8192 else 4, stages)
        for rows in (16, 64, 128)
        for cols in (32, 64, 128, 256)
        for depth in (64, 128)
        for stages in (3, 4)
    ]
    kernels = {
        "tilewright": tw.triton.autotune("M", "N", "K")(triton.jit(matmul, do_not_specialize=["M"])),
        "exhaustive": triton.autotune(configs, key=["M", "N", "K"])(triton.jit(matmul, do_not_specialize=["M"])),
    }
    print(f"{torch.cuda.get_device_name()}, Triton {triton.__version__}, {len(configs)} configs to exhaust")
    seconds = {name: tune(kernel, operands) for name, kernel in kernels.items()}
    for index, problem in enumerate(problems):
        runs = {name: launcher(kernel, *operands[index]) for name, kernel in kernels.items()}
        laps = [{name: triton.testing.do_bench(run, return_mode="median") for name, run in runs.items()} for _ in "abc"]
        for name, kernel in kernels.items():
            us = 1e3 * sorted(lap[name] for lap in laps)[1]
            chosen = tw.estimate(problem, kernel.best_config).to_dict()["config"]
            print(f"{problem}, {name}: tuned in {seconds[name][index]:.1f} s, runs in {us:.1f} us, as {chosen}")
