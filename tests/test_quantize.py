"""tw.quantize and dequantize: the rules on every backend, and the kernels against the CPU, byte for byte."""

import itertools

import numpy as np
import pytest

import tilewright as tw
from tests.backends import Emulated
from tests.numerics import assert_surroundings_untouched, place
from tests.scaled import FP8_SLACK
from tilewright.kernels.quantize import launch
from tilewright.problem import dtypes
from tilewright.problem.formats import FORMATS

TILEABLE = ["mxfp8", "mxfp4", "nvfp4"]
LARGEST = {"e4m3": 448, "e5m2": 57344, "e2m1": 6, "int8": 127}


def varied(shape, dtype="bf16", seed=0):
    """Magnitudes that differ from row to row and along each, so that a misplaced scale shows."""
    rng = np.random.default_rng(seed)
    sizes = 2.0 ** rng.uniform(-4, 4, (*shape[:-1], 1)) * 2.0 ** (np.arange(shape[-1]) // 16 % 5)
    return (rng.standard_normal(shape) * sizes).astype(dtypes.to_numpy(dtype))


def arrays(q):
    return [array for array in (q.data, q.scale, q.global_scale) if array is not None]


def moved(q, move):
    data, scale, *overall = map(move, arrays(q))
    return tw.Quantized(data, scale, q.format, *overall, scale_layout=q.scale_layout)


def quantized(backend, x, format, **options):
    """As NumPy arrays."""
    options = {name: backend.put(value) if isinstance(value, np.ndarray) else value for name, value in options.items()}
    return moved(tw.quantize(backend.put(x), format, **options), backend.get)


def assert_same_bytes(got, expected):
    for mine, theirs in zip(arrays(got), arrays(expected), strict=True):
        assert (mine.shape, mine.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_array_equal(mine.view(f"u{mine.itemsize}"), theirs.view(f"u{mine.itemsize}"))


def assert_as_on_cpu(device, x, format, **options):
    expected = tw.quantize(x, format, **options)
    assert_same_bytes(quantized(device, x, format, **options), expected)
    values = device.get(moved(expected, device.put).dequantize())
    np.testing.assert_array_equal(values, expected.dequantize(), strict=True)


def row(*blocks, size):
    return np.float32([[value for block in blocks for value in (*block, *[0] * (size - len(block)))]])


# ---- The rules


@pytest.mark.parametrize(
    ("format", "rounding", "values", "scale", "data", "decoded"),
    [
        *[(f, None, [1, -2.5, 0.1, 7], 2**-6, "68f24d7e", [1, -2.5, 0.1015625, 7]) for f in list(FORMATS)[:4]],
        ("fp8-row", None, [0.5, 0.25, -3.5, 1], 2**-7, "6860fe70", [0.5, 0.25, -3.5, 1]),
        ("mxfp8", None, [500, 1, -0.3, 100], 1, "7e38aa6c", [448, 1, -0.3125, 96]),
        ("mxfp8", "up", [500, 1, -0.3, 100], 2, "7830a264", [512, 1, -0.3125, 96]),
        ("mxfp4", "floor", [7, 1, -0.3, 2.5], 1, "2749", [6, 1, -0.5, 2]),
        ("mxfp4", "rceil", [7, 1, -0.3, 2.5], 2, "1628", [8, 1, 0, 2]),
        ("mxfp4", None, [0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 6], 1, "20426476", [0, 1, 1, 2, 2, 4, 4, 6]),
        ("int8-row", None, [254, -3, 5, 0.9], 2, "7ffe0200", [254, -4, 4, 0]),
    ],
)
def test_worked_examples(backend, format, rounding, values, scale, data, decoded):
    q = tw.quantize(backend.put(row(values, size=32)), format, rounding=rounding)
    assert backend.get(q.scale).astype(float).item() == scale
    assert backend.get(q.data).tobytes().rstrip(b"\0") == bytes.fromhex(data).rstrip(b"\0")
    np.testing.assert_array_equal(backend.get(q.dequantize()), row(decoded, size=32), strict=True)


@pytest.mark.parametrize("format", FORMATS)
def test_a_vector_is_one_row(backend, format):
    x = place(varied((1, 160)))
    matrix, vector = tw.quantize(x, format), quantized(backend, x[0], format)
    assert (vector.shape, vector.T.shape, vector.data.ndim) == ((160,), (160,), 1)
    assert vector.scale.shape == matrix.scale.shape[1:]
    assert [each.tobytes() for each in arrays(vector)] == [each.tobytes() for each in arrays(matrix)]
    np.testing.assert_array_equal(backend.get(moved(vector, backend.put).dequantize()), matrix.dequantize()[0])
    if FORMATS[format].has_byte_scales:
        assert_same_bytes(vector.with_scale_layout("tiled"), tw.quantize(x[0], format, scale_layout="tiled"))
    else:
        assert_same_bytes(tw.quantize(x[0], format, scale=vector.scale, out=moved(vector, np.zeros_like)), vector)


@pytest.mark.parametrize("format", ["fp8-tensor", "nvfp4"])
def test_quantised_vectors_multiply_on_either_side(backend, format):
    x, w = (tw.quantize(varied(shape), format) for shape in ((32,), (5, 32)))
    for a, b in ((x, w), (w, x), (x, x)):
        got = backend.get(tw.matmul(moved(a, backend.put), moved(b, backend.put).T, out_dtype="fp32"))
        left, right = a.dequantize().astype(float), b.dequantize().astype(float).T
        assert got.shape == (left @ right).shape
        assert np.all(abs(got - left @ right) <= FP8_SLACK * (abs(left) @ abs(right)))


def test_the_rules_go_by_their_usual_names():
    names = {"FLOOR": 1, "ocp": 1, "round up": 2, "round_up": 2, "round-up": 2, "RCEIL": 2, "nvidia": 2}
    assert {name: float(tw.quantize(np.float32([500]), "mxfp8", rounding=name).scale[0]) for name in names} == names


def test_the_worked_example_of_nvfp4(backend):
    q = quantized(backend, row([10.5, 1, -4, 0.3], [1, -0.4, 0.1, 0.7], size=16), "nvfp4")
    assert (q.global_scale, q.scale.tobytes().hex()) == (2**-8, "7e63")
    assert q.data.tobytes().hex() == "170c000000000000" + "c761000000000000"
    decoded = row([10.5, 0.875, -3.5, 0], [1.03125, -0.34375, 0.0859375, 0.6875], size=16)
    np.testing.assert_array_equal(q.dequantize(), decoded)


@pytest.mark.parametrize(("format", "dtype"), [(name, dtype) for name, f in FORMATS.items() for dtype in f.dtypes])
def test_each_block_has_its_own_scale_and_the_nearest_elements(format, dtype):
    x = varied((2, 130, 150), "fp32")
    q, found, top = tw.quantize(x, format, dtype=dtype), FORMATS[format], LARGEST[dtype]
    with np.errstate(invalid="ignore"):
        codes = np.arange(256, dtype=np.uint8).view(dtypes.to_numpy(dtype)).astype(float)
    levels, values = np.unique(codes[abs(codes) <= top]), q.dequantize()
    height, width = found.block_rows or 130, found.block_k or 150
    for matrix, i, j in np.ndindex(2, *found.scale_shape(130, 150)):
        part = np.s_[matrix, i * height : (i + 1) * height, j * width : (j + 1) * width]
        amax, scale = float(abs(x[part] if found.block_rows else x).max()), q.scale.astype(float)
        scale = scale[matrix, i, j] if found.block_rows else scale.item()
        if format == "nvfp4":
            scale *= float(q.global_scale)
            assert abs(scale - amax / 6) <= max(amax / 6 / 16, q.global_scale / 1024)
        elif found.has_byte_scales:
            assert scale == 2 ** (np.floor(np.log2(amax)) - np.floor(np.log2(top)))
        else:
            assert scale == np.float32(amax / top)
        least = abs(x[part][..., None] - levels * scale).min(axis=-1)
        assert (abs(values[part] - x[part]) <= least + 2**-21 * abs(x[part])).all()


@pytest.mark.parametrize("format", FORMATS)
def test_zeros_stay_zero_under_a_usable_scale(backend, format):
    q = quantized(backend, np.zeros((2, 32), np.float32), format)
    assert not q.data.view(np.uint8).any() and not q.dequantize().any()
    assert (q.scale.astype(float) == (2.0**-127 if format.startswith("mx") else 1)).all()


@pytest.mark.parametrize("bad", [np.nan, -np.inf])
@pytest.mark.parametrize("format", FORMATS)
def test_a_value_that_is_not_finite_makes_its_block_nan_and_no_other(backend, format, bad):
    x, found = varied((130, 160), "fp32"), FORMATS[format]
    x[0, 3] = 0
    expected = tw.quantize(x, format).dequantize()
    x[0, 3], expected[: found.block_rows, : found.block_k] = bad, np.nan
    np.testing.assert_array_equal(quantized(backend, x, format).dequantize(), expected)


@pytest.mark.parametrize(("format", "dtype"), [("fp8-tensor", "e4m3"), ("fp8-tensor", "e5m2"), ("int8-tensor", "int8")])
def test_a_static_scale_saturates(backend, format, dtype):
    top = LARGEST[dtype] / 2
    q = quantized(backend, row([1e6, -3e38, np.inf, 1, np.nan], size=16), format, dtype=dtype, scale=0.5)
    np.testing.assert_array_equal(q.dequantize(), row([top, -top, top, 1, 0 if dtype == "int8" else np.nan], size=16))


def test_tiny_values_survive(backend):
    x = row([2.0**-130, -(2.0**-133)], size=16)
    np.testing.assert_array_equal(quantized(backend, x, "fp8-row").dequantize(), x)
    x = row([2688], [2.0**-10], size=16)  # the second block's scale would round to zero
    np.testing.assert_array_equal(quantized(backend, x, "nvfp4").dequantize(), x)


def test_fp64_is_rounded_to_fp32_first():
    x = varied((3, 64), "fp64")
    assert_same_bytes(tw.quantize(x, "nvfp4"), tw.quantize(x.astype(np.float32), "nvfp4"))


@pytest.mark.parametrize("format", FORMATS)
def test_the_cpu_gives_the_same_bytes_in_pieces(format, monkeypatch):
    x, layout = varied((2, 3, 300, 40)), "tiled" if format in TILEABLE else "plain"
    whole = tw.quantize(x, format, scale_layout=layout)
    values = whole.dequantize()
    monkeypatch.setattr("tilewright.ops.quantizing.cpu._PIECE", 100)
    assert_same_bytes(tw.quantize(x, format, scale_layout=layout), whole)
    np.testing.assert_array_equal(whole.dequantize(), values)


# ---- The kernels


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "shape", [(1, 7168), (2, 130, 272), (3, 5, 150), (1, 2), (0, 32), (3, 0), (2, 0, 3, 32)], ids=str
)
def test_shapes(device, format, shape):
    assert_as_on_cpu(device, place(varied(shape)), format)


@pytest.mark.parametrize("format", ["fp8-row", "int8-tensor"])
def test_long_rows(device, format):
    x = varied((2, 20_016))
    x[1, -1] = 1e4
    assert_as_on_cpu(device, place(x), format)


@pytest.mark.parametrize("format", ["fp8-row", "fp8-1x128", "nvfp4"])
def test_threads_that_take_several_runs(device, format, monkeypatch):
    monkeypatch.setattr(launch, "_FULL", 1)
    monkeypatch.setattr(launch, "_MEASURERS", 2)
    assert_as_on_cpu(device, place(varied((101, 1008))), format)


@pytest.mark.parametrize("format", FORMATS)
def test_strides(device, format):
    x = varied((2, 3, 2, 9, 160))
    views = [place(x[0, 0], **how) for how in ({"transposed": True}, {"pad": 8}, {"offset": 1}, {"step": 2})]
    views += [
        place(x).transpose(2, 1, 0, 3, 4),
        place(x)[0].swapaxes(0, 2),
        np.broadcast_to(place(x[0, 0, 0]), x.shape),
    ]
    for view in views + [place(x)[::-1, 0, 0, ::-1, ::-1]] * device.negative_strides:
        assert_as_on_cpu(device, view, format)


@pytest.mark.emulated
@pytest.mark.parametrize("format", ["fp8-row", "nvfp4"])
def test_rows_that_lie_far_apart(format):
    """The memory between them is never touched, so the system does not supply it."""
    far = np.zeros((2, (1 << 31) + 32), dtypes.to_numpy("bf16"))[:, :32]
    far[...] = varied((2, 32))
    assert_same_bytes(quantized(Emulated(), far, format), tw.quantize(far.copy(), format))


OPTIONS = [
    *[(format, {}) for format in FORMATS],
    *[(format, {"dtype": "e5m2"}) for format in ("fp8-row", "fp8-1x128", "mxfp8")],
    *[(format, {"rounding": "up"}) for format in ("mxfp8", "mxfp4")],
    *[(format, {"scale": scale}) for format in ("fp8-tensor", "int8-tensor", "nvfp4") for scale in (0.3, 1e-30)],
]


@pytest.mark.parametrize(("format", "options"), OPTIONS, ids=str)
def test_the_whole_range_of_fp32(device, format, options):
    """A row for each exponent, with signed zeros, ties and their neighbours. Then the same with NaN and infinity."""
    rng = np.random.default_rng(0)
    exponents = np.maximum(np.arange(255)[:, None] - rng.geometric(0.3, (255, 64)) + 1, 0)
    mantissas = np.where(rng.random((255, 64)) < 0.5, rng.integers(32, size=(255, 64)) << 18, rng.integers(1 << 23))
    bits = np.clip((exponents << 23) + mantissas + rng.integers(-1, 2, (255, 64)), 0, 0x7F7FFFFF)
    bits[:, 5] = 0
    x = (bits | rng.integers(2, size=bits.shape) << 31).astype(np.uint32).view(np.float32)
    spoilt = x.copy()
    spoilt[::7, 1], spoilt[::5, 40], spoilt[::9, 20] = -np.nan, np.inf, -np.inf
    for values in (x, x[:3], x[120:135], spoilt):
        assert_as_on_cpu(device, place(values), format, **options)


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
@pytest.mark.parametrize("format", ["fp8-1x128", "int8-row", "mxfp4", "nvfp4"])
def test_every_16_bit_value(device, format, dtype):
    x = np.arange(1 << 16, dtype=np.uint16).view(dtypes.to_numpy(dtype)).reshape(-1, 256)
    assert_as_on_cpu(device, place(x), format)


@pytest.mark.parametrize("format", ["fp8-tensor", "fp8-row", "fp8-1x128", "fp8-128x128", "int8-row", "nvfp4"])
def test_static_scales_in_arrays(device, format):
    x = place(varied((2, 130, 160)))
    shape = (2,) if format in ("fp8-tensor", "nvfp4") else (2, *FORMATS[format].scale_shape(130, 160))
    scale = np.random.default_rng(0).uniform(0.1, 2, shape).astype(np.float32)
    assert_as_on_cpu(device, x, format, scale=place(scale, step=2))
    q = tw.quantize(x, format, scale=scale)
    np.testing.assert_array_equal(q.global_scale if format == "nvfp4" else q.scale, scale)
    measured = tw.quantize(x, format)
    again = tw.quantize(x, format, scale=measured.global_scale if format == "nvfp4" else measured.scale)
    assert_same_bytes(again, measured)


@pytest.mark.parametrize(("format", "dtype"), [("mxfp8", "fp16"), ("nvfp4", "bf16"), ("mxfp4", "fp32")])
def test_every_code_decodes_under_every_scale(backend, format, dtype):
    found, codes = FORMATS[format], np.arange(256, dtype=np.uint8)
    data, element = np.tile(codes, (256, 1)), dtypes.to_numpy(found.dtypes[0])
    elements = (data if format == "mxfp8" else np.stack([data & 15, data >> 4], -1).reshape(256, -1)).view(element)
    scale = np.repeat(codes[:, None], elements.shape[1] // found.block_k, axis=1)
    q = tw.Quantized(backend.put(elements if format == "mxfp8" else data), backend.put(scale), format, 0.5)
    meant = (codes & 0x7F if format == "nvfp4" else codes).view(dtypes.to_numpy(found.scale_dtype))
    with np.errstate(all="ignore"):
        expected = (elements.astype("f4") * meant.astype("f4")[:, None] / 2).astype(dtypes.to_numpy(dtype))
    np.testing.assert_array_equal(backend.get(q.T.dequantize(dtype)).astype(float), expected.T.astype(float))


# ---- Tiled scales


@pytest.mark.parametrize("format", TILEABLE)
def test_the_tiled_layout(backend, format):
    x = place(varied((2, 200, 6 * FORMATS[format].block_k)))
    plain, expected = tw.quantize(x, format), np.zeros((2, 2048), np.uint8)
    r, c = np.indices((200, 6))
    offsets = (r // 128 * 2 + c // 4) * 512 + r % 32 * 16 + r % 128 // 32 * 4 + c % 4
    assert offsets[[0, 1, 32, 127, 0, 128, 199], [3, 0, 0, 3, 4, 0, 5]].tolist() == [3, 16, 4, 511, 512, 1024, 1657]
    expected[:, offsets] = plain.scale.view(np.uint8)
    source = moved(plain, backend.put)
    for tiled in (tw.quantize(backend.put(x), format, scale_layout="tiled"), source.with_scale_layout("tiled")):
        np.testing.assert_array_equal(backend.get(tiled.scale).view(np.uint8), expected)
        np.testing.assert_array_equal(backend.get(tiled[1].dequantize()), plain.dequantize()[1])
        assert_same_bytes(moved(tiled.with_scale_layout("plain"), backend.get), plain)
    assert tiled.data is source.data and tiled.with_scale_layout("tiled") is tiled
    assert source.T.with_scale_layout("tiled").shape == source.T.shape


# ---- out


@pytest.mark.parametrize(("format", "layout"), [*itertools.product(FORMATS, ["plain"]), ("nvfp4", "tiled")])
def test_out_is_filled_at_any_strides(backend, format, layout):
    x = place(varied((2, 35, 144)))
    expected = tw.quantize(x, format, scale_layout=layout)
    blank = moved(expected, np.zeros_like)
    held = [place(blank.data, pad=3, offset=1), *map(place, arrays(blank)[1:])]
    if held[1].ndim == 3:
        held[1] = place(blank.scale, transposed=True)
    out = moved(tw.Quantized(*held[:2], format, *held[2:], scale_layout=layout), backend.put)
    assert tw.quantize(backend.put(x), format, out=out) is out
    assert_same_bytes(moved(out, backend.get), expected)
    for view, array in zip(held, arrays(out), strict=True):
        backend.fetch_surroundings(view, array)
        assert_surroundings_untouched(view)


@pytest.mark.parametrize("format", ["fp8-tensor", "nvfp4"])
@pytest.mark.parametrize("rows", [3, 300])
def test_an_out_with_a_scale_for_each_matrix_gets_them(backend, format, rows):
    x = place(varied((2, 2, rows, 128)))
    blank, each = tw.quantize(x, format), np.zeros((2, 2), np.float32)
    parts = (blank.scale, format, each) if format == "nvfp4" else (each, format)
    out = tw.quantize(backend.put(x), format, out=moved(tw.Quantized(blank.data, *parts), backend.put))
    for index in np.ndindex(2, 2):
        assert_same_bytes(moved(out[index], backend.get), tw.quantize(x[index], format))


def test_nvfp4_with_no_global_scale_has_one_level(backend):
    x = place(varied((3, 32)))
    expected = tw.quantize(x, "nvfp4", scale=1)
    out = moved(tw.Quantized(np.zeros_like(expected.data), np.zeros_like(expected.scale), "nvfp4"), backend.put)
    tw.quantize(backend.put(x), "nvfp4", out=out)
    np.testing.assert_array_equal(backend.get(out.dequantize()), expected.dequantize())


def test_out_may_overlap_the_inputs(backend, monkeypatch):
    monkeypatch.setattr("tilewright.ops.quantizing.cpu._PIECE", 100)
    x, scales = place(varied((300, 64))), place(np.linspace(1, 2, 301, dtype=np.float32))
    expected = tw.quantize(x, "int8-row", scale=scales[:-1])
    values, scales = backend.put(x), backend.put(scales)
    data = values.view(backend.torch.int8) if hasattr(backend, "torch") else backend.put(x.view(np.int8))
    out = tw.Quantized(data.reshape((600, 64))[300:], scales[1:], "int8-row")
    tw.quantize(values, "int8-row", scale=scales[:-1], out=out)
    np.testing.assert_array_equal(backend.get(out.dequantize()), expected.dequantize())


# ---- Refusals

X = np.ones((4, 32), np.float32)


@pytest.mark.parametrize(
    ("x", "format", "options", "message"),
    [
        (X, "mxfp6", {}, "unknown format"),
        (X, ["nvfp4"], {}, "unknown format"),
        (X.tolist(), "nvfp4", {}, "x is a list"),
        (X[0, 0, ...], "nvfp4", {}, "must have an axis"),
        (X[:, :31], "mxfp4", {}, "must be even"),
        (X.astype(np.int8), "int8-row", {}, "x is int8"),
        (X, "nvfp4", {"dtype": "e4m3"}, "elements of nvfp4 are e2m1"),
        (X, "fp8-row", {"rounding": "up"}, "only mxfp8 and mxfp4"),
        (X, "mxfp8", {"rounding": "nearest"}, "unknown rounding"),
        (X, "mxfp8", {"scale": 1.0}, "every block's own"),
        (X, "fp8-row", {"scale": 1.0}, r"needs \(4, 1\)"),
        (X, "fp8-tensor", {"scale": 0}, "not zero"),
        (X, "fp8-tensor", {"scale": float("nan")}, "finite"),
        (X, "fp8-tensor", {"scale": "1"}, "scale has a str"),
        (X, "fp8-tensor", {"scale": np.ones(())}, "must be fp32"),
        (X, "nvfp4", {"scale": X}, "the global one"),
        (X, "fp8-row", {"scale_layout": "tiled"}, "only 'plain'"),
        (X, "mxfp8", {"scale_layout": "swizzled"}, "unknown scale_layout"),
        (X, "mxfp8", {"out": X}, "must be a tw.Quantized"),
        (X, "mxfp8", {"out": tw.quantize(X, "mxfp4")}, "out is mxfp4"),
        (X, "mxfp8", {"out": tw.quantize(X[:2], "mxfp8")}, r"out has shape \(2, 32\)"),
        (X, "mxfp8", {"out": tw.quantize(X.T, "mxfp8").T}, "out is transposed"),
        (X, "mxfp8", {"out": tw.quantize(X, "mxfp8"), "dtype": "e5m2"}, "out is e4m3"),
        (X, "mxfp8", {"out": tw.quantize(X, "mxfp8"), "scale_layout": "tiled"}, "plain scales"),
        (X, "int8-row", {"out": tw.Quantized(np.int8(X), np.ones(4, "f4"), "int8-row", 2)}, "makes none"),
        (X, "int8-row", {"out": tw.Quantized(np.int8(X), np.broadcast_to(X[0, 0], 4), "int8-row")}, "writeable"),
    ],
)
def test_refusals(x, format, options, message):
    with pytest.raises(tw.TilewrightError, match=message):
        tw.quantize(x, format, **options)


def test_fp64_is_refused_on_a_gpu(device):
    with pytest.raises(tw.InvalidTypeError, match="x is fp64"):
        tw.quantize(device.put(X.astype(float)), "fp8-row")


# ---- What only a GPU can show


@pytest.mark.gpu
@pytest.mark.parametrize("format", FORMATS)
def test_a_graph_follows_its_input(format):
    torch = pytest.importorskip("torch")
    x = torch.zeros(1500, 4096, dtype=torch.bfloat16, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        q = tw.quantize(x * 2, format)
        values = q.dequantize()
    for size in (100, 1):
        x.normal_(0, size)
        graph.replay()
        assert torch.equal(values.cpu(), tw.quantize(x.cpu() * 2, format).dequantize())


@pytest.mark.gpu
@pytest.mark.parametrize("format", ["fp8-tensor", "fp8-row", "fp8-128x128", "nvfp4"])
def test_offsets_past_32_bits(format):
    torch = pytest.importorskip("torch")
    x = torch.zeros((1 << 19) + 128, 8192, dtype=torch.bfloat16, device="cuda")
    x[-128:].normal_()
    q, expected = tw.quantize(x, format), tw.quantize(x[-128:].cpu(), format).dequantize("bf16")
    del x
    values = q.dequantize("bf16")
    assert torch.equal(values[-128:].cpu(), expected) and not values[:128].any()
    del q, values
    torch.cuda.empty_cache()
