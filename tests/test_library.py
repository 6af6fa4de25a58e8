"""Library files, and what calls choose when one is in use."""

import dataclasses
import gc
import os
import sqlite3
import subprocess
import sys
import warnings
import weakref
from contextlib import closing

import numpy as np
import pytest

import tilewright as tw
from tests.numerics import full
from tilewright import hardware
from tilewright.library import active, file
from tilewright.library.entry import Trial
from tilewright.library.writer import Writer
from tilewright.problem import Epilogue
from tilewright.runtime import cache
from tilewright.tuning.site import Site
from tilewright.tuning.tuner import Tuner

H100 = hardware.named("h100-sxm")


def predict(path, *problems, gpu=H100, compiler=None):
    return Tuner(Site(gpu, compiler), path).run(tw.Workload(problems))


def execute(path, statement):
    with sqlite3.connect(path) as database:
        database.execute(statement)
    database.close()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a b#?%.twlib"


pytestmark = pytest.mark.filterwarnings("ignore:NVRTC is not installed")


def test_without_nvrtc_choices_are_stored_and_binaries_added_later(path):
    with pytest.warns(tw.TilewrightWarning, match="without their binaries"):
        library = predict(path, (tw.Problem(16, 64, 64), 3))
    assert (library.binary_count, library.entries[0].count, library.entries[0].measured) == (0, 3, False)
    assert tw.tune("16x64x64", path, gpu="h100-pcie").binary_count == 1
    assert [entry.gpu for entry in tw.Library(path).entries] == ["h100-sxm", "h100-pcie"]
    assert [each.name for each in path.parent.iterdir()] == [path.name]


def test_look_up_matches_all_that_matters_and_no_more(path):
    problem = tw.Problem(16, 64, 64)
    library = predict(path, problem, tw.Problem(1, 64, 64, layout="tt"))
    assert library.find(problem, dataclasses.replace(H100, name="h800", dram_gbs=3300)).problem == problem
    assert library.find(dataclasses.replace(problem, epilogue="bias+relu"), H100).problem == problem
    assert library.find(tw.Problem(1, 64, 64, layout="nt"), H100).problem.layout == "tt"
    assert library.find(problem, hardware.named("h200")) is None
    for change in ({"m": 17}, {"layout": "nn"}, {"alignment": 4}, {"out_dtype": "fp32"}, {"batch_invariant": True}):
        assert library.find(dataclasses.replace(problem, **change), H100) is None


def test_a_problem_that_no_gpu_could_hold_is_skipped_and_alone_makes_no_file(path):
    small, huge = tw.Problem(16, 64, 64), tw.Problem(10**11, 64, 64)
    with pytest.raises(tw.UnsupportedError, match="far more than any GPU holds"):
        predict(path, huge)
    assert not path.exists()
    with pytest.warns(tw.TilewrightWarning, match="skipping 100000000000x64x64"):
        assert [entry.problem for entry in tw.tune([huge, small], path, gpu="h100-sxm").entries] == [small]


@pytest.mark.parametrize("name", ["a.twlib", "a.json"])
def test_misses_are_never_saved_over_a_library(tmp_path, name):
    library = predict(tmp_path / name, tw.Problem(16, 64, 64))
    before = library.path.read_bytes()
    with pytest.raises(tw.WorkloadError, match="it is a library"):
        library.misses.save(library.path)
    assert library.path.read_bytes() == before


def test_a_prediction_never_replaces_a_measurement(path):
    (predicted,) = predict(path, tw.Problem(16, 64, 64)).entries
    measured = dataclasses.replace(predicted, measured=True, time_us=99.0)
    for entry in (measured, predicted):
        Writer(path, H100).add([entry], {})
    assert tw.Library(path).entries == (measured,)


def test_unlisted_problems_use_the_librarys_kernels_and_are_noted(device, path, monkeypatch):
    site = device.site
    (entry,) = predict(path, tw.Problem(16, 256, 256), gpu=site.gpu, compiler=site.compiler).entries
    a, b = device.put(full((15, 256), 1)), device.put(full((256, 256), 1).T)
    with tw.use(path, strict=True) as library, monkeypatch.context() as patch:
        patch.setattr(cache, "binary", lambda *_: pytest.fail("strict mode compiled"))
        assert tw.plan(a, b).config.compiled == entry.config.compiled
        assert (device.get(tw.matmul(a, b)) == 256).all()
        with pytest.raises(tw.LibraryError, match="strict=True forbids"):
            tw.matmul(a, b, activation="relu")
    assert list(library.misses.counts.values()) == [1, 1]  # the plan was never run
    assert list(library.misses) == [tw.Problem(15, 256, 256), tw.Problem(15, 256, 256, epilogue="relu")]
    assert len(predict(path, *library.misses, gpu=site.gpu)) == 3


def test_misses_count_every_call(device, path):
    predict(path, tw.Problem(8, 8, 8, layout="nn"), gpu=device.site.gpu, compiler=device.site.compiler)
    x, y, z = (device.put(full((m, 8), 1)) for m in (8, 7, 6))
    with tw.use(path, strict=True) as library:
        plan = tw.plan(z, x)
        for _ in range(3):
            tw.matmul(x, x), tw.matmul(y, x), tw.matmul(y, x, out=device.put(full((7, 8), 0))), plan(z, x)
            with pytest.raises(tw.LibraryError, match=r"Tune library\.misses"):
                tw.matmul(x, x, activation="relu")
    assert {(p.m, str(p.epilogue)): count for p, count in library.misses.counts.items()} == {
        (6, "none"): 3,
        (7, "none"): 6,
        (8, "relu"): 3,
    }


def test_other_epilogues_are_precompiled_and_outlive_later_runs(device, path, monkeypatch):
    site, workload = device.site, tw.Workload([tw.Problem(8, 8, 8, layout="nn")])
    Tuner(Site(site.gpu, None), path, epilogues=(Epilogue(bias=True, activation="relu"),)).run(workload)
    (entry,) = Tuner(site, path, top=1).run(workload).entries
    assert entry.measured and entry.to_dict()["epilogues"] == ["bias+relu"]
    execute(path, "DELETE FROM binaries")
    assert Tuner(site, path, top=1).run(workload).entries == (entry,)
    x, bias = device.put(full((8, 8), 1)), device.put(full(8, -3))
    monkeypatch.setattr(cache, "binary", lambda *_: pytest.fail("strict mode compiled"))
    with tw.use(path, strict=True) as library:
        assert (device.get(tw.matmul(x, x, bias=bias, activation="relu")) == 5).all()
    assert not library.misses


def test_another_epilogue_reuses_the_winner_and_an_unsuitable_kernel_is_passed_over(device, path):
    site = device.site
    (entry,) = predict(path, tw.Problem(8, 64, 2048), gpu=site.gpu, compiler=site.compiler).entries
    a, b = device.put(full((8, 2048), 1)), device.put(full((64, 2048), 1).T)
    big = device.put(full((2048, 2048), 1)), device.put(full((2048, 2048), 1).T)
    with tw.use(path):
        assert tw.plan(a, b, activation="silu").config == entry.config
        assert "core configs" in tw.plan(*big).explain()


def test_a_plan_keeps_the_library_that_it_was_made_with(device, path, monkeypatch):
    predict(path, tw.Problem(8, 8, 8, layout="nn"), gpu=device.site.gpu, compiler=device.site.compiler)
    x = device.put(full((8, 8), 1))
    without = tw.plan(x, x, activation="relu")
    monkeypatch.setattr(cache, "binary", lambda *_: pytest.fail("a plan compiled again"))
    with tw.use(path, strict=True):
        within = tw.plan(x, x)
        assert (device.get(without(x, x)) == 8).all()
        with pytest.raises(tw.LibraryError, match="is listed, but"):
            tw.matmul(x, x, out=x)
    assert (device.get(within(x, x)) == 8).all()


def test_libraries_that_are_no_longer_in_use_are_freed(path):
    libraries = [predict(path, tw.Problem(8, 8, 8)) for _ in range(3)]
    for library in libraries:
        tw.use(library)
        tw.matmul(np.ones(2), np.ones(2))
    references = [weakref.ref(each) for each in libraries]
    del libraries, library
    gc.collect()
    assert [reference() is None for reference in references] == [True, True, False]


def test_a_library_for_another_gpu_gives_a_warning(device, path):
    predict(path, tw.Problem(8, 8, 8), gpu=hardware.named("h20"))
    x = device.put(full((8, 8), 1))
    with tw.use(path), pytest.warns(tw.TilewrightWarning, match="nothing for this GPU"):
        assert (device.get(tw.matmul(x, x)) == 8).all()


def test_use_is_process_wide_and_a_context_manager(path):
    library = predict(path, tw.Problem(8, 8, 8))
    tw.use(library)
    with tw.use(str(path), strict=True) as inner:
        assert active.current().strict and inner.entries == library.entries
        assert tw.matmul(np.ones((1, 2)), np.ones((2, 1))) == 2  # the CPU path needs no kernel
    assert active.current().library is library
    with pytest.raises(tw.LibraryError):
        tw.use(path.with_name("missing.twlib"))
    assert active.current().library is library


def test_the_environment_can_name_the_library(path, monkeypatch):
    predict(path, tw.Problem(8, 8, 8))
    program = "from tilewright.library import active; print(len(active.current().library))"
    for value, expected in ((path, "1"), (path.parent, "TILEWRIGHT_LIBRARY is set, but")):
        monkeypatch.setenv("TILEWRIGHT_LIBRARY", str(value))
        done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
        assert expected in done.stdout + done.stderr


def overwrite(path, start, data):
    content = bytearray(path.read_bytes())
    content[start : start + len(data)] = data
    path.write_bytes(content)


DAMAGE = {
    "newer format": (lambda p: execute(p, "PRAGMA user_version = 2"), "format version 2.*Upgrade"),
    "another program's database": (lambda p: execute(p, "PRAGMA application_id = 0"), "not a Tilewright library"),
    "text": (lambda p: p.write_text("m,n,k\n1,2,3\n"), "not a Tilewright library"),
    "truncated": (lambda p: p.write_bytes(p.read_bytes()[:6000]), "damaged"),
    "scribbled on": (lambda p: overwrite(p, 4096, b"\xff" * 8192), "damaged"),
    "text that is not UTF-8": (lambda p: execute(p, "UPDATE gpus SET name = CAST(x'ff' AS TEXT)"), "damaged"),
    "a schema that is not": (
        lambda p: overwrite(p, p.read_bytes().index(b"CREATE TABLE gpus") + 8, b"\xff"),
        "damaged",
    ),
    "another release's config": (
        lambda p: execute(p, "UPDATE entries SET config = 'future-64x64', version = '99.0'"),
        "results of Tilewright 99.0.*future-64x64.*Use the release that wrote it",
    ),
    "lost a table": (lambda p: execute(p, "DROP TABLE binaries"), "damaged"),
    "bad config": (lambda p: execute(p, "UPDATE entries SET config = 'x; #include'"), "damaged"),
    "illegal config": (lambda p: execute(p, "UPDATE entries SET config = 'hopper-64x64-wg1-stages0'"), "damaged"),
    "bad problem": (lambda p: execute(p, "UPDATE entries SET problem = '[1]'"), "damaged"),
    "bad stamp": (lambda p: execute(p, "UPDATE entries SET driver = x'00'"), "damaged"),
    "bad time": (lambda p: execute(p, "UPDATE entries SET time_us = 0"), "damaged"),
    "tiny time": (lambda p: execute(p, "UPDATE entries SET time_us = 1e-300"), "damaged.*a time is 1e-300"),
    "huge time": (lambda p: execute(p, "UPDATE entries SET cublas_us = 1e300"), "damaged"),
    "no bandwidth": (lambda p: execute(p, "UPDATE gpus SET dram_gbs = 0"), "damaged.*dram_gbs is 0"),
    "no SMs": (lambda p: execute(p, "UPDATE gpus SET sms = 0"), "damaged.*sms is 0"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_file_is_refused_and_left_alone(path, damage):
    predict(path, tw.Problem(8, 8, 8))
    spoil, message = DAMAGE[damage]
    spoil(path)
    before = path.read_bytes()
    for act in (lambda: tw.use(path), lambda: predict(path, tw.Problem(16, 8, 8))):
        with pytest.raises(tw.LibraryError, match=message):
            act()
    assert path.read_bytes() == before and len(list(path.parent.iterdir())) == 1


def test_missing_and_empty_files_and_folders(path):
    with pytest.raises(tw.LibraryError, match="there is no library"):
        tw.use(path)
    with pytest.raises(tw.LibraryError, match="does not exist"):
        predict(path / "inside.twlib", tw.Problem(8, 8, 8))
    with pytest.raises(tw.LibraryError, match="a folder"):
        predict(path.parent, tw.Problem(8, 8, 8))
    with pytest.raises(tw.InvalidTypeError, match="must be the path"):
        tw.use(3)
    assert not path.exists()
    path.touch()
    with pytest.raises(tw.LibraryError, match="is empty"):
        tw.use(path)
    assert len(predict(path, tw.Problem(8, 8, 8))) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="other systems forbid some of these names")
@pytest.mark.parametrize(
    "name", ["file:x/a?mode=ro#%41", "模型/\udcff", "x/" + "y" * 240], ids=["URI", "bytes", "long"]
)
def test_any_name_serves(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).parent.mkdir()
    assert len(predict(file.as_path(name), tw.Problem(8, 8, 8))) == 1
    assert [each for each in tmp_path.rglob("*") if each.is_file()] == [tmp_path / name]


@pytest.mark.skipif(sys.platform == "win32", reason="makes files with the names that Windows gives to paths")
@pytest.mark.parametrize("name", [r"\\server\share\a.twlib", r"C:\a b\a.twlib", r"\\?\C:\a.twlib"])
def test_a_windows_path_reaches_sqlite_as_it_is(path, monkeypatch, name):
    entries = predict(path, tw.Problem(8, 8, 8)).entries
    monkeypatch.chdir(path.parent)
    path.rename(name)
    monkeypatch.setattr(os.path, "realpath", lambda each, **_: os.fspath(each))  # there, it is absolute already
    assert tw.Library(name).entries == entries


def test_columns_that_a_later_release_adds_are_no_obstacle(path):
    predict(path, tw.Problem(8, 8, 8))
    for table in ("gpus", "entries", "spans", "trials", "binaries"):
        execute(path, f"ALTER TABLE {table} ADD COLUMN {'later' if table == 'gpus' else 'arch'} TEXT")
    (entry,) = predict(path, tw.Problem(8, 8, 8), gpu=(gpu := hardware.named("h20"))).entries_for(gpu)
    writer = Writer(path, gpu)
    writer.add([], dict.fromkeys(entry.kernels(), b"image"))
    writer.add_trials(entry.problem, [trial := Trial(entry.config, 2.0)], "a stamp")
    assert [record.trial for record in writer.trials(entry.problem)] == [trial] and tw.Library(path).is_built(entry)


def test_a_lock_that_is_kept_too_long_is_explained(path, monkeypatch):
    predict(path, tw.Problem(8, 8, 8))
    monkeypatch.setattr(file, "_BUSY_SECONDS", 0.01)
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(tw.LibraryError, match=r"cannot write.*another program has kept it locked"):
            predict(path, tw.Problem(16, 8, 8))
        assert len(tw.Library(path)) == 1


def test_an_old_sqlite_is_named_and_no_file_is_blamed(path, monkeypatch):
    predict(path, tw.Problem(8, 8, 8))
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 7, 17))
    for act in (lambda: tw.use(path), lambda: predict(path.with_name("new"), tw.Problem(8, 8, 8))):
        with pytest.raises(tw.LibraryError, match=r"libraries need 3\.24 or later"):
            act()
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("image", ["x'00'", "'text'"])
def test_tuning_drops_a_damaged_binary_that_nothing_needs(path, image):
    tw.tune("8x8x8", path, gpu="h20")
    execute(path, f"INSERT INTO binaries VALUES ('unused', 'kernel', 'compiler', {image})")
    with pytest.warns(tw.TilewrightWarning, match="1 damaged binaries"):
        tw.tune("8x8x8", path, gpu="h20")
    with warnings.catch_warnings(action="error"):
        assert tw.Library(path).binary_count == 1


def test_a_damaged_binary_is_dropped_and_rebuilt(path):
    tw.tune("8x8x8", path, gpu="h20")
    execute(path, "UPDATE binaries SET image = substr(image, 1, 100)")
    with pytest.warns(tw.TilewrightWarning, match="1 damaged binaries"):
        assert tw.Library(path).binary_count == 0
        assert tw.tune("8x8x8", path, gpu="h20").binary_count == 1
