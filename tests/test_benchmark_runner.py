"""`python -m benchmarks`, on small scripts in the place of the benchmarks."""

import importlib
import json
import time

import pytest

from benchmarks.__main__ import main
from benchmarks.figures import PAGES
from benchmarks.running import printed, runner, stamp, store
from benchmarks.running.table import BENCHMARKS, Benchmark
from tests.conftest import ROOT

MACHINE = {"gpu": "h100-sxm", "product": "NVIDIA H100", "driver": "CUDA 13.0", "compiler": "NVRTC 13.0"}
SAVE = "import json, os, sys\nopen('ran', 'a').write('x')\njson.dump({}, open(sys.argv[1], 'w'))".format


class Tree:
    def __init__(self, root):
        self.root, self.table, self.machine = root, [], dict(MACHINE)
        for page in PAGES:
            self.write(page, "")

    def write(self, path, text):
        (self.root / path).parent.mkdir(exist_ok=True)
        (self.root / path).write_text(text)

    def add(self, name, source, seconds=1, needs=("gpu",), **more):
        self.write(f"benchmarks/{name}.py", source)
        self.table.append(Benchmark(name, f"benchmarks/{name}.py {{output}} {{seed}}", seconds, needs, **more))

    def run(self, *words):
        return main(list(words), self.table, self.root)

    @property
    def results(self):
        return store.load(self.root / "benchmarks" / "results")

    @property
    def runs(self):
        return len((self.root / "ran").read_text())


@pytest.fixture
def tree(tmp_path, monkeypatch):
    tree = Tree(tmp_path)
    monkeypatch.setattr(stamp, "machine", lambda: tree.machine)
    return tree


def test_failures_and_skips_are_listed_and_lose_no_other_result(tree, capsys):
    tree.add("crash", "raise SystemExit('out of memory')")
    tree.add("silent", "")
    tree.add("needy", SAVE({}), needs=("gpu", "no-such-package"))
    tree.add("long", SAVE({}), seconds=600)
    tree.add("good", SAVE({"us": 1.23456789, "races": [1]}))
    assert tree.run("--budget", "5m", "--seed", "abc") == 1
    out, err = capsys.readouterr()
    assert [line.split(":")[0] for line in err.splitlines()] == [
        *("crash failed", "silent failed", "needy skipped", "long skipped")
    ]
    assert "out of memory" in out and "needs no-such-package" in err
    assert list(tree.results) == ["good"] and tree.results["good"]["data"] == {"us": 1.2346}
    assert tree.results["good"]["stamp"].items() > (MACHINE | {"seed": "abc"}).items()


def test_a_benchmark_that_hangs_is_stopped_with_its_children(tree, monkeypatch, capsys):
    monkeypatch.setattr(runner, "START_SECONDS", 1)
    child = "import time; time.sleep(1.5); open('survived', 'w')"
    tree.add("hang", f"import subprocess, sys\nsubprocess.run([sys.executable, '-c', {child!r}])", seconds=0)
    assert tree.run() == 1 and "hang failed: it was stopped after 1 s" in capsys.readouterr().err
    time.sleep(1)
    assert not (tree.root / "survived").exists()


def test_only_a_result_from_other_code_or_another_machine_is_measured_again(tree):
    tree.add("first", "import helper\n" + SAVE({}))
    tree.add("second", SAVE({}))
    tree.write("benchmarks/helper.py", "")
    assert (tree.run("first"), tree.runs) == (0, 1)
    assert (tree.run(), tree.run(), tree.runs) == (0, 0, 2)
    tree.write("benchmarks/helper.py", "changed = True")
    assert (tree.run(), tree.runs) == (0, 3)
    tree.machine["driver"] = "CUDA 13.1"
    assert (tree.run(), tree.runs) == (0, 5)
    assert (tree.run("second", "--again"), tree.run("second", "--seed", "other"), tree.runs) == (0, 0, 7)

    before = tree.results
    tree.write("benchmarks/second.py", "raise SystemExit(1)")
    assert tree.run() == 1 and tree.results == before


def test_faults_inside_a_result_fail_every_run(tree, capsys):
    row = {"case": "8x8x8", "us": {"tuned": 1}, "rival": "cuBLAS in bf16", "goal": ["cuBLAS", 1], "failures": ["wrong"]}
    tree.add("faulty", SAVE({"kind": [row], "other": []}))
    assert (tree.run(), tree.run(), tree.runs) == (1, 1, 1)
    err = capsys.readouterr().err
    assert [err.count(each) for each in ("8x8x8: wrong", "against cuBLAS in bf16", "other was not")] == [2, 2, 2]


def test_what_needs_no_gpu_runs_without_one(tree, monkeypatch, capsys):
    monkeypatch.setenv("TILEWRIGHT_LIBRARY", "mine.twlib")
    tree.machine = {}
    tree.add("timed", "import sys\nopen('flag', 'w').write(sys.argv[-1])", compiles=True)
    tree.add("host", SAVE("dict(os.environ)"), needs=(), cold=True)
    assert tree.run("--compile-only") == 0 and (tree.root / "flag").read_text() == "--compile-only"
    assert not tree.results
    assert tree.run() == 1 and "timed skipped: it needs a GPU" in capsys.readouterr().err
    variables = tree.results["host"]["data"]
    assert variables["CUDA_VISIBLE_DEVICES"] == "" and "TILEWRIGHT_LIBRARY" not in variables
    assert not (tree.root / variables["TILEWRIGHT_CACHE"]).exists()


@pytest.mark.parametrize("words", [["nonesuch"], ["--budget", "soon"]])
def test_bad_arguments_are_named(tree, words, capsys):
    with pytest.raises(SystemExit, match="2"):
        tree.run(*words)
    assert repr(words[-1]) in capsys.readouterr().err


def test_the_table_names_real_scripts():
    assert all((ROOT / benchmark.script).is_file() for benchmark in BENCHMARKS)
    assert len({stamp.source_hash(benchmark) for benchmark in BENCHMARKS[:6]}) == 6


def test_the_examples_report_can_be_read(monkeypatch, tmp_path, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")
    print("A batch of 16:")
    importlib.import_module("stopwatch").report({"torch": 12.5, "Tilewright, nvfp4": 8.0}, {"torch": 0.067})
    print("With the same dropout, the compiled models' gradients are 6.00e-03 apart.")
    (log := tmp_path / "log").write_text(capsys.readouterr().out)
    steps = {"torch": {"ms": 12.5, "distance": 0.067}, "Tilewright, nvfp4": {"ms": 8.0, "distance": None}}
    assert printed.steps(None, log) == {"batches": {"16": steps}, "apart": 0.006}


def test_a_long_result_is_stored_a_row_to_a_line(tmp_path):
    data = {"suite": [{"problem": str(index)} for index in range(100)]}
    store.save(tmp_path, "long", {}, 1, data)
    text = (tmp_path / "long.json").read_text()
    assert json.loads(text)["data"] == data and '\n{"problem": "7"},\n' in text
