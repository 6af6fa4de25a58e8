"""Spans: a few kernels that serve every size of a range."""

import dataclasses
import random
import sqlite3
import statistics

import pytest

import tilewright as tw
from tests import simulated
from tests.numerics import full
from tests.simulated import GPU, SITE
from tilewright.kernels import kernels_for, why_illegal
from tilewright.library.active import Active
from tilewright.ops.choice import choose
from tilewright.problem import Epilogue, Span
from tilewright.problem.product import Product, canonical
from tilewright.runtime import cache
from tilewright.tuning.budget import Budget
from tilewright.tuning.site import Site
from tilewright.tuning.tuner import Tuner

PREDICTING = Site(GPU, SITE.compiler)
SPANS = [Span(tw.Problem(1024, n, 4096), "m", 8) for n in (4096, 14336)]
UNSEEN = [span.at(round(1024 ** random.Random(f"{span}{i}").uniform(0.31, 1))) for span in SPANS for i in range(16)]
SHORT = Span(tw.Problem(200, 4096, 4096), "m", 20)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.twlib"


def chosen(problem, library):
    return choose(Product.of(problem), canonical(problem), None, GPU, Active(library, strict=True)).config


def test_a_span_has_its_sizes_and_stays_with_its_workload():
    assert [problem.m for problem in SHORT.samples()] == [20, 32, 64, 128, 200] and SHORT.at(77).m == 77
    for bad in (lambda: SHORT.at(19), lambda: Span(SHORT.problem, "n", 1), lambda: Span(SHORT.problem, "m", 201)):
        with pytest.raises(tw.InvalidValueError):
            bad()
    workload = tw.Workload([(SHORT.problem, 3)]) + tw.Workload(spans=[SHORT, SHORT])
    assert tw.Workload(workload) == workload != tw.Workload([(SHORT.problem, 3)])
    changed = workload.map(lambda problem: dataclasses.replace(problem, n=8))
    assert changed == tw.Workload([(tw.Problem(200, 8, 4096), 3)], [Span(tw.Problem(200, 8, 4096), "m", 20)])


def test_a_predicted_cover_is_small_and_nearly_as_good_as_the_models_first_choices(path):
    library = Tuner(PREDICTING, path).run(tw.Workload(spans=SPANS))
    best = [tw.suggest(problem, GPU, top=1)[0] for problem in UNSEEN]
    ratios = [tw.estimate(p, chosen(p, library), GPU).time_us / b.time_us for p, b in zip(UNSEEN, best, strict=True)]
    assert statistics.mean(ratios) < 1.015 and not library.misses
    assert library.binary_count == len({config for cover in library.covers for config in cover.configs}) < 32


def test_a_measured_cover_is_within_3_percent_of_tuning_each_size(path):
    predicted = Tuner(PREDICTING, path.with_name("predicted")).run(tw.Workload(spans=SPANS))
    library = Tuner(SITE, path).run(tw.Workload(spans=SPANS))
    each = Tuner(SITE, path.with_name("each")).run(tw.Workload(UNSEEN))

    def loss(ranged):
        times = [[simulated.true_us(p, chosen(p, source)) for source in (ranged, each)] for p in UNSEEN]
        return statistics.mean(ours / own for ours, own in times) - 1

    assert loss(library) < min(0.03, loss(predicted) - 0.005) and library.binary_count < 40
    assert all(result.measured for result in library.entries + library.covers)
    again = tw.Library(path)
    assert [chosen(p, again) for p in UNSEEN[::-1]] == [chosen(p, library) for p in UNSEEN][::-1]

    before = path.read_bytes()
    for site in (SITE, PREDICTING):
        Tuner(site, path).run(tw.Workload(spans=SPANS))
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("axis", "least", "problem"),
    [
        ("m", 1, tw.Problem(70, 1001, 520, layout="tn")),
        ("m", 1, tw.Problem(40, 64, 64, batch=3, dtype="fp32", epilogue="bias")),
        ("k", 1, tw.Problem(512, 256, 70, layout="tn")),
        ("k", 3, tw.Problem(64, 256, 70, layout="nt")),
        ("k", 4070, tw.Problem(64, 512, 4130, layout="tn", batch_invariant=True)),
        ("m", 1, tw.Problem(1, 64, 64, layout="tt")),
    ],
    ids=str,
)
def test_every_size_has_a_legal_config_with_its_binaries(path, axis, least, problem):
    span, relu = Span(problem, axis, least), Epilogue(activation="relu")
    library = Tuner(PREDICTING, path, epilogues=(relu,)).run(tw.Workload(spans=[span]))
    for size in range(least, span.greatest + 1):
        for each in (span.at(size), dataclasses.replace(span.at(size), epilogue=relu)):
            config = choose(Product.of(each), canonical(each), None, GPU, Active(library)).config
            assert why_illegal(config, canonical(each), GPU) is None
            assert all(library.binary(kernel, GPU.arch) for kernel in kernels_for(each, config)), each
    assert not library.misses
    chosen(beyond := dataclasses.replace(problem, **{axis: span.greatest + 8}), library)
    assert list(library.misses) == [canonical(beyond)]


def test_a_kernel_that_fails_is_left_out_of_the_cover(path, monkeypatch):
    (predicted,) = Tuner(PREDICTING, path).run(tw.Workload(spans=[SHORT])).covers
    monkeypatch.setenv("TW_WRONG", wrong := predicted.configs[0].kernel_text)
    with pytest.warns(tw.TilewrightWarning, match="it was wrong"):
        library = Tuner(SITE, path, top=8).run(tw.Workload(spans=[SHORT]))
    assert wrong not in {chosen(SHORT.at(size), library).kernel_text for size in range(20, 201, 3)}


@pytest.mark.filterwarnings("ignore:there was no time")
def test_a_predicted_span_that_a_budget_cuts_short_says_so(path):
    with pytest.warns(tw.TilewrightWarning, match="1 of 1 spans are unfinished"):
        (rough,) = Tuner(PREDICTING, path).run(tw.Workload(spans=[SHORT]), Budget(0.01)).covers
    assert (rough.basis, rough.to_dict()["finished"]) == ("predicted, unfinished", False)
    assert Tuner(PREDICTING, path).run(tw.Workload(spans=[SHORT])).covers[0].basis == "predicted"


@pytest.mark.filterwarnings("ignore:the budget is spent", "ignore:.*spans are unfinished")
def test_a_span_that_a_budget_cuts_short_is_resumed(path, monkeypatch):
    monkeypatch.setenv("TW_RACE_SECONDS", "0.4")
    with pytest.warns(tw.TilewrightWarning, match="measured at only"):
        (part,) = Tuner(SITE, path, top=4).run(tw.Workload(spans=[SHORT]), Budget(6)).covers
    assert max(part.probes) == 200 and part.candidates == 0

    def probe():
        with sqlite3.connect(path) as database:
            return database.execute("SELECT * FROM trials WHERE problem = ?", (SHORT.problem.key,)).fetchall()

    before = probe()
    monkeypatch.delenv("TW_RACE_SECONDS")
    (whole,) = Tuner(SITE, path, top=4).run(tw.Workload(spans=[SHORT])).covers
    assert len(whole.probes) > len(part.probes) and whole.candidates == 4 and probe() == before != []


def test_a_sample_can_be_tuned_by_itself_and_then_stays(path):
    sample, both = SHORT.at(64), tw.Workload(spans=[SHORT])
    assert Tuner(SITE, path, top=4).run(both).find(sample, GPU).candidates == 0
    entry = Tuner(SITE, path, top=4).run(tw.Workload([sample])).find(sample, GPU)
    assert entry.candidates == 4 and Tuner(SITE, path, top=8).run(both).find(sample, GPU) == entry


@pytest.mark.parametrize(
    "change", ["least = 0", "configs = '[\"hopper-64x64-wg1-stages0\"]'", "probes = '{\"7\": {}}'"]
)
def test_a_damaged_span_is_refused(path, change):
    Tuner(PREDICTING, path).run(tw.Workload(spans=[Span(tw.Problem(9, 8, 8), "m", 8)]))
    with sqlite3.connect(path) as database:
        database.execute(f"UPDATE spans SET {change}")
    with pytest.raises(tw.LibraryError, match="damaged"):
        tw.Library(path)


def test_a_strict_library_computes_every_size_of_a_span_without_compiling(device, path, monkeypatch):
    Tuner(device.site, path, top=1).run(tw.Workload(spans=[Span(tw.Problem(7, 16, 64), "m", 1)]))
    monkeypatch.setattr(cache, "binary", lambda *_: pytest.fail("a size of the span was compiled"))
    b = device.put(full((16, 64), 1).T)
    with tw.use(path, strict=True) as library:
        for m in range(1, 8):
            assert (device.get(tw.matmul(device.put(full((m, 64), m)), b)) == 64 * m).all()
        assert "measured kernels for 1:7x16x64" in tw.plan(device.put(full((5, 64), 1)), b).explain()
    assert not library.misses


@pytest.mark.gpu
def test_a_range_of_tokens_is_right_forward_and_backward_on_a_gpu(path, monkeypatch):
    import torch

    spans = [Span(tw.Problem(600, 1024, 768), "m", 1), Span(tw.Problem(1024, 768, 600, layout="tn"), "k", 1)]
    tw.tune(tw.Workload(spans=spans), path, top=4)
    monkeypatch.setattr(cache, "binary", lambda *_: pytest.fail("a size of the span was compiled"))
    x, w, dy = (torch.randint(-2, 3, s, device="cuda").bfloat16() for s in ((600, 768), (1024, 768), (600, 1024)))
    with tw.use(path, strict=True) as library:
        for tokens in range(1, 601):
            for a, b in ((x[:tokens], w.T), (dy[:tokens].T, x[:tokens])):
                assert torch.equal(tw.matmul(a, b), (a.double() @ b.double()).bfloat16())
    assert not library.misses
