"""The kernels that do a complex product in one pass: exact results, what they offer, and that they compile cleanly."""

import random
import re

import numpy as np
import pytest

import tilewright as tw
from tests import backends
from tests.complex_numbers import assert_equal, gaussian_integers, get, put
from tests.conftest import as_gpu
from tests.emulator import EmulatedDevice
from tests.emulator.machine import SCHEDULES
from tests.numerics import assert_surroundings_untouched, place
from tests.test_compile import complaints
from tests.test_portable_space import GPUS, buildable
from tilewright import hardware, model
from tilewright.kernels import Config, kernels_for, launch_variants, lower, recipe, why_illegal
from tilewright.kernels.families import FORCING, serving
from tilewright.model import candidates
from tilewright.problem import dtypes
from tilewright.problem.gemm import LAYOUTS
from tilewright.problem.product import Product

H100 = hardware.named("h100-sxm")
CONJUGATES = ("", "a", "b", "ab")
SMALL = "hopper-planar-64x32-wg1-stages5"
FP32 = "portable-complex-32x32x8-warps1x2-stages3-fma32"
FP64 = "portable-complex-32x32x16-warps2x2-stages3-fp64"
# A config for each family and each way of loading, with its operands' type.
EACH = [(SMALL, "fp16"), (FP32, "fp32"), (f"{FP32}-interleaved", "complex64"), (f"{FP64}-interleaved", "complex128")]


def operands(backend, dtype, m, n, k, layout="nt", batch=(), **placing):
    rng = np.random.default_rng(m + n + k)
    a, b = gaussian_integers(rng, (*batch, m, k)), gaussian_integers(rng, (*batch, k, n))
    placing = {"align": True} | placing
    return (
        a,
        b,
        *(
            put(backend, x, dtype, transposed=letter == "t", **placing)
            for x, letter in zip((a, b), layout, strict=True)
        ),
    )


def rounded(values, dtype):
    element = dtypes.to_numpy(dtypes.COMPLEX.get(dtype, dtype))
    return values.real.astype(element).astype(float) + 1j * values.imag.astype(element).astype(float)


def check(backend, config, dtype, m, n, k, layout="nt", conjugate="", batch=(), out_dtype=None, **options):
    a, b, x, y = operands(backend, dtype, m, n, k, layout, batch)
    a, x = (a.conj(), x.conj()) if "a" in conjugate else (a, x)
    b, y = (b.conj(), y.conj()) if "b" in conjugate else (b, y)
    d = tw.matmul(x, y, config=config, out_dtype=out_dtype, **options)
    assert_equal(backend, d, rounded(a @ b, out_dtype or dtype))


@pytest.mark.parametrize(
    ("config", "dtype", "layout", "out_dtype"),
    [
        ("hopper-planar-128x128-wg2-stages6-cluster2x1-late-prefetch3", "fp16", "nt", None),
        ("hopper-planar-128x96-wg2-stages7-cluster1x2", "bf16", "tn", "fp32"),
        ("hopper-planar-64x48-wg2-stages5-pingpong-cluster2x2", "bf16", "tt", None),
        ("hopper-planar-64x64-wg2-stages4-pingpong-direct-early", "fp16", "nn", None),
        ("hopper-planar-128x80-wg2-stages5-stream5", "fp16", "nn", "bf16"),
    ],
)
def test_hopper_is_exact(device, config, dtype, layout, out_dtype):
    for (m, n, k), conjugate in zip(
        [(200, 168, 200), (8, 8, 8), (72, 40, 1100), (136, 264, 64)], CONJUGATES, strict=True
    ):
        check(device, config, dtype, m, n, k, layout, conjugate, out_dtype=out_dtype)


@pytest.mark.emulated
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_the_ring_holds_under_every_schedule(schedule):
    backend = backends.Emulated(EmulatedDevice(schedule=schedule, resident=1))
    check(backend, "hopper-planar-64x48-wg2-stages5-pingpong-cluster2x2", "bf16", 136, 104, 200, "tt")
    check(backend, SMALL, "fp16", 72, 40, 328)


PORTABLE = [
    ("a100-80gb", "64x32x32-warps2x2-stages3", "bf16", "tn", None),
    ("a100-80gb", "32x64x16-warps1x4-stages2-tf32-stream7", "fp32", "nn", "tf32"),
    ("a100-80gb", "64x32x16-warps2x2-stages4-tf32-interleaved", "complex64", "tt", "tf32"),
    ("a100-80gb", "32x32x16-warps2x2-stages3-tf32-interleaved", "complex64", "nn", "tf32"),
    ("a100-80gb", "32x32x16-warps2x2-stages3-fp64", "fp64", "tt", None),
    ("a100-80gb", "32x32x16-warps2x2-stages3-fp64-interleaved-stream7", "complex128", "tn", None),
    ("rtx-4090", "64x64x8-warps1x2-stages3-fma32-interleaved-stream7", "complex64", "tn", None),
    ("t4", "64x32x32-warps2x2-stages2-sync", "fp16", "nt", None),
    ("t4", "32x32x8-warps1x2-stages2-fma16-sync", "bf16", "nn", None),
    ("t4", "32x32x8-warps1x2-stages2-fma64-sync-interleaved", "complex128", "tt", None),
]


@pytest.mark.parametrize(
    "way", [pytest.param("Emulated", marks=pytest.mark.emulated), pytest.param("Impersonated", marks=pytest.mark.gpu)]
)
@pytest.mark.parametrize(("gpu", "config", "dtype", "layout", "precision"), PORTABLE)
def test_each_portable_method_is_exact(way, gpu, config, dtype, layout, precision):
    with as_gpu(way, gpu) as backend:
        for (m, n, k), conjugate in (((70, 72, 75), "a"), ((33, 40, 700), "a"), ((3, 8, 2), "b")):
            check(backend, f"portable-complex-{config}", dtype, m, n, k, layout, conjugate, precision=precision)


@pytest.mark.parametrize(("config", "dtype"), EACH)
def test_both_operands_may_be_conjugated_in_a_batch(device, config, dtype):
    check(device, config, dtype, 40, 24, 64, conjugate="ab", batch=(3,))


@pytest.mark.parametrize(
    ("config", "dtype", "n"),
    [
        ("hopper-planar-128x144-wg2-stages6", "fp16", 184),  # its chunks have several fragments, and the last has one
        ("hopper-planar-64x64-wg1-stages4", "fp16", 77),
        ("portable-complex-64x64x32-warps2x2-stages3", "fp16", 72),
        (f"{FP32}-interleaved", "complex64", 38),
        (f"{FP64}-interleaved", "complex128", 37),
    ],
)
def test_every_term_of_the_epilogue(device, config, dtype, n):
    a, b, x, y = operands(device, dtype, 70, n, 24)
    rng = np.random.default_rng(0)
    c, bias = gaussian_integers(rng, (70, n)), gaussian_integers(rng, n)
    part, whole = dtypes.COMPLEX.get(dtype, dtype), "complex128" if dtype == "complex128" else "complex64"

    def run(c, bias, alpha, beta, **more):
        return tw.matmul(x, y, c=c, bias=bias, alpha=alpha, beta=beta, config=config, **more)

    on_device, shift = put(device, c, dtype), put(device, bias, dtype)
    for alpha, beta in ((2 - 3j, -1 + 2j), (-2j, 3j), (3, -2)):
        assert_equal(device, run(on_device, shift, alpha, beta), alpha * (a @ b) + beta * c + bias)
    scalars = (put(device, np.asarray(value), whole) for value in (1 + 2j, 2 - 1j))
    assert_equal(device, run(on_device, shift, *scalars), (1 + 2j) * (a @ b) + (2 - 1j) * c + bias)
    assert_equal(device, run(put(device, c * np.nan, dtype), shift, 1j, 0), 1j * (a @ b) + bias)
    run(on_device, shift, 1, 1j, out=on_device)
    assert_equal(device, on_device, a @ b + 1j * c + bias)
    real_c, real_bias = (device.put(place(each.real.astype(dtypes.to_numpy(part)))) for each in (c, bias))
    assert_equal(device, run(real_c, real_bias, 1j, 2 + 1j), 1j * (a @ b) + (2 + 1j) * c.real + bias.real)


def test_fp64_scalars_and_bias_keep_all_their_bits(device):
    a, b, x, y = operands(device, "complex128", 70, 37, 24)
    fine = 1 + 2.0**-30
    bias = gaussian_integers(np.random.default_rng(0), 37) * fine
    alpha, beta, c = fine - 1j / 2**31, fine * 1j, a @ b
    terms = {"c": put(device, c, "complex128"), "bias": put(device, bias, "complex128")}
    d = tw.matmul(x, y, alpha=alpha, beta=beta, config=f"{FP64}-interleaved", **terms)
    assert_equal(device, d, (alpha + beta) * c + bias)


@pytest.mark.parametrize("conjugate", [False, True])
def test_a_part_that_overflows_leaves_the_other_as_it_is(device, conjugate):
    a, b = np.full((8, 8), 2.0**100) + 0j, np.eye(8) * (2.0**100 + 1j)
    x, y = put(device, a, "fp32"), put(device, b, "fp32", transposed=True)
    d = tw.matmul(x.conj() if conjugate else x, y, config=FP32)
    assert (device.get(d.real) == np.inf).all() and (device.get(d.imag) == 2.0**100).all()


@pytest.mark.parametrize(("config", "dtype"), EACH[:2])
@pytest.mark.parametrize("odd", [{"transposed": True}, {"offset": 1}, {"step": 2}, {"pad": 8}], ids=str)
def test_planes_need_not_lie_alike(device, config, dtype, odd):
    a, b, *_ = operands(device, dtype, 40, 24, 16)
    element = dtypes.to_numpy(dtype)

    def unlike(values, **placing):
        return place(values.real.astype(element), **placing), place(values.imag.astype(element), **placing | odd)

    arrays = unlike(a), unlike(b.T), unlike(a @ b * 0)
    x, y, out = (tw.Planar(*map(device.put, planes)) for planes in arrays)
    tw.matmul(x, y.T.conj(), out=out, config=config)
    assert_equal(device, out, a @ b.conj())
    for view, array in zip(arrays[2], (out.real, out.imag), strict=True):
        device.fetch_surroundings(view, array)
        assert_surroundings_untouched(view)


@pytest.mark.parametrize(("config", "dtype"), EACH)
def test_operands_with_no_rows_are_copied_and_sizes_may_be_one(device, config, dtype):
    for m, n, k in ((33, 9, 13), (1, 9, 5), (9, 1, 5)):
        a, b, x, y = operands(device, dtype, m, n, k, batch=(2,), step=2, align=False)
        assert_equal(device, tw.matmul(x, y, config=config), a @ b)


@pytest.mark.parametrize(("config", "dtype"), EACH[::2])
def test_a_product_that_one_launch_cannot_walk_is_cut(device, config, dtype, monkeypatch):
    rng = np.random.default_rng(0)
    a, b = gaussian_integers(rng, (2, 1, 3, 16, 8)), gaussian_integers(rng, (1, 2, 3, 16, 8)).swapaxes(-1, -2)
    assert_equal(device, tw.matmul(put(device, a, dtype), put(device, b, dtype, transposed=True), config=config), a @ b)
    monkeypatch.setattr(recipe, "MAX_TILES", 2)
    problem = tw.Problem(130, 72, 8, dtype=dtype, planar=dtype not in dtypes.COMPLEX)
    assert len(lower(Product.of(problem), Config.parse(config)).steps) > 2
    check(device, config, dtype, 130, 72, 8)


@pytest.mark.parametrize(
    ("dtype", "configs"),
    [
        ("fp16", (SMALL, "hopper-planar-128x128-wg2-stages6-cluster2x1", None)),
        ("complex64", (f"{FP32}-interleaved", "portable-complex-64x16x16-warps2x1-stages2-fma32-interleaved")),
    ],
)
def test_a_row_has_the_same_bits_in_any_batch(device, dtype, configs):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal((rows, 200)) + 1j * rng.standard_normal((rows, 200)) for rows in (70, 40))
    y, options = put(device, b.T, dtype, transposed=True), {"batch_invariant": True, "alpha": 0.3 - 0.7j}
    first, *others = (
        get(device, tw.matmul(put(device, a[:m], dtype), y, config=config, **options))[:3]
        for m, config in zip((70, 3, 9), configs, strict=False)
    )
    assert all(np.array_equal(first, other) for other in others)
    np.testing.assert_allclose(first, options["alpha"] * rounded(a[:3], dtype) @ rounded(b, dtype).T, rtol=2.0**-10)


KINDS = [
    *({"dtype": dtype, "planar": True} for dtype in dtypes.REAL),
    *({"dtype": dtype} for dtype in dtypes.COMPLEX),
    {"dtype": "fp32", "planar": True, "precision": "tf32"},
    {"dtype": "complex64", "precision": "tf32"},
]
VARIANTS = [
    {},
    {"epilogue": "c+bias"},
    {"epilogue": "c", "alignment": (16, 16, 2)},
    {"alignment": (16, 16, 2)},
    {"epilogue": "bias", "conjugate": "a"},
]
HALF_VARIANTS = [{"out_dtype": "fp32"}, {"out_dtype": "fp32", "epilogue": "c+bias"}]


def problems(gpu, **options):
    every = (tw.Problem(4096, 4096, 4096, **kind | options) for kind in KINDS)
    return [problem for problem in every if serving(problem, gpu.traits)]


def fused(problem, gpu, core=False):
    (family,) = serving(problem, gpu.traits)
    (table,) = candidates.of_family(family.name, problem, gpu, core)
    return table.configs


@pytest.mark.parametrize("name", GPUS)
def test_every_offered_config_is_legal(name):
    gpu = hardware.named(name)
    assert len(problems(gpu)) == len(KINDS) - 2 * (gpu.capability < 80)
    for problem in problems(gpu) + problems(gpu, batch_invariant=True):
        core, configs = fused(problem, gpu, core=True), fused(problem, gpu)
        assert {*core} <= {*configs} and len({config.kernel_text for config in core}) <= 36
        for config in (*configs[::3], *launch_variants(core[0], problem, gpu)):
            assert why_illegal(config, problem, gpu) is None and Config.parse(str(config)) == config


def test_the_model_chooses_between_them_and_the_routes(monkeypatch):
    def chosen(*sizes, **options):
        return model.untuned(tw.Problem(*sizes, **options), H100)

    for size in (512, 1024, 2048, 4096):
        best = chosen(size, size, size, dtype="fp16", planar=True)
        tiles = -(-size // best.config.tile_rows) * -(-size // best.config.tile_cols)
        assert str(best.config).startswith("hopper-planar") and tiles > 0.9 * H100.sms
        assert best.roofline_us < best.time_us < 4 * chosen(size, size, size, dtype="fp16").time_us
    assert ":hopper" in str(chosen(4096, 4096, 4096, dtype="complex64", precision="tf32").config)
    monkeypatch.setenv(FORCING, "portable")
    assert str(chosen(512, 512, 512, dtype="fp16", planar=True).config).startswith("portable-complex")


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        (SMALL, {"planar": False}, "takes complex problems"),
        (SMALL, {"dtype": "fp32"}, "planes of fp16 or bf16"),
        (SMALL, {"k": 0}, "k is 0"),
        (f"{SMALL}-stream8", {"batch_invariant": True}, "batch_invariant forbids"),
        ("hopper-planar-64x32-wg1-stages3", {}, "needs 4"),
        ("hopper-planar-64x40-wg1-stages4-direct", {}, "multiple of 16"),
        ("hopper-planar-256x32-wg2-stages4", {}, "64 for each consumer"),
        ("hopper-planar-128x160-wg2-stages4-stream8", {}, "the sums of 144"),
        ("hopper-planar-128x128-wg2-stages8", {}, "bytes of shared memory"),
        (FP32, {"dtype": "complex64", "planar": False}, "add interleaved"),
        (f"{FP32}-interleaved", {"dtype": "fp32"}, "drop interleaved"),
        (FP32, {"dtype": "fp32", "precision": "tf32"}, "need 'tf32'"),
        (FP32, {"dtype": "fp32", "precision": "bf16x3"}, "no mainloop for bf16x3"),
        ("portable-complex-32x32x16-warps2x2-stages3", {}, "at least 32"),
        ("portable-complex-128x128x32-warps2x4-stages3", {}, "use more warps"),
    ],
)
def test_an_illegal_config_is_refused_with_its_reason(config, options, message):
    problem = tw.Problem(**{"m": 64, "n": 64, "k": 64, "dtype": "fp16", "planar": True} | options)
    assert message in why_illegal(Config.parse(config), problem, H100)


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ("hopper-planar-128x144-wg2-stages6-cluster2x1", KINDS[0] | VARIANTS[1]),
        ("portable-complex-64x64x16-warps2x4-stages5-fp64-interleaved", {"dtype": "complex128"}),
    ],
)
def test_large_tiles_compile_cleanly(config, options):
    assert complaints(kernels_for(tw.Problem(4096, 4096, 4096, **options), Config.parse(config))[-1]) == []


def _sweep(gpu):
    """Each large tile and some small ones, with layouts and epilogues dealt among them. Clusters cost no registers."""
    rng, cases = random.Random(0), {}
    for problem in problems(gpu):
        shapes = {}
        for config in fused(problem, gpu):
            shapes.setdefault(re.sub(r"-cluster\dx\d", "", config.kernel_text), []).append(config)
        variants = VARIANTS + HALF_VARIANTS * (problem.dtype in ("fp16", "bf16"))
        for text, configs in shapes.items():  # fp16 and bf16 mostly share theirs
            options = problem.options | {"dtype": problem.dtype, "layout": rng.choice(LAYOUTS)} | rng.choice(variants)
            if text not in cases or rng.random() < 0.5:
                cases[text] = rng.choice(configs), tw.Problem(4096, 4096, 4096, **options)
    return [(c, p) for c, p in cases.values() if c.tile_elements >= 64 * 64 or rng.random() < 0.3]


@pytest.mark.sweep(sampled=True)
@pytest.mark.parametrize("start", range(8))
@pytest.mark.parametrize("name", GPUS)
def test_the_spaces_compile_cleanly(name, start):
    gpu = buildable(name)
    found = {f"{c} {p}": complaints(kernels_for(p, c)[-1], gpu.arch) for c, p in _sweep(gpu)[start::8]}
    assert not any(found.values()), "\n".join(f"{name}: {lines}" for name, lines in found.items() if lines)
