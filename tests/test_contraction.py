"""Contractions on the GPU: their arrangements, every route of each, and their way through the tuner."""

import json
import math
import random
from dataclasses import replace

import numpy as np
import pytest

import tilewright as tw
from tests.test_compile import TIGHTEST, complaints
from tests.test_stand import array, stand_for
from tilewright import hardware, model
from tilewright.kernels import Config, kernels_for, kinds, lower, recipe, support, why_illegal
from tilewright.kernels.contraction.arrangement import CHOICES
from tilewright.kernels.route import RoutedConfig
from tilewright.library.active import Active
from tilewright.model import candidates
from tilewright.problem import problem_from
from tilewright.problem.product import Product, canonical
from tilewright.problem.view import ScatteredView
from tilewright.tuning.bench import bench
from tilewright.tuning.stand import Stand
from tilewright.tuning.tuner import Tuner

H100 = hardware.named("h100-sxm")
HOPPER, PORTABLE = "hopper-64x64-wg1-stages4-late", "portable-64x64x32-warps2x2-stages3"
INTERLEAVED = "aged,cbfg->fedcba"


def sized(einsum, sizes, **keywords):
    return tw.Contraction(einsum, dict(zip(sorted({*einsum} - {*",->"}), sizes, strict=True)), **keywords)


def drawn(rng, **keywords):
    """With up to three indices of each role, in any order, in tensors that may be padded, reversed or broadcast."""
    letters = iter("abcdefghijkl")
    m, n, k, batch = ([next(letters) for _ in range(rng.randint(0, most))] for most in (3, 3, 2, 2))
    sizes = {x: rng.choice([1, 2, 2, 3, 4, 8]) for x in m + n + k + batch}
    terms = [rng.sample(term, len(term)) for term in (m + k + batch, n + k + batch, m + n + batch)]
    if math.prod(sizes.values()) > 1 << 13:
        return drawn(rng, **keywords)
    strides = []
    for term in terms:
        step, own = 1, []
        for x in reversed(term):
            own.insert(0, step * rng.choice([1] * 12 + [-1] + [0] * (term is not terms[2])))
            step *= sizes[x] + (rng.random() < 0.1)
        strides.append(own)
    return tw.Contraction("{},{}->{}".format(*map("".join, terms)), sizes, strides=strides, **keywords)


def faults(backend, problem, configs):
    from tests.backends import Emulated
    from tests.emulator import open_device
    from tilewright.runtime.cuda.device import device

    stand = Stand(problem, open_device() if isinstance(backend, Emulated) else device(), 0)
    stand.sets = 1
    with stand.set_up():
        for config in map(Config.parse, configs):
            assert why_illegal(config, problem, H100) is None
            if fault := stand.fault(config):
                yield f"{problem}, {config}: {fault}"


def test_a_key_gives_the_problem_back():
    rng = random.Random(0)
    for _ in range(200):
        problem = drawn(rng, dtype="fp16", epilogue=rng.choice([None, "bias", "c+relu"]), alignment=rng.choice([2, 16]))
        assert problem_from(json.loads(problem.key)) == problem
        assert canonical(canonical(problem)) == canonical(problem)
        assert canonical(problem).flops == problem.flops


def test_names_of_indices_and_cuts_between_neighbours_do_not_matter():
    whole = tw.Contraction("xk,ky->xy", {"x": 20, "y": 6, "k": 21})
    assert canonical(sized("abpq,pqc->abc", (4, 5, 6, 3, 7))) == canonical(whole)
    assert canonical(sized("abpq,qpc->abc", (4, 5, 6, 3, 7))) != canonical(whole)


@pytest.mark.parametrize(
    ("einsum", "sizes", "strides", "message"),
    [
        ("ab,bc", {}, None, "must have letters for A, B and D"),
        ("aab,bc->ac", {}, None, "index a is twice"),
        ("ab,bc->a", {}, None, "index c is in only one"),
        ("ab,bc->ac", {"a": 1, "b": 2}, None, "index c has no size"),
        ("a,a->", {"a": 1, "z": 2}, None, "size for 'z'"),
        ("a,a->", {"a": -1}, None, "the size of a"),
        ("a,a->", {"a": 2}, [[1], [1]], "for each axis"),
        ("a,b->ab", {"a": 2, "b": 2}, [[1], [1], [1, 1]], "overlap"),
    ],
)
def test_a_bad_contraction_is_refused(einsum, sizes, strides, message):
    with pytest.raises(tw.InvalidValueError, match=message):
        tw.Contraction(einsum, sizes, strides=strides)


@pytest.mark.parametrize(
    ("einsum", "route"),
    [
        ("ae,dcbe->dcba", "direct"),  # indices merge
        ("be,dcea->dcba", "direct"),  # or become a batch
        ("adb,cd->cba", "permuteD"),  # the operands' contiguous indices and D's differ, and D is the smallest
    ],
)
def test_large_operands_are_read_in_place(einsum, route):
    sizes = {x: 96 for x in einsum if x.isalpha()} | {"c": 16}
    problem = canonical(tw.Contraction(einsum, sizes))
    config = model.untuned(problem, H100).config
    assert config.route == route
    assert lower(Product.of(problem), config).scratch_bytes <= 2 * problem.m * problem.n * (route != "direct")


def test_a_large_result_is_written_straight_into_its_layout():
    problem = canonical(sized(INTERLEAVED, (16, 18, 18, 22, 18, 18, 16)))
    config = model.untuned(problem, H100).config
    assert config.route.endswith("scatter")
    assert lower(Product.of(problem), config).scratch_bytes < problem.m * problem.n / 50


@pytest.mark.emulated
@pytest.mark.parametrize("seed", range(6))
def test_the_check_agrees_with_numpy(seed):
    problem = drawn(random.Random(seed), dtype="fp32", epilogue="c+bias+relu")
    with stand_for(problem) as stand:
        p = stand.product
        a, b, c, bias, d = (array(stand, view) for view in (p.a, p.b, p.c, p.bias, p.d))
        sums = np.einsum("{},{}->{}".format(*p.terms), a.astype(float), b.astype(float))
        right = np.maximum(stand.alpha * sums + stand.beta * c + bias.reshape(d.shape[-1:]), 0)
        wrong = right.copy() if right.ndim else np.array(right)
        wrong.flat[-1] += 0.01
        assert stand.fault_of(lambda _: np.copyto(d, right, "unsafe")) is None
        assert stand.fault_of(lambda _: np.copyto(d, wrong, "unsafe")).startswith("1 of")


@pytest.mark.emulated
def test_the_check_sees_a_write_between_the_elements():
    problem = tw.Contraction("ak,kb->ab", {"a": 3, "b": 4, "k": 2}, dtype="fp32", strides=[[2, 1], [4, 1], [16, 2]])
    with stand_for(problem) as stand:
        a, b, d = (array(stand, view) for view in (stand.product.a, stand.product.b, stand.product.d))
        gaps = array(stand, replace(stand.product.d, shape=(1, 3), offset=4))
        fault = stand.fault_of(lambda _: (np.copyto(d, stand.alpha * a @ b), gaps.fill(0)))
        assert fault == "0 of 12 elements were wrong, and 3 were written outside the output"


@pytest.mark.parametrize("epilogue", [None, "c+bias+relu"])
def test_every_route_of_drawn_contractions(device, epilogue):
    rng, found = random.Random(1), []
    for _ in range(3 * device.examples):
        problem = drawn(rng, epilogue=epilogue)
        parts = {name: "simt-4x4x4" if "scatter" not in name else PORTABLE for name in CHOICES}
        found += faults(device, problem, [f"{name}:{part}" for name, part in parts.items()])
    assert not found


@pytest.mark.parametrize("keywords", [{"dtype": "complex64", "epilogue": "c"}, {"dtype": "complex128"}], ids=str)
def test_complex_contractions_have_routes_within_routes(device, keywords):
    rng, found = random.Random(2), []
    for _ in range(device.examples):
        problem = drawn(rng, **keywords)
        inner = rng.choices(["embedb", "embeda", "cross"], k=len(CHOICES))
        configs = [f"{name}:{route}:simt-4x1x4" for name, route in zip(CHOICES, inner, strict=True)]
        found += faults(device, problem, [*configs, model.untuned(problem, H100).config])
    assert not found
    assert tw.estimate(problem, configs[0], gpu="h100-sxm").to_dict()["config"] == configs[0]


SCATTERS = [
    (HOPPER, 24, {}),
    (HOPPER, 12, {"epilogue": "c+bias+gelu"}),
    (HOPPER, 10, {}),
    (HOPPER, 9, {}),
    (HOPPER, 24, {"out_dtype": "fp32"}),
    (HOPPER, 24, {"out_dtype": "e4m3", "epilogue": "out_scale+amax"}),
    ("hopper-128x112-wg2-stages3-pingpong-cluster2x1", 8, {}),
    ("hopper-64x40-wg1-stages4-swap", 24, {}),
    ("hopper-64x64-wg1-stages4-split2-direct", 24, {}),
    ("hopper-64x64-wg1-stages4-stream5", 24, {}),
    (PORTABLE, 24, {"epilogue": "bias"}),
    (PORTABLE, 20, {}),
    (None, 6, {"dtype": "fp64", "epilogue": "c"}),
    (None, 8, {"dtype": "fp32", "precision": "tf32"}),
    (None, 8, {"dtype": "int8"}),
]


@pytest.mark.parametrize(("part", "run", "keywords"), SCATTERS, ids=str)
def test_scattered_stores(device, part, run, keywords):
    problem = sized("zaged,cbfgz->zfedcba", (run, 5, 7, 3, 2, 3, 136, 2), **keywords)
    (product,), (inner,), _ = kinds.outline(problem, "permuteABscatter")
    assert isinstance(product.d, ScatteredView)
    config = RoutedConfig("permuteABscatter", part or str(model.untuned(replace(inner, m=512, n=512), H100).config))
    assert any("scattered" in kernel.name for kernel in kernels_for(problem, config))
    assert not list(faults(device, problem, [config]))


@pytest.mark.parametrize("einsum", ["akz,kbz->abz", "ak,kb->ba", "akz,kb->baz", "ak,kbz->azb"])
@pytest.mark.parametrize("invariant", [False, True])
def test_a_bias_runs_along_the_last_axis_whatever_its_role(device, einsum, invariant):
    sizes = {x: size for x, size in {"a": 24, "b": 40, "k": 16, "z": 3}.items() if x in einsum}
    problem = tw.Contraction(einsum, sizes, epilogue="c+bias+relu", batch_invariant=invariant)
    assert not list(faults(device, problem, [f"{kinds.route_names(problem)[0]}:{HOPPER}"]))


def test_a_batch_that_is_cut_takes_its_bias_along(device, monkeypatch):
    monkeypatch.setattr(recipe, "MAX_TILES", 2)
    problem = sized("zak,zkb->abz", (24, 40, 16, 5), epilogue="bias")
    assert len(lower(Product.of(problem), Config.parse(f"permuteD:{HOPPER}")).steps) > 3
    assert not list(faults(device, problem, [f"permuteD:{HOPPER}"]))


def test_under_batch_invariance_the_sums_depend_on_b_alone():
    def arithmetic(**sizes):
        problem = tw.Contraction("paqc,qxpy->xcya", {"p": 96, "q": 64, "x": 8, "y": 24} | sizes, batch_invariant=True)
        (product,), (inner,), _ = kinds.outline(problem, "invariant")
        (part,) = model.untuned(problem, H100).config.parts
        return inner.n, inner.k, product.b.strides[-2:], type(part), part.split_k, part.stream

    assert len({arithmetic(a=a, c=c) for a, c in ((1, 1), (1, 7), (300, 1), (64, 200))}) == 1


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (HOPPER, "takes real problems"),
        (f"sideways:{HOPPER}", "its route is sideways"),
        (f"direct:{HOPPER}+{HOPPER}", "needs 1 configs"),
        ("permuteABscatter:simt-4x4x4", "hopper or portable"),
        (f"direct:unfused:{HOPPER}", "no routes of their own"),
        ("direct:hopper-64x64-wg1-stages99", "99 stages"),
    ],
)
def test_an_illegal_config_gets_its_reason(config, message):
    with pytest.raises(tw.InvalidValueError, match=message):
        tw.estimate(sized(INTERLEAVED, (8, 3, 3, 3, 3, 3, 8)), config, gpu="h100-sxm")


def test_the_model_prices_the_moves_beside_the_product():
    problem = sized("dca,cbd->ba", (384, 376, 376, 384))
    best, *others = tw.suggest(problem, gpu="h100-sxm")
    assert tw.estimate(problem, str(best.config), gpu="h100-sxm").time_us == pytest.approx(best.time_us)
    assert sum(best.terms.values()) == pytest.approx(best.time_us) and best.time_us <= others[0].time_us
    assert best.terms["moves"] > 2 * 2 * 376 * 376 * 384 / H100.dram_gbs / 1e3 * 0.8
    assert not best.calibrated and "moves" in best.explain()
    with pytest.raises(tw.UnsupportedError, match="only for native kernels"):
        tw.suggest(problem, gpu="h100-sxm", target="triton")


@pytest.mark.parametrize(("run", "ranked"), [(24, False), (32, True), (72, True)])
def test_a_scatter_in_short_pieces_that_end_inside_sectors_is_not_ranked(run, ranked):
    """Unless B is permuted too, neighbouring rows of a tile lie far apart in D."""
    routes = support.routes(sized(INTERLEAVED, (run, 20, 20, 24, 20, 20, 24)), H100)
    assert "permuteABscatter" in routes and ("permuteAscatter" in routes) == ranked


@pytest.mark.parametrize("name", ["t4", "a100-80gb", "rtx-5090"])
def test_other_gpus_have_a_route(name):
    assert tw.suggest(sized(INTERLEAVED, (24,) * 7, dtype="fp16"), gpu=name)[0].config.route.endswith("scatter")


def test_amd_has_only_the_routes_that_move_nothing():
    assert {each.config.route for each in tw.suggest(sized("be,dea->dba", (96,) * 4), gpu="mi300x")} == {"direct"}
    with pytest.raises(tw.UnsupportedError, match="written in CUDA"):
        tw.suggest(sized("dca,cbd->ba", (96,) * 4), gpu="mi300x")


def test_the_tuner_measures_routes_and_bench_reads_them_back(device, tmp_path):
    problem = sized("adb,cd->cba", (8, 16, 8, 24))
    (entry,) = Tuner(device.site, tmp_path / "a.twlib", top=2).run(tw.Workload([problem])).entries
    assert entry.problem == problem and entry.measured and isinstance(entry.config, RoutedConfig)
    library = tw.Library(tmp_path / "a.twlib")
    assert library.is_built(entry) and library.find(canonical(problem), device.gpu) == entry
    (result,) = bench([problem], device.site, Active(library, True))
    assert result.tuned and result.config == entry.config and result.time_us > 0


def spills(part, arch="sm_90a", run=24, **keywords):
    problem = sized(INTERLEAVED, (run, 20, 20, 24, 20, 20, 64), **keywords)
    return complaints(kernels_for(problem, RoutedConfig("permuteABscatter", str(part)))[-1], arch)


@pytest.mark.sweep(sampled=True)
@pytest.mark.parametrize("keywords", [{}, {"run": 12, "epilogue": "c+bias+gelu"}, {"out_dtype": "fp32"}], ids=str)
@pytest.mark.parametrize("part", TIGHTEST)
def test_the_largest_tiles_have_room_to_scatter(part, keywords):
    assert spills(part, **keywords) == []


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["h100-sxm", "t4", "a100-80gb", "rtx-5090"])
def test_the_core_configs_have_room_to_scatter(name):
    gpu = hardware.named(name)
    configs = candidates.tables(tw.Problem(4096, 4096, 4096, dtype="fp16"), gpu, core=True)[0].configs
    by_tile = {config.tile: config for config in configs}
    assert not [str(config) for config in by_tile.values() if spills(config, gpu.arch, dtype="fp16")]
