"""Each route of a complex product, and the kernel that moves their data."""

import itertools
import re

import numpy as np
import pytest

import tilewright as tw
from tests.complex_numbers import assert_equal, gaussian_integers, put
from tests.simulated import GPU
from tests.test_stand import array, stand_for
from tilewright import model
from tilewright.kernels import Config, lower
from tilewright.kernels.complex import moves
from tilewright.kernels.kinds import route_for
from tilewright.problem.gemm import LAYOUTS
from tilewright.problem.product import Product
from tilewright.problem.view import Slot
from tilewright.runtime.nvrtc import Nvrtc

ROUTES = ("embedb", "embeda", "cross")
FP32 = "portable-32x64x8-warps1x4-stages5-fma32"


@pytest.mark.emulated
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("form", [{"dtype": "complex64"}, {"dtype": "fp32", "planar": True}], ids=str)
def test_each_route_is_right_for_each_layout_and_conjugation(route, form):
    for layout, conjugate in itertools.product(LAYOUTS, (None, "a", "b", "ab")):
        with stand_for(tw.Problem(6, 10, 12, layout=layout, conjugate=conjugate, epilogue="c+bias", **form)) as stand:
            assert stand.fault(Config.parse(f"{route}:{FP32}")) is None, stand.problem


@pytest.mark.parametrize("route", ROUTES)
def test_each_route_takes_broadcast_batches_and_an_empty_k(device, route):
    rng = np.random.default_rng(0)
    for k in (5, 0):
        a, b, c = (gaussian_integers(rng, shape) for shape in ((2, 1, 2, 3, k), (3, 1, k, 4), (3, 4)))
        x, y, z = (put(device, each, "complex64") for each in (a, b, c))
        assert_equal(device, tw.matmul(x, y, c=z, config=f"{route}:{FP32}"), a @ b + c)


@pytest.mark.parametrize("shape", [(1, 2500), (3, 2500), (2500, 3), (9, 300), (70, 130), (1100, 1)], ids=str)
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_moves_fit_their_tiles_to_any_shape_either_way_round(device, dtype, shape):
    rng = np.random.default_rng(0)
    a, b, c, bias = (gaussian_integers(rng, each, 99) for each in ((shape[0], 1), (1, shape[1]), shape, shape[1:]))
    x, y, w = (put(device, each, dtype) for each in (a, b, bias))
    for transposed in (False, True):
        z = put(device, c, dtype, transposed=transposed)
        assert_equal(device, tw.Planar.from_interleaved(z), c)
        assert_equal(device, tw.matmul(x, y, c=z, bias=w, beta=1j, out=z), a @ b + 1j * c + bias)


def test_the_usual_interleaved_product_copies_only_b_and_writes_d_itself():
    product = Product.of(tw.Problem(256, 64, 128, dtype="complex64", epilogue="c+bias")).with_real_numbers()
    move, real = route_for(product, "embedb").steps
    assert move.moved_bytes == 3 * 64 * 128 * 8
    assert (real.a.slot, real.c.slot, real.d.slot, real.m, real.n, real.k) == (Slot.A, Slot.C, Slot.D, 256, 128, 256)


@pytest.mark.parametrize(
    ("sizes", "layout", "route"),
    [
        ((8192, 8, 8192), "nt", "embedb"),
        ((8, 8192, 8192), "nt", "embeda"),
        ((8, 8192, 8192), "nn", "cross"),
        ((8192, 8, 8192), "tn", "cross"),
    ],
)
def test_the_model_never_copies_a_large_operand_for_a_small_one(sizes, layout, route):
    problem = tw.Problem(*sizes, dtype="complex128", layout=layout)
    configs = [f"{name}:portable-16x64x32-warps1x4-stages3-fp64" for name in ROUTES]
    best = Config.parse(model.suggest(problem, GPU, among=configs)[0].config)
    assert best.route == route and lower(Product.of(problem), best).scratch_bytes < 8192**2


@pytest.mark.emulated
def test_a_real_alpha_keeps_an_infinity_in_its_own_part():
    with stand_for(tw.Problem(4, 4, 4, dtype="fp32", planar=True, epilogue="c")) as stand:
        array(stand, stand.product.c)[...], stand.beta = np.inf, 2
        stand.runner(Config.parse(f"embedb:{FP32}"))(0)
        assert np.isinf(array(stand, stand.product.d)).all() and np.isfinite(array(stand, stand.product.imag.d)).all()


@pytest.mark.parametrize("arch", ["sm_75", "sm_90a"])
def test_no_move_spills(arch):
    for types in (("bf16", "bf16", False), ("fp32", "fp32", False), ("fp32", "fp16", True), ("fp64", "fp64", True)):
        kernel = moves.kernel(*types)
        assert set(re.findall(r"(\d+) bytes spill", Nvrtc().build(kernel, arch).log)) == {"0"}, kernel.name
