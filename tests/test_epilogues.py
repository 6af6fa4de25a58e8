"""Gates, activation gradients, aux_out, bias gradients and users' expressions, on the CPU and on kernels."""

import numpy as np
import pytest

import tilewright as tw
from tests.further import OWN, WHOLE, finished, reads_aux
from tests.numerics import assert_close, assert_exact, assert_surroundings_untouched, full, integers, normal, place
from tilewright.problem import dtypes
from tilewright.problem.epilogue import GATES, GRADIENTS

NAN = float("nan")


def run(backend, *operands, outputs=(), function=tw.matmul, **keywords):
    """The result, with `outputs` filled in place and their surroundings checked."""
    outputs = dict(outputs)
    given = {name: backend.put(x) if isinstance(x, np.ndarray) else x for name, x in (keywords | outputs).items()}
    result = function(*(backend.put(x) if isinstance(x, np.ndarray) else x for x in operands), **given)
    for name, view in outputs.items():
        backend.fetch_surroundings(view, given[name])
        assert_surroundings_untouched(view)
    return backend.get(result)


def assert_near(result, expected, z):
    """z is exact, so only the activation may stray: by a few roundings of the arithmetic, at the size of z squared."""
    ulp = 1e-11 if result.dtype == np.float64 else 2.0**-21
    assert_close(result, expected, ulp * (abs(expected) + abs(z).max(initial=0) + 1))


@pytest.mark.parametrize("activation", [None, "gelu", *GRADIENTS, *GATES, OWN], ids=str)
@pytest.mark.parametrize(("dtype", "m", "n"), [("bf16", 37, 80), ("fp64", 5, 22)])
def test_each_activation_with_every_other_term(backend, rng, activation, dtype, m, n):
    wide = "fp64" if dtype == "fp64" else "fp32"
    a, b, c, bias = (integers(rng, shape, dtype, 1) for shape in ((m, 24), (n, 24), (m, n), (n,)))
    aux = place(normal(rng, (m, n), dtype) * dtypes.to_numpy(dtype).type(3)) if reads_aux(activation) else None
    z = 0.5 * (a.astype(float) @ b.astype(float).T) + 2 * c.astype(float) + bias.astype(float)
    d = finished(z, activation, aux)
    outputs = {"out": full(d.shape, NAN, wide), "aux_out": full(z.shape, NAN, dtype)}
    outputs["bias_grad_out"] = full(d.shape[1:], NAN, wide)
    outputs |= {} if dtype == "fp64" else {"amax_out": full((1,), NAN, "fp32")}
    scale = None if dtype == "fp64" else 4
    terms = {"c": place(c), "bias": place(bias), "alpha": 0.5, "beta": 2, "aux": aux, "out_scale": scale}
    run(backend, place(a), place(b).T, **terms, activation=activation, outputs=outputs)
    assert_exact(outputs["aux_out"], z)
    got = outputs["out"] / outputs["out"].dtype.type(scale or 1)
    assert_near(got, d, z)
    assert_close(outputs["bias_grad_out"], got.sum(0, float), m * np.finfo(got.dtype).eps * abs(d).sum(0))
    assert scale is None or outputs["amax_out"][0] == abs(got).max()


@pytest.mark.parametrize("activation", [WHOLE, *GATES], ids=str)
@pytest.mark.parametrize("how", [{"pad": 3, "offset": 1}, {"transposed": True}, {"step": -2}], ids=str)
def test_arrays_in_any_layout_and_type(backend, rng, activation, how):
    if how.get("step", 1) < 0 and not backend.negative_strides:
        pytest.skip("needs negative strides")
    a, b = integers(rng, (2, 3, 9, 16), "bf16", 1), integers(rng, (3, 16, 38), "bf16", 1)
    aux = place(integers(rng, (3, 1, 38), "fp32"), **how) if reads_aux(activation) else None
    z = a.astype(float) @ b.astype(float)
    d = finished(z, activation, aux)
    outputs = {"out": place(np.zeros(d.shape, "float32"), **how), "aux_out": place(np.zeros(z.shape, "float16"), **how)}
    outputs["bias_grad_out"] = place(np.zeros(d.shape[-1], "float32"), step=how.get("step", 1))
    run(backend, place(a), place(b), activation=activation, aux=aux, outputs=outputs)
    assert_exact(outputs["aux_out"], z)
    assert_near(outputs["out"], d, z)
    assert_close(outputs["bias_grad_out"], d.sum((0, 1, 2)), 1e-5 * abs(d).sum((0, 1, 2)))


def test_column_sums_are_taken_before_rounding(backend):
    """bf16 holds neither 257 nor the sums."""
    sums = full((8,), NAN, "fp32")
    d = run(backend, full((301, 8), 32), full((8, 8), 1), bias=full((8,), 1), outputs={"bias_grad_out": sums})
    assert (d == 256).all()
    assert (sums == 301 * 257).all()


@pytest.mark.parametrize("of", ["a", "b"])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [((40, 1100), (1100, 24)), ((13, 37), (37, 11)), ((2, 5, 16), (16, 8)), ((2, 1, 5, 16), (3, 16, 8))],
    ids=str,
)
def test_sums_of_an_operand(backend, rng, of, transposed, a_shape, b_shape):
    a, b = integers(rng, a_shape, "bf16"), integers(rng, b_shape, "bf16")
    expected = a.astype(float).sum(-1) if of == "a" else b.astype(float).sum(-2)
    sums = full(expected.shape, NAN, "fp32")
    operands = place(a, transposed), place(b, transposed)
    d = run(backend, *operands, alpha=2, activation="relu", bias_grad_of=of, outputs={"bias_grad_out": sums})
    assert_exact(d, np.maximum(2 * a.astype(float) @ b.astype(float), 0))
    assert_exact(sums, expected)


def quantized(backend, values, format):
    """On the backend, and its values."""
    held = tw.quantize(values, format)
    arrays = [None if x is None else backend.put(place(x)) for x in (held.data, held.scale, held.global_scale)]
    return tw.Quantized(arrays[0], arrays[1], format, arrays[2]), held.dequantize().astype(float)


@pytest.mark.parametrize("format", ["fp8-tensor", "fp8-row", "fp8-128x128", "mxfp8", "nvfp4", "int8-row"])
def test_sums_of_quantised_operands(backend, rng, format):
    x, (w, values) = normal(rng, (8, 256), "bf16"), quantized(backend, normal(rng, (136, 256), "fp32"), format)
    sums = full((136,), NAN, "fp32")
    run(backend, place(x), w.T, bias_grad_of="b", outputs={"bias_grad_out": sums})
    assert_close(sums, values.sum(1), 2.0**-21 * abs(values).sum(1))


@pytest.mark.parametrize("activation", [*GATES, WHOLE], ids=str)
@pytest.mark.parametrize("per_group", [False, True])
def test_groups_of_rows(backend, rng, activation, per_group):
    ends, n = [3, 3, 40, 47], 48
    x, w, bias = (integers(rng, shape, "bf16", 1) for shape in ((50, 16), (4, n, 16), (4, n)))
    aux = place(integers(rng, (50, n), "bf16")) if reads_aux(activation) else None
    runs = [slice(*pair) for pair in zip([0, *ends], ends, strict=False)]
    z = np.zeros((50, n))
    for group, rows in enumerate(runs):
        z[rows] = x[rows].astype(float) @ w[group].astype(float).T + bias[group].astype(float)
    d = finished(z, activation, aux)
    d[47:] = 0
    sums = np.stack([d[rows].sum(0) for rows in runs]) if per_group else d.sum(0)
    outputs = {"out": full(d.shape, NAN, "fp32"), "aux_out": full(z.shape, NAN), "amax_out": full((1,), NAN, "fp32")}
    outputs["bias_grad_out"] = full(sums.shape, NAN, "fp32")
    operands = place(x), place(w).swapaxes(1, 2), place(np.array(ends, "int32"))
    run(
        backend,
        *operands,
        function=tw.grouped_matmul,
        bias=place(bias),
        activation=activation,
        aux=aux,
        outputs=outputs,
    )
    assert_exact(outputs["aux_out"], z)
    assert_near(outputs["out"], d, z)
    assert not outputs["out"][47:].any()
    assert outputs["amax_out"][0] == abs(outputs["out"]).max()
    assert_close(outputs["bias_grad_out"], sums, 1e-5 * abs(d).sum(0))


@pytest.mark.parametrize("of", ["d", "a", "b"])
def test_groups_along_k(backend, rng, of):
    ends = [5, 5, 70]
    x, w = integers(rng, (80, 16), "bf16").T, integers(rng, (80, 24), "bf16")
    runs = [(x[:, i:j].astype(float), w[i:j].astype(float)) for i, j in zip([0, *ends], ends, strict=False)]
    expected = np.stack([{"d": (a @ b).sum(0), "a": a.sum(1), "b": b.sum(0)}[of] for a, b in runs])
    sums, operands = full(expected.shape, NAN, "fp32"), (place(x, True), place(w), place(np.array(ends, "int64")))
    d = run(
        backend, *operands, function=tw.grouped_matmul, ragged="k", bias_grad_of=of, outputs={"bias_grad_out": sums}
    )
    assert_exact(d, np.stack([a @ b for a, b in runs]))
    assert_exact(sums, expected)


@pytest.mark.parametrize("of", ["a", "b"])
def test_sums_of_an_operand_with_groups_of_rows(backend, rng, of):
    x, w = integers(rng, (20, 16), "bf16"), integers(rng, (3, 48, 16), "bf16")
    expected = x.astype(float).sum(1) * (np.arange(20) < 17) if of == "a" else w.astype(float).sum(2)
    sums, operands = full(expected.shape, NAN, "fp32"), (place(w).swapaxes(1, 2), place(np.array([4, 4, 17], "int32")))
    run(backend, place(x), *operands, function=tw.grouped_matmul, bias_grad_of=of, outputs={"bias_grad_out": sums})
    assert_exact(sums, expected)


@pytest.mark.parametrize("activation", GATES)
def test_quantised_experts_with_an_fp8_result(backend, rng, activation):
    x, (w, values) = integers(rng, (12, 64), "bf16", 1), quantized(backend, integers(rng, (2, 32, 64), "fp32"), "mxfp4")
    z = np.concatenate([x[:5].astype(float) @ values[0].T, x[5:].astype(float) @ values[1].T])
    d, amax = finished(z, activation), full((1,), NAN, "fp32")
    terms = {"activation": activation, "out_dtype": "e4m3", "out_scale": full((), 4, "fp32")}
    offsets = place(np.array([5, 12], "int32"))
    got = run(backend, place(x), w.mT, offsets, function=tw.grouped_matmul, **terms, outputs={"amax_out": amax})
    assert abs(4 * d).max() > 448
    np.testing.assert_allclose(got.astype(float), (4 * d).clip(-448, 448), rtol=2.0**-4, atol=2.0**-10)
    np.testing.assert_allclose(amax, abs(d).max(), rtol=1e-6)


def test_int8_operands_with_a_float_result(backend, rng):
    a, b = integers(rng, (9, 32), "int8"), integers(rng, (16, 32), "int8")
    z = a.astype(float) @ b.astype(float).T / 4
    d = run(backend, place(a), place(b).T, alpha=0.25, activation="swiglu", out_dtype="fp32")
    assert_near(d, finished(z, "swiglu"), z)


@pytest.mark.parametrize("of", ["d", "a", "b"])
@pytest.mark.parametrize(("m", "n", "k"), [(0, 8, 8), (8, 0, 8), (8, 8, 0)])
def test_empty_products_still_give_their_sums(backend, of, m, n, k):
    expected = {"d": np.full(n, m * (k + 1)), "a": np.full(m, k), "b": np.full(n, k)}[of]
    sums = full(expected.shape, NAN, "fp32")
    terms = {"bias": full((n,), 1), "bias_grad_of": of}
    assert_exact(
        run(backend, full((m, k), 1), full((k, n), 1), **terms, outputs={"bias_grad_out": sums}), np.full((m, n), k + 1)
    )
    assert_exact(sums, expected)


def test_an_empty_batch_with_strides_of_zero_is_not_one_shared_matrix(backend):
    memory = full((16,), 7, "fp32")
    sums = np.lib.stride_tricks.as_strided(memory, (0, 16), (0, 4))
    a, b = full((0, 3, 8), 1, "fp32"), np.broadcast_to(full((8, 16), 1, "fp32"), (0, 8, 16))
    a, b, sums = (backend.put(x) for x in (a, b, sums))
    assert tuple(tw.matmul(a, b, bias_grad_out=sums, bias_grad_of="b").shape) == (0, 3, 16)
    assert (memory == 7).all()


def test_an_operand_that_an_empty_batch_shares_is_summed_or_refused(backend):
    sums = full((16,), NAN, "fp32")
    run(backend, full((0, 3, 8), 1), full((8, 16), 1), bias_grad_of="b", outputs={"bias_grad_out": sums})
    assert_exact(sums, np.full(16, 8))
    for of, a, b, shape in (("a", (2, 8), (0, 8, 4), (2,)), ("b", (0, 2, 3, 8), (2, 8, 4), (2, 4))):
        with pytest.raises(tw.UnsupportedError, match="an empty batch"):
            run(backend, full(a, 1), full(b, 1), bias_grad_of=of, bias_grad_out=full(shape, 0, "fp32"))


def test_a_vector_times_a_gated_matrix(backend, rng):
    a, b, saved = integers(rng, (24,), "bf16", 1), integers(rng, (16, 24), "bf16", 1), full((16,), NAN)
    z = a.astype(float) @ b.astype(float).T
    assert_near(
        run(backend, place(a), place(b).T, activation="swiglu", outputs={"aux_out": saved}), finished(z, "swiglu"), z
    )
    assert_exact(saved, z)


@pytest.mark.parametrize("activation", GRADIENTS)
def test_slopes_far_out_and_of_nan(backend, activation):
    aux = np.array([[-np.inf, -3e38, -1e10, -200, 200, 1e10, np.inf, NAN]], "float32")
    d = run(backend, full((1, 8), 1), full((8, 8), 1), activation=activation, aux=place(aux), out_dtype="fp32")
    expected = [0, 0, 0, 0, 8, 8, 8, 8 if activation == "drelu" else NAN]  # as torch's give
    np.testing.assert_allclose(d[0], expected, rtol=0, atol=1e-16)  # a kernel's GELU holds its tail's value from 9 on


@pytest.mark.parametrize("written", ["out", "aux_out"])
@pytest.mark.parametrize("read", ["a", "b", "c", "aux"])
def test_an_output_may_overlap_an_input(backend, rng, written, read):
    values = {name: integers(rng, (24, 24), "bf16", 1) for name in ("a", "b", "c", "aux", "out", "aux_out")}
    z = values["a"].astype(float) @ values["b"].astype(float) + values["c"].astype(float)
    d, sums = finished(z, "drelu", values["aux"]), values["a"].astype(float).sum(1)
    arrays = {name: backend.put(place(each)) for name, each in values.items()}
    arrays |= {written: arrays[read], "bias_grad_out": backend.put(full((24,), NAN, "fp32"))}
    tw.matmul(**arrays, activation="drelu", bias_grad_of="a")
    for name, expected in (("out", d), ("aux_out", z), ("bias_grad_out", sums)):
        assert_exact(backend.get(arrays[name]), expected)


def test_a_plan_takes_any_m_and_new_arrays(backend, rng):
    w, first = integers(rng, (80, 24), "bf16", 1), backend.put(full((37, 24), 1))
    b = backend.put(place(w).T)
    plan = tw.plan(first, b, activation="swiglu", aux_out=backend.put(full((37, 80), 0)))
    x, saved = integers(rng, (3, 24), "bf16", 1), full((3, 80), NAN)
    z = x.astype(float) @ w.astype(float).T
    assert_near(run(backend, place(x), b, function=plan, outputs={"aux_out": saved}), finished(z, "swiglu"), z)
    assert_exact(saved, z)
    with pytest.raises(tw.InvalidValueError, match="made with aux_out"):
        plan(first, b)
    with pytest.raises(tw.InvalidValueError, match="further outputs"):
        plan(first, b, aux_out=backend.put(full((37, 80), 0)), bias_grad_out=backend.put(full((40,), 0, "fp32")))


def test_batch_invariance(backend, rng):
    x, w = normal(rng, (70, 200), "bf16"), place(normal(rng, (32, 200), "bf16")).T
    rows = [run(backend, place(x[:m]), w, activation="swiglu", batch_invariant=True)[:1] for m in (1, 70)]
    assert rows[0].tobytes() == rows[1].tobytes()


REFUSALS = [
    ({"activation": "dgelu"}, "reads aux, but there is none"),
    ({"activation": OWN}, "reads aux, but there is none"),
    ({"activation": "gelu", "aux": (4, 6)}, "does not read it"),
    ({"activation": tw.Elementwise("x"), "aux": (4, 6)}, "does not read it"),
    ({"activation": "x * x"}, "tw.Elementwise"),
    ({"activation": "drelu", "aux": (4, 5)}, r"aux has shape \(4, 5\)"),
    ({"activation": "drelu", "aux": ((4, 6), "int8")}, "aux is int8"),
    ({"activation": "swiglu", "aux_out": (4, 3)}, r"aux_out has shape \(4, 3\), but must be \(4, 6\)"),
    ({"activation": "swiglu", "out": (4, 6)}, r"result has shape \(4, 3\)"),
    ({"activation": "swiglu", "bias": (3,)}, r"must be \(6,\)"),
    ({"activation": "swiglu", "b": (8, 5)}, "even number of columns"),
    ({"activation": "swiglu", "b": (8,)}, "even number of columns"),
    ({"aux_out": ((4, 6), "e4m3")}, "aux_out is e4m3"),
    ({"bias_grad_out": (6,)}, "bias_grad_out is bf16, but for a result of bf16 must be fp32"),
    ({"bias_grad_out": ((4,), "fp32")}, r"must be \(6,\)"),
    ({"bias_grad_out": ((6,), "fp32"), "bias_grad_of": "a"}, r"must be \(4,\)"),
    ({"bias_grad_out": ((6,), "fp32"), "bias_grad_of": "c"}, "unknown bias_grad_of 'c'"),
    ({"bias_grad_of": "a"}, "no bias_grad_out"),
    ({"a": ((4, 8), "int8"), "b": ((8, 6), "int8"), "aux_out": (4, 6)}, "int32"),
    ({"a": ((4, 8), "int8"), "b": ((8, 6), "int8"), "activation": "swiglu"}, "int32"),
]


@pytest.mark.parametrize(("given", "message"), REFUSALS, ids=[message for _, message in REFUSALS])
def test_refusals_come_before_any_write(backend, given, message):
    shapes = {name: x for name, x in ({"a": (4, 8), "b": (8, 6)} | given).items() if isinstance(x, tuple)}
    typed = {name: x if isinstance(x[0], tuple) else (x, "bf16") for name, x in shapes.items()}
    arrays = {name: backend.put(full(shape, 3, dtype)) for name, (shape, dtype) in typed.items()}
    with pytest.raises(tw.TilewrightError, match=message):
        tw.matmul(**(given | arrays))
    assert all((backend.get(array).astype(float) == 3).all() for array in arrays.values())


def test_outputs_may_not_overlap_each_other():
    a, b, memory = np.ones((4, 8), "float32"), np.ones((8, 6), "float32"), np.zeros((4, 12), "float32")
    for outputs, message in (
        ({"out": memory[:, :6], "aux_out": memory[:, 5:11]}, "aux_out overlaps out"),
        ({"aux_out": memory[:, :6], "bias_grad_out": memory[3, 5:11]}, "bias_grad_out overlaps aux_out"),
        ({"amax_out": memory[0, :1], "bias_grad_out": memory[0, :6]}, "bias_grad_out overlaps amax_out"),
    ):
        with pytest.raises(tw.InvalidValueError, match=message):
            tw.matmul(a, b, **outputs)
    assert not memory.any()
    tw.matmul(a, b, out=memory[:, :6], aux_out=memory[:, 6:])
    assert (memory == 8).all()


def test_complex_results_take_none_of_them():
    a = np.ones((2, 2), "complex64")
    for given in ({"activation": "swiglu"}, {"aux_out": np.zeros((2, 2))}, {"bias_grad_out": np.zeros(2, "float32")}):
        with pytest.raises(tw.TilewrightError, match="complex"):
            tw.matmul(a, a, **given)
