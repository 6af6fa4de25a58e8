"""tw.blas against SciPy's BLAS, over the grid of the reference BLAS tester, and the rules that BLAS adds to GEMM."""

import itertools
import re
import subprocess
import sys

import numpy as np
import pytest
from scipy.linalg import blas as reference

import tilewright as tw
from tests import backends
from tilewright.kernels import zero_alpha
from tilewright.ops import gpu
from tilewright.problem import dtypes
from tilewright.runtime.nvrtc import Nvrtc

TYPES = {"s": np.float32, "d": np.float64, "c": np.complex64, "z": np.complex128}
SIZES, FLAGS = (0, 1, 2, 3, 5, 9), ("N", "T", "C")
ALPHAS = {"f": (0, 1, 0.7), "c": (0, 1, 0.7 - 0.9j)}
BETAS = {"f": (0, 1, 1.3), "c": (0, 1, 1.3 - 1.1j)}
ROGUE = -1e10  # the tester's value between the columns
THRESHOLD = 16  # its bound on the error, in units of eps * (|alpha| |A| |B| + |beta| |C|)
SHAPES = list(itertools.product(SIZES, SIZES, SIZES, FLAGS, FLAGS))


def draw(rng, shape, dtype, whole=False):
    parts = rng.integers(-3, 4, (2, *shape)) if whole else rng.uniform(-0.5, 0.5, (2, *shape))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def stored(matrix, ld, fill=ROGUE):
    """A flat column-major buffer, with one more element at its end."""
    buffer = np.full(ld * matrix.shape[1] + 1, fill, matrix.dtype)
    columns(buffer, *matrix.shape, ld)[...] = matrix
    return buffer


def columns(buffer, rows, cols, ld):
    return buffer[: ld * cols].reshape(cols, ld).T[:rows]


def op(matrix, flag):
    matrix = matrix if flag.upper() == "N" else matrix.swapaxes(-1, -2)
    return matrix.conj() if flag.upper() == "C" else matrix


def operands(rng, dtype, m, n, k, transa="N", transb="N", whole=True, batch=()):
    shapes = (m, k) if transa in "Nn" else (k, m), (k, n) if transb in "Nn" else (n, k), (m, n)
    return [draw(rng, (*batch, *shape), dtype, whole) for shape in shapes]


def run_grid(backend, letter, shapes, every=1):
    rng, dtype = np.random.default_rng(0), np.dtype(TYPES[letter])
    scalars = itertools.cycle(itertools.product(ALPHAS[dtype.kind], BETAS[dtype.kind]))
    theirs, eps = getattr(reference, f"{letter}gemm"), np.finfo(dtype).eps
    for m, n, k, transa, transb in shapes:
        a, b, c = matrices = operands(rng, dtype, m, n, k, transa, transb, whole=False)
        lda, ldb, ldc = (len(each) + 1 for each in matrices)
        before = stored(a, lda), stored(b, ldb), stored(c, ldc)
        x, y = (backend.put(each.copy()) for each in before[:2])
        magnitude = abs(op(a, transa)) @ abs(op(b, transb))
        for alpha, beta in itertools.islice(scalars, 0, 9 + (every > 1), every):
            z = backend.put(before[2].copy())
            assert tw.blas.gemm(transa, transb, m, n, k, alpha, x, lda, y, ldb, beta, z, ldc) is z
            result = backend.get(z)
            if m and n and k:  # SciPy's wrappers refuse some empty arrays
                expected = theirs(alpha, a, b, beta, c, FLAGS.index(transa), FLAGS.index(transb))
            else:
                expected = beta * c
            case, got = (m, n, k, transa, transb, alpha, beta), columns(result, m, n, ldc)
            assert (abs(got - expected) <= THRESHOLD * eps * (abs(alpha) * magnitude + abs(beta * c))).all(), case
            got[...] = c
            assert (result == before[2]).all(), case
        assert (backend.get(x) == before[0]).all() and (backend.get(y) == before[1]).all()


@pytest.mark.parametrize("share", [0, *(pytest.param(share, marks=pytest.mark.sweep) for share in range(1, 4))])
@pytest.mark.parametrize("letter", TYPES)
def test_the_reference_grid_on_the_cpu(letter, share):
    """The first shares of the four types have every shape between them."""
    run_grid(backends.Numpy(), letter, SHAPES[(share + "sdcz".index(letter)) % 4 :: 4])


@pytest.mark.emulated
@pytest.mark.parametrize("letter", TYPES)
def test_part_of_the_reference_grid_on_the_emulator(letter):
    run_grid(backends.Emulated(), letter, SHAPES[5::113], every=4)


@pytest.mark.gpu
@pytest.mark.parametrize("share", range(4))
@pytest.mark.parametrize("letter", TYPES)
def test_the_reference_grid_on_a_gpu(letter, share):
    run_grid(backends.Torch(), letter, SHAPES[share::4])


def gemm(backend, alpha, a, b, beta, c, **options):
    """With no gaps between the columns."""
    (m, k), n = a.shape, b.shape[1]
    x, y, z = (backend.put(np.array(each, order="F")) for each in (a, b, c))
    return backend.get(tw.blas.gemm("n", "n", m, n, k, alpha, x, m, y, max(k, 1), beta, z, m, **options))


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("letter", TYPES)
def test_a_scalar_of_zero_keeps_nan_out(backend, letter, on_device):
    dtype = np.dtype(TYPES[letter])
    a, b, c = operands(np.random.default_rng(1), dtype, 5, 3, 9)
    nan_a, nan_b, nan_c = (np.full_like(each, np.nan) for each in (a, b, c))
    factor = 2 - 3j if dtype.kind == "c" else 2

    def scalar(value):
        return backend.put(np.full(1, value, dtype)) if on_device else value

    assert (gemm(backend, scalar(factor), a, b, scalar(0), nan_c) == factor * a @ b).all()
    assert (gemm(backend, scalar(factor), a, b, scalar(factor), c) == factor * (a @ b + c)).all()
    for beta in (scalar(factor), factor):
        assert (gemm(backend, scalar(0), nan_a, nan_b, beta, c) == factor * c).all()
    for beta in (scalar(0), 0):
        assert (gemm(backend, scalar(0), nan_a, nan_b, beta, nan_c) == 0).all()
    assert (gemm(backend, scalar(np.nan), a[:, :0], b[:0], scalar(factor), c) == factor * c).all()
    assert np.isnan(gemm(backend, scalar(1), nan_a, b, scalar(0), c)).all()


@pytest.mark.emulated
def test_quick_returns_launch_nothing_and_an_alpha_of_zero_reads_no_operand():
    from tests.emulator import EmulatedDevice

    backend = backends.Emulated(EmulatedDevice())
    a, b, c = (backend.put(np.full(81, -0.0, np.float32)) for _ in range(3))
    for m, n, k, alpha, beta in ((0, 9, 9, 1, 0), (9, 0, 9, 1, 0), (9, 9, 0, 1, 1), (9, 9, 9, 0, 1)):
        tw.blas.gemm("N", "N", m, n, k, alpha, a, 9, b, 9, beta, c, 9)
    tw.blas.gemm_strided_batched("N", "N", 9, 9, 9, 1, a, 9, 81, b, 9, 81, 0, c, 9, 81, 0)
    assert tw.blas.gemm_batched("N", "N", 9, 9, 9, 1, [], 9, [], 9, 0, [], 9) == []
    assert not backend.device.launches and np.signbit(c.numpy).all()
    a.numpy = b.numpy = np.ones(81, np.float32)  # memory that the device may not touch
    tw.blas.gemm("N", "N", 9, 9, 9, 0, a, 9, b, 9, 2, c, 9)
    assert backend.device.launches


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_a_planar_alpha_of_zero_only_scales_c(backend, dtype):
    a, b, c = ([backend.put(np.full(4096, x, dtypes.to_numpy(dtype))) for _ in "ri"] for x in (np.nan, np.nan, 3))
    tw.blas.gemm_planar("N", "N", 64, 64, 64, 0, tw.Planar(*a), 64, tw.Planar(*b), 64, 2j, tw.Planar(*c), 64)
    assert (backend.get(c[0]) == -6).all() and (backend.get(c[1]) == 6).all()


@pytest.mark.parametrize(("dtype", "result"), [("bf16", "bf16"), ("fp16", "fp32"), ("int8", "int32")])
def test_narrow_types_on_tensor_cores(backend, dtype, result):
    a, b, c = operands(np.random.default_rng(2), np.float32, 136, 72, 24, "T", "N")
    x, y = (backend.put(stored(each.astype(dtypes.to_numpy(dtype)), 32, 9)) for each in (a, b))
    z = backend.put(stored(c.astype(dtypes.to_numpy(result)), 144, 9))
    tw.blas.gemm("t", "n", 136, 72, 24, 1, x, 32, y, 32, -2, z, 144)
    assert (backend.get(z).astype(np.float32) == stored(a.T @ b - 2 * c, 144, 9)).all()


def batched(matrices, ld, stride, fill=ROGUE):
    count, rows, cols = matrices.shape
    buffer = np.full((count - 1) * stride + ld * cols, fill, matrices.dtype)
    for number, matrix in enumerate(matrices):
        np.lib.stride_tricks.as_strided(
            buffer[number * stride :], (rows, cols), (buffer.itemsize, ld * buffer.itemsize)
        )[...] = matrix
    return buffer


@pytest.mark.parametrize("letter", "sc")
@pytest.mark.parametrize(
    ("stride_a", "stride_b", "ldc", "stride_c"), [(47, 40, 6, 20), (0, 40, 5, 15), (47, 0, 6, 18), (47, 40, 21, 5)]
)
def test_strided_batches(backend, letter, stride_a, stride_b, ldc, stride_c):
    a, b, c = operands(np.random.default_rng(3), TYPES[letter], 5, 3, 7, "C", "N", batch=(4,))
    a, b = a if stride_a else a[:1], b if stride_b else b[:1]
    x, y, z = (backend.put(batched(*each)) for each in ((a, 8, stride_a), (b, 9, stride_b), (c, ldc, stride_c)))
    tw.blas.gemm_strided_batched("C", "N", 5, 3, 7, 2, x, 8, stride_a, y, 9, stride_b, 3, z, ldc, stride_c, 4)
    assert (backend.get(z) == batched(2 * op(a, "C") @ b + 3 * c, ldc, stride_c)).all()


def test_lists_whose_entries_differ(backend):
    rng, m, n, k, flags = np.random.default_rng(4), [5, 0, 9, 2], [3, 2, 1, 5], [7, 3, 2, 0], ["N", "T", "T", "N"]
    entries = [operands(rng, np.float32, *each) for each in zip(m, n, k, flags, strict=True)]
    a, b, c = ([backend.put(stored(entry[which], 10)) for entry in entries] for which in range(3))
    alphas = [2, 1, backend.put(np.zeros(1, np.float32)), 1]
    assert tw.blas.gemm_batched(flags, "N", m, np.array(n), k, alphas, a, 10, b, [10] * 4, 3, c, 10, 4) is c
    for (x, y, z), flag, alpha, result in zip(entries, flags, (2, 1, 0, 1), c, strict=True):
        assert (backend.get(result) == stored(alpha * op(x, flag) @ y + 3 * z, 10)).all()


def test_blocks_of_one_array(backend):
    """As in a factorisation, where each operand's columns lie between those of the others."""
    values = np.asfortranarray(draw(np.random.default_rng(5), (9, 9), np.float64, whole=True))
    whole = backend.put(values.copy(order="F"))
    tw.blas.gemm("N", "N", 6, 6, 3, -1, whole[3:, :3], 9, whole[:3, 3:], 9, 1, whole[3:, 3:], 9)
    values[3:, 3:] -= values[3:, :3] @ values[:3, 3:]
    top, bottom = whole[:3, :3], whole[3:6, :3]
    tw.blas.gemm_batched("N", "N", 3, 3, 3, 1, [top, top], 9, [bottom, bottom], 9, 1, [top, bottom], 9)
    values[:6, :3] += np.tile(values[:3, :3] @ values[3:6, :3], (2, 1))
    assert (backend.get(whole) == values).all()


def planes(backend, values, dtype):
    return [backend.put(part.astype(dtypes.to_numpy(dtype))) for part in (values.real, values.imag)]


def joined(backend, pair):
    real, imag = (backend.get(plane).astype(np.float64) for plane in pair)
    return real + 1j * imag


@pytest.mark.parametrize(("dtype", "transa", "transb"), [("bf16", "N", "C"), ("fp32", "C", "T"), ("fp64", "c", "c")])
def test_planar_batches(backend, dtype, transa, transb):
    a, b, c = operands(np.random.default_rng(6), np.complex128, 5, 3, 2, transa, transb, batch=(2,))
    x, y, z = (planes(backend, batched(each, 6, 40, 99 + 98j), dtype) for each in (a, b, c))
    strides = {"stride_a": 40, "stride_b": 40, "stride_c": 40, "batch_count": 2}
    conjugate = tw.Planar(*y).conj()
    assert tw.blas.gemm_planar(transa, transb, 5, 3, 2, 1 + 2j, x, 6, conjugate, 6, 1j, z, 6, **strides) is z
    c = (1 + 2j) * op(a, transa) @ op(b.conj(), transb) + 1j * c
    assert (joined(backend, z) == batched(c, 6, 40, 99 + 98j)).all()

    nan, zero = planes(backend, np.full(80, np.nan + 0j), dtype), backend.put(np.zeros(1, np.float32))
    tw.blas.gemm_planar(transa, transb, 5, 3, 2, zero, nan, 6, nan, 6, -1j, z, 6, **strides)
    assert (joined(backend, z) == batched(-1j * c, 6, 40, 99 + 98j)).all()


def test_lists_of_planars(backend):
    rng, sizes = np.random.default_rng(7), [5, 2]
    entries = [operands(rng, np.complex128, size, 3, size, "C") for size in sizes]
    a, b, c = (
        [tw.Planar(*planes(backend, stored(entry[which], 6, 99), "fp32")) for entry in entries] for which in range(3)
    )
    tw.blas.gemm_batched("C", "N", sizes, 3, sizes, 1j, a, 6, b, 6, 2, c, 6)
    for (x, y, z), result in zip(entries, c, strict=True):
        assert (joined(backend, result.planes) == stored(1j * op(x, "C") @ y + 2 * z, 6, 99)).all()


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def arguments(**changes):
    usual = {"transa": "N", "transb": "N", "m": 4, "n": 3, "k": 2, "alpha": 1, "a": ones(8), "lda": 4}
    return usual | {"b": ones(6), "ldb": 2, "beta": 0, "c": ones(12), "ldc": 4} | changes


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transa": "H"}, "transa is 'H', but must be 'N'"),
        ({"transb": True}, "transb is True"),
        ({"transb": {}}, "transb is {}"),
        ({"m": -1}, "m is -1, but must be 0 or more"),
        ({"k": 2.0}, "k is 2.0, but must be an integer"),
        ({"lda": 3}, "lda is 3, but must be at least 4: with transa = 'N', a is stored with m = 4 rows"),
        ({"transb": "T"}, "ldb is 2, but must be at least 3: with transb = 'T', b is stored with n = 3 rows"),
        ({"ldc": 3}, "ldc is 3, but must be at least 4"),
        ({"m": 0, "ldc": 0}, "ldc is 0, but must be at least 1"),
        ({"lda": 5}, "a has 8 elements, but needs 9 for a matrix of 4 x 2 with lda = 5"),
        ({"b": ones(5)}, "b has 5 elements, but needs 6"),
        ({"c": ones(11)}, "c has 11 elements, but needs 12"),
        ({"a": ones(16)[::2]}, "a has shape (8,) and strides (2,), but must be dense"),
        ({"a": ones(8)[::-1]}, "a has shape (8,) and strides (-1,), but must be dense"),
        ({"c": ones(3, 5).T[:3], "ldc": 5}, "c has shape (3, 3) and strides (1, 5), but must be dense"),
        ({"a": np.broadcast_to(ones(4), (2, 4))}, "a has shape (2, 4) and strides (0, 1)"),
        ({"c": np.broadcast_to(ones(12), 12)}, "c must be writeable"),
        ({"a": ones(2, 4, dtype=">f4").T}, "a is byte-swapped"),
        ({"b": None}, "b is a NoneType, but must be a NumPy array"),
        ({"b": ones(6, dtype=np.float64)}, "a is fp32 and b is fp64"),
        ({"c": ones(12, dtype=np.complex64)}, "a and b are fp32 and c is complex64"),
        ({"c": ones(12, dtype=dtypes.to_numpy("e4m3"))}, "c is e4m3"),
        ({"b": tw.Planar(ones(6), ones(6))}, "b is a Planar and a is not"),
        ({"alpha": 1j}, "alpha or beta is complex"),
        ({"alpha": "1"}, "alpha is '1'"),
        ({"beta": ones(2)}, "beta has shape (2,)"),
        ({"m": 0, "precision": "tf33"}, "unknown precision 'tf33'"),
        ({"config": "hopper-128x128-wg2-stages4"}, "arrays on the CPU run no kernel"),
        ({"config": []}, "config is a list"),
    ],
)
def test_a_bad_argument_is_named_before_anything_is_written(changes, message):
    tw.blas.gemm(**(good := arguments()))
    assert (good["c"] == 2).all()
    good, bad = arguments(), arguments(**changes)
    with pytest.raises(tw.TilewrightError, match=re.escape(message)):
        tw.blas.gemm(**bad)
    both = {name: [good[name], value] if name in good else value for name, value in bad.items()}
    with pytest.raises(tw.TilewrightError, match=r"product \d of the lists, .*" + re.escape(message)):
        tw.blas.gemm_batched(**both)
    assert (good["c"] == 1).all() and (bad["c"] == 1).all()


def test_bad_batches_and_planes_are_named():
    a, b, c = ones(99), ones(99), ones(99)
    strided = {"a": a, "b": b, "c": c, "stride_a": 8, "stride_b": 6, "stride_c": 12, "batch_count": 2}
    listed = {"a": [a, a], "b": [b, b], "c": [c, c[12:]]}
    planar = {"a": (a, a), "b": (b, b), "c": (c[:12], c[12:24])}
    for function, changes, message in [
        (tw.blas.gemm_strided_batched, strided | {"stride_c": 11}, "stride_c is 11, which lets the 2 matrices of c"),
        (tw.blas.gemm_strided_batched, strided | {"stride_b": -6}, "stride_b is -6"),
        (tw.blas.gemm_strided_batched, strided | {"batch_count": 9}, "c has 99 elements, but needs 108 for 9 matrices"),
        (tw.blas.gemm_batched, listed | {"c": [c, c[11:]]}, "c[0] overlaps c[1]"),
        (tw.blas.gemm_batched, listed | {"b": b}, "b is a ndarray, but must be a list"),
        (tw.blas.gemm_batched, listed | {"ldb": [2]}, "a lists 2 arrays and ldb lists 1"),
        (tw.blas.gemm_batched, listed | {"batch_count": 3}, "batch_count is 3"),
        (tw.blas.gemm_planar, planar | {"c": (c[:12], c[11:23])}, "planes of c overlap"),
        (tw.blas.gemm_planar, planar | {"b": (b, b[1:])}, "in b, real has shape (99,) and imag has shape (98,)"),
        (tw.blas.gemm_planar, planar | {"a": a}, "a is a ndarray, but must be a tw.Planar"),
        (tw.blas.gemm_planar, planar | {"c": tw.Planar(c[:12], c[12:24]).conj()}, "c is a lazily conjugated"),
    ]:
        with pytest.raises(tw.TilewrightError, match=re.escape(message)):
            function(**arguments(**changes))
    assert (c == 1).all()


@pytest.mark.emulated
def test_it_asks_for_what_matmul_would_once_and_honours_the_keywords(monkeypatch):
    backend, asked, choose = backends.Emulated("h100-sxm"), [], gpu.choose
    monkeypatch.setattr(gpu, "choose", lambda *given: asked.append(given[1:3]) or choose(*given))
    values = operands(np.random.default_rng(8), np.float32, 72, 40, 32, "T")
    w, x, y = (backend.put(each.T.copy()) for each in values)
    options = {"precision": "tf32", "batch_invariant": True}
    options["config"] = tw.plan(x, w.swapaxes(0, 1), out=y, **options).config
    asked.clear()
    for alpha in (1, 2, 3):
        tw.blas.gemm("T", "N", 72, 40, 32, alpha, w, 32, x, 32, 0, y, 72, **options)
    assert np.array_equal(y.numpy.T, 3 * values[0].T @ values[1])
    tw.matmul(x, w.swapaxes(0, 1), out=y, **options)
    assert len(asked) == 2 and asked[0] == asked[1]
    tw.blas.gemm("T", "N", 72, 40, 32, 0, w, 32, x, 32, 0, y, 72, **options)
    assert not y.numpy.any()


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    a, b, c = map(torch.from_numpy, operands(np.random.default_rng(9), np.complex64, 3, 3, 3))

    def product(a, b, c, alpha=1):
        return tw.blas.gemm("N", "N", 3, 3, 3, alpha, b, 3, a, 3, 0, c, 3) * 1

    version = c._version
    assert torch.equal(product(a.conj(), b, c), a.conj() @ b) and c._version > version
    a, b, c = (each.real.contiguous() for each in (a + 0.001, b, c))
    with torch.autocast("cpu"):
        product(a, b, c)
    torch.testing.assert_close(c, a @ b)
    torch.testing.assert_close(torch.compile(product, backend="eager")(b, a, c), b @ a)
    given = {"a": b, "b": a, "c": c, "alpha": torch.ones(())}
    for name, own in zip(given, ("b", "a", "c", "alpha"), strict=True):
        needy = given | {name: given[name].clone().requires_grad_()}
        with pytest.raises(tw.UnsupportedError, match=f"^{own} needs a gradient"):
            product(**needy)
        with torch.no_grad():
            torch.testing.assert_close(product(**needy), b @ a)
    with pytest.raises(tw.UnsupportedError, match="meta device"):
        product(a, b, c.to("meta"))


@pytest.mark.gpu
def test_a_graph_follows_an_alpha_on_the_device_and_cupy_works():
    import torch

    a, c, alpha = torch.full((64, 64), torch.nan).cuda(), torch.ones(64, 64).cuda(), torch.zeros(()).cuda()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        tw.blas.gemm("N", "N", 64, 64, 64, alpha, a, 64, a, 64, 2, c, 64)
    graph.replay()
    a.fill_(1), alpha.fill_(1), graph.replay()
    assert (c == 68).all()
    x, y = (pytest.importorskip("cupy").from_dlpack(each) for each in (a, c))
    assert (tw.blas.gemm("N", "N", 64, 64, 64, 1, x, 64, x, 64, 1, y, 64) == 132).all()


@pytest.mark.parametrize(("dtype", "arch"), [("bf16", "sm_75"), ("fp32", "sm_90a"), ("fp64", "sm_120")])
def test_the_kernel_for_a_zero_alpha_compiles(dtype, arch):
    assert " 0 bytes spill stores" in Nvrtc().build(zero_alpha.kernel(dtype), arch).log


def test_it_is_imported_on_first_use():
    code = "import sys, tilewright as tw; assert 'tilewright.blas' not in sys.modules; tw.blas.gemm"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'torch' not in sys.modules"], check=True)
