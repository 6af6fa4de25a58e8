"""tw.einsum against numpy.einsum in FP64."""

import string
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilewright as tw
from tests.backends import Emulated, Numpy
from tests.emulator.arrays import stream
from tests.numerics import activate, assert_close, assert_exact, assert_surroundings_untouched, integers, normal, place
from tests.test_library import predict
from tilewright.ops.einsum import dispatch
from tilewright.ops.einsum.requests import steps_of
from tilewright.ops.request import PLAIN, Options
from tilewright.problem import dtypes
from tilewright.problem.epilogue import ACTIVATIONS
from tilewright.problem.product import canonical
from tilewright.runtime.arrays.numpy_arrays import NUMPY, NumpyKind


def expected(subscripts, *operands):
    wide = complex if operands[0].dtype.kind == "c" else float
    return np.einsum(subscripts, *(each.astype(wide) for each in operands))


def operands_for(rng, subscripts, dtype="fp32", most=2, **sizes):
    terms = subscripts.partition("->")[0].split(",")
    return [integers(rng, [sizes.get(x, 2 + ord(x) % 4) for x in term], dtype, most) for term in terms]


def run(backend, subscripts, *operands, **keywords):
    keywords = {name: backend.put(x) if isinstance(x, np.ndarray) else x for name, x in keywords.items()}
    return backend.get(tw.einsum(subscripts, *(backend.put(place(x)) for x in operands), **keywords))


def steps(subscripts, *operands, **options):
    specs = [NUMPY.spec(NUMPY.read(each, "a")[0], "a") for each in operands]
    return [step.request for step in steps_of(subscripts, specs, {}, Options(**options), PLAIN)]


@st.composite
def equations(draw, most_operands=4):
    """Subscripts, and a shape for each operand."""
    letters = draw(st.lists(st.sampled_from("abcXYz"), min_size=3, unique=True))
    sizes = {x: draw(st.sampled_from([3, 2, 4, 5, 2, 3, 1, 8] * 3 + [0])) for x in letters}
    dots = draw(st.lists(st.integers(1, 3), max_size=2))
    terms, shapes = [], []
    for _ in range(draw(st.integers(1, most_operands))):
        rank = draw(st.sampled_from([3, 2, 4, 2, 3, 1, 0]))
        term = draw(st.lists(st.sampled_from(letters), min_size=rank, max_size=rank))
        own = {x: 1 if draw(st.integers(0, 7)) == 7 else sizes[x] for x in dict.fromkeys(term)}
        shape = [own[x] for x in term]
        if draw(st.integers(0, 2)) == 2:
            at = draw(st.integers(0, len(term)))
            shape[at:at] = [draw(st.sampled_from([size, 1])) for size in dots[draw(st.integers(0, len(dots))) :]]
            term.insert(at, "...")
        terms.append("".join(term))
        shapes.append(shape)
    subscripts = ",".join(terms)
    if draw(st.integers(0, 3)) < 3:
        kept = [x for x in letters if x in subscripts and draw(st.integers(0, 2)) < 2] + ["..."] * ("..." in subscripts)
        subscripts += "->" + "".join(draw(st.permutations(kept)))
    return subscripts, shapes


def strided(draw, backend, values, written=False):
    """The same values among NaNs, with their axes in any order in memory."""
    order = draw(st.permutations(range(values.ndim)))
    steps = [1, 1, 2, *[-1] * backend.negative_strides] if values.ndim else [1]
    form = {"pad": draw(st.integers(0, 2)) * bool(values.ndim), "offset": draw(st.integers(0, 2))}
    view = place(values.transpose(order), step=draw(st.sampled_from(steps)), **form).transpose(np.argsort(order))
    if values.size and values.ndim and not written and draw(st.integers(0, 7)) == 7:
        view = np.broadcast_to(view[:1], view.shape)
    return view


def test_any_subscripts_strides_and_epilogue(backend):
    @settings(max_examples=200 if type(backend) is Numpy else 5 * backend.examples)
    @given(equations(), st.data())
    def check(equation, data):
        (subscripts, shapes), draw, rng = equation, data.draw, np.random.default_rng(data.draw(st.integers(0, 99)))
        operands = [strided(draw, backend, integers(rng, shape, "fp32")) for shape in shapes]
        want, keywords = np.asarray(expected(subscripts, *operands)), {}
        if draw(st.booleans()):
            shape = [draw(st.sampled_from([size, 1])) for size in want.shape[draw(st.integers(0, want.ndim)) :]]
            c, bias = strided(draw, backend, integers(rng, shape, "fp32")), integers(rng, want.shape[-1:] or 1, "fp32")
            keywords = {"c": backend.put(c), "bias": backend.put(bias), "alpha": 2, "beta": -3, "activation": "relu"}
            want = np.maximum(2 * want - 3 * c + bias.reshape(want.shape[-1:]), 0)
        out = strided(draw, backend, np.full(want.shape, np.nan, "float32"), True) if draw(st.booleans()) else None
        given_out = None if out is None else backend.put(out)
        result = tw.einsum(subscripts, *map(backend.put, operands), out=given_out, **keywords)
        assert_exact(backend.get(result), want)
        if out is None:
            assert backend.get(result).flags.c_contiguous
        else:
            assert result is given_out
            backend.fetch_surroundings(out, result)
            assert_surroundings_untouched(out)

    check()


@given(equations())
def test_sublists_mean_what_they_do_in_numpy(equation):
    subscripts, shapes = equation
    letters, rng = string.ascii_uppercase + string.ascii_lowercase, np.random.default_rng(0)
    inputs, arrow, output = subscripts.replace("...", ".").partition("->")
    *terms, output = ([... if x == "." else letters.index(x) for x in term] for term in (*inputs.split(","), output))
    arguments = [x for shape, term in zip(shapes, terms, strict=True) for x in (integers(rng, shape, "fp64"), term)]
    arguments += [output] * bool(arrow)
    assert_exact(tw.einsum(*arguments), np.einsum(*arguments))


@given(equations())
def test_a_step_is_found_in_a_library_that_was_tuned_for_it(equation):
    subscripts, shapes = equation
    for request in steps(subscripts, *(np.zeros(shape, "float32") for shape in shapes)):
        assert request.problem.empty or canonical(request.problem) == request.problem


CASES = ["abk,kc->acb", "iij,jk->k", "ab->ba", "ii->", "ab,bc,cd->da"]


@pytest.mark.parametrize("dtype", ["bf16", "fp16", "fp64", "e4m3", "int8"])
def test_types(backend, rng, dtype):
    for subscripts in CASES[: 4 if dtype == "int8" else None]:
        operands = operands_for(rng, subscripts, dtype)
        result = run(backend, subscripts, *operands)
        assert dtypes.canonical(result.dtype) == dtypes.DTYPES[dtype].result
        assert_exact(result, expected(subscripts, *operands))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("subscripts", CASES)
def test_complex(backend, rng, subscripts, dtype):
    parts = zip(*(operands_for(rng, subscripts, dtype) for _ in "ri"), strict=True)
    operands = [real + 1j * imag for real, imag in parts]
    result = backend.get(tw.einsum(subscripts, *map(backend.put, operands), alpha=2 - 1j))
    assert result.dtype == dtype
    np.testing.assert_array_equal(result, (2 - 1j) * expected(subscripts, *operands))


@pytest.mark.parametrize("subscripts", ["akz,kbz->abz", "ak,kb->ba", "akz,kb->baz"])
def test_a_complex_bias_runs_along_the_last_axis(backend, rng, subscripts):
    def drawn(shape):
        return integers(rng, shape, "complex64") + 1j * integers(rng, shape, "complex64")

    operands = [
        drawn([{"a": 5, "b": 6, "k": 7, "z": 3}[x] for x in term]) for term in subscripts.partition("-")[0].split(",")
    ]
    sums = expected(subscripts, *operands)
    bias = drawn(sums.shape[-1:])
    result = tw.einsum(subscripts, *map(backend.put, operands), bias=backend.put(bias))
    np.testing.assert_array_equal(backend.get(result), sums + bias)


def test_a_complex_step_takes_c_and_bias_whatever_the_order_of_its_free_indices(backend, rng):
    x, w, c, bias = (
        integers(rng, shape, "complex64") + 1j * integers(rng, shape, "complex64")
        for shape in ((4, 7), (5, 7, 6), (4, 6, 5), (5,))
    )
    result = tw.einsum("ak,bkc->acb", backend.put(x), backend.put(w), c=backend.put(c), bias=backend.put(bias))
    np.testing.assert_array_equal(backend.get(result), expected("ak,bkc->acb", x, w) + c + bias)


def test_a_complex_step_that_cannot_take_c_and_bias_does_not_stop_a_tuning_run(tmp_path):
    sizes = dict.fromkeys("zabk", 16)
    good, bad = (tw.Contraction("zak,zkb->abz", sizes, dtype="complex64", epilogue=each) for each in ("c", "c+bias"))
    with pytest.warns(tw.TilewrightWarning) as notices:
        library = predict(tmp_path / "a.twlib", good, bad)
    assert [entry.problem.epilogue for entry in library.entries] == [good.epilogue]
    assert any("Add the bias to c" in str(each.message) for each in notices)


@pytest.mark.parametrize("subscripts", ["abk,kc->acb", "abk,kc->b", "abk,kc->"])
def test_an_expression_with_aux_and_the_further_outputs(backend, rng, subscripts):
    x, w = integers(rng, (3, 6, 4), "bf16"), integers(rng, (4, 5), "bf16")
    z = np.asarray(expected(subscripts, x, w))
    aux, saved = integers(rng, z.shape, "bf16"), backend.put(np.zeros(z.shape, "float32"))
    sums = backend.put(np.zeros(z.shape[-1:] or 1, "float32"))
    keywords = {"aux": backend.put(aux), "aux_out": saved, "bias_grad_out": sums}
    result = tw.einsum(subscripts, backend.put(x), backend.put(w), activation=tw.Elementwise("x * aux + 1"), **keywords)
    wanted = np.asarray(z * aux.astype(float) + 1)
    assert backend.get(result).dtype == x.dtype
    assert_exact(backend.get(result), wanted)
    assert_exact(backend.get(saved), z)
    assert_exact(backend.get(sums), wanted.reshape(-1, len(backend.get(sums))).sum(0))


def test_a_real_scalar_keeps_a_complex_infinity(backend):
    infinite, x = (np.array([[each]], "complex64") for each in (complex(np.inf, 1), 2 + 3j))
    assert run(backend, "ab,bc", x, x, c=infinite).item() == complex(np.inf, 13)
    assert run(backend, "ab,bc", x, x, c=infinite, beta=2).item() == complex(np.inf, 14)
    assert run(backend, "ab,bc", infinite, x, alpha=2).item() == complex(np.inf, np.inf)


def test_complex64_takes_the_precisions_of_fp32(backend, rng):
    x, w = (integers(rng, shape, "complex64") + 1j * integers(rng, shape, "complex64") for shape in ((4, 3, 8), (8, 5)))
    result = tw.einsum("abk,kc->acb", backend.put(x), backend.put(w), precision="tf32")
    np.testing.assert_array_equal(backend.get(result), expected("abk,kc->acb", x, w))
    for dtype, precision in (("complex128", "tf32"), ("complex64", "fast")):
        with pytest.raises(tw.UnsupportedError, match=f"precision is '{precision}'"):
            tw.einsum("abk,abk", *[backend.put(x.astype(dtype))] * 2, precision=precision)


def test_a_complex_out_may_be_an_operand(backend, rng):
    x, w = (integers(rng, shape, "complex64") + 1j * integers(rng, shape, "complex64") for shape in ((4, 3, 3), (3, 3)))
    wanted, given = expected("abk,kc->acb", x, w), backend.put(x)
    config = {"config": "permuteD:embedb:simt-4x1x4"} if backend.runs_kernels else {}
    np.testing.assert_array_equal(
        backend.get(tw.einsum("abk,kc->acb", given, backend.put(w), out=given, **config)), wanted
    )


def test_a_gate_halves_the_last_axis(backend, rng):
    x, w = normal(rng, (3, 6, 4), "fp32"), normal(rng, (4, 5), "fp32")
    gate, up = np.split(expected("abk,kc->acb", x, w), 2, axis=-1)
    result = tw.einsum("abk,kc->acb", backend.put(x), backend.put(w), activation="swiglu")
    np.testing.assert_allclose(backend.get(result), activate(gate, "silu") * up, rtol=1e-4, atol=1e-5)


def test_int8_takes_the_further_epilogues_with_a_float_result(backend, rng):
    x, w = integers(rng, (3, 6, 4), "int8"), integers(rng, (4, 5), "int8")
    result = tw.einsum(
        "abk,kc->acb", backend.put(x), backend.put(w), activation=tw.Elementwise("x * x"), out_dtype="fp32"
    )
    assert_exact(backend.get(result), expected("abk,kc->acb", x, w) ** 2)


def test_the_two_kinds_of_fp8_mix(rng):
    a, b, c = (integers(rng, (3, 3), dtype) for dtype in ("e4m3", "e5m2", "e4m3"))
    assert_exact(tw.einsum("ab,bc,cd", a, b, c, precision="fast"), expected("ab,bc,cd", a, b, c))


def test_int8_is_exact_where_an_operand_sums_alone(backend):
    a, b = np.full((300, 3), 127, "int8"), np.full((3, 2), -128, "int8")
    assert_exact(run(backend, "ab,bc->c", a, b), expected("ab,bc->c", a, b))


def test_intermediates_have_the_operands_type_and_only_the_last_step_has_out_dtype(backend):
    a, one = np.array([[256, 1]], dtypes.to_numpy("bf16")), np.ones((2, 1), dtypes.to_numpy("bf16"))
    assert run(backend, "ab,bc->ac", a, one, out_dtype="fp32").item() == 257
    assert run(backend, "ab,bc,cd->ad", a, one, one[:1], out_dtype="fp32", batch_invariant=True).item() == 256


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_whole_epilogue_on_random_data(backend, rng, activation):
    a, b, c, bias = (normal(rng, shape, "fp32") for shape in ((5, 9, 24), (24, 7), (7, 1), (9,)))
    alpha, beta, scale, amax = (np.array(x, "float32") for x in (0.5, -2, 4, 0))
    amax_out = backend.put(amax)
    keywords = {"c": c, "bias": bias, "alpha": alpha, "beta": beta, "out_scale": scale, "amax_out": amax_out}
    keywords = {name: x if x is amax_out else backend.put(x) for name, x in keywords.items()}
    result = tw.einsum("abk,kc->acb", backend.put(a), backend.put(b), activation=activation, **keywords)
    want = activate(0.5 * expected("abk,kc->acb", a, b) - 2.0 * c + bias, activation)
    slack = 2.0**-20 * (expected("abk,kc->acb", abs(a), abs(b)) + 2 * abs(c) + abs(bias))
    assert_close(backend.get(result), 4 * want, 4 * slack)
    assert 4 * backend.get(amax_out) == abs(backend.get(result)).max()


@pytest.mark.parametrize("subscripts", ["ab->ba", "ab,bc->ca", "ab,bc,cd->ad"])
def test_out_may_be_an_operand_and_c(backend, rng, subscripts):
    values = integers(rng, (9, 9), "fp32")
    x, count = backend.put(values.copy()), subscripts.count(",") + 1
    tw.einsum(subscripts, *[x] * count, c=x, out=x)
    assert_exact(backend.get(x), expected(subscripts, *[values] * count) + values)


def test_a_result_is_never_a_view_of_an_operand():
    x = np.ones((2, 2))
    assert not any(np.shares_memory(tw.einsum(subscripts, x), x) for subscripts in ("ab", "ab->ba", "aa->a"))


def test_an_empty_sum_is_zero_whatever_the_other_operands_hold(backend):
    empty, infinite = np.ones(0, "float32"), np.full(3, np.inf, "float32")
    assert_exact(run(backend, "i,j->j", empty, infinite, bias=np.arange(3, dtype="float32")), np.arange(3))


def test_numbers_as_operands(rng):
    x = integers(rng, (2, 3), "fp16")
    result = tw.einsum(",ij,...->ji...", 3, x, np.float64(0.5), alpha=2)
    assert result.dtype == x.dtype
    assert_exact(result, 3 * x.T)
    assert_exact(tw.einsum(3, [...], x, [...]), 3 * x)


def test_the_order_suits_the_sizes_unless_bits_must_not_depend_on_them():
    operands = [np.zeros(shape, "float32") for shape in ((100, 90), (90, 80), (80, 2))]
    flops = [[r.problem.flops for r in steps("ab,bc,cd", *operands, batch_invariant=x)] for x in (False, True)]
    assert flops == [[2 * 90 * 80 * 2, 2 * 100 * 90 * 2], [2 * 100 * 90 * 80, 2 * 100 * 80 * 2]]


def test_batch_invariance(backend, rng):
    x, v, w = (normal(rng, shape, "fp32") for shape in ((40, 6, 8), (8, 6, 24), (24, 16)))
    whole, row = (run(backend, "aij,jik,kl->al", rows, v, w, batch_invariant=True) for rows in (x, x[7:8]))
    np.testing.assert_array_equal(whole[7:8], row)


def test_adjacent_indices_merge_and_intermediates_are_laid_out_for_their_readers():
    x, v, w = (np.zeros(shape, "float32") for shape in ((2, 3, 4, 5), (5, 6), (6, 3, 7, 8)))
    assert steps("abcd,de->abce", x, v)[0].problem == tw.Contraction(
        "ac,cb->ab", {"a": 24, "b": 6, "c": 5}, dtype="fp32"
    )
    _, last = steps("abcd,de,ebfg->acfg", x, v, w, batch_invariant=True)
    assert (last.problem.indices, last.problem.strides) == ("ac,cb->ab a=8 b=56 c=18", None)


def test_a_repeated_call_is_planned_once(monkeypatch, rng):
    plans = []
    monkeypatch.setattr(dispatch, "steps_of", lambda *given: plans.append(given) or steps_of(*given))
    for alpha in (1, 2, 3):
        operands = operands_for(rng, "pq,qr,rs->ps")
        assert_exact(tw.einsum("pq,qr,rs->ps", *operands, alpha=alpha), alpha * expected("pq,qr,rs", *operands))
    assert len(plans) == 1


def test_intermediates_are_freed_as_soon_as_they_are_read(monkeypatch):
    made, alive = [], []

    def allocator(self, like, size):
        def allocate():
            alive.append(sum(each() is not None for each in made))
            made.append(weakref.ref(memory := np.empty(size, "int8")))
            return memory, memory.ctypes.data

        return allocate

    monkeypatch.setattr(NumpyKind, "scratch_allocator", allocator)
    assert_exact(tw.einsum("uv,vw,wx,xy,yz,zA->uA", *[np.ones((2, 2))] * 6, batch_invariant=True), np.full((2, 2), 32))
    assert alive == [0, 1, 1, 1]
    assert not any(each() is not None for each in made)


def test_a_forced_config_is_what_runs(device, rng):
    operands = operands_for(rng, "abk,kc->acb", "bf16", a=3, b=16, c=24, k=32)
    (request,) = steps("abk,kc->acb", *operands)
    config = tw.suggest(request.problem, device.gpu, top=1)[0].config
    for given_config in (config, f"permuteABD:{config.configs}"):
        assert_exact(run(device, "abk,kc->acb", *operands, config=given_config), expected("abk,kc->acb", *operands))
    with pytest.raises(tw.InvalidValueError, match="sideways"):
        run(device, "abk,kc->acb", *operands, config=f"sideways:{config.configs}")


@pytest.mark.filterwarnings("ignore:NVRTC is not installed")
def test_each_step_is_a_miss_until_it_is_tuned(device, rng, tmp_path):
    subscripts, path = "abx,bc,cd->da", tmp_path / "a.twlib"
    operands = operands_for(rng, subscripts, "bf16")
    library = predict(path, tw.Problem(8, 8, 8), gpu=device.gpu)
    with tw.use(library):
        for _ in range(2):
            run(device, subscripts, *operands)
    assert list(library.misses.counts.values()) == [2, 2, 2]
    tuned = predict(path, *library.misses, gpu=device.gpu)
    with tw.use(tuned):
        assert_exact(run(device, subscripts, *operands), expected(subscripts, *operands))
    assert not tuned.misses


@pytest.mark.emulated
def test_a_captured_call_keeps_its_ones_and_intermediates(rng):
    backend, (x, y) = Emulated("h100-sxm"), operands_for(rng, "ab,bc->c")
    a, b, out = map(backend.put, (x, y, np.zeros(y.shape[1], "float32")))
    timer = backend.device.timer()
    with stream(timer.stream):
        graph = timer.record(lambda: tw.einsum("ab,bc->c", a, b, out=out))
    x += 1
    timer.replay([graph])
    assert_exact(out.numpy, expected("ab,bc->c", x, y))


def test_jax(rng):
    jax = pytest.importorskip("jax")
    for subscripts in CASES:
        operands = operands_for(rng, subscripts)
        result = tw.einsum(subscripts, *map(jax.numpy.asarray, operands))
        assert isinstance(result, jax.Array)
        assert_exact(np.asarray(result), expected(subscripts, *operands))
    row = result[0]
    with pytest.raises(tw.UnsupportedError, match="operand 1 is a JAX tracer"):
        jax.jit(lambda y: tw.einsum("i,i", row, y))(row)


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


M, V = ones(2, 3), ones(3)


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        (("ij,jk", M, M), {}, "index j has size 3 in operand 0 and 2 in operand 1"),
        (("...j,...j", M, ones(4, 3)), {}, "axis -1 of '...' has size 2 in operand 0 and 4 in operand 1"),
        (("ii", ones(1, 3)), {}, "index i has the sizes 1 and 3 in operand 0"),
        (("ij->k", M), {}, "index k is in the output"),
        (("ij->ii", M), {}, "index i is repeated in the output"),
        (("...j->j", M), {}, "'...' stands for 1 axis"),
        (("ijk", M), {}, "operand 0 has 2 axes, but its subscripts 'ijk' name 3"),
        (("j,j", V, M), {}, "operand 1 has 2 axes"),
        (("ij,j", M), {}, "for 2 operands, but the call has 1"),
        (("i1", M), {}, "stray '1'"),
        (("i..j", M), {}, r"stray '\.'"),
        (("...i...", M), {}, r"stray '\.'"),
        (("ij->i->", M), {}, "stray '-'"),
        (("ij->i,j", M), {}, "stray ','"),
        (("i",), {}, "no array"),
        ((",", 1, 2), {}, "no array"),
        (("i,i", 2, V), {}, "operand 0 is a number, but has the subscripts 'i'"),
        ((",i", 2, V), {"alpha": ones()}, "operand 0 is a number, which multiplies alpha"),
        ((M,), {}, "subscripts is a ndarray"),
        ((M, "ij"), {}, "subscripts of operand 0 are a str"),
        ((M, [0, 52]), {}, "operand 0 has the index 52"),
        ((M, [0, 1], [-1]), {}, "the output has the index -1"),
        (("i,i", V, [1, 2, 3]), {}, "operand 1 is a list"),
        (("i,i", [1, 2, 3], V), {}, "operand 0 is a list"),
        (("i,i,i", V, V, np.ma.array(V)), {}, "operand 2 is a masked array"),
        (("i,i,i", V, V, ones(3, dtype="float64")), {}, "operand 0 is fp32 and operand 2 is fp64"),
        (("i", ones(3, dtype="int64")), {}, "operand 0 is int64"),
        (("i", ones(3, dtype="bool")), {}, "operand 0 is bool"),
        (("i,i,i", *[ones(3, dtype="int8")] * 3), {}, "3 operands of int8"),
        (("ij,kj", M, tw.quantize(M, "fp8-row")), {}, "operand 1 is a Quantized"),
        (("ij->ji", M), {"out": ones(2, 3)}, r"out has shape \(2, 3\), but the result has shape \(3, 2\)"),
        (("ij->ji", M), {"bias": V}, r"bias has shape \(3,\), but must be \(2,\)"),
        (("ij->ji", M), {"c": M}, "c has shape"),
        (("ij", M), {"c": [1]}, "c is a list"),
        (("ij", M), {"beta": 2}, "no c"),
        (("ij", M), {"precision": "fast"}, "precision is 'fast'"),
        (("ij", M), {"precision": ["tf32"]}, "precision is a list"),
        (("ij", M), {"config": "hopper-128x128-wg2-stages4"}, "CPU run no kernel"),
        (("ij,j,j", M, V, V), {"config": "hopper-128x128-wg2-stages4"}, "for one contraction, but 'ij,j,j' takes 2"),
        (("ij", M), {"bias_grad_of": "a", "bias_grad_out": M}, "einsum sums only 'd'"),
        (("ij", M), {"activation": "swiglu"}, r"the output has shape \(2, 3\), but swiglu needs its last axis"),
        (("ij->", M), {"activation": "swiglu"}, r"the output has shape \(\)"),
        (("ij", M.astype("int8")), {"activation": "swiglu"}, "only for real floats"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(arguments, keywords, message):
    with pytest.raises(tw.TilewrightError, match=message):
        tw.einsum(*arguments, **keywords)


def test_nothing_is_written_by_a_call_that_is_refused(backend):
    x, out = backend.put(ones(3, 3)), backend.put(ones(3, 3))
    for keywords in ({"alpha": 1j}, {"bias": backend.put(ones(2))}, {"amax_out": out[0, :1]}):
        with pytest.raises(tw.TilewrightError):
            tw.einsum("ab,bc,cd", x, x, x, out=out, **keywords)
        assert_exact(backend.get(out), ones(3, 3))
