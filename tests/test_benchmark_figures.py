"""The docs' figures, from the stored results and from made-up ones."""

import shutil
from xml.etree import ElementTree

import pytest

from benchmarks import figures
from benchmarks.figures import chart, suites
from benchmarks.figures.regions import REGIONS
from benchmarks.running import store
from benchmarks.running.table import BENCHMARKS
from tests.conftest import ROOT

STAMP = {"gpu": "h200", "product": "NVIDIA H200", "driver": "CUDA 13.1", "compiler": "NVRTC 13.2", "seed": "abc"}
STAMP |= {"torch": "2.12.0+cu130", "transformers": "5.0", "triton": "3.7.1"}
AGAIN = "run python -m benchmarks --render-only"


def shape(problem, speed):
    pairs = {mode: [10, 10 * speed] for mode in ("tuned", "tuned, serial", "rival")}
    pairs |= {mode: [20, 10 * speed] for mode in ("untuned", "untuned, serial")}
    configs = {"tuned": "hopper-64x64-wg1-stages6-gatherAB-stream30"}
    return {"problem": problem, "configs": configs, "pairs": pairs, "aligned": speed > 1, "repacks": False}


def race(speed, rival="cuBLAS", target=1.5, **more):
    us = {"tuned": 10, "untuned": 20}
    row = {"case": "4096x4096x4096", "us": us, "rival": rival, "rival_us": 10 * speed, "failures": []}
    return row | {"goal": [rival, target]} | more


def searched(best_us, first_us, best_of_8_us):
    times = {"best_us": best_us, "first_us": first_us, "best_of_8_us": best_of_8_us}
    return {"case": "8x8x8", "raced": 300, "failures": []} | times


def predictions():
    score = {"first_choice": 0.9, "worst_first_choice": 0.5, "best_of_8": 0.99, "median_error": 0.05}
    quick = {"configs": 3158, "median_us": 100.2, "high_us": 200, "most_us": 1000}
    queries = {"aligned": quick, "unaligned": {"configs": 4112, "median_us": 300, "high_us": 400, "most_us": 2e5}}
    ways = {"tilewright": {"seconds": 1, "us": 30}, "exhaustive": {"seconds": 2, "us": 40}}
    return {
        "efficiency": {"scores": {"dense": score}, "dense": [searched(10, 20, 10), searched(100, 800, 110)]},
        "accuracy": {"h100-sxm.triton.exhaustive": score | {"problems": 7, "most_configs": 12}},
        "query_time": {"processor": "Z80", "first_us": 5e5, "targets": {"native": queries, "triton": queries}},
        "triton_autotune": {"configs": 6, "problems": {"8x16x32 bf16 nt": ways}},
    }


@pytest.fixture
def results():
    shapes = [shape("8x16x32 bf16 nt", 4.5), shape("3x1x3 fp32 nn batch=4000", 0.5)]
    by_name = {"tuned": 1e-7, "cuBLAS fp32": 4e-7, "cuBLAS tf32": 3e-4}
    errors = {key: {who: {"norm": e, "largest": e} for who, e in by_name.items()} for key in ("normal", "one sign")}
    slow, fast = {"ms": 30, "distance": 0.01}, {"ms": 20, "distance": None}
    steps = dict.fromkeys(("torch", "eager torch", "torch, compiled"), slow)
    steps |= dict.fromkeys(("Tilewright", "Tilewright, compiled", "Tilewright, nvfp4"), fast)
    kinds, tuning = "portable tf32 fp32 fp64 bf16x6 bf16x3 triton", {"seconds": 9, "mib": 100, "cores": 2}
    data = {name: {name: shapes} for name in suites.BENCHMARKS} | {
        "dense": {"dense": shapes, "invariant": shapes},
        "cliffs": {"cliffs": shapes, "thin": shapes},
        "scaled": {"fp8, m <= 128": [race(1), race(4)], "fp8, per row": [race(1.25)], "nvfp4 weights": [race(3)]},
        "precisions": {kind: [race(2, errors=errors)] for kind in kinds.split()},
        **{
            key: {"batches": dict.fromkeys(("", "1", "16"), steps), "apart": 0}
            for key in ("gpt2", "llama", "llama_nvfp4")
        },
        "host_time": {"plan": {"ours": 12, "torch": 16}},
        "quantize": {"copy": {"gbs": 3000}, "nvfp4": {"gbs": 1500, "dequantize_gbs": 2500}},
        "starts": {"8x8x8 bf16 nt": {"grid": "1 block", "us": {"none": 1, "late": 2, "early": 3}, "chosen": "late"}},
        "token_range": {"tokens": "1:9", "seconds": 5, "kernels": 3, "problems": 36},
        "tuning_time": dict.fromkeys(("dense", "ragged"), tuning | {"candidates": 24}),
        "predicting_time": dict.fromkeys(("dense", "ragged"), tuning | {"candidates": 0}),
        "contractions": {"tccg.csv": [race(2, "torch.einsum", peak_bytes={"tuned": n, "torch": 2}) for n in (1, 2, 3)]},
        "complex": {"complex64": [race(2), race(2, us={"untuned": 20})]},
        "planar": {"complex64": [race(1, us={"route": 9, "a": 8, "b": 7}, predicted_us={"route": 6, "a": 5, "b": 4})]},
        "chain": {"8 x 8 x 8 x 8": [race(2, target=None, us={"tuned": 10, "unfused": 40})]},
        "epilogues": {"swiglu": [race(1.2)]},
        "permute": {"int8": [{"gbs": {"ours": 1000, "copy": 2000, "torch": 500}}], "fp32": [{"gbs": {}}]},
        "summa": {"8 x 8 x 8": {"grid": [1, 1], "us": {"summa": 110, "alone": 100}}},
        "tensor_parallel": {"matmul_all_reduce 8x8x8": {"ranks": 2, "us": {"model's": 30, "tw.matmul alone": 20}}},
    }
    data |= predictions()
    data["token_range"]["losses"] = {"a": {"range": 0.01, "model": 0}, "b": {"range": 0.03, "model": 0.1}}
    stamps = dict.fromkeys(data, STAMP) | {"predicting_time": {}}
    return {name: {"stamp": stamps[name], "data": each} for name, each in data.items()}


def marked(**regions):
    return "".join(f"<!-- figures: {name} -->\n{text}<!-- end -->\nProse.\n" for name, text in regions.items())


def test_the_docs_are_those_of_the_stored_results():
    results, names = store.load(ROOT / "benchmarks" / "results"), set()
    for page in figures.PAGES:
        text = (ROOT / page).read_text(encoding="utf-8")
        assert figures.rewritten(text, results) == (text, {}), AGAIN
        names |= {match["name"] for match in figures.MARKED.finditer(text)}
    assert names == {*REGIONS, figures.HARDWARE}
    assert {need for region in REGIONS.values() for need in region.needs} == {each.name for each in BENCHMARKS}
    if results.keys() >= set(suites.BENCHMARKS):
        assert chart.is_current(ROOT / chart.PATH, {name: results[name] for name in suites.BENCHMARKS}), AGAIN
    else:
        assert not (ROOT / chart.PATH).exists()


EXPECTED = {
    "headline": ("On an H200,", "| 2 ragged shapes | 1.50x | 0.50x | 0.75x |", "6 win by more than 2% and 6 lose"),
    "headline_chart": ("](docs/speed.svg)",),
    "headline_models": ("GPT-2 small is 1.50x as fast",),
    "headline_types": ("are 1.25x to 2.00x as fast", "rows 3.00x"),
    "chart": ("](speed.svg)",),
    "models": ("| The same, 16 sequences | 30.00 | 20.00 | 1.50x | 1.00% |",),
    "suites": ("| thin | 2 | 1.500x, 0.50x | 1.500x, 0.50x | 0.750x, 0.25x | 0.750x, 0.25x | 2.500x |", "--seed abc"),
    "rivals": ("cliffs average 4.50x", "| 8 x 16 x 32 | 10.0 | 45.0 | 45.0 | A and B gathered, stream-K |"),
    "losses": ("| 4,000 of 3 x 1 x 3, fp32 `nn` | thin | 0.50x |", "6 of all 12 fall", "at 0.25x"),
    "invariance": ("| Untuned | 0.750x | 0.25x | 0.25x |",),
    "scaled": ("m ≤ 128 | cuBLAS | 1.50x, met | 2.00x, 1.00x | 1.00x, 0.50x |", "| 1.50x, missed | 1.25x |"),
    "precisions": ('| `precision="tf32"` | cuBLAS in TF32 | 1.50x, met | 2.00x | 1.00x |',),
    "errors": ("| cuBLAS in TF32 | 3.0e-4 |", "errs at most 0.25 times"),
    "token_range": ("take 2.0% longer", "loses 5.0% and 10.0%"),
    "quantize": ("| A device copy | 3,000 | |", "| nvfp4 | 1,500 | 2,500 |"),
    "starts": ("| 8 x 8 x 8 | 1 block | 1.0 | **2.0** | 3.0 |",),
    "host_time": ("| A plan's call | 12.0 | 16.0 | 0.75 |",),
    "tuning_time": ("| H200 and 2 cores, measuring 24 candidates each | 9 s |", "| No GPU and 2 cores, predicting |"),
    "contractions": ("## Contractions", "was measured, 1 need more"),
    "complex": ("| 1.50x, only 1 of 2 | 2.00x (only 1 of 2) | 1.00x, 1.00x |",),
    "planar": ("| complex64 | 4096 | 7.0 | 4.0 | 9.0 | 6.0 |",),
    "chain": ("| cuBLAS | | 2.00x | not measured | 0.50x |",),
    "epilogues": ("| `swiglu` | cuBLAS | 1.50x, missed | 1.20x | 0.60x |",),
    "permute": ("| int8 | 1 | 1,000 | 0.50x | 2.00x |", "| fp32 | 1 | wrong |"),
    "summa": ("| 1x1 | 110 | +10.0% |",),
    "tensor_parallel": ("| `matmul_all_reduce` | 8 x 8 x 8 | 2 | 30 | 20 | |",),
    "efficiency": (
        "H200, with 300",
        "| dense | 0.900 | 0.50 | 0.990 | 5.0% |",
        "25% of the first choice's loss, and 0%",
    ),
    "accuracy": ("| Triton on the H100, all of 12 configs | 7 | 0.900 | 0.50 | 0.990 | 5.0% |",),
    "query_time": ("(Z80)", "4,100 configs | 300 | 400 |", "| `triton` | 100 | 200 |", "0.5 s, and", "after it 0.2 s"),
    "triton_autotune": ("H200 with Triton 3.7:", "Timing all 6, s", "| 8 x 16 x 32 | 1.0 | 2.0 | 30.0 | 40.0 |"),
}


@pytest.mark.parametrize("name", REGIONS)
def test_a_region_is_written_only_once_it_has_all_its_results(name, results):
    page = marked(**{name: "\nOld.\n\n"})
    text, refused = figures.rewritten(page, results)
    assert not refused and "Old." not in text and text.endswith("\n\n<!-- end -->\nProse.\n")
    assert [each for each in EXPECTED[name] if each not in text.replace("\n", " ")] == []
    assert figures.rewritten(text, results) == (text, {})
    del results[REGIONS[name].needs[-1]]
    assert figures.rewritten(page, results) == (page, {})


def test_the_hardware_of_older_figures_stays_until_they_go(results):
    page = marked(hardware="Measured on a V100.\n", starts="Old.\n", host_time="Old.\n", summa="")
    where = "on an NVIDIA H200 with CUDA 13.1, NVRTC 13.2 and torch 2.12.0."
    some = {"starts": results["starts"]}
    page, _ = figures.rewritten(page, some)
    assert f"Measured on a V100.\n\nThe figures of `starts` were measured {where}\n" in page
    assert figures.rewritten(page, some)[0] == page
    page, _ = figures.rewritten(page, some | {"host_time": results["host_time"]})
    assert f"-->\n\nMeasured {where}\n\n<!--" in page and "V100" not in page


def test_a_region_that_would_mislead_is_left_and_named(results):
    results["ragged"]["stamp"] = STAMP | {"gpu": "h100-sxm"}
    results["scaled"]["data"]["fp8, per row"].append(race(1, us={}))
    results["efficiency"]["data"]["dense"][0]["failures"] = ["wrong"]
    page = marked(headline="Old.\n", headline_types="Old.\n", efficiency="Old.\n")
    text, refused = figures.rewritten(page, results)
    assert text == page and "h100-sxm and h200" in refused["headline"] and "not measured" in refused["headline_types"]
    assert refused["efficiency"] == "a kernel was wrong on 8x8x8"


@pytest.mark.parametrize("page", [marked(nonesuch=""), "<!-- figures: starts -->\n" + marked(summa="")])
def test_broken_markers_are_refused(page, results):
    with pytest.raises(SystemExit, match="Each region needs"):
        figures.rewritten(page, results)


def test_rendering_draws_the_chart_and_rewrites_the_pages(results, tmp_path):
    pytest.importorskip("matplotlib")
    (tmp_path / "docs").mkdir()
    for page in figures.PAGES:
        shutil.copy(ROOT / page, tmp_path / page)
    for name, result in results.items():
        store.save(tmp_path / "benchmarks" / "results", name, result["stamp"], 1, result["data"])
    assert figures.render(tmp_path) == {}
    assert all("H200" in (tmp_path / page).read_text(encoding="utf-8") for page in figures.PAGES)
    groups = ElementTree.parse(tmp_path / chart.PATH).iterfind(".//{*}g[@id]")
    assert sum(group.get("id").startswith("axes_") for group in groups) == len(suites.SUITES)

    stored = {name: results[name] for name in suites.BENCHMARKS}
    assert chart.is_current(tmp_path / chart.PATH, stored)
    stored["ragged"]["data"]["ragged"] = [shape("8x8x8 bf16 nt", 2)]
    assert not chart.is_current(tmp_path / chart.PATH, stored)
