"""The Triton family through the public API: interpreted behind a stand-in for HIP, and forced on a real GPU."""

import dataclasses
import math

import numpy as np
import pytest

import tilewright as tw
from tests import backends
from tests.numerics import (
    assert_close,
    assert_exact,
    assert_surroundings_untouched,
    full,
    integers,
    normal,
    place,
    reference,
)
from tilewright.kernels import Config, judge_for, why_unsupported
from tilewright.kernels.triton.own import judge, launch
from tilewright.ops.dispatch import Dispatcher
from tilewright.problem import dtypes
from tilewright.problem.epilogue import ACTIVATIONS
from tilewright.problem.view import Slot
from tilewright.runtime.cuda.device import device as cuda_device
from tilewright.runtime.triton import Triton
from tilewright.tuning.site import Site
from tilewright.tuning.stand import Stand
from tilewright.tuning.tuner import Tuner

pytest.importorskip("triton")
SMALL, LARGE = "tl-32x32x16-warps4-stages2", "tl-64x64x32-warps4-stages2"


@pytest.fixture(params=["interpreted", pytest.param("forced", marks=pytest.mark.gpu)])
def gpu(request, monkeypatch):
    """A backend, with its `device` and the `place` where it is tuned."""
    if request.param == "forced":
        monkeypatch.setenv("TILEWRIGHT_FAMILY", "triton")
        backend = backends.Torch()
        backend.device, backend.place = cuda_device(0), backend.site
        yield backend
        return
    from tests import amd

    with amd.installed():
        backend = backends.Emulated(amd.Device())
        backend.place = dataclasses.replace(Site.find("mi300x"), opener="tests.amd:open_for_tuning")
        yield backend


@pytest.fixture(autouse=True)
def no_remembered_calls(monkeypatch):
    """The family that is forced is no part of a call's key."""
    monkeypatch.setattr("tilewright.ops.matmul._run", Dispatcher().run)


def run(gpu, a, b, **keywords):
    given = {name: gpu.put(value) if isinstance(value, np.ndarray) else value for name, value in keywords.items()}
    result = tw.matmul(gpu.put(a), gpu.put(b), **given)
    if "out" in keywords:
        gpu.fetch_surroundings(keywords["out"], result)
        assert_surroundings_untouched(keywords["out"])
    return gpu.get(result)


def exactly(a, b):
    return a.astype(float) @ b.astype(float)


def test_a_lone_diagonal_runs_where_there_may_be_no_permuting_kernel(gpu, rng):
    x = integers(rng, (9, 9), "fp32")
    assert_exact(gpu.get(tw.einsum("aa->a", gpu.put(x))), x.diagonal())


@pytest.mark.parametrize(
    ("dtype", "layout", "aligned"),
    [
        *(("bf16", layout, aligned) for layout in ("nn", "nt", "tn", "tt") for aligned in (True, False)),
        ("fp16", "nt", True),
        ("fp32", "tn", True),
        ("fp32", "nt", False),
        ("fp64", "nn", True),
        ("fp64", "tt", False),
    ],
)
def test_small_integers_are_exact(gpu, rng, dtype, layout, aligned):
    (m, n, k), placing = ((72, 88, 104), {"pad": 8}) if aligned else ((67, 70, 75), {"offset": 1, "pad": 2})
    a = place(integers(rng, (m, k), dtype), layout[0] == "t", **placing)
    b = place(integers(rng, (k, n), dtype), layout[1] == "t", **placing)
    out = place(full((m, n), 7, dtype), **placing)
    config = LARGE if dtypes.itemsize(dtype) < 8 else "tl-64x64x16-warps4-stages2"
    assert_exact(run(gpu, a, b, out=out, config=config), exactly(a, b))


@pytest.mark.parametrize("split", [1, 4])
def test_any_strides_and_batches_in_several_launches(gpu, rng, monkeypatch, split):
    monkeypatch.setattr(launch, "MAX_PROGRAMS", 5)
    step = -2 if gpu.negative_strides else 2
    a, b = place(integers(rng, (2, 1, 2, 35, 40), "fp16"), step=step), place(integers(rng, (3, 1, 40, 9), "fp16"), True)
    c, bias = place(integers(rng, (35, 1), "fp32")), place(integers(rng, (9,), "bf16"), step=step)
    out = place(full((2, 3, 2, 35, 9), 7, "fp32"), transposed=True, step=3)
    result = run(gpu, a, b, c=c, bias=bias, alpha=2, beta=-1, out=out, config=f"{SMALL}-split{split}")
    assert_exact(result, 2 * exactly(a, b) - c + bias.astype(float))


def test_bands_of_tiles_cover_the_output_with_64_bit_offsets(gpu, rng, monkeypatch):
    monkeypatch.setattr(launch, "NEAR_BYTES", 1 << 10)
    a, b = place(integers(rng, (150, 16), "bf16")), place(integers(rng, (16, 72), "bf16"))
    assert_exact(run(gpu, a, b, out=full((150, 72), 7), config=f"{SMALL}-group2"), exactly(a, b))


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("dtype", ["bf16", "fp32", "fp64"])
def test_an_epilogue_is_as_accurate_as_its_type(gpu, rng, dtype, activation):
    a, b, c, bias = (place(normal(rng, shape, dtype)) for shape in ((24, 48), (48, 32), (24, 32), (32,)))
    terms = {"c": c, "alpha": 1 / math.pi, "beta": 1 / math.e, "bias": bias, "activation": activation}
    assert_close(run(gpu, a, b, config=SMALL, **terms), *reference(a, b, **terms))


@pytest.mark.parametrize("storage", ["fp16", "bf16", "fp32", "fp64"])
def test_scalars_and_bias_may_be_on_the_device_in_any_type(gpu, rng, storage):
    a, b, c = (place(integers(rng, (16, 16), "bf16")) for _ in range(3))
    alpha, beta, bias = full((), 0.5, storage), full((), -3, storage), place(integers(rng, (16,), storage))
    result = run(gpu, a, b, c=c, alpha=alpha, beta=beta, bias=bias, config=SMALL)
    assert_exact(result, exactly(a, b) / 2 - 3 * c.astype(float) + bias.astype(float))


def test_relu_keeps_nan_and_a_beta_of_zero_ignores_c(gpu, rng):
    a, b = place(integers(rng, (24, 48), "bf16")), place(integers(rng, (48, 32), "bf16"))
    a[3, 5], c = np.nan, full((24, 32), np.nan)
    for beta in (0, full((), 0, "fp32")):
        assert_exact(run(gpu, a, b, c=c, beta=beta, activation="relu", config=SMALL), np.maximum(exactly(a, b), 0))


def test_fp32_is_narrowed_only_when_asked_and_then_to_the_nearest(gpu):
    column = np.array([1 + 3 * 2.0**-12, -1 - 2.0**-12, np.inf, np.nan] * 4, np.float32)
    column.view(np.uint32)[7], column.view(np.uint32)[11] = 0x7F800001, 0x7FFFFFFF  # NaNs that cutting or adding spoils
    a, b = place(np.zeros((16, 16), np.float32)), full((16, 16), 1, "fp32")
    a[:, 0] = column
    with np.errstate(invalid="ignore"):
        assert_exact(run(gpu, a, b)[:, 0], column)
    assert_exact(run(gpu, a, b, precision="tf32")[:, 0], np.array([1 + 2.0**-10, -1, np.inf, np.nan] * 4))


@pytest.mark.parametrize("dtype", ["bf16", "fp64"])
def test_a_k_of_zero_leaves_the_epilogue(gpu, rng, dtype):
    bias = place(integers(rng, (9,), dtype))
    assert_exact(run(gpu, full((5, 0), 1, dtype), full((0, 9), 1, dtype), bias=bias), np.tile(bias, (5, 1)))


def test_out_may_overlap_the_inputs(gpu, rng):
    x, b = place(integers(rng, (2, 41, 41), "fp16")), place(integers(rng, (41, 41), "fp16"))
    expected, there = exactly(x, b) + x + x[0, 0], gpu.put(x)
    tw.matmul(there, gpu.put(b), c=there, bias=there[0, 0], out=there, config=SMALL)
    assert_exact(gpu.get(there), expected)


def test_a_split_of_k_repeats_its_bits(gpu, rng):
    a, b = place(normal(rng, (8, 300), "fp32")), place(normal(rng, (300, 24), "fp32"))
    first, second = (run(gpu, a, b, config=f"{SMALL}-split8") for _ in range(2))
    assert_close(first, *reference(a, b))
    assert first.tobytes() == second.tobytes()


def test_a_row_is_the_same_in_any_batch(gpu, rng):
    a, b = place(normal(rng, (130, 200), "bf16")), place(normal(rng, (200, 24), "bf16"), transposed=True)
    many, one = (run(gpu, x, b, batch_invariant=True, out_dtype="fp32") for x in (a, place(a[77:78], offset=1)))
    assert_close(many, *reference(a, b))
    assert many[77].tobytes() == one[0].tobytes()


def test_a_plan_takes_any_m(gpu, rng):
    a, b = place(integers(rng, (70, 64), "bf16")), place(integers(rng, (64, 32), "bf16"), transposed=True)
    x, w = gpu.put(a), gpu.put(b)
    plan = tw.plan(x[:16], w)
    assert str(plan.config).startswith("tl-") and "launches tilewright_tl_" in plan.explain()
    for m in (1, 70):
        assert_exact(gpu.get(plan(x[:m], w)), exactly(a[:m], b))


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "bf16", "epilogue": "c+bias+gelu", "batch": 2},
        {"dtype": "fp16", "out_dtype": "fp32", "epilogue": "silu", "layout": "tn", "alignment": 4},
        {"dtype": "fp32", "precision": "tf32", "epilogue": "relu"},
        {"dtype": "fp64", "epilogue": "c+gelu_tanh"},
    ],
    ids=lambda options: options["dtype"],
)
def test_the_check_passes_what_is_right_and_nothing_else(gpu, options):
    problem, device = tw.Problem(20, 36, 18, **options), gpu.device
    config = Config.parse(SMALL + "-tf32" * ("precision" in options))
    assert judge_for(problem, device.gpu) is judge
    with Stand(problem, device, 0).set_up() as stand:
        right, d, alpha = stand.runner(config), stand.values(0)[Slot.D] + stand.product.d.offset, stand.alpha

        def spoiling(address, size, byte):
            return lambda index: (right(index), device.fill(address, size, byte, 0))

        size = stand.product.d.itemsize
        assert stand.fault(config) is None
        assert stand.fault_of(spoiling(d + size, size, 0x7B)).startswith(f"1 of {stand.product.d.size} elements")
        assert stand.fault_of(spoiling(d - 1, 1, 0)).endswith("wrong, and 1 were written outside the output")
        assert stand.fault_of(lambda index: None).startswith(f"{stand.product.d.size} of")
        stand.alpha = alpha * (1 + {"bf16": 2e-2, "fp16": 1e-4, "fp32": 1e-2, "fp64": 1e-12}[problem.dtype])
        assert "elements were wrong" in stand.fault(config)


def test_a_tuned_library_serves_calls_with_no_compiler(gpu, rng, tmp_path, monkeypatch):
    problem = tw.Problem(16, 32, 32, epilogue="bias")
    library = Tuner(gpu.place, tmp_path / "a.twlib", top=2).run(tw.Workload([problem]))
    (entry,) = library.entries
    assert entry.measured and entry.candidates == 2 and str(entry.config).startswith("tl-")
    monkeypatch.setattr(Triton, "version", property(lambda _: pytest.fail("Triton was asked for")))
    a, b = place(integers(rng, (16, 32), "bf16")), place(integers(rng, (32, 32), "bf16"), transposed=True)
    bias = place(integers(rng, (32,), "fp32"))
    with tw.use(library, strict=True):
        assert_exact(run(gpu, a, b, bias=bias, alpha=full((), 2, "fp32")), 2 * exactly(a, b) + bias)
        with pytest.raises(tw.LibraryError, match="without compiling tilewright_tl_"):
            run(gpu, a, b, activation="silu")


@pytest.mark.parametrize(
    ("options", "name", "words"),
    [
        ({"dtype": "int8"}, "mi300x", "the operands are int8 and int8"),
        ({"b_format": "mxfp4"}, "mi355x", "the operands are bf16 and mxfp4"),
        ({"groups": 4}, "mi300x", "no grouped products"),
        ({"out_dtype": "e4m3"}, "mi300x", "the output is e4m3"),
        ({"epilogue": "amax"}, "mi300x", "neither out_scale nor amax"),
        ({"dtype": "fp32", "precision": "tf32"}, "mi250x", "which gfx90a lacks"),
        ({"dtype": "fp32", "precision": "bf16x6"}, "mi300x", "precision is 'bf16x6'"),
    ],
)
def test_what_it_lacks_is_refused_by_name(options, name, words):
    reason = why_unsupported(tw.Problem(64, 64, 64, **options), tw.hardware.named(name))
    assert reason.startswith(f"on {name}, the triton family cannot take it") and words in reason


@pytest.mark.gpu
@pytest.mark.parametrize(
    "options", [{}, {"dtype": "fp32"}, {"dtype": "fp32", "precision": "tf32"}, {"dtype": "fp64"}], ids=str
)
def test_the_models_choices_are_right_at_full_size_by_both_checks(monkeypatch, options):
    device = cuda_device(0)
    for sizes in ((2000, 3000, 1000), (16, 1024, 8192)):
        monkeypatch.setenv("TILEWRIGHT_FAMILY", "triton")
        config = tw.suggest(problem := tw.Problem(*sizes, **options), top=1)[0].config
        for forced in ("triton", "simt"):
            monkeypatch.setenv("TILEWRIGHT_FAMILY", forced)
            with Stand(problem, device, 0).set_up() as stand:
                assert stand.fault(config) is None


@pytest.mark.gpu
def test_a_graph_captures_a_first_call_and_offsets_may_pass_32_bits():
    import torch

    memory = torch.empty(3 << 30, dtype=torch.bfloat16, device="cuda")
    a, b = memory.as_strided((48, 64), (1 << 26, 1)), torch.randint(-2, 3, (64, 32), device="cuda").bfloat16()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        d = tw.matmul(a, b, config="tl-16x32x16-warps4-stages2-split2")
    a.copy_(values := torch.randint(-2, 3, a.shape, device="cuda"))
    graph.replay()
    assert torch.equal(d.double(), values.double() @ b.double())
