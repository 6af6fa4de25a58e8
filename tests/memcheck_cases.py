"""Memcheck's calls beyond the tiled real products. They take any backend, so the emulator keeps them working."""

from functools import partial

import numpy as np

import tilewright as tw
from tests import chains, scaled, test_permute
from tests.complex_numbers import assert_equal, gaussian_integers, put
from tests.further import WHOLE, finished, reads_aux
from tests.numerics import assert_close, assert_exact, full, integers, place
from tests.test_chain_kernels import CASES, PORTABLE, RELU, RESIDENT
from tests.test_contraction import HOPPER, faults, sized
from tests.test_contraction import PORTABLE as PORTABLE_PRODUCT
from tests.test_planar_kernels import FP32, FP64, SMALL
from tilewright.kernels.permute.method import METHODS
from tilewright.kernels.permute.realigning import ELEMENTS

SIMT = "simt-4x1x4"


def chain(config, layout, sizes, backend, out_dtype="bf16"):
    arrays = chains.operands(*sizes, layout=layout)
    found = chains.run(backend, *arrays, RELU, config=config, out_dtype=out_dtype)
    assert_exact(found, chains.expected(*arrays, RELU))


def complex_product(config, dtype, layout, n, backend, precision=None):
    rng = np.random.default_rng(0)
    a, b, c, bias = (gaussian_integers(rng, shape) for shape in ((70, 75), (75, n), (70, n), n))
    x, y = (put(backend, v, dtype, transposed=t == "t", align=True) for v, t in zip((a, b), layout, strict=True))
    terms = {"c": put(backend, c, dtype), "bias": put(backend, bias, dtype)}
    d = tw.matmul(x, y, alpha=1j, beta=2, config=config, precision=precision, **terms)
    assert_equal(backend, d, 1j * (a @ b) + 2 * c + bias)


def scatter(config, run, backend):
    rng, einsum = np.random.default_rng(0), "zaged,cbfgz->zfedcba"
    a, b = (integers(rng, shape, "bf16") for shape in ((2, run, 72, 2, 3), (7, 5, 3, 72, 2)))
    d = tw.einsum(einsum, backend.put(place(a)), backend.put(place(b)), config=f"permuteABscatter:{config}")
    assert_exact(backend.get(d), np.einsum(einsum, a.astype(float), b.astype(float)))


def permute(method, backend):
    size, width = method
    test_permute.check(backend, *test_permute.pair(size, (37 * width, 3, 41 * width), (2, 1, 0)))


def realign(size, order, backend):
    """Just large enough for the kernels that move whole units, of which the last ends past the array."""
    test_permute.check(backend, *test_permute.pair(size, (5, 1601 // size | 1, 527), order))


def joined(size, backend):
    test_permute.check(backend, *test_permute.pair(size, (45, 47, 45 // size | 1, 51), (3, 2, 1, 0)))


def unfused(activation, dtype, n, backend):
    rng, wide = np.random.default_rng(0), "fp64" if dtype == "fp64" else "fp32"
    a, b = integers(rng, (37, 16), dtype, 1), integers(rng, (16, n), dtype, 1)
    z = a.astype(float) @ b.astype(float)
    aux = integers(rng, z.shape, dtype) if reads_aux(activation) else None
    d = finished(z, activation, aux)
    views = {"a": a, "b": b, "aux": aux, "aux_out": full(z.shape, 7, dtype), "bias_grad_out": full(d.shape[1], 7, wide)}
    arrays = {name: backend.put(place(view)) for name, view in views.items() if view is not None}
    slack = 2.0**-20 * (abs(d) + abs(z).max())
    assert_close(backend.get(tw.matmul(**arrays, activation=activation, config=f"unfused:{SIMT}")), d, slack)
    assert_exact(backend.get(arrays["aux_out"]), z)
    assert_close(backend.get(arrays["bias_grad_out"]), d.sum(0), slack.sum(0))


def operand_sums(kind, k, backend, **placing):
    w, total = scaled.operand(np.random.default_rng(0), (19, k), kind, **placing), backend.put(full(19, 7, "fp32"))
    tw.matmul(backend.put(full((0, k), 0)), w.as_b(backend), bias_grad_of="b", bias_grad_out=total)
    assert_exact(backend.get(total), w.values.sum(-1))


def zero_alpha(dtype, backend):
    a, c, alpha = (backend.put(place(np.full(shape, x, dtype))) for shape, x in ((81, np.nan), (81, 3), ((), 0)))
    tw.blas.gemm("N", "N", 9, 9, 9, alpha, a, 9, a, 9, 2, c, 9)
    assert_equal(backend, c, np.full(81, 6))


def judged(problem, config, backend):
    """The tuner's check has kernels of its own."""
    assert not list(faults(backend, problem, [config]))


CHECKS = {
    "chain": [
        *(partial(chain, config, layout, (203, *sizes[1:])) for config, layout, sizes in CASES),
        *(partial(chain, config, "ntt", (131, 53, 77, 133)) for config in (RESIDENT, PORTABLE)),
        partial(chain, RESIDENT, "ntt", (131, 53, 77, 70), out_dtype="fp32"),
    ],
    "complex": [
        partial(complex_product, "hopper-planar-128x144-wg2-stages6", "fp16", "nt", 184),
        partial(complex_product, "hopper-planar-64x48-wg2-stages5-pingpong-cluster2x2", "fp16", "tt", 56),
        partial(complex_product, "hopper-planar-128x80-wg2-stages5-stream5", "fp16", "nn", 88),
        partial(complex_product, SMALL, "fp16", "tn", 37),
        partial(complex_product, "portable-complex-64x64x32-warps2x2-stages3", "fp16", "nt", 72),
        partial(complex_product, FP32, "fp32", "tn", 37),
        partial(complex_product, f"{FP32}-interleaved", "complex64", "nn", 38),
        partial(complex_product, f"{FP64}-interleaved-stream7", "complex128", "tt", 37),
        partial(
            complex_product,
            "portable-complex-64x32x16-warps2x2-stages4-tf32-interleaved",
            *("complex64", "tn", 37),
            precision="tf32",
        ),
        partial(complex_product, f"embedb:{SIMT}", "complex64", "nt", 37),
        partial(complex_product, f"embeda:{SIMT}", "complex128", "tn", 37),
        partial(complex_product, f"cross:{SIMT}", "fp16", "nn", 37),
    ],
    "contraction": [
        *(partial(permute, method) for method in METHODS),
        *(partial(realign, size, order) for size in ELEMENTS for order in ((0, 2, 1), (1, 0, 2))),
        *(partial(joined, size) for size in ELEMENTS),
        *(partial(scatter, HOPPER, run) for run in (24, 10, 9)),
        partial(scatter, "hopper-64x40-wg1-stages4-swap", 24),
        partial(scatter, PORTABLE_PRODUCT, 20),
    ],
    "unfused": [
        partial(unfused, "swiglu", "bf16", 38),
        partial(unfused, "swiglu_interleaved", "bf16", 44),
        partial(unfused, "drelu", "fp64", 37),
        partial(unfused, WHOLE, "bf16", 37),
        partial(operand_sums, "bf16", 8403),
        partial(operand_sums, "bf16", 1003, transposed=True),
        partial(operand_sums, "nvfp4", 1184),
        partial(operand_sums, "fp8-1x128", 1184),
    ],
    "blas": [partial(zero_alpha, dtype) for dtype in (np.float32, np.complex128)],
    "judges": [
        partial(judged, tw.Chain(67, 56, 101, 70, epilogue="bias+relu"), RESIDENT),
        partial(judged, tw.Problem(67, 70, 101, dtype="complex64", epilogue="c+bias"), f"{FP32}-interleaved"),
        partial(judged, sized("adb,cd->cba", (9, 10, 11, 13)), f"permuteABD:{SIMT}"),
        partial(judged, tw.Problem(67, 70, 101, epilogue="swiglu+bias_grad"), f"unfused:{SIMT}"),
    ],
}
