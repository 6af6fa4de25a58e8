"""The benchmarks of the model, from their scripts to their figures, with no GPU."""

import importlib
import json
import math
import runpy
import sys

import pytest

import tilewright as tw
from benchmarks import accuracy
from benchmarks.figures import predictions
from benchmarks.running import printed, store
from benchmarks.running.table import BENCHMARKS
from tests import simulated
from tests.conftest import ROOT
from tests.emulator import EmulatedDevice
from tilewright.kernels import Config, kernels_for
from tilewright.model.calibration import constants_for
from tilewright.runtime import cache
from tilewright.tuning import timings_file
from tilewright.tuning.site import Site

GPU = simulated.GPU
SUITES = {"dense": [tw.Problem(16, 4096, 4096)], "ragged": [tw.Problem(1087, 6304, 3136)]}
STAMP = {"gpu": GPU.name, "triton": "3.6.0"}


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


@pytest.fixture
def efficiency(script, monkeypatch, tmp_path):
    """Runs the runner's command on a simulated GPU, with small suites and few timings to fit."""
    module, command = script("efficiency"), next(each for each in BENCHMARKS if each.name == "efficiency").command
    races = timings_file.read(module.DATA / "h100-sxm.native.suites.csv.gz")
    timings_file.write(tmp_path / "h100-sxm.native.csv.gz", [races[5], races[30], races[-1]])
    monkeypatch.setattr(module, "DATA", tmp_path)
    monkeypatch.setattr(module.suites, "problems_of", lambda suite, seed: SUITES[suite])
    monkeypatch.setattr(module, "device", simulated.Device)
    monkeypatch.setattr(module, "Stand", simulated.Stand)
    monkeypatch.setattr(Site, "find", lambda gpu: simulated.SITE)
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path / "cache"))

    def run(*more):
        words = [word.format(output=tmp_path / "out.json", library=tmp_path / "l.twlib") for word in command.split()]
        monkeypatch.setattr(sys, "argv", [*words, *map(str, more)])
        monkeypatch.setenv("TILEWRIGHT_CALIBRATION", str(tmp_path / "none"))
        constants_for.cache_clear()
        module.main(tmp_path)

    yield run
    constants_for.cache_clear()


def test_efficiency_is_scored_with_refitted_constants_against_the_winners_too(efficiency, tmp_path, capsys):
    shipped = constants_for(GPU).families["hopper"]
    efficiency("--races", tmp_path / "races.csv.gz")
    assert constants_for(GPU).families["hopper"] != shipped and "on 2 problems" in capsys.readouterr().out
    data, races = json.loads((tmp_path / "out.json").read_text()), timings_file.read(tmp_path / "races.csv.gz")
    for (suite, (problem,)), race in zip(SUITES.items(), races, strict=True):
        (row,), first = data[suite], tw.suggest(problem, GPU)[0].config
        assert (race.problem, len(race.times)) == (problem, 64 + 24) and row["raced"] > 240
        least = min(simulated.true_us(problem, config) for config in race.times)
        expected = least / simulated.true_us(problem, first)
        assert data["scores"][suite]["first_choice"] == pytest.approx(expected, abs=0.01)
    result = store.save(tmp_path, "efficiency", STAMP, 1, data)
    assert not store.faults(result) and "| ragged | " in predictions.efficiency({"efficiency": result})
    assert {entry.problem for entry in tw.Library(tmp_path / "l.twlib").entries} == {race.problem for race in races}


def test_compile_only_builds_every_kernel_of_the_search(efficiency, script, tmp_path):
    efficiency("--compile-only")
    built = {path.stem for path in cache.directory().rglob("*.bin")}
    fields = [script("wide_search").field_for(problem, GPU, []) for (problem,) in SUITES.values()]
    raced = {k.digest(GPU.arch) for p, top, others in fields for c in (*top, *others) for k in kernels_for(p, c)}
    assert raced < built and len(built - raced) < 10  # the rest check the results
    assert not (tmp_path / "l.twlib").exists() and not (tmp_path / "out.json").exists()


def test_shapes_share_their_random_configs_and_take_the_winners_that_they_can_run(script):
    search, texts = script("wide_search"), ("hopper-64x48-wg1-stages15-band2", "hopper-64x64-wg1-stages4-tf32")
    usable, unusable = winners = [Config.parse(text) for text in texts]
    fields = [search.field_for(tw.Problem(m, 256, 512), GPU, winners) for m in (8, 900)]
    assert all(usable in field.others and unusable not in field.others for field in fields)
    first, second = ({config.compiled for config in (*field.top, *field.others)} for field in fields)
    assert len(first & second) >= search.RANDOM


@pytest.mark.emulated
def test_the_search_runs_real_kernels_and_names_a_wrong_one(script, tmp_path, monkeypatch):
    efficiency, problem = script("efficiency"), tw.Problem(8, 16, 64)
    first, *others = (e.config for e in tw.suggest(problem, GPU, top=5000) if str(e.config).startswith("simt"))
    field = efficiency.Field(problem, {first: 1000}, others[:1])
    monkeypatch.setattr(efficiency.Stand, "_sets_to_fill", lambda *_: 2)

    def result():
        efficiency.measure({"tiny": [field]}, EmulatedDevice(), tmp_path / "out.json")
        return {"data": json.loads((tmp_path / "out.json").read_text())}

    (row,) = (right := result())["data"]["tiny"]
    assert not store.faults(right) and row["raced"] == 2 and 0 < row["best_us"] <= row["first_us"] < math.inf
    runner = efficiency.Stand.runner
    monkeypatch.setattr(efficiency.Stand, "runner", lambda *arguments: runner(*arguments) and (lambda index: None))
    assert store.faults(result())[0].startswith(f"{problem}: {first}: 128 of 128 elements were wrong")


@pytest.mark.filterwarnings("ignore:no GPU was found")
def test_the_triton_examples_lines_can_be_read(monkeypatch, tmp_path, capsys):
    torch, triton = pytest.importorskip("torch"), pytest.importorskip("triton")
    randn = torch.randn
    monkeypatch.setattr(torch, "randn", lambda shape, dtype, device: randn(shape, dtype=dtype))
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "A CPU")
    monkeypatch.setattr(triton.JITFunction, "run", lambda self, x, w, y, *sizes, **meta: torch.mm(x, w.T, out=y))
    monkeypatch.setattr(triton.runtime.Autotuner, "do_bench", lambda self, call, quantiles: [1] * 3)
    monkeypatch.setattr(triton.testing, "do_bench", lambda run, return_mode: (run(), 0.0125)[1])
    monkeypatch.setattr(sys, "argv", ["triton_autotune.py", "16x64x128", "40x64x128"])
    monkeypatch.setenv("TRITON_CACHE_DIR", "")  # so that the example's own setting is undone
    with pytest.raises(ValueError, match="no times"):
        (log := tmp_path / "log").write_text("A CPU, 48 configs to exhaust")
        printed.tunings(None, log)
    runpy.run_path(str(ROOT / "examples" / "triton_autotune.py"), run_name="__main__")
    log.write_text(capsys.readouterr().out)
    text = predictions.triton_autotune({"triton_autotune": {"stamp": STAMP, "data": printed.tunings(None, log)}})
    assert "The best of the 48" in text and "| 40 x 64 x 128 | " in text and text.count("| 12.5 | 12.5 |") == 2


def test_stored_timings_are_scored_into_a_row_of_the_table():
    data = dict(accuracy.rows("h100-sxm.native.grouped"))
    assert "to which nothing is fitted | 86 | 0.9" in predictions.accuracy({"accuracy": {"data": data}})


def test_queries_are_timed_into_their_table(script, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "argv", ["query_time.py", str(tmp_path / "out.json")])
    runpy.run_path(str(ROOT / "benchmarks" / "query_time.py"), run_name="__main__")
    data = json.loads((tmp_path / "out.json").read_text())
    assert all(0 < row["median_us"] <= row["high_us"] <= row["most_us"] for row in data["targets"]["native"].values())
    assert "| `cutlass` | " in predictions.query_time({"query_time": {"data": data}})
