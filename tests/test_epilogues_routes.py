"""The finishing and summing kernels, whatever a family may fuse."""

import numpy as np
import pytest

import tilewright as tw
from tests import scaled
from tests.further import EXPRESSIONS, WHOLE, finished
from tests.numerics import assert_close, assert_exact, full, integers, place
from tests.test_compile import complaints
from tests.test_epilogues import NAN, assert_near, run
from tilewright import hardware, model
from tilewright.kernels import kinds
from tilewright.kernels.finishing import finish, sums
from tilewright.kernels.route import RoutedConfig
from tilewright.problem.formats import FORMATS
from tilewright.problem.product import Product


def unfused(backend, *sizes, **kind):
    part = kinds.route_for(Product.of(tw.Problem(*sizes, **kind)), "unfused").products[0].problem()
    return RoutedConfig.of("unfused", [model.untuned(part, backend.gpu).config])


@pytest.mark.parametrize("activation", ["swiglu", "swiglu_interleaved", "dgelu", WHOLE], ids=str)
@pytest.mark.parametrize(("m", "n"), [(1, 2), (37, 80), (1100, 14)])
def test_the_unfused_route(device, rng, activation, m, n):
    a, b = integers(rng, (m, 16), "bf16", 1), integers(rng, (n, 16), "bf16", 1)
    aux = None if "swiglu" in str(activation) else place(integers(rng, (m, n), "bf16"))
    z = a.astype(float) @ b.astype(float).T
    d = finished(z, activation, aux)
    outputs = {
        "aux_out": full(z.shape, NAN),
        "out": full(d.shape, NAN),
        "bias_grad_out": full(d.shape[1:], NAN, "fp32"),
    }
    config = unfused(device, 37, 80, 16, epilogue="swiglu")
    run(device, place(a), place(b).T, activation=activation, aux=aux, config=config, outputs=outputs)
    assert_exact(outputs["aux_out"], z)
    assert_near(outputs["out"], d, z)
    assert_close(outputs["bias_grad_out"], d.sum(0), 2.0**-20 * (abs(d).sum(0) + 1))


def test_other_gpus_have_the_routes(other_gpu, rng):
    a, b = integers(rng, (20, 32), "fp16", 1), integers(rng, (48, 32), "fp16", 1)
    z, total = a.astype(float) @ b.astype(float).T, full((48,), NAN, "fp32")
    terms = {
        "activation": "swiglu",
        "bias_grad_of": "b",
        "config": unfused(other_gpu, 20, 48, 32, dtype="fp16", epilogue="swiglu"),
    }
    assert_near(
        run(other_gpu, place(a), place(b).T, **terms, outputs={"bias_grad_out": total}), finished(z, "swiglu"), z
    )
    assert_exact(total, b.astype(float).sum(1))


@pytest.mark.parametrize("dtype", ["fp16", "fp32", "fp64", "e4m3", "int8"])
@pytest.mark.parametrize("placing", [{}, {"transposed": True}, {"offset": 1}, {"transposed": True, "pad": 1}], ids=str)
def test_long_sums_are_cut_into_parts(device, rng, dtype, placing):
    a, total = integers(rng, (24, 8400), dtype), full((24,), NAN, "fp64" if dtype == "fp64" else "fp32")
    terms = {"bias_grad_of": "a", "out_dtype": total.dtype}
    run(device, place(a, **placing), full((8400, 0), 0, dtype), **terms, outputs={"bias_grad_out": total})
    assert_exact(total, a.astype(float).sum(1))


@pytest.mark.parametrize(
    ("kind", "how"),
    [
        ("nvfp4", {"tiled": True, "global_scale": "each"}),
        ("mxfp4", {"transposed": True}),
        ("mxfp8", {"transposed": True}),
        ("fp8-1x128", {}),
        ("fp8-128x128", {"transposed": True}),
    ],
    ids=str,
)
def test_sums_of_scales_in_any_layout(device, rng, kind, how):
    w, total = scaled.operand(rng, (2, 136, 1184), kind, **how), full((2, 136), NAN, "fp32")
    run(device, full((0, 1184), 0), w.as_b(device), bias_grad_of="b", outputs={"bias_grad_out": total})
    assert_exact(total, w.values.sum(-1))


def test_more_leading_axes_than_a_launch_walks(device, rng):
    a, b = (integers(rng, shape, "bf16", 1) for shape in ((2, 3, 2, 5, 8), (3, 1, 8, 6)))
    z, total = a.astype(float) @ b.astype(float), full((2, 3, 2, 5), NAN, "fp32")
    terms = {"activation": "swiglu", "bias_grad_of": "a"}
    d = run(
        device,
        place(a)[::-1] if device.negative_strides else place(a[::-1]),
        place(b),
        **terms,
        outputs={"bias_grad_out": total},
    )
    assert_near(d, finished(z[::-1], "swiglu"), z)
    assert_exact(total, a[::-1].astype(float).sum(-1))


def test_offsets_that_go_backwards_or_outside_mean_what_they_do_to_the_product(device):
    offsets, total = place(np.array([6, 2, -5, 9, 7], "int64")), full((5, 8), NAN, "fp32")
    terms = {"function": tw.grouped_matmul, "activation": tw.Elementwise("x + 1")}
    d = run(device, full((12, 8), 1), full((5, 8, 8), 1), offsets, **terms, outputs={"bias_grad_out": total})
    assert d[:, 0].tolist() == [9] * 9 + [0] * 3
    assert total[:, 0].tolist() == [54, 0, 0, 27, 0]


@pytest.mark.parametrize("gpu", ["h100-sxm", "t4", "b200"])
def test_the_kernels_compile_cleanly(gpu):
    kernels = [finish.kernel("fp32", None), sums.kernel("bf16", "fp32", None)]
    if gpu == "h100-sxm":
        kernels += [finish.kernel("fp64", None), finish.kernel("fp32", tw.Elementwise(EXPRESSIONS[1]))]
        kernels += [sums.kernel("fp64", "fp64", None), sums.kernel("e2m1x2", "fp32", FORMATS["nvfp4"])]
        kernels += [sums.kernel("e4m3", "fp32", FORMATS["fp8-128x128"])]
    assert [complaints(kernel, hardware.named(gpu).arch) for kernel in kernels] == [[]] * len(kernels)
