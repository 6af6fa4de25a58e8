"""The semantics of tw.grouped_matmul, which are the same on the CPU path and in the kernels."""

import itertools

import numpy as np
import pytest

import tilewright as tw
from tests import numerics
from tests.numerics import assert_close, assert_exact, assert_surroundings_untouched, full, integers, normal, place
from tests.scaled import operand

ENDS = [0, 3, 3, 140, 141]  # of 150 rows


def offsets(backend, ends, dtype=np.int32, **placing):
    return backend.put(place(np.array(ends, dtype), **placing))


def runs(ends):
    return [slice(*pair) for pair in itertools.pairwise([0, *ends])]


def exactly(x, w, ends):
    result = np.zeros((len(x.values), w.values.shape[1]))
    for rows, weights in zip(runs(ends), w.values, strict=True):
        result[rows] = x.values[rows] @ weights.T
    return result


@pytest.mark.parametrize(
    ("x_kind", "w_kind", "placing"),
    [
        ("bf16", "bf16", {}),
        ("fp16", "fp16", {"transposed": True}),
        ("bf16", "bf16", {"pad": 3, "offset": 1}),
        ("bf16", "mxfp4", {}),
        ("bf16", "nvfp4", {"global_scale": "each"}),
        ("fp8-1x128", "fp8-128x128", {}),
        ("fp8-128x128", "fp8-tensor", {}),
        ("mxfp8", "mxfp4", {"tiled": True}),
    ],
)
def test_each_group_has_its_own_weights(backend, rng, x_kind, w_kind, placing):
    x, w = operand(rng, (150, 160), x_kind, **placing), operand(rng, (5, 136, 160), w_kind, **placing)
    result = tw.grouped_matmul(x.as_a(backend), w.as_b(backend), offsets(backend, ENDS))
    assert_exact(backend.get(result), exactly(x, w, ENDS))


def test_offsets_are_read_afresh_in_either_type_and_at_any_stride(backend, rng):
    x, w = operand(rng, (20, 32), "bf16"), operand(rng, (3, 16, 32), "bf16")
    a, b = x.as_a(backend), w.as_b(backend)
    for ends, dtype in itertools.product(([5, 10, 20], [0, 0, 0], [20, 20, 20], [0, 0, 1]), (np.int32, np.int64)):
        result = tw.grouped_matmul(a, b, offsets(backend, ends, dtype, step=3))
        assert_exact(backend.get(result), exactly(x, w, ends))


@pytest.mark.parametrize(
    ("rows", "n", "k", "ends"), [(0, 8, 8, [0, 0]), (4, 0, 8, [1, 4]), (4, 8, 0, [1, 3]), (1, 1, 1, [1])]
)
def test_empty_and_single_sizes(backend, rng, rows, n, k, ends):
    x, w = operand(rng, (rows, k), "bf16"), operand(rng, (len(ends), n, k), "bf16")
    result = tw.grouped_matmul(x.as_a(backend), w.as_b(backend), offsets(backend, ends), bias=backend.put(full(n, 2)))
    assert_exact(backend.get(result), exactly(x, w, ends) + 2 * (np.arange(rows) < ends[-1])[:, None])


@pytest.mark.parametrize("bias_shape", [(24,), (5, 24)])
def test_the_epilogue_stops_at_the_last_group(backend, rng, bias_shape):
    x, w = operand(rng, (150, 32), "bf16", exact=False), operand(rng, (5, 24, 32), "bf16", exact=False)
    c, bias, out = (
        place(normal(rng, (150, 24), "fp32")),
        place(normal(rng, bias_shape, "bf16")),
        full((150, 24), 9, "fp32"),
    )
    x.data[141:], c[141:], w.data[2] = np.nan, np.nan, np.nan
    on_device, amax = backend.put(out), backend.put(full((), 0, "fp32"))
    arrays = {"c": backend.put(c), "bias": backend.put(bias), "out": on_device, "amax_out": amax}
    epilogue = {"alpha": 0.5, "beta": 2, "activation": "silu"}
    tw.grouped_matmul(x.as_a(backend), w.as_b(backend), offsets(backend, ENDS), out_scale=4, **arrays, **epilogue)
    result = backend.get(on_device) / 4
    for rows, weights, shift in zip(runs(ENDS), w.values, np.broadcast_to(bias, (5, 24)), strict=True):
        expected = numerics.reference(x.values[rows], weights.T, c[rows], bias=shift, dtype=x.dtype, **epilogue)
        assert_close(result[rows], *expected)
    assert (result[141:] == 0).all() and backend.get(amax) == abs(result).max()
    backend.fetch_surroundings(out, on_device)
    assert_surroundings_untouched(out)


@pytest.mark.parametrize("name", ["x", "c", "offsets"])
def test_out_may_overlap_an_input(backend, rng, name):
    x, w = operand(rng, (150, 136), "bf16"), operand(rng, (5, 136, 136), "bf16")
    exact, memory, ends = exactly(x, w, ENDS), place(x.data), offsets(backend, ENDS)
    if name == "offsets":
        memory[0].view(np.int32)[:5] = ENDS
    out = backend.put(memory)
    if name == "offsets":
        is_tensor = hasattr(out, "is_cuda")
        ends = out[0].view(backend.torch.int32)[:5] if is_tensor else backend.put(memory[0].view(np.int32)[:5])
    if name == "c":
        exact[:141] += x.values[:141]
    tw.grouped_matmul(
        out if name == "x" else x.as_a(backend), w.as_b(backend), ends, c=out if name == "c" else None, out=out
    )
    assert_exact(backend.get(out), exact)


def test_batch_invariant_rows_keep_their_bits_in_any_grouping(backend, rng):
    x, w = place(normal(rng, (70, 200), "bf16")), operand(rng, (3, 24, 200), "bf16", exact=False).as_b(backend)
    keywords = {"out_dtype": "fp32", "batch_invariant": True}
    everything = backend.get(tw.grouped_matmul(backend.put(x), w, offsets(backend, [5, 60, 70]), **keywords))
    some = backend.get(tw.grouped_matmul(backend.put(x[58:61]), w, offsets(backend, [0, 2, 3]), **keywords))
    assert some.tobytes() == everything[58:61].tobytes()


@pytest.mark.parametrize("transposed", [True, False])
def test_ragged_k_gives_a_matrix_for_each_group(backend, rng, transposed):
    x, w = place(integers(rng, (40, 150), "bf16"), transposed), place(integers(rng, (150, 24), "bf16"), not transposed)
    x[:, 141:], w[141:] = np.nan, np.nan
    x[0, 140] = np.inf  # which no other group may see
    with np.errstate(invalid="ignore"):
        exact = np.stack([x[:, run].astype(float) @ w[run].astype(float) for run in runs(ENDS)])
    operands = backend.put(x), backend.put(w), offsets(backend, ENDS)
    assert_exact(backend.get(tw.grouped_matmul(*operands, ragged="k")), exact)
    c, bias = place(integers(rng, (5, 40, 24), "bf16")), place(integers(rng, (5, 24), "bf16"))
    result = tw.grouped_matmul(*operands, ragged="k", alpha=2, c=backend.put(c), bias=backend.put(bias))
    assert_exact(backend.get(result), 2 * exact + c.astype(float) + bias.astype(float)[:, None])


@pytest.mark.parametrize("ends", [[-1, 3], [5, 4], [3, 9]])
def test_the_cpu_refuses_bad_offsets_before_it_writes(ends):
    out = full((8, 8), 7)
    with pytest.raises(tw.InvalidValueError, match=r"offsets\[\d\] is .* to x's 8 rows"):
        tw.grouped_matmul(full((8, 8), 1), full((2, 8, 8), 1), np.array(ends), out=out)
    assert (out == 7).all()


def test_kernels_clamp_bad_offsets(device, rng):
    x, w = operand(rng, (20, 32), "bf16"), operand(rng, (4, 16, 32), "bf16")
    result = tw.grouped_matmul(x.as_a(device), w.as_b(device), offsets(device, [-4, 9, 2, 2**40], np.int64))
    assert_exact(device.get(result), exactly(x, w, [0, 9, 9, 20]))


@pytest.mark.emulated
def test_offsets_may_change_between_replays(rng):
    from tests.backends import Emulated
    from tests.emulator import open_device, stream

    backend, timer = Emulated(), open_device().timer()
    x, w = operand(rng, (20, 32), "bf16"), operand(rng, (3, 16, 32), "bf16")
    a, b, ends, out = x.as_a(backend), w.as_b(backend), offsets(backend, [5, 10, 20]), backend.put(full((20, 16), 1))
    with stream(timer.stream):
        graph = timer.record(lambda: tw.grouped_matmul(a, b, ends, out=out))
    for ends.numpy[:] in ([1, 1, 20], [7, 8, 9]):
        timer.replay([graph])
        assert_exact(out.numpy, exactly(x, w, ends.numpy.tolist()))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"x": (2, 8, 16)}, r"must be \[rows, k\] and \[groups, k, n\]"),
        ({"w": (16, 8)}, "pass ragged='k'"),
        ({"w": (2, 8, 16)}, r"pass w\.mT"),
        ({"ragged": "k"}, r"must be \[m, k\] and \[k, n\]"),
        ({"ragged": "n"}, "unknown ragged axis"),
        ({"offsets": np.int32([0, 4, 8])}, "w has 2 groups: .* leading 0"),
        ({"offsets": np.int32([[4, 8]])}, r"must be \(groups,\)"),
        ({"offsets": np.int32([]), "w": (0, 16, 8)}, "at least one group"),
        ({"offsets": np.float32([4, 8])}, "must be int32 or int64"),
        ({"offsets": np.int16([4, 8])}, "must be int32 or int64"),
        ({"offsets": [4, 8]}, "offsets is a list"),
        ({"offsets": None}, "offsets is None"),
        ({"bias": (3, 8)}, r"must be \(8,\) or \(2, 8\)"),
        ({"c": (2, 8, 8)}, "must broadcast"),
        ({"out": (2, 8, 8)}, r"the result has shape \(8, 8\)"),
    ],
)
def test_bad_calls_are_refused(backend, keywords, message):
    arguments = {"x": (8, 16), "w": (2, 16, 8), "offsets": np.int32([4, 8])} | keywords
    arguments = {name: full(v, 1) if isinstance(v, tuple) else v for name, v in arguments.items()}
    with pytest.raises(tw.TilewrightError, match=message):
        tw.grouped_matmul(**{name: backend.put(v) if isinstance(v, np.ndarray) else v for name, v in arguments.items()})


def test_quantised_operands_need_blocks_along_a_whole_k(backend, rng):
    w, ends = operand(rng, (2, 32, 32), "mxfp4"), offsets(backend, [4, 8])
    x = backend.put(full((8, 32), 1))
    with pytest.raises(tw.InvalidValueError, match="must run along k"):
        tw.grouped_matmul(x, w.as_a(backend), ends)
    with pytest.raises(tw.UnsupportedError, match="takes no Quantized"):
        tw.grouped_matmul(x, operand(rng, (32, 32), "mxfp4").as_b(backend), ends, ragged="k")
