"""The portable family's kernels, forced by `config`, and compared exactly with FP64.

Each case runs on an emulated GPU that needs it, on a real one in that GPU's role, and if it can, on Hopper as itself.
"""

import dataclasses
import math

import numpy as np
import pytest

import tilewright as tw
from tests.backends import Emulated, Torch
from tests.cases import Call, grouped, operands
from tests.conftest import as_gpu
from tests.kinds import PORTABLE_CASES, Case
from tests.numerics import assert_close, normal, place, reference
from tests.scaled import operand
from tests.scaled import reference as scaled_reference
from tilewright.kernels import Config
from tilewright.kernels.families import FORCING
from tilewright.kernels.portable.methods import METHODS

CASES = [(gpu, case) for gpu, cases in PORTABLE_CASES.items() for case in cases]


def on_each(cases):
    marks = {"Emulated": pytest.mark.emulated, "Impersonated": pytest.mark.gpu, "Present": pytest.mark.gpu("sm_90a")}
    ways = {"a100-80gb": list(marks), "t4": list(marks)[:2], "v100": list(marks)[:1]}
    runs = [pytest.param((w, gpu), c, marks=marks[w], id=f"{w}-{gpu}-{c}") for gpu, c in cases for w in ways[gpu]]
    return pytest.mark.parametrize(("machine", "case"), runs, indirect=["machine"])


@pytest.fixture
def machine(request):
    if request.param[0] == "Present":
        yield Torch()
        return
    with as_gpu(*request.param) as backend:
        yield backend


def test_every_method_has_a_case():
    assert {Config.parse(case.config).method for _, case in CASES} == set(METHODS)


@on_each((gpu, case) for gpu, case in CASES if not case.ragged)
def test_edges_tails_and_batches_are_exact(machine, rng, case):
    """NaNs follow each row of data and of scales. The batch has tiled scales, and the last operands must be copied."""
    sizes = [(1, 1, 1), (9, 70, 131), (70, 9, 300), (131, 35, 128), (33, 20, 700), (9, 9, 0)]
    for index, (m, n, k) in enumerate(sizes if machine.examples < 20 else [*sizes, (531, 777, 2345), (3, 300, 9001)]):
        scales = {"offset": index % 4, "pad": 1 + index // 2, "align": index == 3}
        Call(machine, case, *operands(rng, case, (m, k), (n, k), pad=1, align=True, scales=scales)).check()
    a, b = operands(rng, case, (2, 1, 5, 70), (2, 130, 70), tiled=True, global_scale="each", align=True)
    Call(machine, case, a, b).check()
    Call(machine, case, *operands(rng, case, (9, 70), (2, 12, 70), offset=3, scales={"transposed": True})).check()


@on_each((gpu, case) for gpu, case in CASES if case.ragged)
def test_groups_of_every_length_are_exact(machine, rng, case):
    grouped(machine, rng, case, np.cumsum([0, 1, 0, 0, 130, 17, 64]), 220, 70, 70, tiled=True).check()
    for ends, extent in (([0, 1], 1), ([0, 0], 5), ([9, 2, 99], 20)):
        grouped(machine, rng, case, ends, extent, 9, 9, align=True).check()


@pytest.mark.emulated
@pytest.mark.parametrize("layout", ["nt", "tn"])
def test_nothing_is_read_past_an_arrays_last_element(rng, layout):
    """Its last row ends inside a unit of 16 bytes, and the emulator knows an array's exact extent."""
    case = Case("portable-32x32x32-warps1x2-stages3", "bf16", "bf16", "fp32", "odd", layout)
    for k in (32, 35):
        Call(Emulated("a100-80gb"), case, *operands(rng, case, (11, k), (13, k), align=True)).check()


def waves(backend, rng, case, blocks):
    """A call of more than `blocks` tiles, each of which laps the stages. Also its config."""
    config = Config.parse(case.config)
    config = dataclasses.replace(config, stream=blocks * bool(config.stream))
    down = math.ceil(math.sqrt(blocks + 1))
    m, n = down * config.tile_rows, math.ceil((blocks + 1) / down) * config.tile_cols
    k = config.depth * config.stages * (8 if config.stream else 1) + 40
    if not case.ragged:
        return Call(backend, case, *operands(rng, case, (m, k), (n, k))), config
    extent, other = (m, k) if case.ragged == "m" else (2 * k, m)
    return grouped(backend, rng, case, [extent // 3, extent - 1], extent, n, other), config


@on_each(CASES)
def test_results_hold_however_the_threads_are_scheduled(machine, rng, case):
    """A real GPU is filled, since some races show only where blocks compete for an SM."""
    from tests.emulator import EmulatedDevice

    emulated = isinstance(machine, Emulated)
    backend = Emulated(EmulatedDevice(machine.gpu, schedule="shuffled", seed=1)) if emulated else machine
    call, config = waves(backend, rng, case, 2 if emulated else 400)
    for _ in range(1 if emulated else 3):
        call.check(config=config)


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("old", "new"), [("copy_async_wait<STAGES - 2>", "copy_async_wait<STAGES - 1>"), ("ptx::sync_block();\n  };", "};")]
)
def test_a_missing_wait_is_caught(rng, old, new):
    from tests.emulator import EmulatedDevice, KernelFault

    def seed(files):
        assert files["gemm.cu"].count(old) == 1
        return files | {"gemm.cu": files["gemm.cu"].replace(old, new)}

    case = Case("portable-32x32x32-warps1x2-stages3", "bf16", "bf16")
    call = Call(Emulated(EmulatedDevice("a100-80gb", edit=seed)), case, *operands(rng, case, (32, 256), (32, 256)))
    with pytest.raises((KernelFault, AssertionError), match=r"not been waited for|not equal"):
        call.check()


@pytest.mark.parametrize(
    ("a", "b", "precision"),
    [
        *((dtype, dtype, None) for dtype in ("fp16", "bf16", "fp32", "fp64")),
        *(("fp32", "fp32", precision) for precision in ("tf32", "bf16x3", "bf16x6")),
        ("fp16", "nvfp4", None),
        ("fp16", "mxfp4", None),
        ("fp8-1x128", "fp8-128x128", None),
    ],
)
@pytest.mark.parametrize(
    "machine",
    [
        *(pytest.param(("Emulated", gpu), marks=pytest.mark.emulated, id=gpu) for gpu in ("rtx-4090",)),
        *(pytest.param(("Impersonated", g), marks=pytest.mark.gpu, id=f"as-{g}") for g in ("a100-80gb", "rtx-4090")),
        pytest.param(("Present", ""), marks=pytest.mark.gpu, id="present"),
    ],
    indirect=True,
)
def test_untuned_calls_on_real_numbers_keep_their_bounds(machine, rng, monkeypatch, a, b, precision):
    monkeypatch.setenv(FORCING, "portable")
    m, n, k = (37, 50, 264) if machine.examples < 20 else (301, 520, 2056)
    x, y = operand(rng, (m, k), a, exact=False), operand(rng, (n, k), b, exact=False)
    wide = "fp64" if a == "fp64" else "fp32"
    epilogue = {"alpha": 1 / 3, "bias": place(normal(rng, n, wide)), "activation": "gelu"}
    keywords = epilogue | {"bias": machine.put(epilogue["bias"]), "out_dtype": wide, "precision": precision}
    plan = tw.plan(x.as_a(machine), y.as_b(machine), **keywords)
    assert str(plan.config).startswith("portable")
    result = machine.get(plan(x.as_a(machine), y.as_b(machine), bias=keywords["bias"]))
    if y.format:
        assert_close(result, *scaled_reference(x, y, **epilogue))
    else:
        assert_close(result, *reference(x.data, y.data.T, precision=precision, **epilogue))


@pytest.mark.parametrize(("dtype", "method"), [("bf16", ""), ("fp32", "-fma32"), ("fp64", "-fp64")])
def test_a_rows_bits_depend_on_no_tile_or_layout(device, rng, monkeypatch, dtype, method):
    """Which is what batch_invariant rests on."""
    monkeypatch.setenv(FORCING, "portable")
    a, b, results = normal(rng, (70, 200), dtype), normal(rng, (200, 40), dtype), []
    for tile, rows, turned in (("32x32x16-warps1x2", 5, False), ("64x32x32-warps2x2", 70, True)):
        x, y = (device.put(place(array, transposed=turned)) for array in (a[:rows], b))
        config, wide = f"portable-{tile}-stages3{method}", "fp64" if dtype == "fp64" else "fp32"
        results.append(device.get(tw.matmul(x, y, out_dtype=wide, batch_invariant=True, config=config))[:5])
    np.testing.assert_array_equal(*results)


def test_splitting_keeps_every_bit_and_the_ends_of_the_range(device, rng):
    largest = np.finfo(np.float32).max
    values = np.array([*normal(rng, 27, "fp32"), largest, -largest, np.inf, -np.inf, np.nan], np.float32)
    a, b = device.put(place(values[:, None])), device.put(place(np.full((1, 32), 0.5, np.float32)))
    result = tw.matmul(a, b, precision="bf16x6", config="portable-32x32x16-warps1x2-stages3-bf16x6")
    np.testing.assert_array_equal(device.get(result)[:, 0], values / 2)
