"""Each method for narrow operands and each grouped scheduler, forced by `config`, and compared exactly with FP64."""

import dataclasses
import math

import numpy as np
import pytest

import tilewright as tw
from tests.backends import Emulated
from tests.cases import Call, case_with, grouped, operands
from tests.kinds import GROUPED_CASES, METHOD_CASES, SIMT_CONFIGS, Case
from tests.numerics import assert_close, assert_exact, place
from tests.scaled import E2M1, FORMATS, operand, reference
from tilewright import hardware
from tilewright.kernels import Config, resident_clusters
from tilewright.kernels.hopper.methods import METHODS
from tilewright.problem import dtypes

H100 = hardware.named("h100-sxm")
SMALL_GPU = dataclasses.replace(H100, sms=2)


def test_every_method_has_a_case():
    narrow = {name for name, method in METHODS.items() if not method.is_wide}
    assert {Config.parse(case.config).method for case in METHOD_CASES + GROUPED_CASES} == narrow


@pytest.mark.parametrize("case", METHOD_CASES, ids=str)
def test_edges_and_tails_are_exact(device, rng, case):
    """NaNs follow each row of data and of scales. Rows of scales start at every misalignment, alike and not."""
    sizes = [(1, 1, 1), (9, 70, 131), (70, 9, 300), (17, 131, 33), (33, 20, 1100)]
    for index, (m, n, k) in enumerate(sizes if device.examples < 100 else [*sizes, (531, 777, 2345), (3, 300, 9001)]):
        scales = {"offset": index % 4, "pad": 1 + index // 2, "align": index == 3}
        Call(device, case, *operands(rng, case, (m, k), (n, k), pad=1, align=True, scales=scales)).check()


@pytest.mark.parametrize("case", METHOD_CASES, ids=str)
def test_each_matrix_of_a_batch_has_its_own_scales(device, rng, case):
    """Tiled where they can be, and then with operands and scales that must be copied."""
    a, b = operands(rng, case, (2, 1, 5, 70), (2, 130, 70), tiled=True, global_scale="each", align=True)
    Call(device, case, a, b).check()
    a, b = operands(rng, case, (9, 270), (2, 12, 270), offset=3, scales={"transposed": True})
    Call(device, case, a, b).check()


@pytest.mark.parametrize("case", GROUPED_CASES, ids=str)
def test_groups_of_every_length_are_exact(device, rng, case):
    lengths = [0, 1, 0, 0, 130, 17, 64]
    for tiled, options in ((True, {"global_scale": "each"}), (False, {"scales": {"offset": 1, "pad": 2}})):
        grouped(device, rng, case, np.cumsum(lengths), 220, 70 if tiled else 9, 70, tiled=tiled, **options).check()
    for ends, extent in (([0, 1], 1), ([0, 0], 5)):
        grouped(device, rng, case, ends, extent, 9, 9, align=True).check()


@pytest.mark.parametrize("case", GROUPED_CASES, ids=str)
def test_offsets_that_go_backwards_or_outside_are_clamped(device, rng, case):
    for dtype, huge in ((np.int32, 2**31 - 1), (np.int64, 2**32 + 3)):
        grouped(device, rng, case, [-huge, 9, 2, -1, 12, huge, 15], 20, 9, 40, dtype, align=True).check()


@pytest.mark.parametrize("groups", [255, 256, 600])
def test_more_groups_than_the_table_has_threads(device, rng, groups):
    ends = np.cumsum(rng.random(groups) < 0.04)
    ends[-2:] += 1, 2
    ends[508:516] = 0  # raised to one that the turn before has read
    grouped(device, rng, case_with("64x64-wg1-stages3-cluster2x2"), ends, ends.max() + 3, 16, 16).check()


@pytest.mark.parametrize("name", ["64x16-wg1-stages4-widen4-swap", "64x32-wg1-stages3-swap"])
def test_an_empty_k_gives_zeros(device, rng, name):
    case = case_with(name)
    if case.ragged:
        grouped(device, rng, case, [0, 3], 0, 9, 9).check()
    else:
        Call(device, case, *operands(rng, case, (9, 0), (9, 0))).check()


def waves(backend, rng, case, gpu, count):
    """A call that fills the GPU and laps the ring, each `count` times and a little. Also its config."""
    config = Config.parse(case.config)
    clusters = resident_clusters(config, gpu)
    config = dataclasses.replace(config, stream=clusters * bool(config.stream))
    cells = count * clusters * config.teams + 1
    across = math.ceil(math.sqrt(cells) / 4)  # most lie along the rows, as when few tokens meet wide weights
    rows, cols = (
        math.ceil(cells / across) * config.tile_rows * config.cluster_rows,
        across * config.tile_cols * config.cluster_cols,
    )
    m, n = (cols, rows) if config.swap else (rows, cols)
    k = config.depth * count * config.stages * config.split_k + 160
    if not case.ragged:
        return Call(backend, case, *operands(rng, case, (m, k), (n, k))), config
    extent, other = (m, k) if case.ragged == "m" else (2 * k, m)
    return grouped(backend, rng, case, [extent // 3, extent - 1], extent, n, other), config


@pytest.mark.gpu("sm_90a")
@pytest.mark.parametrize("case", METHOD_CASES + GROUPED_CASES, ids=str)
def test_results_hold_on_a_full_gpu(rng, case):
    """A stage that is released too soon is overwritten in time only where blocks compete for an SM, and then rarely."""
    from tests.backends import Torch
    from tilewright.runtime.present import present_gpu

    call, config = waves(Torch(), rng, case, present_gpu(), 3)
    for _ in range(min(30, 2 + 2**24 // call.expected.size)):
        call.check(config=config)


@pytest.mark.emulated
@pytest.mark.parametrize(("schedule", "seed"), [("loader-last", 0), ("shuffled", 1)])
@pytest.mark.parametrize("case", METHOD_CASES + GROUPED_CASES, ids=str)
def test_results_hold_however_the_threads_are_scheduled(rng, case, schedule, seed):
    from tests.emulator import EmulatedDevice

    call, config = waves(Emulated(EmulatedDevice(schedule=schedule, seed=seed, resident=1)), rng, case, SMALL_GPU, 1)
    call.check(config=config)


def holding(x, elements, scales):
    """The operand, with these elements (codes, for FP4) and these scales in place of its own."""
    x.data[...] = elements[:, 0::2] | elements[:, 1::2] << 4 if x.dtype == "e2m1" else elements
    values = E2M1[elements] if x.dtype == "e2m1" else x.data.astype(float)
    if x.format is None:
        return x._replace(values=values)
    x.scale[...] = scales
    _, scale_type, block_rows, block_k = FORMATS[x.format]
    factors = x.scale.view(dtypes.to_numpy(scale_type)).astype(float)
    factors = abs(factors) if scale_type == "e4m3" else factors
    rows, k = values.shape
    return x._replace(
        values=values * factors[np.arange(rows)[:, None] // (block_rows or rows), np.arange(k) // (block_k or k)]
    )


def identity(x):
    ones = np.eye(*x.values.shape, dtype=np.uint8)
    return holding(x, 2 * ones if x.dtype == "e2m1" else ones, 127 if x.format in ("mxfp8", "mxfp4") else 1)


def every_code(rng, x):
    """Of its elements, under scales from all their range. What is not finite has a row to itself, which it spoils."""
    shape, scale_type = x.values.shape, FORMATS[x.format][1] if x.format else None
    codes = rng.permutation(np.arange(math.prod(shape))).reshape(shape).astype(np.uint8)
    elements = codes % 16 if x.dtype == "e2m1" else codes.view(x.data.dtype)
    scales = x.scale * rng.choice([-1, 1], x.scale.shape) if scale_type == "fp32" else None
    if scale_type == "e8m0":
        # FP4 takes a short cut where none of a warp's 16 rows has a scale over 128 in a stage. Here few have.
        scales = rng.choice([0, 1, 2, 100, 127, 128], x.scale.shape)
        scales[[3, 20, 40, 41], [0, 5, -1, 2]] = 129, 254, 200, 129
    elif scale_type == "e4m3":
        scales = np.resize(np.setdiff1d(np.arange(256), [0x7F, 0xFF]), x.scale.shape).astype(np.uint8)
        scales = scales.view(x.scale.dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        values = holding(x, elements, scales).values
        unfit = ~np.isfinite(values) | (values.astype(dtypes.to_numpy("bf16")).astype(float) != values)
    elements[unfit] = 1
    if x.dtype in ("e4m3", "e5m2"):
        elements.view(np.uint8)[[5, 6, 7, 8], [1, 40, 3, 200]] = 0x7F, 0xFF, 0x7C, 0xFC
    if scale_type in ("e8m0", "e4m3"):
        scales[[50, 51], [1, -1]] = 255 if scale_type == "e8m0" else (np.nan, -np.nan)
    return holding(x, elements, scales)


@pytest.mark.parametrize("case", METHOD_CASES, ids=str)
def test_every_code_of_elements_and_scales_decodes(device, rng, case):
    """Times an identity, so that each result is one decoded element."""
    options = {"global_scale": False, "align": True}
    if case.a not in ("fp16", "bf16"):
        a, b = operands(rng, case, (64, 256), (256, 256), **options)
        Call(device, case, every_code(rng, a), identity(b), most=0).check()
    if case.b not in ("fp16", "bf16"):
        a, b = operands(rng, case, (256, 256), (64, 256), **options)
        Call(device, case, identity(a), every_code(rng, b), most=0).check()


@pytest.mark.parametrize("config", [SIMT_CONFIGS[1], SIMT_CONFIGS[-1]])
def test_cuda_cores_find_amax(device, rng, config):
    case = Case(config, "fp32", "fp32", "e4m3", "bias amax odd")
    for m, n, k in ((1, 1, 1), (7, 9, 3001), (70, 33, 5)):
        Call(device, case, *operands(rng, case, (m, k), (n, k))).check()


def test_out_may_overlap_byte_scales(device, rng):
    case = case_with("nvfp4-nvfp4")
    a, b = operands(rng, case, (304, 128), (304, 128))
    out = device.put(place(np.resize(b.scale.T, (304, 304)).T))
    w = tw.Quantized(device.put(b.data), out[:, :8], "nvfp4", device.put(b.global_scale))
    tw.matmul(a.as_a(device), w.T, out=out, config=case.config)
    assert_exact(device.get(out), np.clip(a.values @ b.values.T, -448, 448))


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("64x64-wg1-stages3-scaled", "hopper-128x24-wg2-stages4-scaled-cluster2x1-direct"),
        ("64x16-wg1-stages4-widen4-swap", "hopper-128x40-wg1-stages2-widen4-swap"),
    ],
)
def test_batch_invariant_configs_give_the_same_bits(device, rng, name, other):
    case = case_with(name)
    a, b = operand(rng, (41, 800), case.a, exact=False), operand(rng, (71, 800), case.b, exact=False)
    configs = [dataclasses.replace(Config.parse(text), stream=0) for text in (case.config, other)]
    first, second = (
        device.get(tw.matmul(a.as_a(device), b.as_b(device), out_dtype="fp32", batch_invariant=True, config=config))
        for config in configs
    )
    assert first.tobytes() == second.tobytes()
    assert_close(first, *reference(a, b))
