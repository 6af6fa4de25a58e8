"""Files of each format version, which every later release must open whole.

Those in formats/ are never made again. If a change fails here, it needs a migration. The library has every kind of
problem and every word of a config, and its JSON says what it meant when it was written. Its times are simulated.
"""

import contextlib
import json
import shutil
import sqlite3
import warnings

import numpy as np
import pytest

import tilewright as tw
from tests.conftest import ROOT
from tests.emulator import EmulatedArray
from tests.numerics import assert_exact, integers
from tilewright import hardware
from tilewright.library import file
from tilewright.model import calibration

FOLDER = ROOT / "tests" / "formats"


@pytest.fixture(params=range(1, file.FORMAT_VERSION + 1))
def stored(request, tmp_path):
    """A copy of the library, and what it holds."""
    original = FOLDER / f"library-{request.param}.twlib"
    return shutil.copy(original, tmp_path), json.loads(original.with_suffix(".json").read_bytes())


def assert_holds(library, meant):
    """Later releases may list more about each."""
    for results, rows in ((library.entries, meant["entries"]), (library.covers, meant["spans"])):
        now = [result.to_dict() for result in results]
        assert not [row for row in rows if not any(row.items() <= each.items() for each in now)]


def count(path, table):
    with contextlib.closing(sqlite3.connect(path)) as database:
        return database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def test_a_new_library_has_the_tables_of_its_version(tmp_path):
    def columns(path):
        query = "SELECT t.name, c.* FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
        with contextlib.closing(sqlite3.connect(path)) as database:
            return set(database.execute(query))

    file.create_if_missing(new := tmp_path / "new.twlib")
    assert columns(new) == columns(shutil.copy(FOLDER / f"library-{file.FORMAT_VERSION}.twlib", tmp_path)) != set()


def test_a_library_opens_whole(stored):
    path, meant = stored
    with warnings.catch_warnings(action="error"):
        library = tw.Library(path)
    assert_holds(library, meant)
    assert (len(library), len(library.spans)) == (len(meant["entries"]), len(meant["spans"]))
    assert library.binary_count == count(path, "binaries") > 0


@pytest.mark.filterwarnings("ignore::tilewright.TilewrightWarning")  # that binaries are missing
def test_merging_and_tuning_keep_all_of_it(stored, tmp_path):
    path, meant = stored
    trials = count(path, "trials")
    merged = tw.merge_libraries([path], tmp_path / "merged.twlib")
    tuned = tw.tune("8x8x8", path, gpu="rtx-4090")
    for library in (merged, tuned):
        assert_holds(library, meant)
        assert count(library.path, "trials") == trials > 0


@pytest.mark.emulated
def test_a_call_gets_the_stored_config(stored):
    path, meant = stored
    row = meant["entries"][0]
    rng = np.random.default_rng(0)
    x, w = (integers(rng, (rows, row["k"]), row["dtype"]) for rows in (row["m"], row["n"]))
    with tw.use(path) as library:
        plan = tw.plan(EmulatedArray(x), EmulatedArray(w.T))
    assert str(plan.config) == row["config"] and not library.misses
    assert_exact(plan(EmulatedArray(x), EmulatedArray(w.T)).numpy, x.astype("float64") @ w.T.astype("float64"))


@pytest.mark.parametrize("version", range(1, calibration.FORMAT + 1))
def test_a_calibration_opens_whole(version, tmp_path, monkeypatch):
    path = shutil.copy(FOLDER / f"calibration-{version}.json", tmp_path / "h100-sxm.native.json")
    monkeypatch.setenv("TILEWRIGHT_CALIBRATION", str(tmp_path))
    found = next(calibration.sources(hardware.named("h100-sxm"), "native"))
    assert found.path == path
    for family, constants in json.loads(path.read_bytes())["constants"].items():
        assert constants.items() <= found.constants[family]._asdict().items()
