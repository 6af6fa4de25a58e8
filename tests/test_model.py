"""The model's answers are legal, physical, and good on the timings that were stored from an H100."""

import dataclasses
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tilewright as tw
from benchmarks import fit
from tests.conftest import ROOT
from tilewright import hardware, model
from tilewright.kernels import Config
from tilewright.kernels.hopper import space
from tilewright.model import constants
from tilewright.problem.gemm import LAYOUTS

H100 = hardware.named("h100-sxm")
sizes = st.integers(0, 20).flatmap(lambda power: st.integers(2**power, 2 ** (power + 1)))
problems = st.builds(tw.Problem, sizes, sizes, sizes, layout=st.sampled_from(LAYOUTS), batch_invariant=st.booleans())


@given(problems, st.sampled_from(["h100-sxm", "h100-pcie", "h200", "h20"]))
def test_suggestions_are_legal_sorted_and_above_the_roofline(problem, name):
    gpu = hardware.named(name)
    estimates = tw.suggest(problem, name)
    assert len(estimates) == 8 and [e.time_us for e in estimates] == sorted(e.time_us for e in estimates)
    moved = 2 * (problem.m * problem.k + problem.k * problem.n + problem.m * problem.n)
    floor = max(problem.flops / (gpu.tensor_tflops * 1e6), moved / (gpu.dram_gbs * 1e3))
    for estimate in (estimates[0], estimates[-1]):
        assert floor < estimate.time_us < math.inf and estimate.time_us == pytest.approx(sum(estimate.terms.values()))
        assert tw.estimate(problem, str(estimate.config), name) == estimate
        assert estimate.calibrated == (name == "h100-sxm")
    untuned = model.untuned(problem, gpu)
    assert space.why_illegal(untuned.config, problem, gpu) is None


def test_the_bound_is_the_expected_resource():
    assert tw.suggest(tw.Problem(1, 28672, 4096), H100)[0].bound == "DRAM"
    assert tw.suggest(tw.Problem(8192, 8192, 8192), H100)[0].bound == "tensor cores"
    assert tw.suggest(tw.Problem(4096, 4096, 4095), H100)[0].terms["repack"] > 10
    assert tw.suggest(tw.Problem(128, 128, 32768), H100)[0].config.split_k > 1


def test_every_config_reads_back_from_its_text():
    for config in space.space("nt", H100.shared_bytes):
        for each in (config, dataclasses.replace(config, band=3, overlap="early", prefetch=12)):
            assert Config.parse(str(each)) == each


def test_among_ranks_the_callers_own():
    slow, fast = "hopper-64x16-wg1-stages2-direct", Config.parse("hopper-128x256-wg2-stages4")
    ranked = tw.suggest(tw.Problem(4096, 4096, 4096), H100, among=[slow, fast])
    assert [str(estimate.config) for estimate in ranked] == [str(fast), slow] and ranked[0].config is fast
    assert tw.suggest(tw.Problem(8, 8, 8), H100, among=[]) == []


def test_with_no_gpu_named_or_present_a_notice_says_which_is_meant(monkeypatch):
    monkeypatch.setattr("tilewright.runtime.present.gpu_count", lambda: 0)
    with pytest.warns(tw.TilewrightWarning, match="h100-sxm is assumed"):
        assert tw.suggest(tw.Problem(8, 8, 8))[0].gpu == "h100-sxm"


def test_the_shipped_constants_choose_well_on_stored_timings():
    samples = fit.read(sorted((ROOT / "benchmarks" / "data").glob("h100-sxm*.csv.gz")), H100)
    score = fit.score(samples, [fit.predict(sample, H100, constants.fitted()) for sample in samples])
    assert len(samples) > 100
    assert score["first choice"] > 0.95 and score["best of 8"] > 0.99 and score["median error"] < 0.07
