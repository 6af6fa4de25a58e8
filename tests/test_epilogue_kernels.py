"""The further epilogues inside the tiled kernels, forced by `config`."""

import dataclasses

import numpy as np
import pytest

import tilewright as tw
from tests.backends import Emulated
from tests.further import finished
from tests.further_cases import further_call, further_with
from tests.kinds import FURTHER_CASES, FURTHER_PORTABLE_CASES
from tests.numerics import assert_close, assert_exact, full, integers, normal, place
from tilewright import hardware, model
from tilewright.kernels import Config, kernels_for, recipe, why_illegal
from tilewright.kernels.route import RoutedConfig
from tilewright.model import candidates
from tilewright.tuning.site import Site
from tilewright.tuning.tuner import Tuner

H100 = hardware.named("h100-sxm")
SIZES = [(9, 2, 40), (70, 150, 270), (17, 270, 66)]


def check_edges(backend, rng, further):
    """NaNs follow each row of data and of scales, and the stages start with NaNs."""
    for index, (m, n, k) in enumerate(SIZES if backend.examples < 100 else [*SIZES, (531, 1536, 2346)]):
        scales = {"offset": index, "pad": index + 1} if index != 2 else None
        further_call(backend, rng, further, m, n, k, tiled=index == 2, pad=1, align=True, scales=scales).check()


@pytest.mark.parametrize("further", FURTHER_CASES, ids=str)
def test_edges_on_hopper(device, rng, further):
    check_edges(device, rng, further)


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("gpu", "further"), [(gpu, each) for gpu, cases in FURTHER_PORTABLE_CASES.items() for each in cases], ids=str
)
def test_edges_on_other_gpus(rng, gpu, further):
    check_edges(Emulated(gpu), rng, further)


@pytest.mark.parametrize("name", ["128x40-wg2", "128x128-wg2", "64x48-wg1-stages3-split4", "128x64-wg2"])
@pytest.mark.parametrize("leading", [((2, 1), (2, 3)), ((3, 1), (2,)), ((2, 1, 2), (2, 1))], ids=str)
def test_batches(device, rng, name, leading):
    """B has two batch axes, or one, or there are three, which take several launches and share a bias gradient."""
    further_call(device, rng, further_with(name), 9, 32, 16, leading, pad=8).check()


@pytest.mark.parametrize("name", ["64x32-wg1-stages3-widen4", "128x128-wg2", "64x128x32-warps2x2"])
def test_an_empty_k_leaves_the_rest_of_the_epilogue(device, rng, name):
    further_call(device, rng, further_with(name), 9, 32, 0).check()


def test_halves_that_start_on_a_block_of_scales(device, rng):
    further_call(device, rng, further_with("64x64-wg1-stages3-scaled"), 20, 512, 200, align=True).check()


@pytest.mark.parametrize("name", ["64x48-wg1-stages3-split4", "128x80-wg2"])
def test_products_too_large_for_one_launch(device, rng, monkeypatch, name):
    monkeypatch.setattr(recipe, "MAX_TILES", 4)
    further_call(device, rng, further_with(name), 170, 190, 24).check()


def test_the_result_may_replace_aux(device, rng):
    a, b, aux = (integers(rng, shape, "bf16") for shape in ((150, 40), (40, 80), (150, 80)))
    for config in ("hopper-128x64-wg2-stages3-pingpong", "hopper-64x32-wg1-stages3-swap"):
        out = device.put(place(aux))
        tw.matmul(device.put(a), device.put(b), activation="drelu", aux=out, out=out, config=config)
        assert_exact(device.get(out), finished(a.astype(float) @ b.astype(float), "drelu", aux))


def test_gradients_are_accurate_to_fp32(device):
    aux = np.array([np.nan, -np.inf, -3e38, -1e4, 1e4, 3e38, np.inf, 0, *np.linspace(-12, 12, 1016)], np.float32)
    a, b = device.put(full((1, 8), 1)), device.put(full((8, aux.size), 1 / 8))
    for activation in ("drelu", "dgelu", "dgelu_tanh", "dsilu"):
        options = {"activation": activation, "out_dtype": "fp32", "config": "hopper-64x64-wg1-stages3"}
        (d,) = device.get(tw.matmul(a, b, aux=device.put(aux), **options))
        assert np.isnan(d[0]) == (activation != "drelu")
        assert_close(d[1:], finished(1, activation, aux[1:].clip(-100, 100)), 3e-7)


@pytest.mark.parametrize("activation", ["swiglu", "swiglu_interleaved"])
def test_every_way_to_gate_gives_the_same_bits(device, rng, activation):
    a, b, bias = (
        device.put(x) for x in (normal(rng, (40, 72), "bf16"), normal(rng, (160, 72), "bf16").T, full(160, 1))
    )
    configs = ("hopper-64x64-wg1-stages3", "hopper-64x16-wg1-stages3-swap")
    first, second = (device.get(tw.matmul(a, b, bias=bias, activation=activation, config=c)) for c in configs)
    assert first.tobytes() == second.tobytes()


@pytest.mark.parametrize("epilogue", ["aux_out+gelu", "aux_out+swiglu", "aux_out+swiglu_interleaved"])
@pytest.mark.parametrize("config", ["hopper-128x128-wg2-stages4", "hopper-128x40-wg2-stages4-swap"])
def test_aligned_outputs_leave_by_tma_in_one_launch(config, epilogue):
    (kernel,) = kernels_for(tw.Problem(512, 512, 512, layout="nt", epilogue=epilogue), Config.parse(config))
    assert "TMA_STORE = true" in kernel.source and "SAVES_STAGED = true" in kernel.source


@pytest.mark.parametrize(
    ("config", "options", "reason"),
    [
        ("hopper-64x24-wg1-stages4-direct", {}, "24 columns, but swiglu needs a multiple of 16"),
        ("hopper-64x48-wg1-stages4", {"layout": "nn"}, "48 columns, but swiglu needs a multiple of 32"),
        ("hopper-64x16-wg1-stages4-swap", {"layout": "nn"}, "drop swap"),
        ("hopper-64x64-wg1-stages4-gatherB", {}, "cannot gather B"),
        ("hopper-64x64-wg1-stages4", {"layout": "nn", "n": 24}, "does not fuse"),
        ("hopper-256x192-wg2-stages3", {"epilogue": "c+drelu"}, "c with aux or a gate"),
    ],
)
def test_a_config_that_cannot_take_an_epilogue_says_why(config, options, reason):
    problem = tw.Problem(**{"m": 64, "n": 64, "k": 64, "layout": "nt", "epilogue": "swiglu"} | options)
    assert reason in why_illegal(Config.parse(config), problem, H100)


@pytest.mark.parametrize(
    "options",
    [{"layout": "nt"}, {"layout": "nn"}, {"b_format": "nvfp4"}, {"groups": 8}, {"batch_invariant": True}],
    ids=str,
)
@pytest.mark.parametrize("m", [16, 4096])
def test_an_untuned_gate_is_fused_and_costs_little_more_than_its_product(options, m):
    plain, gated = (tw.Problem(m, 28672, 4096, epilogue=epilogue, **options) for epilogue in (None, "swiglu"))
    assert not any(why_illegal(c, gated, H100) for c in candidates.of_family("hopper", gated, H100, True)[0].configs)
    chosen = model.untuned(gated, H100)
    assert not isinstance(chosen.config, RoutedConfig) or (gated.groups and m == 16)  # a tie, with so few results
    assert chosen.time_us < 1.08 * model.untuned(plain, H100).time_us


def test_a_winner_that_cannot_take_another_epilogue_is_not_compiled_for_it(tmp_path):
    problems = [tw.Problem(16, n, 4096, layout="nt") for n in (4096, 4097)]
    gate = tw.Problem(2, 2, 2, epilogue="swiglu").epilogue
    with pytest.warns(tw.TilewrightWarning) as notices:
        library = Tuner(Site(H100, None), tmp_path / "a.twlib", epilogues=(gate,)).run(tw.Workload(problems))
    assert any("n is odd" in str(notice.message) for notice in notices)
    able, odd = sorted(library.entries, key=lambda entry: entry.problem.n)
    unable = dataclasses.replace(able, config=Config.parse("hopper-64x24-wg1-stages4-direct"))
    for entry, serves in ((able, True), (odd, False), (unable, False)):
        assert entry.serves(gate) == any("swiglu" in kernel.name for kernel in entry.kernels()) == serves
