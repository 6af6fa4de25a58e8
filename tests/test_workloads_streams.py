"""What holds for every format: encodings, gzip, pipes, limits, bounded memory, and a clear end to any input."""

import gzip
import json
import os
import re
import threading
import tracemalloc
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.workload_files import READINGS, read, text_of
from tilewright import Problem, WorkloadError
from tilewright.cli import main
from tilewright.workloads import limits, read_workload, stream
from tilewright.workloads.logs import scanner

SAVINGS = {
    "plain": str.encode,
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip in parts": lambda text: gzip.compress(text[:50].encode()) + gzip.compress(text[50:].encode()),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "BOM, no last newline": lambda text: text.rstrip().encode("utf-8-sig"),
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("name", READINGS)
def test_every_format_is_recognised_by_content(tmp_path, name, saving):
    assert read(tmp_path, SAVINGS[saving](text_of(name)))[0] == READINGS[name]


@pytest.fixture
def piped(tmp_path):
    def piped(data):
        os.mkfifo(path := tmp_path / "pipe")
        threading.Thread(target=path.write_bytes, args=[data], daemon=True).start()
        return path

    return piped


@pytest.mark.parametrize("name", READINGS)
def test_a_pipe(piped, name):
    with warnings.catch_warnings(action="ignore"):
        assert read_workload(piped(gzip.compress(text_of(name).encode()))) == READINGS[name]


def test_suggest_keeps_cutlasss_m_and_n_from_a_pipe(piped, capsys):
    with pytest.raises(SystemExit):
        path = piped(text_of("cutlass_profiler.csv").encode())
        main(["suggest", str(path), "--target", "cutlass", "--gpu", "h200", "--top", "1", "--json"])
    problem = json.loads(capsys.readouterr().out)[0]["problem"]
    assert (problem["m"], problem["n"]) == (1472, 56)


@pytest.mark.parametrize(
    ("limit", "value", "content", "message"),
    [
        ("MAX_BYTES", 1 << 10, gzip.compress(b"text\n" * 1000), "a file may have at most"),
        ("MAX_WHOLE", 1 << 20, b"[" + b'{"m": 1, "n": 1, "k": 1},' * 50_000, "at most 1 MiB"),
        ("MAX_LINE", 1 << 20, b"one\n" + b"x" * (2 << 20), "line 2: a line .* at most 1 MiB"),
        ("RATIO_FROM", 1 << 20, gzip.compress(b"x\n" * (8 << 20)), "over 500 times its size"),
        ("MAX_PROBLEMS", 2, b"m,n,k\n1,1,1\n1,1,2\n1,1,3\n", "at most 2 distinct problems"),
        ("MAX_PROBLEMS", 2, text_of("tunableop.csv"), "at most 2 distinct problems"),
        ("MAX_RECORD", 100, text_of("hipblaslt.yaml"), "it is longer than"),
    ],
    ids=lambda value: "" if len(str(value)) > 20 else str(value),
)
def test_limits(tmp_path, monkeypatch, limit, value, content, message):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(WorkloadError, match=message):
        read(tmp_path, content)


def test_a_log_of_one_line_repeated_is_no_gzip_bomb(tmp_path):
    workload, _ = read(tmp_path, gzip.compress(b"GemmTunableOp_BFloat16_TN,tn_2_1_3\n" * 300_000))
    assert workload.counts == {Problem(1, 2, 3): 300_000}


def test_gzip_that_is_cut_short(tmp_path):
    with pytest.raises(WorkloadError, match="damaged or cut short"):
        read(tmp_path, gzip.compress(text_of("cublas.log").encode())[:-20])


@pytest.mark.parametrize(
    ("start", "record", "end"),
    [
        ("", "output of step {0}, {1}\nhipblaslt-bench -m 1 -n 2 -k 3 --solution_index {0} --note {1}\n", ""),
        ('{"traceEvents": [', '{{"name": "{0} {1}"}},', text_of("trace.json").partition("[")[2]),
        ("m,n,k,notes\n", "1,2,3,{0} {1}\n", ""),
    ],
    ids=["log", "trace", "table"],
)
def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch, start, record, end):
    monkeypatch.setattr(stream, "CHUNK", 1 << 14)
    monkeypatch.setattr(scanner, "MAX_CACHED", 1 << 16)
    path = tmp_path / "long"
    path.write_text(start + "".join(record.format(index, "x" * 4000) for index in range(1000)) + end)
    tracemalloc.start()
    try:
        with warnings.catch_warnings(action="ignore"):
            read_workload(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 4


ODD = [
    "",
    "0",
    "-1",
    "1.5",
    "9" * 30,
    "9" * 5000,
    "0x" + "f" * 5000,
    "null",
    "true",
    "[]",
    "{}",
    "[[1]]",
    "\n",
    "*a",
    "T",
]


@st.composite
def damaged(draw, name):
    """A sample with a few of its words or marks replaced: by odd values, by its own words, or by any text."""
    parts = re.findall(r"[^\W_]+|.", text_of(name), re.DOTALL)
    words = [index for index, part in enumerate(parts) if part.isalnum()]
    for _ in range(draw(st.integers(1, 3))):
        index = draw(st.sampled_from(words) | st.integers(0, len(parts) - 1))
        parts[index] = draw(st.sampled_from(ODD) | st.sampled_from(parts) | st.text(max_size=3))
    return "".join(parts[: draw(st.none() | st.none() | st.integers(0, len(parts)))])


@pytest.mark.parametrize("name", READINGS)
@settings(max_examples=100, database=None)
@given(st.data())
def test_any_damage_gives_problems_or_a_refusal_that_names_the_file(tmp_path_factory, name, data):
    folder = tmp_path_factory.getbasetemp()
    try:
        workload, _ = read(folder, data.draw(damaged(name)))
    except WorkloadError as error:
        assert str(error).startswith(str(folder / "input0"))
    else:
        assert workload and not any(problem.empty for problem in workload)
