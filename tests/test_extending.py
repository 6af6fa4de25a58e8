"""Each addition that the architecture page describes works, with no edit but the one that it names."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT


@pytest.fixture
def package(tmp_path):
    """A copy to add to."""
    return shutil.copytree(ROOT / "src" / "tilewright", tmp_path / "tilewright")


def edit(path, old, new):
    text = path.read_text("utf-8")
    assert text.count(old) == 1
    path.write_text(text.replace(old, new), "utf-8")


def output(package, *arguments):
    command = [sys.executable, *arguments]
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(package.parent), str(ROOT)])}
    result = subprocess.run(command, cwd=package.parent, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def printed(package, code):
    return output(package, "-c", f"import tilewright as tw\n{code}").splitlines()


FAMILY = """
import dataclasses, re
from tilewright.kernels.simt.config import SimtConfig
from tilewright.kernels.simt.family import SIMT

@dataclasses.dataclass(frozen=True)
class ToyConfig(SimtConfig):
    PATTERN = re.compile(SimtConfig.PATTERN.pattern.replace("simt", "toy"))

    def _kernel_words(self):
        return {word.replace("simt", "toy"): present for word, present in super()._kernel_words().items()}

TOY = SIMT._replace(name="toy", config=ToyConfig)
"""
MODEL = """
from typing import NamedTuple
from tilewright.kernels.table import Table
from tilewright.kernels.toy.family import ToyConfig
from tilewright.model.terms import Pricing, Times

class Constants(NamedTuple):
    row_us: float = 0.125

def price(s, t, gpu, c, choose):
    return Times({"mainloop": s.m * c.row_us / t["rows"]}, {})

_TABLE = Table([ToyConfig(1, 1, 4), ToyConfig(4, 1, 4)])
tables = lambda problem, gpu, core: [_TABLE]
PRICINGS = {ToyConfig: Pricing("native", "toy", Constants, {}, price)}
"""


def test_a_family_joins_by_its_place_in_the_list(package):
    (package / "kernels" / "toy").mkdir()
    (package / "kernels" / "toy" / "family.py").write_text(FAMILY)
    (package / "model" / "families" / "toy.py").write_text(MODEL)
    joined = "from tilewright.kernels.toy.family import TOY\n_LISTED = (TOY, "
    edit(package / "kernels" / "families.py", "_LISTED = (", joined)
    code = """
from tilewright.kernels import Config, kernels_for
best = tw.suggest(problem := tw.Problem(8, 8, 8, dtype="fp16"), "t4")[0]
print(best.config, best.time_us, tw.estimate(problem, "toy-1x1x4", "t4").time_us)
print(*(kernel.name for kernel in kernels_for(problem, Config.parse(str(best.config)))))
"""
    assert printed(package, code) == ["toy-4x1x4 0.25 1.0", "tilewright_toy_4x1x4_fp16_fp16_scale"]


MISH = "x * tanh(log1p(exp(min(x, 20))))"
# z is exact, and it and aux go past where exp overflows in FP32. The slope is in closed form.
ARRAYS = """
import numpy as np
from tests.numerics import place
rng = np.random.default_rng(0)
a, b = (place(rng.integers(-2, 3, shape).astype("float16") / 2) for shape in ((24, 16), (16, 8)))
bias, aux = place(np.float32([-100, -3, -1, 0, 0.5, 1, 3, 100])), place(rng.normal(0, 2, (24, 8)).astype("float32"))
aux[0] = bias
z, u = a.astype(float) @ b.astype(float) + bias, aux.astype(float)
w = np.exp(u)
slope = w * (4 * (u + 1) + 4 * w**2 + w**3 + w * (4 * u + 6)) / (2 * w + w**2 + 2) ** 2
mish, dmish = z * np.tanh(np.logaddexp(0, z)), z * slope

def near(found, expected):
    print(bool((abs(found - expected) <= 2.0**-20 * (1 + abs(z))).all()))
"""


@pytest.fixture
def with_mish(package):
    edit(package / "problem" / "epilogue.py", "FORMULAS = {\n", f'FORMULAS = {{\n    "mish": "{MISH}",\n')
    return package


def test_an_activation_and_its_gradient_join_by_one_line(with_mish):
    code = """
terms = {"bias": bias, "out_dtype": "fp32"}
for name, more, expected in (("mish", terms, mish), ("dmish", terms | {"aux": aux}, dmish)):
    near(tw.matmul(a, b, activation=name, **more), expected)
    near(tw.plan(a, b, activation=name, **more)(a, b, bias=bias, aux=more.get("aux")), expected)
    near(tw.grouped_matmul(a, b[None], np.int32([24]), activation=name, **more), expected)
    near(tw.einsum("ik,kj->ij", a, b, activation=name, **more), expected)
"""
    assert printed(with_mish, ARRAYS + code) == ["True"] * 8


@pytest.mark.emulated
def test_kernels_have_an_added_activation(with_mish):
    code = """
from tests.emulator import EmulatedArray as On
terms = {"bias": On(bias), "out_dtype": "fp32", "config": "hopper-64x64-wg1-stages4"}
near(tw.matmul(On(a), On(b), activation="mish", **terms).numpy, mish)
near(tw.matmul(On(a), On(b), activation="dmish", aux=On(aux), **terms).numpy, dmish)
"""
    assert printed(with_mish, ARRAYS + code) == ["True"] * 2


def test_torch_differentiates_and_compiles_an_added_activation(with_mish):
    pytest.importorskip("torch")
    code = """
import torch, torch.distributed
from torch.nn.functional import mish
torch.manual_seed(0)
torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
leaves = x, w, aux = [torch.randn(4, 4, dtype=torch.float64, requires_grad=True) for _ in range(3)]

def block(product):
    return product(product(x, w, activation="mish"), w, activation="dmish", aux=aux)

def with_gradients(d):
    return d, *torch.autograd.grad(d.square().sum(), leaves)

expected = with_gradients(mish(x @ w) @ w * torch.autograd.grad(mish(aux).sum(), aux, create_graph=True)[0])
compiled = torch.compile(block, backend="aot_eager", fullgraph=True)
for d in (block(tw.matmul), compiled(tw.matmul), block(tw.dist.matmul_all_reduce)):
    print(all(torch.allclose(*pair, 1e-11, 1e-11) for pair in zip(with_gradients(d), expected)))
"""
    assert printed(with_mish, code) == ["True"] * 3


def test_commands_workloads_and_libraries_know_an_added_activation(with_mish):
    (with_mish.parent / "rows.csv").write_text("m,n,k,epilogue\n64,64,64,bias+mish\n")
    suggest = ("-m", "tilewright", "suggest", "64", "64", "64", "--gpu", "t4", "--json", "--epilogue")
    assert output(with_mish, *suggest, "bias+mish") == output(with_mish, *suggest, f"bias+{{{MISH}}}")
    output(with_mish, "-m", "tilewright", "tune", "rows.csv", "-o", "rows.twlib", "--gpu", "t4", "--top", "1")
    shown = output(with_mish, "-m", "tilewright", "library", "show", "rows.twlib", "--json")
    assert [entry["epilogue"] for entry in json.loads(shown)["entries"]] == [f"bias+{{{MISH}}}"]


def test_refusals_know_an_added_activation(with_mish):
    code = """
for call in (
    lambda: tw.matmul(a, b, activation="mosh"),
    lambda: tw.matmul(a, b, activation="dmish"),
    lambda: tw.matmul(a, b, activation="mish", aux=aux),
    lambda: tw.chain_matmul(a, b, b.T, activations=("mish", None)),
    lambda: tw.Chain(8, 8, 8, 8, epilogue="mish"),
    lambda: tw.Contraction("ik,kj->ij", dict.fromkeys("ijk", 8), epilogue="mish"),
    lambda: tw.suggest(tw.Problem(8, 8, 8, epilogue="mish"), "mi300x"),
):
    try:
        call()
    except tw.TilewrightError as error:
        print(error)
"""
    messages = [
        "Did you mean 'mish'? Choose from: mish, relu,",
        "activation is 'dmish', which reads aux",
        "use one of dmish, drelu,",
        "is 'mish', but a chain has only relu, gelu, gelu_tanh, silu: call tw.matmul twice",
        "a chain's may have only a bias, and one of relu,",
        "a contraction's has only c, bias, relu,",
        "CUDA",
    ]
    for message, found in zip(messages, printed(with_mish, ARRAYS + code), strict=True):
        assert message in found


GPU = """
[toy]
arch = "sm_80"
sms = 56
clock_mhz = 1440
tflops = { fp16 = 165, bf16 = 165, fp32 = 10 }
dram_gbs = 933
l2_mib = 24
shared_kib = 163
memory_gib = 24
network = "nvlink3"
"""


def test_a_gpu_joins_by_one_table(package):
    edit(package / "hardware" / "gpus.toml", "\n[t4]", f"{GPU}\n[t4]")
    code = """
from tilewright import hardware
from tilewright.hardware.network import memory_bytes
gpu = hardware.identified(hardware.Traits("sm_80", 56, 163 << 10, 930))
print(gpu.name, hardware.network_for(gpu).name, memory_bytes(gpu) >> 30)
print(round(tw.suggest(tw.Problem(4096, 4096, 4096), "toy")[0].roofline_us))
"""
    assert printed(package, code) == ["toy nvlink3 24", str(round(2 * 4096**3 / 165e6))]


READER = """
from tilewright.problem import Problem

def recognises(document):
    return document.head.startswith("cubes")

def read(document, reading):
    return [(Problem(*[int(side)] * 3), 1) for side in document.text.split()[1:]]
"""


def test_a_workload_format_joins_by_its_place_in_the_list(package):
    (package / "workloads" / "cubes.py").write_text(READER)
    joined = "from tilewright.workloads import cubes\nFORMATS = (Format(cubes.recognises, cubes.read),"
    edit(package / "workloads" / "formats.py", "FORMATS = (", joined)
    (package.parent / "sides").write_text("cubes 8 64 8")
    code = "print({problem.k: count for problem, count in tw.read_workload('sides').counts.items()})"
    assert printed(package, code) == ["{8: 2, 64: 1}"]
