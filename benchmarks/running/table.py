"""The benchmarks, in the order in which they run. Those of the README come first."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.running import printed

ROOT = Path(__file__).resolve().parents[2]


def saved(output: Path, log: Path) -> dict:
    return json.loads(output.read_text())


class Benchmark(NamedTuple):
    """In `command`, {output} is a JSON file to write, and {library} holds the tuning that benchmarks share."""

    name: str
    command: str  # Python's arguments, from the repository's root
    seconds: int  # an estimate, for an H100 and 16 cores, with nothing compiled
    needs: tuple[str, ...] = ("gpu", "torch")  # the others are packages
    compiles: bool = False  # it takes --compile-only
    cold: bool = False  # it times compilation too, so it starts with an empty cache
    read: Callable[[Path, Path], dict] = saved  # given its output and its log

    @property
    def script(self) -> str:
        words = self.command.split()
        return next((word for word in words if word.endswith(".py")), None) or f"{words[1].replace('.', '/')}.py"


def _suites(*names: str, seconds: int) -> Benchmark:
    command = f"benchmarks/suites.py {{output}} {' '.join(names)} --seed {{seed}} --library {{library}}"
    return Benchmark(names[0], command, seconds, compiles=True)


def _model(name: str, command: str, seconds: int) -> Benchmark:
    return Benchmark(name, f"examples/{command}", seconds, ("gpu", "torch", "transformers"), read=printed.steps)


def _on_each_gpu(name: str, seconds: int) -> Benchmark:
    torchrun = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node gpu"
    return Benchmark(name, f"{torchrun} benchmarks/{name}.py {{output}}", seconds)


BENCHMARKS = [
    _suites("dense", "invariant", seconds=120),
    _suites("ragged", seconds=90),
    _suites("deepbench", seconds=180),
    _suites("random", seconds=70),
    _suites("cliffs", "thin", seconds=60),
    Benchmark("scaled", "benchmarks/scaled.py {output} --library {library}", 200, compiles=True),
    Benchmark("precisions", "benchmarks/precisions.py {output}", 100, ("gpu", "torch", "triton"), compiles=True),
    _model("gpt2", "gpt2_training.py --compile", 140),
    _model("llama", "llama_decode.py", 40),
    _model("llama_nvfp4", "llama_decode.py --weights nvfp4", 50),
    Benchmark("host_time", "benchmarks/host_time.py {output}", 25),
    Benchmark("quantize", "benchmarks/quantize.py {output}", 25),
    Benchmark("starts", "benchmarks/starts.py {output}", 10, ("gpu",)),
    Benchmark("token_range", "benchmarks/token_range.py {output} --seed {seed}", 110, ("gpu",), cold=True),
    Benchmark("tuning_time", "benchmarks/tuning_time.py {output}", 75, ("gpu",)),
    Benchmark("predicting_time", "benchmarks/tuning_time.py {output}", 15, ()),
    Benchmark("contractions", "benchmarks/contractions.py {output} --library {library}", 120, compiles=True),
    Benchmark("complex", "benchmarks/complex.py {output}", 60, compiles=True),
    Benchmark("planar", "benchmarks/planar.py {output}", 25, ("gpu",), compiles=True),
    Benchmark("chain", "benchmarks/chain.py {output} --library {library}", 50, compiles=True),
    Benchmark("epilogues", "benchmarks/epilogues.py {output} --library {library}", 90, compiles=True),
    Benchmark("permute", "-m benchmarks.permute {output}", 30),
    _on_each_gpu("summa", 20),
    _on_each_gpu("tensor_parallel", 25),
    Benchmark("triton_autotune", "examples/triton_autotune.py", 60, ("gpu", "torch", "triton"), read=printed.tunings),
    Benchmark(
        "efficiency", "benchmarks/efficiency.py {output} dense ragged --library {library}", 280, ("gpu",), compiles=True
    ),
    Benchmark("query_time", "benchmarks/query_time.py {output}", 5, ()),
    Benchmark("accuracy", "-m benchmarks.accuracy {output}", 200, ()),
]
