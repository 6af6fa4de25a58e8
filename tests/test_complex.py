"""Complex products through the public API, exactly, on Gaussian integers."""

import numpy as np
import pytest

import tilewright as tw
from tests.complex_numbers import assert_equal, gaussian_integers, get, put
from tests.numerics import assert_surroundings_untouched, place
from tilewright.problem import dtypes

TYPES = ["complex64", "complex128", "fp16", "bf16", "fp32", "fp64"]
FORMS = ["complex64", "fp32"]


def drawn(rng, *shapes):
    return [gaussian_integers(rng, shape, 1) for shape in shapes]


@pytest.mark.parametrize("dtype", TYPES)
def test_each_type_is_exact_with_real_and_complex_scalars(backend, rng, dtype):
    a, b, c, bias = values = drawn(rng, (9, 20), (20, 12), (9, 12), (12,))
    x, y, z, w = (put(backend, each, dtype) for each in values)
    assert_equal(backend, d := tw.matmul(x, y), a @ b)
    assert type(d) is type(x) and d.dtype == x.dtype
    assert_equal(backend, tw.matmul(x, y, c=z, bias=w, alpha=2, beta=-1), 2 * a @ b - c + bias)
    assert_equal(backend, tw.matmul(x, y, c=z, bias=w, alpha=1 - 2j, beta=3j), (1 - 2j) * a @ b + 3j * c + bias)
    assert_equal(backend, tw.matmul(x, y, c=z, bias=w, alpha=2, beta=1j), 2 * a @ b + 1j * c + bias)


@pytest.mark.parametrize("dtype", FORMS)
@pytest.mark.parametrize(
    "shapes",
    [
        ((2, 3, 4), (4, 5)),
        ((3, 4), (2, 4, 5)),
        ((2, 1, 2, 3, 4), (3, 1, 4, 2)),
        ((4,), (2, 4, 3)),
        ((2, 3, 4), (4,)),
        ((4,), (4,)),
        ((0, 4), (4, 2)),
        ((2, 3, 0), (0, 2)),
    ],
    ids=str,
)
def test_shapes_broadcast_as_in_numpy(backend, rng, dtype, shapes):
    a, b = drawn(rng, *shapes)
    (c,) = drawn(rng, (a @ b).shape[-1:])
    x, y, z = (put(backend, each, dtype) for each in (a, b, c))
    assert_equal(backend, tw.matmul(x, y, c=z, alpha=1j), 1j * a @ b + c)


def test_either_planar_operand_may_be_transposed_or_conjugated(backend, rng):
    a, b, c = drawn(rng, (2, 8, 8), (8, 8), (8, 8))
    x, y, z = (put(backend, each, "fp32") for each in (a, b, c))
    assert_equal(backend, tw.matmul(x.conj(), y), a.conj() @ b)
    assert_equal(backend, tw.matmul(x, y.H), a @ b.conj().T)
    assert_equal(backend, tw.matmul(x.mH, y.conj(), c=z.H), a.conj().swapaxes(1, 2) @ b.conj() + c.conj().T)
    assert_equal(backend, tw.matmul(x[1].T, y.H.H, bias=z.conj()[0]), a[1].T @ b + c[0].conj())
    assert tw.matmul(x[0], y, out=(turned := z.T)) is turned
    assert_equal(backend, z, (a[0] @ b).T)


def test_planes_may_lie_differently(backend, rng):
    a, b = drawn(rng, (2, 5, 8), (8, 4))

    def planar(values, **placing):
        real, imag = values.real.astype("float32"), values.imag.astype("float32")
        return tw.Planar(backend.put(place(real)), backend.put(place(imag, **placing)))

    out = planar(0 * (a @ b), transposed=True)
    tw.matmul(planar(a, transposed=True, pad=3), planar(b, offset=1), out=out)
    assert_equal(backend, out, a @ b)


@pytest.mark.parametrize("dtype", FORMS)
def test_addends_may_be_real_and_scalars_may_be_arrays(backend, rng, dtype):
    a, b, c, bias = drawn(rng, (9, 20), (20, 12), (9, 12), (12,))
    x, y = put(backend, a, dtype), put(backend, b, dtype)
    z, w, two = (backend.put(place(np.asarray(each).real.astype("float32"))) for each in (c, bias, 2.0))
    turn, wide = put(backend, np.array([1 - 1j]), "complex64"), put(backend, np.array(2j), "complex128")
    expected = (1 - 1j) * a @ b + 2j * c.real + bias.real
    assert_equal(backend, tw.matmul(x, y, c=z, bias=w, alpha=turn, beta=wide), expected)
    assert_equal(backend, tw.matmul(x, y, c=put(backend, c, dtype), alpha=two, beta=two), 2 * (a @ b + c))


@pytest.mark.parametrize("dtype", FORMS)
@pytest.mark.parametrize("alpha", [1, 1j])
def test_a_beta_of_zero_ignores_c(backend, rng, dtype, alpha):
    a, b = drawn(rng, (9, 20), (20, 12))
    x, y, c = (put(backend, each, dtype) for each in (a, b, np.full((9, 12), complex(np.nan, np.nan))))
    assert_equal(backend, tw.matmul(x, y, c=c, alpha=alpha, beta=0j), alpha * a @ b)


@pytest.mark.parametrize("placing", [{"pad": 3, "offset": 1}, {"transposed": True, "pad": 1}, {"step": 2}], ids=str)
def test_a_strided_out_is_written_and_nothing_beside_it(backend, rng, placing):
    a, b = drawn(rng, (9, 20), (20, 12))
    view = place(np.zeros((9, 12), "complex64"), **placing)
    out = backend.put(view)
    assert tw.matmul(put(backend, a, "complex64"), put(backend, b, "complex64", **placing), out=out) is out
    backend.fetch_surroundings(view, out)
    np.testing.assert_array_equal(view, a @ b)
    assert_surroundings_untouched(view)


@pytest.mark.parametrize("dtype", FORMS)
@pytest.mark.parametrize("alpha", [2, 1j])
@pytest.mark.parametrize("shared", range(3))
def test_out_may_be_any_input(backend, rng, dtype, alpha, shared):
    a, b, c = values = drawn(rng, *[(72, 72)] * 3)
    x, y, z = arrays = [put(backend, each, dtype) for each in values]
    assert_equal(backend, tw.matmul(x, y, c=z, alpha=alpha, out=arrays[shared]), alpha * a @ b + c)


@pytest.mark.parametrize("dtype", [*FORMS, "fp16"])
@pytest.mark.parametrize("invariant", [False, True])
@pytest.mark.parametrize(("m", "n"), [(64, 64), (8, 16)])
def test_a_k_of_zero_leaves_the_epilogue(backend, rng, dtype, invariant, m, n):
    a, b, c = drawn(rng, (m, 8), (8, n), (m, n))
    x, y, z = (put(backend, each, dtype) for each in (a, b, c))
    x, y = (
        tw.Planar(each.real[cut], each.imag[cut]) if isinstance(each, tw.Planar) else each[cut]
        for each, cut in ((x, np.s_[:, :0]), (y, np.s_[:0]))
    )
    assert_equal(backend, tw.matmul(x, y, c=z, beta=2j, batch_invariant=invariant), 2j * c)


def test_a_planar_square_may_replace_its_operand(backend, rng):
    (a,) = drawn(rng, (72, 72))
    x = put(backend, a, "fp16")
    assert_equal(backend, tw.matmul(x, x.H, c=x.T, out=x), a @ a.conj().T + a.T)


def test_outs_planes_may_be_cs_the_other_way_round_or_interleave(backend, rng):
    a, b, c = values = drawn(rng, *[(72, 72)] * 3)
    x, y, z = (put(backend, each, "fp32") for each in values)
    assert_equal(backend, tw.matmul(x, y, c=z.T, out=tw.Planar(z.imag, z.real)), a @ b + c.T)
    both = backend.put(place(np.zeros((72, 144), "float32")))
    assert_equal(backend, tw.matmul(x, y, out=tw.Planar(both[:, ::2], both[:, 1::2])), a @ b)
    with pytest.raises(tw.InvalidValueError, match="real and imag planes of out overlap"):
        tw.matmul(x, y, out=tw.Planar(both[:, :72], both[:, 71:143]))


def test_a_device_alpha_may_lie_in_out(device, rng):
    a, b = drawn(rng, (72, 8), (8, 72))
    out = put(device, np.full((72, 72), 2 - 1j), "complex64")
    tw.matmul(put(device, a, "complex64"), put(device, b, "complex64"), alpha=out[:1, :1], out=out)
    assert_equal(device, out, (2 - 1j) * a @ b)


def test_half_planes_sum_in_fp32(backend):
    a, b = np.ones((8, 2049)) * (1 + 1j), np.ones((2049, 8)) + 0j
    d = tw.matmul(put(backend, a, "fp16"), put(backend, b, "fp16"), out_dtype="fp32")
    assert d.dtype == "fp32"
    assert_equal(backend, d, a @ b)


@pytest.mark.parametrize("dtype", FORMS)
@pytest.mark.parametrize(("precision", "bits"), [(None, 22), ("tf32", 10), ("bf16x3", 15), ("bf16x6", 22)])
def test_each_precision_keeps_its_bits_of_both_parts(backend, rng, dtype, precision, bits):
    a = gaussian_integers(rng, (72, 72), 1 << bits)
    d = tw.matmul(put(backend, a, dtype), put(backend, 1j * np.eye(72), dtype), precision=precision)
    assert_equal(backend, d, 1j * a)


@pytest.mark.parametrize("dtype", FORMS)
def test_a_row_has_the_same_bits_alone_under_batch_invariant(backend, rng, dtype):
    a, b, c = (rng.standard_normal((*shape, 2)) @ [1, 1j] for shape in ((40, 70), (70, 24), (40, 24)))
    x, y, z = (put(backend, each, dtype) for each in (a, b, c))
    for alpha in (0.3, 0.3 - 0.7j):
        options = {"alpha": alpha, "beta": 1.7, "batch_invariant": True}
        rows, out = get(backend, tw.matmul(x, y, c=z, **options)), put(backend, 0 * c[:1], dtype, step=2)
        np.testing.assert_allclose(rows, alpha * a @ b + 1.7 * c, atol=1e-4)
        assert_equal(backend, tw.matmul(x[7:8], y, c=z[7:8], out=out, **options), rows[7:8])


@pytest.mark.parametrize("dtype", FORMS)
def test_a_plan_takes_any_m_and_new_scalars(backend, rng, dtype):
    a, b = drawn(rng, (9, 20), (20, 12))
    x, y = put(backend, a, dtype), put(backend, b, dtype)
    plan = tw.plan(x, y, alpha=1j)
    assert plan.problem.kind == "complex" and str(plan.problem) in plan.explain()
    assert_equal(backend, plan(x[:1], y), 1j * a[:1] @ b)
    assert_equal(backend, plan(x, y, alpha=3), 3 * a @ b)
    if dtype == "fp32":
        with pytest.raises(tw.InvalidValueError, match="made for conjugating neither, but this call has b"):
            plan(x, y.conj())
        with pytest.raises(tw.InvalidValueError, match="made for the form planar"):
            plan(x.real, y.real)


@pytest.mark.parametrize("shape", [(), (5,), (2, 1, 2, 70, 33)], ids=str)
@pytest.mark.parametrize(("whole", "plane"), [("complex64", None), ("complex64", "fp16"), ("complex128", None)])
def test_planar_converts_to_and_from_interleaved(backend, rng, shape, whole, plane):
    (z,) = drawn(rng, shape)
    planar = tw.Planar.from_interleaved(put(backend, z, whole, transposed=len(shape) > 1), plane)
    assert (planar.shape, planar.dtype) == (shape, plane or dtypes.COMPLEX[whole])
    assert_equal(backend, planar, z)
    adjoint = (z.swapaxes(-1, -2) if len(shape) > 1 else z).conj()
    assert planar.H.shape == adjoint.shape and planar.H.planes[1] is planar.imag
    assert_equal(backend, planar.H, adjoint)
    assert_equal(backend, back := planar.H.interleaved(), adjoint)
    assert dtypes.canonical(back.dtype) == whole


ONES = np.ones((4, 4), "float32")
PLANAR, WHOLE = tw.Planar(ONES, ONES), ONES.astype("complex64")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tw.Planar(ONES, ONES[:3]), r"real has shape \(4, 4\) and imag has shape \(3, 4\)"),
        (lambda: tw.Planar(ONES, ONES.astype("float16")), "real is fp32 and imag is fp16"),
        (lambda: tw.Planar(WHOLE, WHOLE), "real is complex64.*from_interleaved"),
        (lambda: tw.Planar(ONES, 0), "imag is a int"),
        (lambda: tw.Planar.from_interleaved(ONES), "fp32, but must be complex64 or complex128"),
        (lambda: tw.matmul(PLANAR, WHOLE), "both must be Planar or neither"),
        (lambda: tw.matmul(ONES, PLANAR), "both must be Planar or neither"),
        (lambda: tw.matmul(PLANAR, PLANAR[:3]), "4 columns must match b's 3 rows"),
        (lambda: tw.matmul(PLANAR, PLANAR, out=WHOLE), "out is a ndarray, but the operands are Planar"),
        (lambda: tw.matmul(WHOLE, WHOLE, out=PLANAR), "out is a Planar, which only goes with Planar operands"),
        (lambda: tw.matmul(PLANAR, PLANAR, out=PLANAR.conj()), "out is a lazily conjugated"),
        (lambda: tw.matmul(PLANAR, PLANAR, out=tw.Planar(ONES.copy(), np.broadcast_to(ONES, (4, 4)))), "out_imag must"),
        (lambda: tw.matmul(PLANAR, PLANAR, c=WHOLE), "c is complex64, but beside Planar"),
        (lambda: tw.matmul(PLANAR, PLANAR, alpha=PLANAR[0, 0]), "alpha is a Planar"),
        (lambda: tw.matmul(PLANAR, PLANAR, activation="relu"), "only c and bias are defined"),
        (lambda: tw.matmul(PLANAR, PLANAR, out_scale=2), "leave out groups, out_scale"),
        (lambda: tw.matmul(PLANAR, PLANAR, out_dtype="complex64"), "planar operands give planes of"),
        (lambda: tw.matmul(WHOLE, WHOLE, out_dtype="fp32"), "complex64 gives complex64, complex128"),
        (lambda: tw.matmul(*[WHOLE.astype(complex)] * 2, precision="tf32"), "precision is 'tf32'"),
        (lambda: tw.matmul(ONES, ONES, alpha=1j), "a real product needs real ones"),
    ],
)
def test_what_makes_no_sense_is_refused_by_name(call, message):
    with pytest.raises(tw.TilewrightError, match=message):
        call()
    assert (ONES == 1).all() and (WHOLE == 1).all()


def test_a_gpu_refuses_types_that_only_the_cpu_has(device):
    narrow, wide = put(device, WHOLE, "complex64"), put(device, WHOLE, "complex128")
    with pytest.raises(tw.UnsupportedError, match="GPU kernels write complex64"):
        tw.matmul(narrow, narrow, out=wide)
    with pytest.raises(tw.InvalidTypeError, match="c is complex128 and the result is complex64"):
        tw.matmul(narrow, narrow, c=wide)
    with pytest.raises(tw.UnsupportedError, match="there are groups"):
        tw.grouped_matmul(narrow, narrow.reshape((1, 4, 4)), device.put(place(np.int32([4]))))


def test_every_gpu_multiplies_both_forms(other_gpu, rng):
    a, b = drawn(rng, (9, 20), (20, 12))
    for dtype in ("complex64", "fp16"):
        assert_equal(other_gpu, tw.matmul(put(other_gpu, a, dtype), put(other_gpu, b, dtype), alpha=1j), 1j * a @ b)
