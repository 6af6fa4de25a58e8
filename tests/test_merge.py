"""Merging libraries."""

import dataclasses
import itertools
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import tilewright as tw
from tests.simulated import GPU, SITE
from tilewright import hardware
from tilewright.kernels import Config
from tilewright.library import tables
from tilewright.library.writer import Writer
from tilewright.problem import Epilogue, Span
from tilewright.tuning.merger import merge, merge_libraries
from tilewright.tuning.site import Site
from tilewright.tuning.tuner import Tuner

PROBLEM, SPAN = tw.Problem(64, 512, 512), Span(tw.Problem(40, 512, 1024), "m", 20)
ONE, TWO, ANCHOR = (Config.parse(f"hopper-64x64-wg1-stages{stages}") for stages in (4, 5, 8))
PREDICTING = Site(GPU, SITE.compiler)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def predict(name, site=PREDICTING, spans=(), **options):
    return Tuner(site, Path(name), **options).run(tw.Workload([PROBLEM], spans))


def measured(name, **fields):
    library = predict(name)
    entry = dataclasses.replace(library.entries[0], **{"measured": True, "anchor": ANCHOR} | fields)
    Writer(library.path, GPU).add([entry], {})
    return library.path


def dump(path):
    with closing(sqlite3.connect(path)) as database:
        return list(database.iterdump())


CONTESTS = {
    "by the anchor": ({"time_us": 12, "anchor_us": 24, "cublas_us": 12}, {"anchor_us": 15, "cublas_us": 20}),
    "by cuBLAS, as the anchors differ": (
        {"time_us": 12, "anchor_us": 12, "cublas_us": 24},
        {"anchor": TWO, "anchor_us": 99, "cublas_us": 15},
    ),
    "by cuBLAS, as an anchor is missing": (
        {"time_us": 12, "anchor": None, "cublas_us": 24},
        {"anchor_us": 99, "cublas_us": 15},
    ),
    "over a prediction": ({"time_us": 99, "anchor": None}, {"measured": False, "anchor": None}),
}


@pytest.mark.parametrize("contest", CONTESTS)
def test_the_faster_measurement_wins_though_its_time_is_longer(contest, recwarn):
    winner, loser = CONTESTS[contest]
    inputs = measured("a", config=ONE, **winner), measured("b", config=TWO, time_us=10, count=7, **loser)
    for name, order in (("ab", inputs), ("ba", inputs[::-1])):
        (entry,) = merge_libraries(order, name).entries
        assert (entry.config, entry.time_us, entry.count) == (ONE, winner["time_us"], 7)
    assert not recwarn


def test_bare_times_decide_last_and_with_a_notice():
    inputs = measured("a", config=ONE, time_us=9, anchor=None), measured("b", config=TWO, time_us=10, anchor_us=99)
    with pytest.warns(tw.TilewrightWarning, match="1 entries were chosen by their bare times"):
        assert merge_libraries(inputs, "c").entries[0].config == ONE


def test_ratios_to_different_rivals_are_not_compared():
    one = measured("a", config=ONE, time_us=9, anchor=None, cublas_us=9, rival="torch._scaled_mm")
    two = measured("b", config=TWO, time_us=10, anchor=None, cublas_us=20, rival="cuBLAS in bf16")
    with pytest.warns(tw.TilewrightWarning, match="bare times"):
        assert merge_libraries([one, two], "c").entries[0].rival == "torch._scaled_mm"


def test_everything_is_carried_in_any_order_and_the_inputs_stay_as_they_were(tmp_path, monkeypatch):
    bias, h800 = Epilogue(bias=True), dataclasses.replace(GPU, name="h800", dram_gbs=3300)
    monkeypatch.setenv("TW_SPEED", "0.5")  # the better search ran on a GPU that was throttled
    slow = predict("slow", SITE, [SPAN], top=16)
    monkeypatch.setenv("TW_SPEED", "2")
    libraries = [
        slow,
        predict("fast", SITE, [SPAN], top=1),
        predict("h800", Site(h800, SITE.compiler), [SPAN], epilogues=(bias,)),
        predict("h200", Site(hardware.named("h200"), SITE.compiler), [SPAN]),
    ]
    before, paths = [library.path.read_bytes() for library in libraries], [library.path for library in libraries]
    orders = list(itertools.permutations(paths))[::5]
    merged = [merge(order, tmp_path / f"out{index}", SITE.compiler) for index, order in enumerate(orders)]
    assert all(dump(each.path) == dump(merged[0].path) for each in merged)
    assert [library.path.read_bytes() for library in libraries] == before

    library = merged[0]
    assert [(cover.gpu, cover.candidates) for cover in library.covers] == [("h100-sxm", 16), ("h200", 1)]
    assert library.covers[0].probes == slow.covers[0].probes and len(library) == 2 * len(slow)
    results = library.entries_for(GPU) + library.covers_for(GPU)
    assert all(result.measured and result.epilogues == (bias,) for result in results)
    assert all(library.binary(kernel, GPU.arch) for result in results for kernel in result.kernels())
    trials = [{(r.problem, r.trial.config) for r in Writer(x.path, GPU).trials(PROBLEM)} for x in (library, *libraries)]
    assert trials[0] == set.union(*trials[1:]) != set()


def test_an_output_that_exists_is_added_to_and_merging_again_changes_nothing():
    predict("a"), predict("b", Site(hardware.named("h200"), SITE.compiler))
    assert [entry.gpu for entry in merge_libraries(["a"], "b").entries] == ["h100-sxm", "h200"]
    once = dump("b")
    merge_libraries([tw.Library("a"), "a"], "b")
    assert dump("b") == once


def test_a_merge_that_fails_leaves_nothing_behind(tmp_path, monkeypatch):
    predict("a"), predict("b", Site(hardware.named("h200"), SITE.compiler))
    before = {file.name: file.read_bytes() for file in tmp_path.iterdir()}

    def fail(database, binaries):
        database.execute("PRAGMA max_page_count = 1")
        database.execute("INSERT INTO binaries VALUES ('', '', '', zeroblob(1 << 20))")

    monkeypatch.setattr(tables, "insert_binaries", fail)
    for output in ("b", "new"):
        with pytest.raises(tw.LibraryError, match="disk is full"):
            merge_libraries(["a"], output)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_bad_arguments_are_refused(tmp_path):
    before = predict("a").path.read_bytes()
    os.link("a", "hard"), (tmp_path / "soft").symlink_to("a"), (tmp_path / "notes").write_text("precious")
    for output in ("a", "hard", "soft", tmp_path / "a"):
        with pytest.raises(tw.InvalidValueError, match="inputs are never changed"):
            merge_libraries(["a"], output)
    for inputs, output, message in (("a", "b", "a list"), ([], "b", "at least one"), (["a"], "notes", "not a Tile")):
        with pytest.raises(tw.TilewrightError, match=message):
            merge_libraries(inputs, output)
    assert (tmp_path / "a").read_bytes() == before and (tmp_path / "notes").read_text() == "precious"


def test_each_architecture_gets_its_own_binaries_and_one_that_cannot_be_built_stops_nothing():
    class NoVolta(type(SITE.compiler)):
        def compile(self, kernel, arch):
            if arch == "sm_70":
                raise tw.CompileError("Install cu12.")
            return arch.encode()

    workload, bias, paths = tw.Workload([tw.Problem(64, 512, 512, dtype="fp32")]), Epilogue(bias=True), []
    for gpu in map(hardware.named, ("v100", "a100-80gb", "h200")):
        site = Site(gpu, SITE.compiler)
        loser = Tuner(site, Path(f"{gpu.name}-loser"), epilogues=(bias,)).run(workload)
        winner = Tuner(site, Path(gpu.name)).run(workload)
        config = Config.parse("simt-2x3x4")
        Writer(winner.path, gpu).add([dataclasses.replace(winner.entries[0], measured=True, config=config)], {})
        paths += [loser.path, winner.path]
    with pytest.warns(tw.TilewrightWarning, match="for sm_70 lack binaries .* Install cu12"):
        merged = merge(paths, Path("fleet"), NoVolta(version="no Volta"))
    built = {e.gpu: {merged.binary(kernel, e.traits.arch) for kernel in e.kernels()} for e in merged.entries}
    assert built == {"v100": {None}, "a100-80gb": {b"sm_80"}, "h200": {b"sm_90a"}}


@pytest.mark.filterwarnings("ignore:NVRTC is not installed")
def test_binaries_that_an_input_never_had_are_left_to_tuning():
    bare = predict("a", Site(GPU, None), [SPAN], epilogues=(Epilogue(bias=True),))
    merged = merge([bare.path], Path("b"), SITE.compiler)
    assert (merged.covers, merged.binary_count) == (bare.covers, 0)
