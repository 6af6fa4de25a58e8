"""The permuting kernel beside a device copy of as many bytes, and beside torch's own permuting copy, in CUDA graphs.

GB/s counts the read and the write. Each case is about 100 MB, and a graph works through several, so L2 holds none.
Run it as: python -m benchmarks.permute [RESULTS.json]
"""

import math

import torch

from benchmarks.graphs import gpu_us
from benchmarks.output import parser_with_output, save
from tilewright.kernels.permute import permute
from tilewright.problem import dtypes
from tilewright.problem.view import Slot, View
from tilewright.runtime import cache
from tilewright.runtime.cuda.device import device

SETS = 4
# A type, the source's shape, and the order of its axes in the result.
CASES = [
    ("bf16", (7248, 7240), "01 10"),
    ("bf16", (384, 376, 384), "021 102 210"),
    ("bf16", (96, 84, 84, 84), "0213 2103 0312 2031 2301 3210"),
    ("bf16", (48, 36, 24, 36, 48), "10324 13042 20413 43210"),
    ("bf16", (24, 20, 20, 24, 20, 20), "042315 423105 415023 341520 543210"),
    ("bf16", (7247, 7241), "01 10"),
    ("bf16", (7246, 7242), "10"),
    ("bf16", (381, 377, 383), "021 102 210"),
    ("bf16", (95, 85, 83, 81), "0132 2103 3210"),
    ("bf16", (23, 21, 19, 25, 17, 15), "543210 341520"),
    ("bf16", (94, 86, 82, 78), "3210"),
    ("bf16", (4096, 4096, 3), "201"),
    ("int8", (10240, 10240), "10"),
    ("int8", (10001, 10003), "10"),
    ("int8", (101, 99, 103, 97), "3210"),
    ("fp32", (5000, 5000), "10"),
    ("fp32", (5001, 5003), "10"),
    ("fp32", (71, 69, 73, 67), "3210"),
    ("fp64", (201, 203, 305), "210"),
    ("complex128", (2500, 2500), "10"),
]


def bound(source, destination):
    """A function that copies any tensor like `source` to any like `destination`."""
    gpu, dtype = device(source.get_device()), dtypes.canonical(source.dtype)
    views = [
        View(slot, dtype, tuple(x.shape), x.stride(), math.gcd(x.data_ptr(), 16))
        for slot, x in ((Slot.A, source), (Slot.D, destination))
    ]
    launchers = [
        gpu.bind(launch, cache.binary(launch.kernel, gpu.gpu.arch, gpu.compiler))
        for launch in permute(*views, gpu.gpu.traits.overlaps_launches)
    ]

    def run(x, y) -> None:
        for launcher in launchers:
            launcher([x.data_ptr(), 0, y.data_ptr()], torch.cuda.current_stream().cuda_stream)

    return run


def measure(dtype: str, shape: tuple[int, ...], order: list[int]) -> dict:
    """The GB/s of our kernel, of a plain copy, and of torch. A wrong copy has none."""
    element, size = getattr(torch, dtypes.DTYPES[dtype].array_name), math.prod(shape) * dtypes.itemsize(dtype)
    flat = [
        torch.randint(0, 64, (2, size + -size % 256), dtype=torch.int8, device="cuda")[:, :size] for _ in range(SETS)
    ]
    sources = [x.view(element).view(shape).permute(order) for x, _ in flat]
    pairs = [(x, y.view(element).view(x.shape)) for x, (_, y) in zip(sources, flat, strict=True)]
    run = bound(*pairs[0])
    times = [gpu_us(lambda pair: run(*pair), pairs)]
    if not all(torch.equal(*pair) for pair in pairs):
        return {"gbs": {}, "failures": ["the copy is wrong"]}
    times += [gpu_us(lambda pair: pair[1].copy_(pair[0]), each) for each in (flat, pairs)]
    speeds = {name: 2 * size / us / 1e3 for name, us in zip(("ours", "copy", "torch"), times, strict=True)}
    return {"gbs": speeds, "failures": []}


def main() -> None:
    output, results = parser_with_output(__doc__).parse_args().output, {}
    print(f"{torch.cuda.get_device_name():54}   GB/s    copy   torch  of copy")
    for dtype, shape, orders in CASES:
        for order in orders.split():
            row = {"case": f"{dtype} {shape} {order}"} | measure(dtype, shape, list(map(int, order)))
            cells = [f"{gbs:7.0f}" for gbs in row["gbs"].values()]
            cells += row["failures"] or [f"{row['gbs']['ours'] / row['gbs']['copy']:8.2f}"]
            print(f"{dtype:12}{shape!s:32}{order:9}", *cells, flush=True)
            results.setdefault(f"{dtype}, {' x '.join(map(str, shape))}", []).append(row)
            save(output, results)


if __name__ == "__main__":
    main()
