"""GPUs other than Hopper: their records, what is built for them, and what they refuse."""

import dataclasses
import itertools

import numpy as np
import pytest

import tilewright as tw
from tests import impostor, test_conversions, test_quantize, test_quantize_binaries
from tests.backends import Emulated
from tests.emulator import EmulatedDevice
from tests.kinds import SIMT_CONFIGS
from tests.test_compile import complaints, gemm
from tests.test_driver import fake  # noqa: F401 (a fixture)
from tests.test_emulator import bind, small_launch
from tilewright import hardware
from tilewright.cli import doctor
from tilewright.cli.suggest import suggest
from tilewright.hardware import Traits
from tilewright.kernels import check, grouping, repack, why_illegal
from tilewright.kernels.families import FORCING
from tilewright.kernels.quantize import source
from tilewright.model import calibration
from tilewright.problem.formats import FORMATS
from tilewright.problem.view import Slot, View
from tilewright.runtime import nvrtc
from tilewright.runtime.architectures import why_unbuildable
from tilewright.runtime.arrays.numpy_arrays import NUMPY
from tilewright.runtime.cuda import driver
from tilewright.runtime.nvrtc import Nvrtc
from tilewright.tuning import calibrator
from tilewright.tuning.anchor import anchor_for
from tilewright.tuning.site import Site
from tilewright.tuning.tuner import Tuner

ARCHS = ["sm_70", "sm_75", "sm_80", "sm_86", "sm_89", "sm_100", "sm_120"]
RARE_ARCHS = ["sm_87", "sm_103", "sm_110", "sm_121"]


def buildable(arch):
    if reason := Nvrtc().why_unbuildable(arch):
        pytest.skip(reason)
    return arch


# ---- Records


@pytest.mark.parametrize(
    ("product", "traits", "relative"),
    [
        ("NVIDIA GeForce RTX 3060", ("sm_86", 28, 99 << 10, 360), "rtx-3090"),
        ("NVIDIA RTX A6000", ("sm_86", 84, 99 << 10, 768), "a10"),
        ("NVIDIA H100 80GB HBM3 MIG 3g.40gb", ("sm_90", 60, 227 << 10, 1676), "h100-pcie"),
        ("Orin", ("sm_87", 16, 163 << 10, 205), "a10"),
        ("NVIDIA B300", ("sm_103", 160, 227 << 10, 8000), "b200"),
        ("NVIDIA GB10", ("sm_121", 48, 99 << 10, 273), "rtx-5090"),
        ("AMD Instinct MI325X", ("gfx942", 304, 64 << 10, 6000), "mi300x"),
    ],
)
def test_an_unknown_gpu_has_its_own_limits_and_a_relatives_rates(product, traits, relative):
    gpu, kin = hardware.identified(Traits(*traits), product, 3 << 20, 1000), hardware.named(relative)
    assert gpu.traits == (traits[0].replace("sm_90", "sm_90a"), *traits[1:])
    assert (gpu.l2_bytes, gpu.clock_mhz, gpu.unconfirmed) == (3 << 20, 1000, ("tflops",))
    for mine, theirs in zip(gpu.tflops, kin.tflops, strict=True):
        assert gpu.flops_per_sm_cycle(mine) == pytest.approx(kin.flops_per_sm_cycle(theirs))


def test_a_figure_that_the_driver_lacks_is_a_marked_guess():
    gpu = hardware.identified(Traits("sm_110", 20, 227 << 10, 0), "NVIDIA Thor", 32 << 20, 1500)
    assert gpu.name == "thor" and gpu.dram_gbs > 0 and "dram_gbs" in gpu.unconfirmed


# The threads that an SM holds, from each capability on.
SM_THREADS = {0: 2048, 75: 1024, 80: 2048, 86: 1536, 90: 2048, 110: 1536}


@pytest.mark.parametrize("arch", [*ARCHS, "sm_90a", *RARE_ARCHS])
def test_an_sms_limits_are_those_that_the_compiler_knows(arch):
    def fits(threads, blocks):
        files = {**(kernel := repack.kernel(2)).files}
        files["kernel.cu"] = f"""#include "ptx.cuh"
static_assert(ptx::SM_THREADS == {sm_threads});
extern "C" __global__ void __launch_bounds__({threads}, {blocks}) nothing() {{}}"""
        return "out of range" not in Nvrtc().build(dataclasses.replace(kernel, files=files), arch).log

    capability = Traits(buildable(arch), 1, 0, 0).capability
    sm_threads = SM_THREADS[max(first for first in SM_THREADS if first <= capability)]
    assert fits(256, sm_threads // 256) and not fits(256, sm_threads // 256 + 1)


def test_an_sm_has_the_shared_memory_of_its_datasheet():
    sizes = {"v100": 96, "t4": 64, "a100-80gb": 164, "rtx-4090": 100, "h100-sxm": 228, "mi300x": 64}
    assert {name: hardware.named(name).traits.sm_shared_bytes >> 10 for name in sizes} == sizes


@pytest.mark.parametrize(
    ("name", "options", "rate", "share"),
    [
        ("v100", {"dtype": "fp16"}, "fp32", 1),
        ("v100", {"dtype": "int8"}, "fp32", 1),
        ("t4", {"dtype": "bf16"}, "fp32", 1),
        ("t4", {"dtype": "fp16", "b_format": "nvfp4"}, "fp16", 1),
        ("t4", {"dtype": "e4m3"}, "fp16", 1),
        ("t4", {"a_format": "int8-row", "b_format": "int8-row"}, "int8", 1),
        ("t4", {"dtype": "fp32", "precision": "tf32"}, "fp32", 0),
        ("t4", {"dtype": "fp32", "precision": "bf16x3"}, "fp32", 0),
        ("a100-80gb", {"dtype": "e4m3"}, "bf16", 1),
        ("a100-80gb", {"dtype": "fp32", "precision": "tf32"}, "tf32", 1),
        ("rtx-4090", {"dtype": "e4m3"}, "bf16", 1),
        ("rtx-4090", {"dtype": "fp64"}, "fp64", 1),
        ("b200", {"a_format": "nvfp4", "b_format": "nvfp4"}, "bf16", 1),
        ("h100-sxm", {"dtype": "e4m3"}, "fp8", 1),
        ("h100-sxm", {"dtype": "fp32", "precision": "bf16x6"}, "bf16", 1 / 6),
    ],
    ids=str,
)
def test_a_product_has_the_rate_of_the_units_that_run_it(name, options, rate, share):
    gpu = hardware.named(name)
    assert gpu.native_tflops(tw.Problem(64, 64, 64, **options)) == pytest.approx(getattr(gpu.tflops, rate) * share)


@pytest.mark.parametrize(("name", "dtype", "roof"), [("t4", "e4m3", 65), ("t4", "bf16", 8.1), ("v100", "fp16", 125)])
def test_a_report_draws_the_roof_that_its_figures_are_shares_of(name, dtype, roof, tmp_path):
    problem, gpu = tw.Problem(4096, 4096, 4096, dtype=dtype), hardware.named(name)
    with pytest.warns(tw.TilewrightWarning, match="without their binaries"):
        library = Tuner(Site(gpu, None), tmp_path / "a.twlib").run(tw.Workload([problem]))
    (figures,) = tw.write_report(library, tmp_path / "a.html")["gpus"]
    assert 1 > figures["of_roofline"] == pytest.approx(problem.flops / figures["predicted_us"] / 1e6 / roof)
    assert f"{roof:g} TFLOP/s" in (tmp_path / "a.html").read_text()


@pytest.mark.parametrize("name", ["t4", "a100-80gb", "h100-sxm", "rtx-5090"])
def test_an_anchor_is_legal_and_no_calibration_moves_it(name, tmp_path, monkeypatch):
    gpu = hardware.named(name)
    problems = [tw.Problem(m, 4096, k, dtype="fp32") for m in (1, 16, 300) for k in (8, 4096)]
    anchors, choices = zip(*((anchor_for(p, gpu.traits), tw.model.untuned(p, gpu)) for p in problems), strict=True)
    assert [why_illegal(anchor, p, gpu) for anchor, p in zip(anchors, problems, strict=True)] == [None] * len(problems)

    monkeypatch.setenv("TILEWRIGHT_CALIBRATION", str(tmp_path))
    usual = calibration.constants_for(gpu).families["portable"]
    try:
        calibration.write(tmp_path, gpu, "native", {"portable": usual._replace(meeting_cycles=1e6)}, {})
        assert [tw.model.untuned(p, gpu).config for p in problems] != [choice.config for choice in choices]
        assert [anchor_for(p, gpu.traits._replace(dram_gbs=gpu.dram_gbs + 9)) for p in problems] == list(anchors)
    finally:
        calibration.constants_for.cache_clear()


# ---- Predictions


@pytest.mark.parametrize(
    ("dtype", "config", "calibrated"),
    [
        ("fp32", "simt-1x1x4-lanes8", True),
        ("fp64", "simt-1x1x4-lanes8", False),
        ("bf16", "triton-128x128x64-warps8-stages2", True),
        ("bf16", "tl-128x128x64-warps8-stages2", False),
    ],
)
def test_only_kernels_that_a_calibration_times_are_called_calibrated(dtype, config, calibrated):
    assert tw.estimate(tw.Problem(64, 64, 64, dtype=dtype), config, "h100-sxm").calibrated == calibrated


def test_suggest_says_which_rows_are_not_calibrated(capsys):
    configs = ["hopper-128x256-wg2-stages4", "tl-64x64x64-warps4-stages2"]
    suggest(["4096"] * 3, gpu="h100-sxm", config=configs)
    assert capsys.readouterr().out.partition("\n")[0].endswith(": calibrated, except in row 2")


def test_a_split_that_is_slower_than_true_fp32_gets_a_hint():
    problem = tw.Problem(4096, 4096, 4096, dtype="fp32", precision="bf16x6")
    for name, hinted in (("rtx-4090", True), ("h100-sxm", False)):
        assert any(hint.problem.precision is None for hint in tw.hints(problem, name)) == hinted


# ---- Refusals


@pytest.mark.parametrize("precision", ["tf32", "bf16x3", "bf16x6"])
def test_a_precision_that_the_gpu_lacks_is_refused_alike_everywhere(precision, tmp_path):
    t4, message = Emulated("t4"), f"t4 has no instructions for products of {precision}.*leave precision out"
    plain, x = tw.Problem(8, 8, 8, dtype="fp32"), t4.put(np.ones((8, 8), "f4"))
    narrowed = dataclasses.replace(plain, precision=precision)
    for call in (lambda: tw.suggest(narrowed, "t4"), lambda: tw.matmul(x, x, precision=precision)):
        with pytest.raises(tw.UnsupportedError, match=message):
            call()
    with pytest.warns(tw.TilewrightWarning, match=f"skipping .*{message}"):
        assert t4.site.servable(tw.Workload([narrowed, plain])) == [plain]


def test_a_refusal_offers_only_targets_that_can_be_ranked():
    with pytest.raises(tw.UnsupportedError, match=r"on v100, .*int8 needs .* or later\.$"):
        tw.suggest(tw.Problem(8, 8, 8, dtype="int8"), "v100")
    with pytest.raises(tw.UnsupportedError, match=r"from Volta .* sm_61\. The target 'triton'"):
        tw.suggest(tw.Problem(8, 8, 8, dtype="fp16"), dataclasses.replace(hardware.named("v100"), arch="sm_61"))


def test_an_untuned_call_says_when_no_config_fits():
    with pytest.raises(tw.InvalidValueError, match="fits in h200's shared memory"):
        tw.model.untuned(
            tw.Problem(8, 8, 8, groups=2), dataclasses.replace(hardware.named("h200"), shared_bytes=1 << 14)
        )


# ---- Compilers


@pytest.mark.parametrize(
    ("arch", "known", "advice"),
    [
        ("sm_70", [75, 90, 121], r'no longer builds for sm_70.*".\[cu12\]"'),
        ("sm_110", [50, 70, 101, 120], r'too old to build for sm_110.*--upgrade.*".\[cu13\]"'),
        ("sm_61", [50, 61, 70, 120], "from Volta .* but this one is sm_61"),
        ("gfx942", [75, 90], "need an NVIDIA GPU"),
    ],
)
def test_a_gpu_that_nvrtc_cannot_build_for_gets_advice(arch, known, advice, monkeypatch):
    assert why_unbuildable("sm_90a", "NVRTC", [*known, 90]) is None
    monkeypatch.setattr(nvrtc._api(), "nvrtcGetSupportedArchs", lambda: (0, known))
    with pytest.raises(tw.CompileError, match=advice):
        Nvrtc().compile(repack.kernel(2), arch)


@pytest.mark.parametrize(("major", "advice"), [(8, None), (6, "from Volta"), (19, "too old")])
def test_doctor_says_whether_the_gpu_can_be_built_for(fake, major, advice):  # noqa: F811
    fake.attributes["COMPUTE_CAPABILITY_MAJOR"] = major
    fake.cuDriverGetVersion = lambda: (0, 99000)
    _, found = doctor._driver_and_gpus(Nvrtc().version)
    assert f"sm_{major}0" in found.found and (advice in found.advice if advice else found.advice is None)


def unclean(kernels, arch):
    return {kernel.name: found for kernel in kernels if (found := complaints(kernel, buildable(arch)))}


@pytest.mark.parametrize("arch", ARCHS + RARE_ARCHS)
def test_the_shared_headers_compile(arch):
    assert unclean([test_conversions.KERNEL], arch) == {}


@pytest.mark.sweep
@pytest.mark.parametrize("arch", ARCHS)
def test_the_kernels_around_a_product_compile_cleanly(arch):
    kernels = [*map(repack.kernel, (1, 2, 4, 8)), grouping.kernel(), source.retile()]
    kernels += [repack.clear(View.packed(Slot.D, "fp32", ()), False).kernel, *check.kernels(tw.Problem(8, 8, 8))]
    widened = [("e4m3", None), ("e5m2", FORMATS["mxfp8"]), ("int8", None), ("e2m1x2", FORMATS["nvfp4"])]
    kernels += [repack.widening_kernel(dtype, wide, format) for dtype, format in widened for wide in ("fp16", "bf16")]
    kernels += [source.teams("fp16", "e4m3", False, neat) for neat in (False, True)]
    kernels += [gemm(config) for config in SIMT_CONFIGS]
    kernels += [gemm(SIMT_CONFIGS[1], epilogue="out_scale+amax", out_dtype="e4m3")]
    assert unclean(kernels, arch) == {}


@pytest.mark.sweep
@pytest.mark.parametrize("arch", ARCHS)
def test_the_quantising_kernels_compile_cleanly(arch):
    """They are dealt among the targets."""
    variants = itertools.product(("fp16", "bf16", "fp32"), (False, True))
    kernels = dict.fromkeys(kernel for variant in variants for kernel in test_quantize_binaries.kernels(*variant))
    assert unclean(list(kernels)[ARCHS.index(arch) :: len(ARCHS)], arch) == {}


# ---- Running


@pytest.mark.parametrize(
    ("format", "options"), [("mxfp8", {}), ("fp8-row", {"dtype": "e5m2"}), ("nvfp4", {"scale": 0.3})], ids=str
)
def test_conversions_give_the_cpus_bytes(other_gpu, format, options):
    values = np.arange(1 << 16, dtype=np.uint16).view(test_conversions.TYPES["bf16"]).reshape(-1, 256)
    shuffled = np.random.default_rng(0).permutation(values.ravel()).reshape(-1, 32)
    for x in (values, shuffled):
        test_quantize.assert_as_on_cpu(other_gpu, x, format, **options)


def test_an_untuned_product_runs(other_gpu):
    """The output overlaps an operand, so a copy runs first."""
    a, b = (np.random.default_rng(0).integers(-3, 4, shape).astype(np.float32) for shape in ((5, 40), (40, 40)))
    expected, x = a @ b, other_gpu.put(a)
    np.testing.assert_array_equal(other_gpu.get(tw.matmul(x, other_gpu.put(b), out=x)), expected)


@pytest.mark.emulated
def test_a_library_is_tuned_and_used_on_an_older_gpu(tmp_path):
    t4, problem = Emulated("t4"), tw.Problem(3, 24, 40, dtype="fp32", layout="nn")
    (entry,) = (library := Tuner(t4.site, tmp_path / "a.twlib", top=1).run(tw.Workload([problem]))).entries
    assert (entry.gpu, entry.measured, entry.config.dependent) == ("t4", True, False) and entry.anchor_us
    with tw.use(library, strict=True):
        assert (tw.matmul(t4.put(np.ones((3, 40), "f4")), t4.put(np.ones((40, 24), "f4"))).numpy == 40).all()


@pytest.mark.emulated
def test_a_library_of_another_family_is_passed_over_for_invariance_and_tuned_again(tmp_path, monkeypatch):
    t4, problem = Emulated("t4"), tw.Problem(3, 8, 40, dtype="fp32", layout="nn", batch_invariant=True)
    tuner, a, b = Tuner(t4.site, tmp_path / "a.twlib", top=1), *(t4.put(np.ones(s, "f4")) for s in ((3, 40), (40, 8)))
    with monkeypatch.context() as forcing:
        forcing.setenv(FORCING, "portable")
        (entry,) = tuner.run(tw.Workload([problem])).entries
    assert entry.measured and str(entry.config).startswith("portable")
    with (
        tw.use(tmp_path / "a.twlib", strict=True) as library,
        pytest.warns(tw.TilewrightWarning, match=FORCING),
        pytest.raises(tw.LibraryError, match="misses"),
    ):
        tw.matmul(a, b, batch_invariant=True)
    with tw.use(tuner.run(library.misses), strict=True):
        assert (tw.matmul(a, b, batch_invariant=True).numpy == 40).all()


def test_a_predicted_span_follows_the_forced_family(tmp_path, monkeypatch):
    tuner = Tuner(Site(hardware.named("t4"), None), tmp_path / "a.twlib")
    for family in ("simt", "portable"):
        monkeypatch.setenv(FORCING, family)
        with pytest.warns(tw.TilewrightWarning, match="without their binaries"):
            (cover,) = tuner.run(tw.read_workload("1:4x64x64")).covers
        assert {str(config).partition("-")[0] for config in cover.configs} == {family}


@pytest.mark.emulated
def test_a_calibration_refuses_a_forced_family_that_it_would_not_measure(tmp_path, monkeypatch):
    monkeypatch.setenv(FORCING, "simt")
    with pytest.raises(tw.InvalidValueError, match=f"{FORCING} is simt, which rules out the portable kernels"):
        calibrator.run(Emulated("t4").site, "native", 1, tmp_path)


@pytest.mark.sweep
@pytest.mark.emulated
@pytest.mark.parametrize(("format", "options"), test_quantize.OPTIONS, ids=str)
def test_every_rule_gives_the_cpus_bytes_in_software(format, options):
    test_quantize.test_the_whole_range_of_fp32(Emulated("t4"), format, options)


@pytest.mark.emulated
def test_a_gpu_with_no_cuda_kernels_converts_nothing():
    with pytest.raises(tw.UnsupportedError, match="gfx942: convert it on the CPU"):
        tw.quantize(Emulated("mi300x").put(np.ones((2, 32), np.float32)), "mxfp8")


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("call", "has", "lacks"),
    [
        ("copy_async_wait<0>()", "a100-80gb", "t4"),
        ("pack_e4m3(1, 2)", "rtx-4090", "a100-80gb"),
        ("max_halves(1, 2)", "b200", "rtx-4090"),
        ("wgmma_fence()", "h100-sxm", "b200"),
    ],
)
def test_the_emulator_lacks_the_instructions_that_its_gpu_lacks(call, has, lacks):
    bind(EmulatedDevice(has), small_launch(f"ptx::{call};"))([0], 0)
    with pytest.raises(tw.CompileError, match="no such instruction"):
        bind(EmulatedDevice(lacks), small_launch(f"ptx::{call};"))


@pytest.mark.emulated
def test_the_emulator_refuses_the_launches_that_its_gpu_refuses():
    plain = small_launch("")
    clustered = dataclasses.replace(plain, kernel=dataclasses.replace(plain.kernel, cluster=2))
    for launch, message in ((dataclasses.replace(plain, dependent=True), "dependent"), (clustered, "in a cluster")):
        bind(EmulatedDevice("b200"), launch)
        with pytest.raises(tw.DeviceError, match=message):
            bind(EmulatedDevice("rtx-4090"), launch)


def test_an_impostor_loads_older_ptx_and_then_steps_aside(fake, monkeypatch):  # noqa: F811
    images, calls = [], tw.ops.matmul._run.__self__
    fake.cuModuleLoadData = lambda image: (0, images.append(image))
    monkeypatch.setattr(impostor, "open_device", impostor.open_device.__wrapped__)  # keeps none with a fake context
    monkeypatch.setattr(impostor.kind, "device", lambda index: driver.probe(index).name)
    tw.matmul(np.ones((2, 2)), np.ones((2, 2)))
    with impostor.impersonating("t4"):
        assert not calls._calls
        bind(device := NUMPY.device(0), small_launch(""))
        with pytest.raises(tw.DeviceError, match="dependent"):
            bind(device, dataclasses.replace(small_launch(""), dependent=True))
        tw.matmul(np.ones((2, 2)), np.ones((2, 2)))
    (image,) = images
    assert device.gpu.name == "t4" and b".target sm_75" in image and image.index(b"\0") == len(image) - 1
    assert NUMPY.device(0) == "h100-sxm" and not calls._calls
