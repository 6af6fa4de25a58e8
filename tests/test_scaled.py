"""Products of quantised operands, output scales and amax, which are the same on the CPU path and in the kernels."""

import dataclasses
import gc
import weakref

import numpy as np
import pytest

import tilewright as tw
from tests.backends import Emulated, Numpy
from tests.numerics import assert_close, assert_exact, assert_surroundings_untouched, full, integers, normal, place
from tests.scaled import FORMATS, operand, reference
from tilewright.library.writer import Writer
from tilewright.ops.pytorch.rival import Yielding
from tilewright.problem import dtypes
from tilewright.tuning.tuner import Tuner

PAIRS = [
    ("e4m3", "e5m2"),
    ("fp8-tensor", "fp8-tensor"),
    ("fp8-row:e5m2", "fp8-row"),
    ("fp8-1x128", "fp8-128x128"),
    ("fp8-128x128", "e4m3"),
    ("mxfp8", "mxfp4"),
    ("nvfp4", "nvfp4"),
    ("int8-row", "int8-tensor"),
    ("bf16", "nvfp4"),
    ("bf16", "fp8-128x128"),
    ("fp16", "int8-row"),
    ("mxfp4", "fp16"),
]


def product(backend, a, b, **keywords):
    keywords = {name: backend.put(v) if isinstance(v, np.ndarray) else v for name, v in keywords.items()}
    return backend.get(tw.matmul(a.as_a(backend), b.as_b(backend), **keywords))


def exactly(a, b):
    return a.values @ b.values.swapaxes(-1, -2)


def type_of(array):
    return dtypes.canonical(array.dtype)


@pytest.mark.parametrize(("a_kind", "b_kind"), PAIRS)
def test_whole_numbers_with_partial_blocks_are_exact(backend, rng, a_kind, b_kind):
    a, b = operand(rng, (133, 160), a_kind), operand(rng, (136, 160), b_kind)
    result = product(backend, a, b)
    assert type_of(result) == ("fp16" if "fp16" in (a_kind, b_kind) else "bf16")
    assert_exact(result, exactly(a, b))


@pytest.mark.parametrize(("a_kind", "b_kind"), [PAIRS[3], PAIRS[7], PAIRS[8]])
def test_any_values_with_the_whole_epilogue(backend, rng, a_kind, b_kind):
    a, b = operand(rng, (9, 288), a_kind, exact=False), operand(rng, (40, 288), b_kind, exact=False)
    c, bias = place(normal(rng, (9, 40), "fp32")), place(normal(rng, 40, "bf16"))
    epilogue = {"c": c, "bias": bias, "alpha": 0.125, "beta": -2, "activation": "gelu"}
    assert_close(product(backend, a, b, out_dtype="fp32", **epilogue), *reference(a, b, **epilogue))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("other", ["fp32", "fp64"])
def test_the_cpu_takes_wider_activations_on_any_format(rng, format, other):
    x, w = operand(rng, (5, 200), other, exact=False), operand(rng, (130, 200), format, exact=False)
    q = tw.Quantized(w.data, w.scale, format, w.global_scale)
    for result in (tw.matmul(x.data, q.T), tw.matmul(q, x.data.T).T):
        assert type_of(result) == other
        assert_close(result.astype(np.float32), *reference(x, w))


@pytest.mark.parametrize(("a_kind", "b_kind"), [PAIRS[3], PAIRS[6]])
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [((2, 3, 5), (8,)), ((5,), (2, 8)), ((2, 1, 5), (3, 8)), ((0,), (8,)), ((5,), (0,)), ((0, 5), (8,))],
    ids=str,
)
def test_leading_axes_broadcast(backend, rng, a_kind, b_kind, a_shape, b_shape):
    overall = "each" if a_kind == "nvfp4" and len(b_shape) > 1 else None
    a, b = (operand(rng, (*s, 160), kind, global_scale=overall) for s, kind in ((a_shape, a_kind), (b_shape, b_kind)))
    assert_exact(product(backend, a, b), exactly(a, b))


@pytest.mark.parametrize(("kind", "m"), [("bf16", 30), ("fp8-1x128", 30), ("fp8-row", 30), ("fp8-128x128", 5)])
def test_leading_axes_fold_into_m_unless_blocks_span_rows(rng, kind, m):
    a, b = operand(rng, (2, 3, 5, 160), kind), operand(rng, (8, 160), "fp8-128x128")
    assert tw.plan(a.as_a(Numpy()), b.as_b(Numpy())).problem.m == m
    assert_exact(product(Numpy(), a, b), exactly(a, b))


def test_the_other_operand_may_be_a_vector(backend, rng):
    x, w = operand(rng, (64,), "bf16"), operand(rng, (2, 24, 64), "nvfp4")
    assert_exact(backend.get(tw.matmul(backend.put(x.data), w.as_b(backend))), w.values @ x.values)
    assert_exact(backend.get(tw.matmul(w.as_a(backend), backend.put(x.data))), w.values @ x.values)


@pytest.mark.parametrize("kind", ["fp8-tensor", "nvfp4"])
def test_an_empty_k_leaves_the_epilogue(backend, rng, kind):
    a, b = operand(rng, (5, 0), kind), operand(rng, (8, 0), kind)
    assert_exact(product(backend, a, b, bias=full(8, 3)), np.full((5, 8), 3))


@pytest.mark.parametrize(
    "placing",
    [
        {"tiled": True},
        {"transposed": True, "scales": {"transposed": True}},
        {"pad": 3, "offset": 1, "scales": {"step": 2}},
    ],
    ids=["tiled", "column-major", "unaligned"],
)
def test_data_and_scales_may_lie_anyhow(backend, rng, placing):
    a, b = operand(rng, (133, 160), "mxfp8", **placing), operand(rng, (136, 160), "mxfp4", **placing)
    assert_exact(product(backend, a, b), exactly(a, b))


@pytest.mark.parametrize("kind", ["fp8-tensor", "fp8-128x128"])
def test_square_blocks_serve_either_way_round(backend, rng, kind):
    a, b = operand(rng, (272, 144), kind), operand(rng, (272, 136), kind)
    assert_exact(backend.get(tw.matmul(a.as_a(backend).T, b.as_a(backend))), a.values.T @ b.values)


def test_fast_precision_is_for_fp8(backend, rng):
    a, b = operand(rng, (9, 160), "fp8-tensor"), operand(rng, (24, 160), "fp8-tensor")
    assert_exact(product(backend, a, b, precision="fast"), exactly(a, b))
    with pytest.raises(tw.UnsupportedError, match="precision is 'fast'"):
        product(backend, operand(rng, (9, 160), "bf16"), b, precision="fast")


def test_batch_invariant_rows_keep_their_bits(backend, rng):
    x, w = place(normal(rng, (70, 288), "bf16")), operand(rng, (40, 288), "nvfp4", exact=False).as_b(backend)
    everything, some = (
        backend.get(tw.matmul(backend.put(rows), w, out_dtype="fp32", batch_invariant=True)) for rows in (x, x[7:9])
    )
    assert some.tobytes() == everything[7:9].tobytes()


def test_plain_int8_is_exact_past_fp32(backend):
    a, b = backend.put(full((2, 1104), 127, "int8")), backend.put(full((8, 1104), 127, "int8").T)
    c, bias = backend.put(full((2, 8), 2**24 + 1, "int32")), backend.put(full(8, -3, "int32"))
    result = backend.get(tw.matmul(a, b, c=c, bias=bias, alpha=3.0, beta=-1, activation="relu"))
    assert result.dtype == np.int32 and (result == 3 * 1104 * 127 * 127 - 2**24 - 4).all()
    ones = backend.put(full((2, 1104), 0, "int8")), b
    assert (backend.get(tw.matmul(*ones, c=backend.put(full((2, 8), 1, "int32")), beta=2**24 + 1)) == 2**24 + 1).all()
    assert_exact(backend.get(tw.matmul(a, b, alpha=0.5, out_dtype="fp32")), np.full((2, 8), 1104 * 127 * 127 / 2))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"alpha": 0.5}, "whole numbers"),
        ({"alpha": 2**31}, "whole numbers"),
        ({"alpha": float("nan")}, "whole numbers"),
        ({"c": full((2, 8), 1, "int32"), "beta": 0.5}, "whole numbers"),
        ({"c": full((2, 8), 1, "fp32")}, "c is fp32"),
        ({"bias": full(8, 1)}, "bias is bf16"),
        ({"activation": "gelu"}, "gelu"),
        ({"out_scale": 2}, "out_scale|output scale"),
        ({"amax_out": full((), 0, "fp32")}, "amax"),
    ],
)
def test_an_int32_result_refuses_fractions(backend, rng, keywords, message):
    with pytest.raises(tw.TilewrightError, match=message):
        product(backend, operand(rng, (2, 1104), "int8"), operand(rng, (8, 1104), "int8"), **keywords)


def test_an_int32_result_refuses_scalars_that_the_host_cannot_check(device, rng):
    with pytest.raises(tw.UnsupportedError, match="alpha is an array on the GPU"):
        product(device, operand(rng, (2, 16), "int8"), operand(rng, (8, 16), "int8"), alpha=full((), 2, "int32"))


@pytest.mark.parametrize(("dtype", "largest"), [("e4m3", 448), ("e5m2", 57344)])
def test_an_fp8_result_is_scaled_and_saturates(backend, rng, dtype, largest):
    a, b = operand(rng, (21, 160), "fp8-tensor"), operand(rng, (40, 160), "fp8-tensor")
    bias, out = place(integers(rng, 40, "bf16")), full((21, 40), 0, dtype)
    exact = exactly(a, b) + bias.astype(float)
    scale = 2.0 ** np.round(np.log2(largest / exact.std()))
    assert (exact * scale > largest).any() and (exact * scale < -largest).any()
    for out_scale in (scale, backend.put(full((), scale, "fp32"))):
        amax, on_device = backend.put(full(1, 1e30, "fp32")), backend.put(out)
        result = product(backend, a, b, bias=bias, out=on_device, out_scale=out_scale, amax_out=amax)
        assert_exact(result, np.clip(exact * scale, -largest, largest))
        assert backend.get(amax)[0] == abs(exact).max()
    backend.fetch_surroundings(out, on_device)
    assert_surroundings_untouched(out)


def test_amax_follows_the_activation_and_keeps_a_nan(backend, rng):
    a, b, amax = operand(rng, (21, 32), "bf16"), operand(rng, (24, 32), "bf16"), backend.put(full((), 7, "fp32"))
    bias = full(24, -5)
    exact = np.maximum(exactly(a, b) - 5, 0)
    assert_exact(product(backend, a, b, bias=bias, activation="relu", out_scale=-0.5, amax_out=amax), -0.5 * exact)
    assert backend.get(amax) == exact.max() < abs(exactly(a, b) - 5).max()
    bias[23] = np.nan
    product(backend, a, b, bias=bias, activation="relu", out_scale=1, amax_out=amax)
    assert np.isnan(backend.get(amax))
    product(backend, operand(rng, (0, 32), "bf16"), b, amax_out=amax)
    assert backend.get(amax) == 0


def views_of(backend, memory, *cuts):
    """Parts of one array on the backend."""
    array = backend.put(memory)
    return [cut(array) if hasattr(array, "__getitem__") else backend.put(cut(memory)) for cut in cuts]


@pytest.mark.parametrize("name", ["scale", "global_scale", "out_scale"])
def test_out_may_overlap_a_scale(backend, rng, name):
    a, b = operand(rng, (200, 32), "fp8-row"), operand(rng, (200, 32), "fp8-row")
    memory = place((2.0 ** rng.integers(-1, 2, (200, 200))).astype(np.float32))
    cut = (lambda x: x[:, :1]) if name == "scale" else (lambda x: x[0, :1])
    exact = a.data.astype(float) * (1 if name == "scale" else a.scale) * cut(memory) @ b.values.T
    out, shared = views_of(backend, memory, lambda x: x, cut)
    arrays = {"scale": backend.put(a.scale), "global_scale": None, "out_scale": None, name: shared}
    q = tw.Quantized(backend.put(a.data), arrays["scale"], "fp8-row", arrays["global_scale"])
    tw.matmul(q, b.as_b(backend), out=out, out_scale=arrays["out_scale"])
    assert_exact(backend.get(out), exact)


@pytest.mark.parametrize("name", ["out", "c", "b_scale"])
def test_amax_out_must_overlap_nothing(backend, rng, name):
    a, b = operand(rng, (8, 32), "fp8-row"), operand(rng, (8, 32), "fp8-row")
    cut = (lambda x: x[:, :1]) if name == "b_scale" else (lambda x: x[:, :8])
    shared, inside, between = views_of(backend, full((8, 12), 1, "fp32"), cut, lambda x: x[7, :1], lambda x: x[3, 8:9])
    w = tw.Quantized(backend.put(b.data), shared if name == "b_scale" else backend.put(b.scale), "fp8-row").T
    keywords = {"out_dtype": "fp32"} | ({} if name == "b_scale" else {name: shared})
    with pytest.raises(tw.InvalidValueError, match=f"amax_out overlaps {name}"):
        tw.matmul(a.as_a(backend), w, amax_out=inside, **keywords)
    assert (backend.get(shared) == 1).all()
    result = backend.get(tw.matmul(a.as_a(backend), w, amax_out=between, **keywords))
    assert backend.get(between)[0] == abs(result).max()


def test_a_plan_takes_new_scales_and_keeps_its_formats(backend, rng):
    first, amax = operand(rng, (24, 64), "nvfp4").as_b(backend), backend.put(full((), 0, "fp32"))
    x = backend.put(full((8, 64), 1))
    plan = tw.plan(x, first, out_scale=2, amax_out=amax)
    assert plan.problem.b_format == "nvfp4" and backend.get(amax) == 0
    for m, out_scale in ((1, None), (70, 0.5)):
        a, b = operand(rng, (m, 64), "bf16"), operand(rng, (24, 64), "nvfp4")
        result = plan(a.as_a(backend), b.as_b(backend), out_scale=out_scale, amax_out=amax)
        assert_exact(backend.get(result), (out_scale or 2) * exactly(a, b))
        assert backend.get(amax) == abs(exactly(a, b)).max()
    with pytest.raises(tw.InvalidValueError, match=r"the formats \(None, 'nvfp4'\)"):
        plan(x, operand(rng, (24, 64), "mxfp4").as_b(backend), amax_out=amax)
    with pytest.raises(tw.InvalidValueError, match="made with amax_out"):
        plan(x, first)
    references = [weakref.ref(array) for array in (*first.stored[:3], amax)]
    del first, amax
    gc.collect()
    assert [reference() for reference in references] == [None] * 4


def test_blocks_must_run_along_k(backend, rng):
    x, w = backend.put(full((64, 64), 1)), operand(rng, (64, 64), "fp8-row").as_a(backend)
    with pytest.raises(tw.InvalidValueError, match=r"b is fp8-row .* blocks along n, .* as \[n, k\], and pass its \.T"):
        tw.matmul(x, w)
    with pytest.raises(tw.InvalidValueError, match=r"a is fp8-row .* blocks along m, .* untransposed"):
        tw.matmul(w.T, x)


@pytest.mark.parametrize(
    ("a_kind", "b_kind", "keywords", "message"),
    [
        ("int8-row", "nvfp4", {}, "a is int8-row and b is nvfp4, .* int8 goes with int8, fp16 or bf16"),
        ("int8", "fp8-row", {}, "do not go together"),
        ("bf16", "e4m3", {}, "tw.Quantized"),
        ("bf16", "nvfp4", {"k": 32}, r"b has shape \(32, 8\), but a's 64 columns must match b's 32 rows"),
        ("int8-row", "int8-row", {"out_dtype": "int32"}, "int32"),
        ("bf16", "bf16", {"out_scale": 1j}, "must be real"),
        ("bf16", "bf16", {"out_scale": "2"}, "must be a number"),
        ("bf16", "bf16", {"out_scale": full(2, 1)}, "one element"),
        ("bf16", "bf16", {"amax_out": full((), 1)}, "must be fp32"),
        ("bf16", "bf16", {"amax_out": full(2, 1, "fp32")}, "one element"),
        ("bf16", "bf16", {"amax_out": 0.0}, "amax_out is a float"),
    ],
)
def test_bad_calls_are_refused(backend, rng, a_kind, b_kind, keywords, message):
    keywords = dict(keywords)
    a, b = operand(rng, (8, 64), a_kind), operand(rng, (8, keywords.pop("k", 64)), b_kind)
    with pytest.raises(tw.TilewrightError, match=message):
        product(backend, a, b, **keywords)


def test_a_read_only_amax_out_is_refused():
    a = np.ones((2, 2), np.float32)
    with pytest.raises(tw.InvalidValueError, match="amax_out must be writeable"):
        tw.matmul(a, a, amax_out=np.broadcast_to(np.float32(0), ()))


def test_kernels_refuse_fp32_on_quantised_weights(device, rng):
    with pytest.raises(tw.UnsupportedError, match="fp32"):
        product(device, operand(rng, (8, 64), "fp32"), operand(rng, (8, 64), "nvfp4"))


@pytest.mark.emulated
def test_a_librarys_kernels_serve_only_their_own_kind_and_torch_gets_only_plain_products(tmp_path, rng):
    backend, path = Emulated(), tmp_path / "a.twlib"
    site = dataclasses.replace(backend.site, opener=None)
    problems = [tw.Problem(8, 64, 64), tw.Problem(8, 64, 64, b_format="nvfp4")]
    for entry in Tuner(site, path).run(tw.Workload(problems)).entries:
        Writer(path, site.gpu).add([dataclasses.replace(entry, cublas_us=entry.time_us / 2)], {})
    x, amax = operand(rng, (8, 64), "bf16"), backend.put(full((), 0, "fp32"))

    def routed(kind, rare=None):
        w = operand(rng, (64, 64), kind)
        result = Yielding().run(x.as_a(backend), w.as_b(backend), None, 1, None, None, None, (), rare)
        return result if result is NotImplemented else assert_exact(backend.get(result), exactly(x, w))

    with tw.use(path):
        assert routed("bf16") is NotImplemented
        assert routed("nvfp4") is routed("bf16", (None, amax, None)) is None
        other = tw.plan(x.as_a(backend), operand(rng, (64, 64), "mxfp4").as_b(backend))
        assert "core configs" in other.explain()
    with tw.use(path, strict=True):
        assert routed("nvfp4") is None
        with pytest.raises(tw.LibraryError, match="b_format=mxfp4"):
            routed("mxfp4")
        with pytest.raises(tw.LibraryError, match="groups=1"):
            tw.grouped_matmul(x.as_a(backend), backend.put(full((1, 64, 64), 1)), backend.put(place(np.int32([8]))))
