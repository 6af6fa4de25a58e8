"""Calibration: measuring, fitting, and the files that it leaves."""

import gzip
import json
import random
from dataclasses import replace

import numpy as np
import pytest

import tilewright as tw
from tests.conftest import ROOT
from tilewright import hardware
from tilewright.kernels import Config
from tilewright.model import calibration
from tilewright.model.fitting import Race, Score, Timings
from tilewright.runtime.nvrtc import Nvrtc
from tilewright.tuning import calibrator, rigs, survey, timings_file
from tilewright.tuning.site import Site

GPU = hardware.named("h100-pcie")
SKINNY = tw.Problem(16, 8192, 8192)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CALIBRATION", str(tmp_path / "calibrations"))
    calibration.constants_for.cache_clear()
    yield tmp_path / "calibrations"
    calibration.constants_for.cache_clear()


def invented(target, heats, gpu=GPU):
    """The timings of a GPU whose DRAM and launches are far slower than the H100's, with 1% of noise."""
    truth = {
        name: constants._replace(dram_efficiency=0.6, launch_us=3.0)
        for name, constants in next(calibration.sources(gpu, target)).constants.items()
    }
    rng = random.Random(0)
    for problem, configs, _ in heats:
        times = Timings([Race(problem, dict.fromkeys(configs, 1.0))], gpu).predict(truth)
        yield Race(problem, {config: us * rng.gauss(1, 0.01) for config, us in zip(configs, times, strict=True)})


def run(monkeypatch, folder, target, problems, gpu=GPU):
    def rig(heats, site):
        return invented(target, (next(heats) for _ in range(problems)), gpu)

    monkeypatch.setitem(calibrator._RIGS, target, rig)
    return calibrator.run(Site(gpu, Nvrtc(), "unused"), target, 1000, folder)


@pytest.mark.parametrize(("target", "name"), [("native", "h100-pcie"), ("triton", "t4")])
def test_a_calibration_finds_the_truth_and_is_used_from_then_on(monkeypatch, folder, target, name):
    gpu, problem = hardware.named(name), replace(SKINNY, dtype="fp16", b_dtype=None, out_dtype=None)
    before = tw.suggest(problem, gpu, target)[0]
    result = run(monkeypatch, folder, target, 60, gpu)
    after = tw.suggest(problem, gpu, target)[0]
    assert result.after.median_error < 0.03 < 0.1 < result.before.median_error
    assert not before.calibrated and after.calibrated and after.time_us > 1.3 * before.time_us
    assert sum(before.terms.values()) == pytest.approx(before.time_us)  # an earlier answer keeps its own constants
    fitted = next(iter(calibration.read(result.path, target).constants.values()))
    assert fitted.dram_efficiency == pytest.approx(0.6, rel=0.06)
    assert not tw.suggest(problem, replace(gpu, sms=gpu.sms - 2), target)[0].calibrated
    assert not tw.suggest(problem, gpu, "cutlass")[0].calibrated

    again = tw.calibrate(timings=folder / f"{name}.{target}.csv.gz", gpu=name, folder=folder / "again")
    assert (again.target, again.timings) == (target, result.timings) and again.after.median_error < 0.03


def test_constants_that_choose_worse_get_a_notice(monkeypatch, folder):
    scores = iter([Score(0.96, 0.8, 0.99, 0.05), Score(0.9, 0.8, 0.99, 0.05)])
    monkeypatch.setattr(Timings, "score", lambda *_: next(scores))
    with pytest.warns(tw.TilewrightWarning, match="chose worse than those in use: 0.900 against 0.960"):
        assert run(monkeypatch, folder, "triton", 30).path.exists()


def test_too_short_a_run_keeps_the_earlier_constants(monkeypatch, folder):
    path = calibration.write(folder, GPU, "native", next(calibration.sources(GPU, "native")).constants, {})
    earlier = path.read_bytes()
    with pytest.raises(tw.InvalidValueError, match="5 problems were timed"):
        run(monkeypatch, folder, "native", 5)
    assert list(folder.iterdir()) == [path] and path.read_bytes() == earlier


def test_a_folder_that_cannot_be_written_is_refused_before_any_measuring(monkeypatch, tmp_path):
    (tmp_path / "file").write_text("mine")
    monkeypatch.setitem(calibrator._RIGS, "native", None)
    with pytest.raises(tw.InvalidValueError, match="cannot be written"):
        calibrator.run(Site(GPU, Nvrtc(), "unused"), "native", 1, tmp_path / "file")


def test_the_native_rig_checks_and_times_each_heat(device):
    configs = [Config.parse("hopper-64x64-wg1-stages4-direct"), Config.parse("simt-4x4x4")]
    heats = [survey.Heat(tw.Problem(m, 64, 128), configs, 1e4) for m in (8, 64)]
    races = list(rigs.native(iter(heats), device.site))
    assert [(race.problem, list(race.times)) for race in races] == [(heat.problem, configs) for heat in heats]
    assert all(time_us > 0 for race in races for time_us in race.times.values())


@pytest.mark.gpu("sm_90a")
def test_the_triton_rig_times_what_runs_and_leaves_out_what_does_not():
    good = [tw.TritonConfig(64, 64, 64, **x) for x in ({}, {"split_k": 3}, {"tma": True, "persistent": True})]
    heats = [
        survey.Heat(tw.Problem(100, 208, 1008, layout=x), [*good, tw.TritonConfig(128, 128, 256, 8, 8)], 5)
        for x in ("nt", "nn")
    ]
    with pytest.warns(tw.TilewrightWarning, match="stages8 failed .* shared memory"):
        assert [list(race.times) for race in rigs.triton(iter(heats), Site.find(None))] == [good, good]


def test_a_file_of_another_release_opens_with_the_constants_that_both_know(folder):
    folder.mkdir()
    stored = {"format": 1, "gpu": "h100-pcie", "traits": GPU.traits._asdict()}
    stored["constants"] = {"hopper": {"launch_us": 40, "long_gone": 1}, "another family": {}}
    (folder / "h100-pcie.native.json").write_text(json.dumps(stored))
    estimate = tw.estimate(SKINNY, "hopper-64x64-wg1-stages4", GPU)
    assert estimate.calibrated and 40 < estimate.terms["launch"] < 42


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda text: text[:200], "not a calibration"),
        (lambda text: "[]", "not a calibration"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "format is 2"),
        (lambda text: text.replace('"traits"', '"trials"'), "lacks 'traits'"),
        (lambda text: text.replace('"launch_us": ', '"launch_us": -', 1), "launch_us is -"),
        (lambda text: text.replace('"launch_us": ', '"launch_us": NaN, "x": ', 1), "launch_us is nan"),
    ],
)
def test_a_damaged_file_is_passed_over_with_a_notice(folder, change, reason):
    shipped = calibration.SHIPPED / "h100-sxm.native.json"
    folder.mkdir()
    (folder / shipped.name).write_text(change(shipped.read_text()))
    with pytest.warns(tw.TilewrightWarning, match=reason):
        assert next(calibration.sources(hardware.named("h100-sxm"), "native")).path == shipped


@pytest.mark.filterwarnings("ignore:the new constants chose worse")
def test_a_file_holds_the_families_that_were_fitted_into_it_and_no_others(tmp_path):
    held = []
    for family in ("wide", "narrow"):
        races = timings_file.read(ROOT / "benchmarks" / "data" / f"h100-sxm.native.{family}.csv.gz")[:24]
        slower = [Race(problem, {config: 2 * us for config, us in times.items()}) for problem, times in races]
        timings_file.write(path := tmp_path / "given.csv.gz", slower)
        result = tw.calibrate(timings=path, gpu="h100-sxm", folder=tmp_path / "fit")
        held.append(calibration.read(result.path, "native").constants)
    assert (set(held[0]), set(held[1])) == ({"wide"}, {"wide", "narrow"}) and held[1]["wide"] == held[0]["wide"]


def test_progress_gets_each_problem_and_its_times(monkeypatch, folder):
    race, heard = Race(SKINNY, {Config.parse("simt-4x4x4"): 12.5}), []
    monkeypatch.setitem(calibrator._RIGS, "native", lambda heats, site: (each for each in [race]))
    with pytest.raises(tw.InvalidValueError, match="1 problems were timed"):
        calibrator.run(Site(GPU, Nvrtc(), "unused"), "native", 1000, folder, lambda *given: heard.append(given))
    assert heard == [(SKINNY, race.times)]


def test_narrow_kernels_are_calibrated_apart(folder):
    """The H200 ships with none, so it borrows the H100's until it has its own."""
    wide, narrow = tw.Problem(16, 4096, 4096), tw.Problem(16, 4096, 4096, b_format="nvfp4")
    before = [tw.suggest(problem, "h200", top=1)[0] for problem in (wide, narrow)]
    assert [estimate.calibrated for estimate in before] == [True, False]
    races = timings_file.read(ROOT / "benchmarks" / "data" / "h100-sxm.native.narrow.csv.gz")[:24]
    folder.mkdir()
    timings_file.write(path := folder / "given.csv.gz", races)
    tw.calibrate(timings=path, gpu="h200")
    after = [tw.estimate(p, old.config, "h200") for p, old in zip((wide, narrow), before, strict=True)]
    assert after[0].time_us == pytest.approx(before[0].time_us) and after[1].time_us > 1.05 * before[1].time_us
    assert all(estimate.calibrated for estimate in after) and (folder / "h200.native.narrow.csv.gz").exists()
    with pytest.raises(tw.InvalidValueError, match="no files or target"):
        tw.calibrate("triton", family="narrow")


def test_timings_read_back_whole(tmp_path):
    races = [
        Race(SKINNY, {Config.parse("simt-1x1x4-late"): 12.5}),
        Race(tw.Problem(3, 4, 5, epilogue="c"), {tw.TritonConfig(16, 16, 16): 2.0}),
    ]
    timings_file.write(path := tmp_path / "t.csv.gz", races)
    (tmp_path / "t.csv").write_bytes(gzip.decompress(path.read_bytes()).replace(b"\n", b"\r\n"))
    assert timings_file.read(path) == timings_file.read(tmp_path / "t.csv") == races


ROW = '"{""m"":8,""n"":8,""k"":8}"'


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        (f"{ROW},simt-1x1x4,fast", "line 2"),
        (f"{ROW},simt-1x1x4,nan", "time_us is nan"),
        (f"{ROW},simt-1x1x4", "line 2"),
        (f"{ROW},fastest,1", "not a config"),
        ("[8],simt-1x1x4,1", "line 2"),
        (f"{ROW},simt-1x1x4,1\n{ROW},triton-16x16x16-warps4-stages2,1", "mixes the targets"),
        (f"{ROW},hopper-128x256-wg2-stages16,1", "cannot be h100-pcie's"),
        (f"{ROW},cutlass-128x128x64-stages4-cooperative,1", "only native and triton"),
        (f"{ROW},simt-1x1x4,1", "1 problems were timed"),
    ],
)
def test_bad_timings_are_refused(tmp_path, folder, rows, reason):
    (tmp_path / "t.csv").write_text(f"problem,config,time_us\n{rows}\n")
    with pytest.raises(tw.TilewrightError, match=reason):
        tw.calibrate(timings=tmp_path / "t.csv", gpu=GPU)
    assert not folder.exists()


def test_scores_follow_their_definitions():
    a, b, c = (tw.TritonConfig(64, 64, 64, num_stages=stages) for stages in (2, 3, 4))
    timings = Timings([Race(SKINNY, {a: 10, b: 8, c: 20}), Race(SKINNY, {a: 4, b: 5})], GPU)
    assert timings.score(np.array([9, 10, 22, 4, 6])) == pytest.approx((0.8**0.5, 0.8, 1, 0.1))
