"""fp64, and the precisions of fp32, through the public calls."""

import contextlib
import itertools
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilewright as tw
from tests.numerics import assert_close, assert_exact, full, integers, normal, place, reference
from tests.test_kernels import blank, placements, run
from tilewright import hardware, model
from tilewright.kernels import Config, kernels_for, recipe, why_illegal
from tilewright.kernels.operations import FP32_PRECISIONS
from tilewright.kernels.simt.config import SimtConfig
from tilewright.kernels.simt.space import space
from tilewright.model.candidates import tables
from tilewright.problem.epilogue import ACTIVATIONS
from tilewright.runtime.nvrtc import Nvrtc

H100 = hardware.named("h100-sxm")
CONFIGS = ["simt-1x1x4", "simt-8x2x2-warps8-stream40", "simt-3x4x1-lanes4-warps2-stream300"]
BEYOND_FP32 = 1 + 2.0**-40


def forced(backend, config=CONFIGS[0]):
    """The emulator shares a binary among tests. A GPU runs the model's choice."""
    return {"config": config} if backend.runs_kernels and backend.examples < 100 else {}


@pytest.mark.parametrize("config", CONFIGS)
def test_cuda_cores_sum_integers_past_fp32_exactly(device, rng, config):
    for index, (batch, m, n, k) in enumerate([(300, 3, 1, 3), (1, 1, 1, 20001), (1, 7, 20, 700), (2, 35, 37, 67)]):
        a = place(integers(rng, (batch, m, k), "fp64", 1 << 26), transposed=index % 2, step=1 + index % 3, offset=1)
        b = place(integers(rng, (batch, k, n), "fp64", 1 << 10), transposed=index > 1, pad=index)
        assert_exact(run(device, a, b, blank((batch, m, n), "fp64", pad=index % 2), config=config), a @ b)


@pytest.mark.parametrize(
    ("dtype", "precision", "c_dtype", "config"),
    [
        ("fp64", None, "fp64", CONFIGS[0]),
        ("fp64", None, "bf16", CONFIGS[2]),
        *(("fp32", precision, "fp32", CONFIGS[0]) for precision in (None, *FP32_PRECISIONS)),
    ],
)
def test_drawn_products_keep_their_precision(backend, dtype, precision, c_dtype, config):
    sizes = st.one_of(st.integers(1, 150), st.sampled_from([0, 1, 64]))

    @settings(max_examples=min(backend.examples, 12))
    @given(st.data(), sizes, sizes, sizes, st.sampled_from([(), (), (2,)]), st.integers(0, 2**32))
    def check(data, m, n, k, batch, seed):
        rng, draw = np.random.default_rng(seed), data.draw
        a, b, c = (
            place(normal(rng, shape, type_), **draw(placements(backend, st.booleans())))
            for shape, type_ in (((*batch, m, k), dtype), ((k, n), dtype), ((m, n), c_dtype))
        )
        out = blank((*batch, m, n), dtype, **draw(placements(backend, st.just(False))))
        keywords = {"alpha": 0.1, "c": c, "beta": -0.7, "activation": draw(st.sampled_from([None, *ACTIVATIONS]))}
        keywords["bias"] = place(normal(rng, n, draw(st.sampled_from(["fp64", "fp32", "fp16"]))), step=2)
        result = run(backend, a, b, out, precision=precision, **keywords, **forced(backend, config))
        assert_close(result, *reference(a, b, precision=precision, **keywords))

    check()


def test_scalars_keep_every_bit_and_the_range_of_a_double(backend):
    a, b, c = (backend.put(full((8, 8), 1, "fp64")) for _ in range(3))
    plan = tw.plan(a, b, alpha=BEYOND_FP32, **forced(backend))
    assert_exact(backend.get(plan(a, b)), np.full((8, 8), 8 * BEYOND_FP32))
    for alpha, beta in [(BEYOND_FP32, -8), (1, -8 * BEYOND_FP32), (1e300, 0), (0, 1e-300)]:
        for form in (float, np.float64, lambda value: backend.put(full((), value, "fp64"))):
            assert_exact(
                backend.get(plan(a, b, c=c, alpha=form(alpha), beta=form(beta))), np.full((8, 8), 8 * alpha + beta)
            )
    nans = backend.put(full((8, 8), np.nan, "fp64"))
    assert_exact(backend.get(plan(a, b, c=nans, alpha=1, beta=0)), np.full((8, 8), 8))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_are_accurate_to_fp64_with_a_k_of_zero(backend, activation):
    x = np.concatenate([np.linspace(-45, 45, 500), [-1e100, 1e100, -800, 800, 0, 1e-300]])
    a, b = np.zeros((2, 0)), np.zeros((0, x.size))
    result = run(backend, a, b, blank((2, x.size), "fp64"), bias=place(x), activation=activation, **forced(backend))
    assert_close(result, *reference(a, b, bias=x, activation=activation))


@pytest.mark.parametrize("name", ["a", "c", "c.T"])
def test_out_may_overlap_an_input(backend, rng, name):
    a, b, c = (place(normal(rng, (40, 40), "fp64")) for _ in range(3))
    expected = reference(a, b, c=c)
    a, b, c = map(backend.put, (a, b, c))
    out = {"a": a, "c": c, "c.T": c.swapaxes(0, 1)}[name]
    assert_close(backend.get(tw.matmul(a, b, c=c, out=out, **forced(backend))), *expected)


def test_passes_over_a_huge_k_keep_their_sums_in_fp64(device, rng, monkeypatch):
    monkeypatch.setattr(recipe, "MAX_EXTENT", 128)
    a, b, c, bias = (place(normal(rng, shape, "fp64")) for shape in ((5, 301), (301, 6), (5, 6), 6))
    keywords = {"alpha": 0.1, "c": c, "beta": 0.3, "bias": bias, "activation": "silu"}
    assert_close(run(device, a, b, blank((5, 6), "fp64"), **keywords, **forced(device)), *reference(a, b, **keywords))


@pytest.mark.parametrize("library", ["jax", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_other_libraries_keep_fp64(rng, library):
    """JAX's arrays are on the GPU where it has one."""
    module = pytest.importorskip(library)
    a, b, c = (normal(rng, shape, "fp64") for shape in ((5, 30), (30, 7), (5, 7)))
    with module.enable_x64(True) if library == "jax" else contextlib.nullcontext():
        put = module.numpy.asarray if library == "jax" else module.asarray
        result = tw.matmul(put(a), put(b), c=put(c), alpha=0.1, beta=put(np.array(0.3)))
        assert type(result) is type(put(a)) and result.dtype == np.float64
        assert_close(np.array(result.tolist()), *reference(a, b, c=c, alpha=0.1, beta=0.3))


@pytest.mark.parametrize("precision", FP32_PRECISIONS)
def test_a_precision_is_for_fp32_alone(backend, precision):
    for dtype in ("fp64", "fp16"):
        x = backend.put(full((8, 8), 1, dtype))
        with pytest.raises(tw.UnsupportedError, match=f"precision is '{precision}', but .* are for two fp32"):
            tw.matmul(x, x, precision=precision)


def test_the_cpu_narrows_nothing(rng):
    x, w, ends = normal(rng, (9, 40), "fp32"), normal(rng, (2, 40, 7), "fp32"), np.array([4, 9])
    for call in (lambda **how: tw.matmul(x, w, **how), lambda **how: tw.grouped_matmul(x, w, ends, **how)):
        assert len({call(precision=precision).tobytes() for precision in (None, *FP32_PRECISIONS)}) == 1


@pytest.mark.parametrize("dtype", ["fp32", "fp64"])
@pytest.mark.parametrize("k", [3, 4096])
def test_under_batch_invariant_m_never_decides_the_family(dtype, k):
    for m, batch in itertools.product((1, 100_000), (1, 500)):
        problem = tw.Problem(m, 16, k, dtype=dtype, batch=batch, batch_invariant=True)
        (table,) = tables(problem, H100)
        assert len({config.ways for config in table.configs}) == 1
        assert not any(why_illegal(config, problem, H100) for config in table.configs)
        wider = tw.Problem(m, 17, k, dtype=dtype, batch=batch, batch_invariant=True)
        assert "keeps an n above 16 on tiled kernels" in why_illegal(table.configs[0], wider, H100)


@pytest.mark.parametrize("name", ["t4", "a100-80gb", "rtx-4090", "h100-sxm"])
def test_the_model_asks_for_dependent_launch_only_where_there_is_one(name):
    gpu, problem = hardware.named(name), tw.Problem(3, 3, 3, batch=100_000, dtype="fp64")
    for best in (model.untuned(problem, gpu), tw.suggest(problem, gpu, top=1)[0]):
        assert isinstance(best.config, SimtConfig) and why_illegal(best.config, problem, gpu) is None
        assert best.config.dependent == gpu.traits.overlaps_launches
        assert best.time_us == pytest.approx(tw.estimate(problem, best.config, gpu).time_us)


@pytest.mark.parametrize(("name", "cuda_core_tflops"), [("rtx-4090", 1.29), ("h100-sxm", 33.5)])
def test_fp64_on_cuda_cores_is_never_priced_above_their_rate(name, cuda_core_tflops):
    problem = tw.Problem(2048, 2048, 2048, dtype="fp64", layout="nn")
    tflops = problem.flops / tw.estimate(problem, "simt-4x4x2", name).time_us / 1e6
    assert cuda_core_tflops / 10 < tflops < cuda_core_tflops


def spills(config, arch, epilogue):
    log = Nvrtc().build(kernels_for(tw.Problem(64, 64, 64, dtype="fp64", epilogue=epilogue), config)[-1], arch).log
    assert "bytes spill stores" in log
    return re.findall(r"[1-9]\d* bytes spill \w+|.*warning.*", log)


def test_the_tightest_kernel_does_not_spill():
    assert spills(Config.parse("simt-1x1x4-lanes32-warps8"), "sm_90a", "c+gelu") == []


@pytest.mark.sweep
def test_no_kernel_of_the_space_spills():
    configs = [config for config in space(H100, "fp64") if not config.stream]
    found = {str(c): spills(c, "sm_90a", ("c+gelu", None)[i % 2]) for i, c in enumerate(configs)}
    assert not any(found.values()), found


@pytest.mark.parametrize("step", [1, 2])
def test_rows_past_the_last_group_are_zero_off_16_bytes(backend, step):
    x, w, offsets, out = np.ones((9, 4)), np.ones((2, 4, 3)), np.array([2, 5]), np.full((9, 3 * step), 0.1)[:, ::step]
    result = tw.grouped_matmul(*map(backend.put, (x, w, offsets)), out=backend.put(out))
    assert backend.get(result).tolist() == [[4.0] * 3] * 5 + [[0.0] * 3] * 4
