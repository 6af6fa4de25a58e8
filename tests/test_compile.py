"""Real kernels through NVRTC. A spill or a serialised wgmma leaves results right but slow, so both fail here."""

import dataclasses
import json
import re
from importlib import resources

import pytest

import tilewright as tw
from tests.kinds import CONFIGS, NARROW_CONFIGS
from tilewright import hardware
from tilewright.kernels import Config, check, lower, repack
from tilewright.kernels.hopper import space
from tilewright.problem.gemm import LAYOUTS
from tilewright.problem.product import Product
from tilewright.runtime.nvrtc import Nvrtc

VARIANTS = [
    {},
    {"layout": "nn", "dtype": "fp16", "epilogue": "bias"},
    {"layout": "tn", "epilogue": "c+bias+gelu"},
    {"layout": "tt", "out_dtype": "fp32", "epilogue": "c"},
    {"alignment": (16, 16, 2), "epilogue": "c+silu"},
    {"out_dtype": "fp32"},
    {"alignment": (16, 16, 2), "epilogue": "bias"},
]
# Those with the least room in their registers.
TIGHTEST = [
    "hopper-256x192-wg2-stages3-cluster2x2",
    "hopper-128x192-wg2-stages5-pingpong-cluster2x2-swap",
    "hopper-256x160-wg2-stages4-cluster1x2-swap",
    "hopper-192x192-wg3-stages4-cluster2x2",
    "hopper-64x128-wg1-stages4-cluster2x1",
    "hopper-128x208-wg2-stages5-cluster1x2-split3-direct",
    "hopper-128x240-wg2-stages4-split8-direct",
    "hopper-64x256-wg1-stages5-cluster2x1-split4-swap-direct",
]


def complaints(kernel):
    log = Nvrtc().build(kernel, space.ARCH).log
    assert re.search(r"\d+ bytes spill stores", log), "ptxas no longer reports spills in these words"
    return re.findall(r"[1-9]\d* bytes spill \w+|C75\d\d.*|.*warning.*", log)


def gemm(config, **options):
    return lower(Product.of(tw.Problem(4096, 4096, 4096, **options)), Config.parse(config)).kernels[-1]


@pytest.mark.parametrize("config", CONFIGS + NARROW_CONFIGS)
def test_each_kind_of_kernel_compiles_cleanly(config):
    assert complaints(gemm(config)) == []


@pytest.mark.parametrize("options", VARIANTS, ids=str)
@pytest.mark.parametrize("config", TIGHTEST)
def test_the_largest_tiles_have_room_for_every_epilogue(config, options):
    assert complaints(gemm(config, **options)) == []


def test_the_other_kernels_compile_cleanly():
    kernels = [*map(repack.kernel, (2, 4, 8)), *check.kernels(tw.Problem(8, 8, 8, out_dtype="fp32"))]
    assert [complaints(kernel) for kernel in kernels] == [[]] * len(kernels)


def test_spills_and_serialised_wgmma_are_noticed():
    kernel = gemm("hopper-256x192-wg2-stages3")
    starved = kernel.files["gemm.cu"].replace("<CONSUMER_REGISTERS>", "<200>")
    found = " ".join(complaints(dataclasses.replace(kernel, files={**kernel.files, "gemm.cu": starved})))
    assert "spill" in found and "serialized" in found


def _core():
    listed = json.loads(resources.files("tilewright.model").joinpath("core.json").read_bytes())
    return [(layout, config) for layout in LAYOUTS for config in listed[layout]]


@pytest.mark.sweep
@pytest.mark.parametrize(("layout", "config"), _core())
def test_every_core_config_compiles_cleanly(layout, config):
    assert complaints(gemm(config, layout=layout)) == []


@pytest.mark.sweep
@pytest.mark.parametrize("start", range(40))
def test_the_whole_space_compiles_cleanly(start):
    """Every config once, with the variants dealt among them."""
    gpu, found = hardware.named("h100-sxm"), {}
    for index, config in list(enumerate(space.space("nt", gpu.shared_bytes)))[start::40]:
        options = VARIANTS[index % len(VARIANTS)]
        options = options if space.suits(config, options.get("layout", "nt"), gpu.shared_bytes) else {}
        found[f"{config} {options}"] = complaints(gemm(config, **options))
    assert not any(found.values()), "\n".join(f"{name}: {lines}" for name, lines in found.items() if lines)
