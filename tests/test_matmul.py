"""The semantics of tw.matmul and tw.plan, which are the same on the CPU path and in the kernels."""

import gc
import weakref

import numpy as np
import pytest

import tilewright as tw
from tests.kinds import CONFIGS, NARROW_CONFIGS, SIMT_CONFIGS
from tests.numerics import assert_exact, full, integers, normal, place
from tilewright.problem import dtypes


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((24,), (24,)),
        ((24,), (24, 16)),
        ((5, 24), (24,)),
        ((24,), (3, 24, 16)),
        ((2, 3, 5, 24), (24,)),
        ((0, 24), (24, 16)),
        ((5, 24), (24, 0)),
        ((0, 5, 24), (24, 16)),
        ((2, 5, 0), (0, 7)),
        ((1, 1), (1, 1)),
        ((70, 1), (1, 9)),
    ],
)
def test_shapes_follow_numpy(backend, rng, a_shape, b_shape):
    a, b = place(integers(rng, a_shape, "fp16")), place(integers(rng, b_shape, "fp16"))
    result = backend.get(tw.matmul(backend.put(a), backend.put(b)))
    assert result.dtype == np.float16
    assert_exact(result, a.astype(float) @ b.astype(float))


def test_beta_defaults_to_one_and_zero_ignores_c(backend):
    a, b = backend.put(full((8, 16), 1)), backend.put(full((16, 8), 1))
    assert_exact(backend.get(tw.matmul(a, b, c=backend.put(full((8, 8), 3)))), np.full((8, 8), 19))
    assert_exact(backend.get(tw.matmul(a, b, c=backend.put(full((8, 8), np.nan)), beta=0)), np.full((8, 8), 16))


def test_scalars_are_read_afresh_on_every_call(backend):
    a, b, c = (backend.put(full((8, 8), 1)) for _ in range(3))
    for alpha, beta in [(2, 3), (0.5, -1), (np.float32(4), np.int64(0)), (0, 2)]:
        assert_exact(backend.get(tw.matmul(a, b, c=c, alpha=alpha, beta=beta)), np.full((8, 8), 8 * alpha + beta))


@pytest.mark.parametrize("dtype", ["fp32", "bf16", "fp16", "fp64"])
def test_scalars_may_be_arrays(backend, dtype):
    a, b, c = (backend.put(full((8, 8), 1)) for _ in range(3))
    alpha, beta = backend.put(full((), 3, dtype)), backend.put(full((1,), -2, dtype))
    assert_exact(backend.get(tw.matmul(a, b, c=c, alpha=alpha, beta=beta)), np.full((8, 8), 22))


@pytest.mark.parametrize("name", ["a", "b", "c", "c.T", "bias", "shifted c"])
def test_out_may_overlap_an_input(backend, rng, name):
    memory = place(integers(rng, (201, 200), "bf16", most=1))
    inputs = {key: place(integers(rng, (200, 200), "bf16", most=1)) for key in ("a", "b", "c")}
    inputs["bias"] = place(integers(rng, 200, "bf16"))
    cut = {"c.T": lambda x: x[:200].swapaxes(0, 1), "bias": lambda x: x[7], "shifted c": lambda x: x[1:]}.get(
        name, lambda x: x[:200]
    )
    key = name.removesuffix(".T").removeprefix("shifted ")
    exact = {k: v.astype(float) for k, v in (inputs | {key: cut(memory)}).items()}
    array = backend.put(memory)
    on_device = {k: backend.put(v) for k, v in inputs.items()}
    on_device[key], out = cut(array), array[:200]
    config = CONFIGS[0] if backend.runs_kernels else None
    tw.matmul(on_device.pop("a"), on_device.pop("b"), out=out, config=config, **on_device)
    assert_exact(backend.get(out), exact["a"] @ exact["b"] + exact["c"] + exact["bias"])


def test_a_plan_takes_any_m_and_keeps_its_config(backend, rng):
    w, bias = place(integers(rng, (72, 40), "bf16"), transposed=True), place(integers(rng, 40, "bf16"))
    plan = tw.plan(backend.put(full((64, 72), 0)), backend.put(w), alpha=2, bias=backend.put(bias), activation="relu")
    config = plan.config
    for shape in [(1, 72), (300, 72), (2, 5, 72), (0, 72)]:
        x = place(integers(rng, shape, "bf16"))
        result = plan(backend.put(x), backend.put(w), bias=backend.put(bias))
        assert_exact(backend.get(result), np.maximum(2 * x.astype(float) @ w.astype(float) + bias.astype(float), 0))
    assert plan.config == config and (config is not None) == backend.runs_kernels
    assert "64x40x72" in plan.explain()


@pytest.mark.parametrize("k", [1, 64])
def test_a_plan_for_one_row_takes_more_in_either_layout(backend, k):
    w = backend.put(full((k, 64), 1))
    plan = tw.plan(backend.put(full((1, k), 1)), w, config=NARROW_CONFIGS[0] if backend.runs_kernels else None)
    for a in (full((32, k), 2), full((k, 32), 2).T):
        assert_exact(backend.get(plan(backend.put(a), w)), np.full((32, 64), 2 * k))


def test_a_plan_refuses_other_changes(backend):
    a, b, bias = backend.put(full((8, 16), 1)), backend.put(full((16, 8), 1)), backend.put(full(8, 1))
    plan = tw.plan(a, b)
    changes = {
        "n = 8, but this call has 24": (a, backend.put(full((16, 24), 1))),
        "k = 16": (backend.put(full((8, 8), 1)), backend.put(full((8, 8), 1))),
        "the types": (backend.put(full((8, 16), 1, "fp16")), backend.put(full((16, 8), 1, "fp16"))),
        "b's layout": (a, backend.put(full((8, 16), 1).T)),
        "b's batch": (a, backend.put(full((2, 16, 8), 1))),
    }
    for message, operands in changes.items():
        with pytest.raises(tw.InvalidValueError, match=message):
            plan(*operands)
    with pytest.raises(tw.InvalidValueError, match="not activation"):
        plan(a, b, activation="relu")
    with pytest.raises(tw.InvalidValueError, match="made with bias"):
        tw.plan(a, b, bias=bias)(a, b)


def test_nothing_keeps_the_operands_alive(backend):
    a, b = backend.put(full((8, 19), 1)), backend.put(full((19, 8), 1))
    plan = tw.plan(a, b)
    references = [weakref.ref(x) for x in (a, b, plan(a, b), tw.matmul(a, b))]
    del a, b
    gc.collect()
    assert [reference() for reference in references] == [None] * 4


@pytest.mark.parametrize(
    ("n", "k", "dtype"), [(200, 136, "bf16"), (24, 4500, "bf16"), (3, 5, "bf16"), (9, 700, "fp32"), (9, 700, "fp64")]
)
def test_batch_invariant_rows_have_the_same_bits_in_any_company(backend, rng, n, k, dtype):
    x, w = place(normal(rng, (150, k), dtype), align=True), place(normal(rng, (k, n), dtype), True, align=True)
    bias = backend.put(place(normal(rng, n, "fp32")))
    keywords = {"batch_invariant": True, "alpha": 0.3, "bias": bias, "activation": "gelu"}
    keywords["out_dtype"] = dtypes.DTYPES[dtype].accumulator
    everything = backend.get(tw.matmul(backend.put(x), backend.put(w), **keywords))
    for rows in (slice(0, 1), slice(77, 80), slice(5, 70)):
        some = backend.get(tw.matmul(backend.put(x[rows]), backend.put(w), **keywords))
        assert some.tobytes() == everything[rows].tobytes()


@pytest.mark.parametrize(("n", "k"), [(200, 136), (24, 4500)])
def test_tuning_cannot_change_batch_invariant_bits(device, rng, n, k):
    x, w = place(normal(rng, (70, k), "bf16"), align=True), place(normal(rng, (k, n), "bf16"), True, align=True)
    problem = tw.Problem(70, n, k, out_dtype="fp32", alignment=16, batch_invariant=True)
    ranked = [estimate.config for estimate in tw.suggest(problem, "h100-sxm", top=10_000)]
    configs = ranked[:: len(ranked) // 5]
    assert {config.swap for config in configs} == {False, True}
    keywords = {"out_dtype": "fp32", "batch_invariant": True}
    results = {device.get(tw.matmul(device.put(x), device.put(w), config=c, **keywords)).tobytes() for c in configs}
    assert len(results) == 1


@pytest.mark.parametrize(
    ("dtype", "configs"),
    [
        ("bf16", ["hopper-64x64-wg1-stages4", "hopper-64x64-wg1-stages3-gatherAB"]),
        ("fp32", ["simt-4x4x2-lanes8", "simt-1x1x16-warps8", "simt-3x4x1-lanes4-warps2"]),
    ],
)
def test_batch_invariant_bits_do_not_depend_on_who_reads_the_operands(device, rng, dtype, configs):
    x, w = (device.put(place(normal(rng, shape, dtype))) for shape in ((21, 333), (333, 13)))
    keywords = {"out_dtype": "fp32", "batch_invariant": True}
    assert len({device.get(tw.matmul(x, w, config=config, **keywords)).tobytes() for config in configs}) == 1


def test_batch_invariant_zeros_keep_their_sign_however_k_is_padded(device):
    a, b = device.put(full((2, 12), -1e-30, "fp32")), device.put(full((12, 1), 1e-30, "fp32"))
    for config in ("simt-1x1x4", "simt-1x1x16"):
        assert np.signbit(device.get(tw.matmul(a, b, batch_invariant=True, config=config))).all()


@pytest.mark.parametrize("config", [None, CONFIGS[12], CONFIGS[13], CONFIGS[17], SIMT_CONFIGS[3]])
def test_bits_repeat(device, rng, config):
    x, w = (device.put(place(normal(rng, shape, "fp16"))) for shape in ((20, 2048), (2048, 96)))
    assert len({device.get(tw.matmul(x, w, out_dtype="fp32", config=config)).tobytes() for _ in range(4)}) == 1


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"b": (9, 8)}, ValueError, "a's 16 columns must match b's 9 rows"),
        ({"b": (8, 16)}, ValueError, r"pass w\.T"),
        ({"a": (2, 8, 16), "b": (3, 16, 8)}, ValueError, "leading axes"),
        ({"a": ()}, ValueError, "at least one axis"),
        ({"b": np.ones((16, 8), np.float16)}, TypeError, "a is bf16 and b is fp16"),
        ({"b": [[1.0]]}, TypeError, "b is a list"),
        ({"a": [[1.0]]}, TypeError, "a is a list"),
        ({"bias": (1, 8)}, ValueError, r"must be \(8,\)"),
        ({"c": (2, 8, 8)}, ValueError, "must broadcast"),
        ({"out": (8, 9)}, ValueError, r"the result has shape \(8, 8\)"),
        ({"out": (8, 8), "out_dtype": "fp32"}, TypeError, "make them agree"),
        ({"beta": 2}, ValueError, "there is no c"),
        ({"alpha": (2,)}, ValueError, "one element"),
        ({"alpha": "2"}, TypeError, "must be a number"),
        ({"alpha": 1j}, TypeError, "real"),
        ({"activation": "gleu"}, ValueError, "Did you mean 'gelu'"),
        ({"activation": ["relu"]}, TypeError, "activation is a list"),
        ({"out_dtype": "fp17"}, ValueError, "unknown type 'fp17'"),
        ({"out_dtype": "int8"}, ValueError, "the output is int8"),
        ({"precision": "tf32"}, ValueError, "precision is 'tf32'"),
        ({"precision": "high"}, ValueError, "unknown precision"),
        ({"config": "fastest"}, ValueError, "fastest"),
    ],
)
def test_bad_calls_are_refused(backend, keywords, error, message):
    arguments = {"a": (8, 16), "b": (16, 8)} | keywords
    arguments = {name: full(v, 1) if isinstance(v, tuple) else v for name, v in arguments.items()}
    arguments = {name: backend.put(v) if isinstance(v, np.ndarray) else v for name, v in arguments.items()}
    with pytest.raises(error, match=message) as caught:
        tw.matmul(arguments.pop("a"), arguments.pop("b"), **arguments)
    assert isinstance(caught.value, tw.TilewrightError)


def test_kernels_refuse_what_they_cannot_do(device):
    a, b = device.put(full((8, 16), 1)), device.put(full((16, 8), 1))
    wide = device.put(full((8, 8), 1, "fp64"))
    with pytest.raises(tw.UnsupportedError, match="from these operands GPU kernels write fp64"):
        tw.matmul(wide, wide, out_dtype="fp32")
    with pytest.raises(tw.UnsupportedError, match="no output scale or amax"):
        tw.matmul(wide, wide, out_scale=2)
    with pytest.raises(tw.InvalidTypeError, match=r"c is fp64 and the result is bf16.*Convert c to fp32"):
        tw.matmul(a, b, c=wide)
    with pytest.raises(tw.InvalidValueError, match="128 registers as fp64"):
        tw.matmul(wide, wide, config="simt-8x2x4")
    with pytest.raises(tw.InvalidValueError, match="batch_invariant fixes it at 1 for this k"):
        tw.matmul(wide, wide, config="simt-1x1x4-lanes8", batch_invariant=True)
    with pytest.raises(tw.InvalidValueError, match="use fewer stages"):
        tw.matmul(a, b, config="hopper-128x256-wg2-stages9")
    with pytest.raises(tw.InvalidValueError, match="batch_invariant fixes it at 1"):
        tw.matmul(a, b, config=CONFIGS[13], batch_invariant=True)
    with pytest.raises(tw.InvalidValueError, match="overlap"):
        tw.matmul(a, b, out=device.put(np.ndarray((8, 8), dtypes.to_numpy("bf16"), np.zeros(8, "u2"), 0, (0, 2))))
    with pytest.raises(tw.InvalidTypeError, match="one library"):
        tw.matmul(a, full((16, 8), 1))


@pytest.mark.parametrize(
    ("dtype", "result"),
    [
        *((t, t) for t in ("fp32", "fp64", "complex64", "complex128")),
        *((t, "bf16") for t in ("e4m3", "e5m2", "e2m1")),
        ("int8", "int32"),
    ],
)
def test_the_cpu_path_takes_every_type(rng, dtype, result):
    a, b = rng.integers(-2, 3, (5, 9)), rng.integers(-2, 3, (9, 4))
    if "complex" in dtype:
        a, b = a + 1j * a[::-1], b - 1j * b[::-1]
    for invariant in (False, True):
        d = tw.matmul(*(x.astype(dtypes.to_numpy(dtype)) for x in (a, b)), alpha=2, batch_invariant=invariant)
        assert dtypes.canonical(d.dtype) == result
        assert (d.astype(complex) == 2 * a @ b).all()


def test_int8_is_exact_past_fp32():
    a, b = np.full((2, 1100), 127, np.int8), np.full((1100, 2), 127, np.int8)
    assert (tw.matmul(a, b, c=np.ones((2, 2), np.int32)) == 1100 * 127 * 127 + 1).all()
    with pytest.raises(tw.InvalidValueError, match="whole numbers"):
        tw.matmul(a, b, alpha=0.5)
