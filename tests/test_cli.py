"""The command line, as a user with no GPU sees it."""

import json
import os
import re
import subprocess
import sys
from typing import NamedTuple

import pytest

import tilewright as tw
from tests import simulated
from tests.conftest import ROOT
from tests.test_library import execute
from tilewright.cli import main
from tilewright.problem import Span
from tilewright.runtime import present
from tilewright.runtime.arrays import torch_version
from tilewright.runtime.cuda import driver
from tilewright.runtime.kernel import Kernel
from tilewright.runtime.nvrtc import Nvrtc
from tilewright.tuning import site

LLAMA = str(ROOT / "examples" / "llama-3-8b.json")


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    if "device" not in request.fixturenames:
        monkeypatch.setattr(present, "gpu_count", lambda: 0)

    def run(line, *more):
        with pytest.raises(SystemExit) as ended:
            main([*line.split(), *more])
        return Run(ended.value.code, *capsys.readouterr())

    return run


def test_tune_without_a_gpu_predicts_and_show_reads_it_back(cli):
    run = cli("tune --tokens 1 -o a.twlib 64x64x64", LLAMA)
    assert run.status == 0 and "h100-sxm is assumed" in run.err and "[6/6]" in run.err
    assert run.out.count("predicted") == 7 and "which cuBLAS calls TN" in run.out
    shown = cli("library show a.twlib --json").json
    assert shown["binaries"] > 0 and len(shown["entries"]) == 6
    (head,) = [entry for entry in shown["entries"] if entry["n"] == 128256]
    assert (head["m"], head["k"], head["gpu"], head["measured"]) == (1, 4096, "h100-sxm", False)
    assert head["time_us"] == tw.estimate(tw.Problem(1, 128256, 4096), head["config"], "h100-sxm").time_us
    assert head["config"] in cli("library show a.twlib").out
    assert len(cli("tune 64x64x64 -o a.twlib --json").json["entries"]) == 1


def test_spans_epilogues_and_merging(cli, monkeypatch):
    monkeypatch.setattr(site, "find_compiler", simulated.Compiler)
    spans = [Span(tw.Problem(40, 64, 64), "m", 9)]
    tw.tune(tw.Workload(spans=spans), "a.twlib", gpu="h100-sxm")
    assert cli("tune 8x8x8 -o b.twlib --gpu h200 --top all --budget 1m --epilogue bias --epilogue c").status == 0
    merged = cli("library merge a.twlib b.twlib -o c.twlib --json").json
    assert merged == cli("library show c.twlib --json").json
    assert [(e["gpu"], e["epilogues"]) for e in merged["entries"]] == [("h100-sxm", [])] * 4 + [("h200", ["bias", "c"])]
    assert [(span["axis"], span["least"], span["m"], span["measured"]) for span in merged["spans"]] == [
        ("m", 9, 40, False)
    ]
    assert all(text in cli("library show c.twlib").out for text in ("9:40x64x64 bf16 nt", "bias, c", "The spans share"))


def test_show_says_what_lacks_binaries_and_keeps_gpus_apart(cli, monkeypatch):
    monkeypatch.setattr(site, "find_compiler", lambda: None)
    cli("tune 9:40x64x64 -o a.twlib --gpu h100-sxm --epilogue bias")
    assert "4 entries and 1 spans lack some of their binaries" in cli("library show a.twlib --json").err
    monkeypatch.setattr(site, "find_compiler", simulated.Compiler)
    for gpu in ("h100-sxm", "h200"):
        cli(f"tune 9:40x64x64 -o a.twlib --gpu {gpu}")
    execute("a.twlib", "UPDATE entries SET measured = 1, cublas_us = time_us * gpu")
    run = cli("library show a.twlib")
    assert not run.err
    assert "on h100-sxm: geometric mean 1.000x" in run.out and "on h200: geometric mean 2.000x" in run.out
    execute("a.twlib", "UPDATE entries SET cublas_us = 3 * time_us, rival = 'torch._int_mm, padded' WHERE rowid = 1")
    out = " ".join(cli("library show a.twlib").out.split())
    assert "to torch._int_mm on h100-sxm: geometric mean 3.000x" in out and "3.00x torch._int_mm, padded" in out
    assert "to cuBLAS on h100-sxm: geometric mean 1.000x" in out


def test_tune_skips_what_no_kernel_serves_and_says_so(cli, tmp_path):
    (tmp_path / "shapes.csv").write_text("m,n,k,dtype\n8,8,8,int32\n8,8,8,fp16\n")
    run = cli("tune shapes.csv -o a.twlib --gpu h200 --json")
    assert [entry["dtype"] for entry in run.json["entries"]] == ["fp16"] and "skipping 8x8x8 int32" in run.err
    for err in (run.err, cli("suggest shapes.csv --gpu h200").err):
        assert "skipping 8x8x8 int32 nt: " in err


def assert_listed_keys(name, output):
    """That it has those in its row of the API page's table."""
    table = (ROOT / "docs" / "api.md").read_text("utf-8").partition("### JSON")[2]
    (row,) = (line for line in table.splitlines() if line.startswith(f"| {name} |"))
    keys = set(re.findall("`(.+?)`", row.split("|")[3].replace("COLUMNS", "` `".join(tw.Problem(1, 1, 1).to_dict()))))
    assert keys and keys <= set(output[0] if isinstance(output, list) else output), name


def test_json_has_the_listed_keys(cli):
    lines = ["tune 8x8x8 -o a.twlib", "library show a.twlib", "library merge a.twlib -o b.twlib"]
    for output in (cli(f"{line} --json").json for line in lines):
        assert_listed_keys("`tune`, `library show`, `library merge`", output)
        assert_listed_keys("Their `entries`", output["entries"])
    lines = ["problems 8x8x8", "kernel 8 8 8", "report a.twlib -o a.html", "gpus"]
    named = {line.split()[0]: line for line in lines} | {"suggest WORKLOAD": "suggest 8x8x8"}
    named |= {"suggest M N K": "suggest 8 8 8", "suggest M N K --ranks R": "suggest 512 512 512 --ranks 2"}
    for name, line in named.items():
        assert_listed_keys(f"`{name}`", cli(f"{line} --json").json)
    assert_listed_keys("`doctor`", json.loads(cli("doctor --json").out)["python"])
    timings = ROOT / "benchmarks" / "data" / "h100-sxm.native.wide.csv.gz"
    assert_listed_keys("`calibrate`", cli("calibrate --gpu h100-sxm -o fit --json --from", str(timings)).json)


def test_tune_and_bench_where_kernels_run(cli, device, monkeypatch):
    found = device.site
    monkeypatch.setattr(site.Site, "find", lambda gpu: found)
    monkeypatch.setattr("tilewright.cli.measuring.driver", lambda: None)
    assert "1 measured and 0 predicted" in cli("tune 24x64x72 -o a.twlib --top 2").out
    output = cli("bench 24x64x72 9x9x9 --library a.twlib --json").json
    tuned, untuned = output["results"]
    assert_listed_keys("`bench`", output)
    assert_listed_keys("Its `results`", tuned)
    assert (tuned["tuned"], untuned["tuned"]) == (True, False) and tuned["time_us"] > 0 and not untuned["failure"]
    assert tuned["config"] == str(tw.Library("a.twlib").entries[0].config)
    assert "1 of 1 results match FP64" in cli("bench 24x64x72").out


def test_problems(cli):
    rows = cli("problems 1x2x3 1x2x3 --dtype half --json").json
    assert [(r["m"], r["n"], r["k"], r["batch"], r["dtype"], r["layout"], r["count"]) for r in rows] == [
        (1, 2, 3, 1, "fp16", "nt", 2)
    ]
    assert cli("problems 1x2x3 --batch-invariant --json").json[0]["batch_invariant"] is True
    assert "128256" in cli("problems --tokens 8", LLAMA).out


def test_options_give_a_workload_formats_and_groups(cli):
    rows = cli("problems 1:2x64x64 --a-format VEC128_FP32 --b-format mxfp4 --groups 3 --precision fast --json").json
    kinds = {(r["dtype"], r["a_format"], r["b_dtype"], r["b_format"], r["out_dtype"], r["groups"]) for r in rows}
    assert kinds == {("e4m3", "fp8-1x128", "e2m1", "mxfp4", "bf16", 3)} and rows[0]["precision"] == "fast"
    assert "1:2x64x64 fp16 nt b_format=nvfp4" in cli("problems 1:2x64x64 --dtype fp16 --b-format nvfp4").out
    for options, message in (("--b-format fp5", "nvfp4"), ("--dtype int8 --a-format mxfp8", "holds e4m3 or e5m2")):
        run = cli(f"problems 1x64x64 {options}")
        assert run.status == 2 and message in run.err


def test_a_format_takes_the_place_of_a_type_that_it_cannot_hold(cli, tmp_path):
    (path := tmp_path / "a.csv").write_text("m,n,k,dtype,b_dtype\n1,8,8,e4m3,e5m2\n2,8,8,fp16,\n3,8,8,int8,\n")
    rows = cli("problems --a-format nvfp4 --b-format nvfp4 --json", str(path)).json
    assert {(r["dtype"], r["b_dtype"]) for r in rows} == {("e2m1", "e2m1")}
    assert [r["out_dtype"] for r in rows] == ["bf16", "fp16", "bf16"]


def test_suggest(cli):
    listed = cli("suggest 16 4096 4096 --gpu h200 --top 3 --json").json
    assert len(listed) == 3 and [x["time_us"] for x in listed] == sorted(x["time_us"] for x in listed)
    assert cli("suggest 16 4096 4096 --gpu h200 --json --config", listed[1]["config"]).json == [listed[1]]


def test_explain_gives_terms_the_roofline_hints_and_why_a_config_is_illegal(cli):
    assert "each resource alone allows DRAM" in cli("suggest 16 4096 4096 --explain").out
    line = "suggest 4096 50257 768 --explain --config hopper-128x256-wg2-stages4 --config hopper-128x256-wg2-stages9"
    out = cli(line).out
    assert all(x in out for x in ("calibrated", "roofline", "pad n from 50257", "stages9 cannot run", "fewer stages"))
    (listed,) = cli(f"{line} --json").json
    assert listed["hints"][0]["problem"]["n"] % 8 == 0 and listed["roofline_us"] < listed["time_us"]


def test_suggest_reads_cutlasss_list_and_keeps_its_m_and_n(cli, tmp_path):
    item = {"m": 64, "n": 8192, "k": 512, "layout": "tnn", "dtype_a": "f32", "dtype_b": "f32", "dtype_d": "f32"}
    (tmp_path / "list.json").write_text(json.dumps([item]))
    (answer,) = cli("suggest list.json --target cutlass --gpu h200 --precision tf32 --json").json
    assert (answer["problem"]["m"], answer["problem"]["n"]) == (64, 8192)
    assert not answer["configs"][0]["calibrated"] and answer["configs"][0]["fields"]["schedule"] != "multistage"
    assert "uncalibrated" in cli("suggest list.json --target cutlass --gpu h200").out


def test_gpus_lists_the_catalogue_or_a_users_file(cli, tmp_path):
    listed = {gpu["name"]: gpu for gpu in cli("gpus --json").json}
    assert listed["h200"]["calibrated"] == ["hopper", "triton"] and listed["mi300x"]["calibrated"] == []
    (tmp_path / "half.toml").write_text('like = "h200"\nsms = 66')
    assert "494.5" in cli("gpus half.toml").out and "on half" in cli("suggest 64 64 64 --gpu half.toml").out


def test_emitted_cuda_is_whole_and_matches_the_launch(cli):
    options = "100 200 301 --epilogue bias+relu --config hopper-64x64-wg1-stages4-cluster2x1"
    kernels, launch = cli(f"kernel {options} --json").json["kernels"], cli(f"kernel {options} --emit launch").json
    assert [step["kernel"] for step in launch["launches"]] == [kernels[i]["name"] for i in (0, 0, 1)]
    assert Nvrtc().compile(Kernel("gemm", {"gemm.cu": kernels[1]["cuda"]}, None, 0), "sm_90a").startswith(b"\x7fELF")
    gemm = launch["launches"][2]
    arguments = {argument["name"]: argument for argument in gemm["arguments"]}
    assert arguments["x.map"]["address"]["of"] == "scratch" and launch["scratch_bytes"] >= 2 * 300 * 301
    assert arguments["epilogue.expression.alpha.value"]["scalar"] == "alpha" and gemm["grid"] % gemm["cluster"] == 0


@pytest.mark.parametrize(
    ("emit", "word"), [("cuda", "struct Params"), ("ptx", "wgmma.mma_async"), ("sass", "HGMMA.64x64x16")]
)
def test_kernel_emits_each_stage(cli, emit, word):
    assert word in cli(f"kernel 64 64 64 --config hopper-64x64-wg1-stages4 --emit {emit}").out


def test_doctor(cli):
    found = cli("doctor --json").json
    assert found["NVRTC"]["found"].startswith("NVRTC 1") and "nvrtc" in found["NVRTC"]["where"]
    assert bool(found["GPU"]["found"]) == bool(driver.gpu_count())
    assert all(finding["found"] or finding["advice"] for finding in found.values())


def test_doctor_says_when_torch_is_too_old(cli, monkeypatch):
    assert cli("doctor --json").json["torch"]["advice"] is None
    monkeypatch.setattr(torch_version, "OLDEST", (99, 0))
    assert "needs 99.0 or later" in cli("doctor --json").json["torch"]["advice"]


def test_a_path_that_stdout_cannot_spell_is_escaped(tmp_path):
    command = [sys.executable, "-m", "tilewright", "tune", "8x8x8", "--gpu", "h200", "-o", "\u6a21.twlib"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True)
    assert done.returncode == 0 and b"\\u6a21.twlib has" in done.stdout


def test_with_no_nvidia_wheels_choices_are_still_stored(tmp_path):
    def run(*arguments):
        program = "import sys; sys.modules['cuda'] = None; from tilewright.cli import main; main()"
        command = [sys.executable, "-c", program, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    tuned = run("tune", "8x8x8", "-o", "a.twlib")
    assert tuned.returncode == 0 and "without their binaries" in tuned.stderr and "0 binaries" in tuned.stdout
    assert "NVRTC is not installed" in run("doctor").stdout
    refused = run("kernel", "8", "8", "8", "--gpu", "h200", "--emit", "ptx")
    assert refused.returncode == 2 and "pip install" in refused.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("suggest -1 2 3", "m is -1"),
        ("suggest 0 2 3", "at least 1"),
        ("suggest 1 2 3 --dtype fp17", "unknown type 'fp17'"),
        ("suggest 1 2 3 --layout xx", "unknown layout"),
        ("suggest 1 2 3 --gpu h100-smx", "Did you mean 'h100-sxm'"),
        ("suggest 1 2 3 --gpu v100 --dtype int8", "int8 needs the tensor cores of sm_75"),
        ("suggest 1 2 3 --gpu h200 --top 0", "top is 0"),
        ("suggest 1 2 3 --gpu h200 --target tritno", "Did you mean 'triton'"),
        ("suggest 1 2 --gpu h200", "three whole numbers"),
        ("suggest 1 2 3 --gpu t4 --target triton", "no instructions for products of bf16"),
        ("calibrate --target cutlass", "only native and triton"),
        ("calibrate --from notes.txt --gpu h200", "header"),
        ("suggest 1 2 3 --gpu h200 --config hopper-65x64-wg1-stages4", "multiple of 64"),
        ("kernel 0 2 3", "empty result"),
        ("kernel 0x2x3", "empty result"),
        ("kernel 1 2 three", "three whole numbers"),
        ("problems missing[red].csv", "missing[red].csv"),
        ("problems -1x2x3", "-1x2x3"),
        ("problems 1x2x3 --tokns 4", "no option --tokns"),
        ("library show notes.txt", "not a Tilewright library"),
        ("bench 8x8x8 --library missing.twlib", "there is no library"),
        ("tune 8x8x8 --gpu h200 -o notes.txt", "not a Tilewright library"),
        ("tune 8x8x8 --gpu h300 -o a.twlib", "unknown GPU"),
        ("tune 8x8x8 --gpu h200 -o a.twlib --budget soon", "such as 90s"),
        ("tune 8x8x8 --gpu h200 -o a.twlib --dtype int32", "operands are int32 and int32"),
        ("tune 8x8x8 --gpu h200 -o a.twlib --top most", "a whole number, or 'all'"),
        ("tune 8x8x8 --gpu h200 -o a.twlib --top 0", "top is 0"),
        ("tune 8x8x8 --gpu h200 -o a.twlib --epilogue bais", "Did you mean 'bias'"),
        ("library merge notes.txt -o a.twlib", "not a Tilewright library"),
        ("library merge missing.twlib -o notes.txt", "there is no library"),
        ("tune notes.txt -o a.twlib", "notes.txt"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(cli, tmp_path, line, message):
    (tmp_path / "notes.txt").write_text("precious")
    run = cli(line)
    assert (run.status, run.out) == (2, "")
    assert run.err.startswith("error: ") and run.err.count("\n") == 1 and message in run.err
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"notes.txt": "precious"}
