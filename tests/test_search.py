"""The tuner's decisions, on a simulated GPU: budgets, wide searches, ties and anchors."""

import dataclasses
import itertools
import sqlite3
import time
import warnings

import pytest

import tilewright as tw
from tests import simulated
from tests.simulated import GPU, SITE
from tilewright import model
from tilewright.kernels import Config, lower, why_illegal
from tilewright.problem import Span
from tilewright.problem.product import Product
from tilewright.tuning import candidates, search
from tilewright.tuning.anchor import anchor_for
from tilewright.tuning.budget import Budget
from tilewright.tuning.site import Site
from tilewright.tuning.tuner import Tuner

PROBLEM = tw.Problem(300, 4096, 4096)
LADDER = [tw.Problem(m, 4096, 4096) for m in (16, 64, 200, 500, 1000, 3000)]


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "a.twlib"


def within(seconds, tuner, workload):
    """The library, and the notices."""
    start = time.monotonic()
    with pytest.warns(tw.TilewrightWarning) as notices:
        library = tuner.run(workload, Budget(seconds))
    assert time.monotonic() - start < seconds
    return library, " ".join(str(notice.message) for notice in notices)


def tried(path):
    with sqlite3.connect(path) as database:
        return {Config.parse(text).compiled for (text,) in database.execute("SELECT config FROM trials")}


def test_a_budget_goes_to_the_costliest_problems_and_a_second_run_goes_on(path, monkeypatch):
    monkeypatch.setenv("TW_RACE_SECONDS", "0.4")
    workload = tw.Workload([(LADDER[0], 1000), *LADDER[1:]])
    library, notices = within(7, Tuner(SITE, path, top=2), workload)
    by_cost = [library.find(problem, GPU).measured for problem in (LADDER[0], *LADDER[:0:-1])]
    assert by_cost == sorted(by_cost, reverse=True) and by_cost[0] and not by_cost[-1]
    assert f"{by_cost.count(False)} are stored as predictions" in notices and "no time to compile" not in notices
    assert all(library.binary(kernel, GPU.arch) for entry in library.entries for kernel in entry.kernels())
    monkeypatch.delenv("TW_RACE_SECONDS")
    assert all(entry.measured for entry in Tuner(SITE, path, top=2).run(workload).entries)


def test_a_budget_ends_a_race_in_flight(path, monkeypatch):
    monkeypatch.setenv("TW_RACE_SECONDS", "600")
    library, _ = within(2.5, Tuner(SITE, path, top=2), tw.Workload([PROBLEM]))
    assert [entry.measured for entry in library.entries] == [False] and not tried(path)


@pytest.mark.parametrize("opener", [None, SITE.opener])
def test_a_budget_ends_compiling_and_a_second_run_adds_the_binaries(path, opener):
    workload = tw.Workload(LADDER, [Span(tw.Problem(40, 512, 512), "m", 20)])
    library, notices = within(2.5, Tuner(Site(GPU, simulated.Compiler(seconds=3), opener), path), workload)
    assert (len(library), len(library.covers), library.binary_count) == (9, 1, 0) and "no time to compile" in notices
    library = Tuner(Site(GPU, SITE.compiler), path).run(workload)
    assert all(library.binary(k, GPU.arch) for result in library.entries + library.covers for k in result.kernels())


def test_with_no_time_at_all_every_problem_still_gets_an_entry(path):
    with pytest.warns(tw.TilewrightWarning, match="budget is spent|no time to compile"):
        library = Tuner(SITE, path).run(tw.Workload(LADDER), Budget(1e-9))
    assert {entry.problem for entry in library.entries} == set(LADDER)
    better = Tuner(Site(GPU, SITE.compiler), path).run(tw.Workload(LADDER))
    assert all(entry.config == tw.suggest(entry.problem, GPU)[0].config for entry in better.entries)


def test_an_exhaustive_search_tries_every_config_and_finds_what_the_model_passes_over(path, monkeypatch):
    problem = tw.Problem(300, 4096, 4096, batch_invariant=True, dtype="fp32")
    (entry,) = Tuner(SITE, path, top="all").run(tw.Workload([problem])).entries
    assert tried(path) == {e.config.compiled for e in tw.suggest(problem, GPU, top=10**6)}

    problem = tw.Problem(64, 64, 64, dtype="fp32")
    legal = [estimate.config for estimate in tw.suggest(problem, GPU, top=10**6)]
    monkeypatch.setenv("TW_FAST", str(legal[-1].compiled))
    Tuner(SITE, path).run(tw.Workload([problem]))
    assert tw.Library(path).find(problem, GPU).config.compiled != legal[-1].compiled
    entry = Tuner(SITE, path, top="all").run(tw.Workload([problem])).find(problem, GPU)
    assert entry.config.compiled == legal[-1].compiled and entry.candidates == len(legal) > 64
    steps = []
    Tuner(SITE, path, top="all").run(tw.Workload([problem]), progress=steps.append)
    assert steps[0].resumed


def test_a_wider_search_leaves_out_what_is_known_to_fail(path, monkeypatch, recwarn):
    warnings.simplefilter("always")
    wrong = tw.suggest(PROBLEM, GPU)[0].config
    monkeypatch.setenv("TW_WRONG", wrong.kernel_text)
    for top, site in ((2, SITE), (4, SITE), (6, dataclasses.replace(SITE, driver="newer"))):
        (entry,) = Tuner(site, path, top).run(tw.Workload([PROBLEM])).entries
        assert entry.candidates == top and entry.config.kernel_text != wrong.kernel_text
        assert len(recwarn) == 1 + (site is not SITE)
    assert candidates.first_choice(PROBLEM, GPU, {wrong}).config.compiled != wrong.compiled


def test_ties_go_by_rule():
    texts = ["64x64-wg1-stages4-stream132", "64x64-wg1-stages5", "64x64-wg1-stages6", "64x64-wg1-stages7"]
    streaming, first, held, last = configs = [Config.parse(f"hopper-{text}") for text in texts]
    recipes = [lower(Product.of(tw.Problem(64, 64, 8192)), config) for config in configs]
    assert candidates.by_preference(recipes, {held, streaming}) == [held, first, last, streaming]
    assert (
        search.preferred({held: 100.9, first: 100.0}) == held and search.preferred({held: 101.1, first: 100.0}) == first
    )


def test_noise_does_not_choose_among_kernels_that_are_equally_fast(path, monkeypatch):
    monkeypatch.setenv("TW_FAST", ".*")
    first = tw.suggest(PROBLEM, GPU)[0].config
    assert not lower(Product.of(PROBLEM), first).scratch_bytes
    for seed in "abc":
        monkeypatch.setenv("TW_SEED", seed)
        assert Tuner(SITE, path.with_name(seed)).run(tw.Workload([PROBLEM])).entries[0].config == first


def test_every_problem_has_an_anchor_that_is_not_hopelessly_slow():
    sizes = itertools.product((1, 16, 300, 8192), (1, 16, 4096), (8, 4096, 1 << 17), ("bf16", "fp32"), (False, True))
    for m, n, k, dtype, invariant in sizes:
        problem = tw.Problem(m, n, k, dtype=dtype, batch_invariant=invariant)
        anchor = anchor_for(problem, GPU.traits)
        assert why_illegal(anchor, problem, GPU) is None
        assert tw.estimate(problem, anchor, GPU).time_us < 30 * model.untuned(problem, GPU).time_us, problem


@pytest.mark.gpu
def test_a_budget_holds_on_a_gpu(path):
    start = time.monotonic()
    with pytest.warns(tw.TilewrightWarning, match="budget is spent|no time to compile"):
        library = tw.tune(tw.Workload(LADDER), path, top="all", budget=20)
    assert time.monotonic() - start < 20 and len(library) == len(LADDER)
    entry = library.find(LADDER[-1], Site.find(None).gpu)
    assert entry.measured and entry.candidates >= 32 and entry.time_us < 1.1 * entry.anchor_us < 3 * entry.time_us
