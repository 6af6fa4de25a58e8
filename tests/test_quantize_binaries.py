"""The quantising kernels' binaries: that they compile cleanly, and that a library holds those it needs."""

import pytest

import tilewright as tw
from tests.numerics import place
from tests.test_compile import complaints
from tests.test_library import predict
from tests.test_quantize import assert_same_bytes, quantized, varied
from tilewright.kernels.quantize import launch, source, stock
from tilewright.kernels.quantize.coding import Coding
from tilewright.ops.quantizing import calls, dispatch
from tilewright.problem.formats import FORMATS
from tilewright.problem.product import Product
from tilewright.problem.view import Slot, View


def forget():
    dispatch._calls.clear()
    calls._binary.cache_clear()


def test_a_library_quantises_the_operands_of_its_problems(device, tmp_path, monkeypatch):
    problem = tw.Problem(64, 64, 128, a_format="fp8-tensor", b_format="mxfp4")
    predict(library := tmp_path / "a.twlib", problem, compiler=device.site.compiler)
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path))
    forget()
    with tw.use(library, strict=True):
        for format, rows, dtype in (("fp8-tensor", 1, "bf16"), ("fp8-tensor", 300, "fp16"), ("mxfp4", 64, "fp32")):
            x = place(varied((rows, 128), dtype))
            assert_same_bytes(quantized(device, x, format), tw.quantize(x, format))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("k", [48, 200])
def test_the_stock_of_a_problem_serves_any_rows(format, k):
    stocked = set(stock.quantizers(tw.Problem(1, 1, k, b_format=format)))
    for rows in (1, 2, 7, 4096):
        product = Product.of(tw.Problem(rows, 1, k, a_format=format, batch=3))
        steps = launch.encode(Coding(View.packed(Slot.D, "bf16", (3, rows, k)), product.a, product.a_scaling))
        assert set() < {each.kernel for each in steps.launches} <= stocked


def test_strict_mode_takes_kernels_from_the_cache_and_compiles_none(device, tmp_path, monkeypatch):
    library, x = tmp_path / "a.twlib", place(varied((300, 128)))
    predict(library, tw.Problem(64, 64, 64), compiler=device.site.compiler)
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path))
    forget()
    with tw.use(library, strict=True):
        with pytest.raises(tw.LibraryError, match="strict=True forbids"):
            tw.quantize(device.put(x), "nvfp4")
        with tw.use(None):
            tw.quantize(device.put(x[:1]), "nvfp4")
        forget()
        assert_same_bytes(quantized(device, x, "nvfp4"), tw.quantize(x, "nvfp4"))


def kernels(value, neat):
    yield from (source.measure(value, finite, neat) for finite in (False, True))
    for found in FORMATS.values():
        for element in found.dtypes:
            yield source.decode(value, element, found.scale_dtype, neat)
            measured = "whole" if found.block_rows is None else found.scale_dtype
            if found.name.endswith(("row", "128x128")):
                yield source.teams(value, element, found.block_k is not None, neat)
                measured = "given"
            yield source.blocks(value, element, measured, source.lanes(found, measured), neat)


def test_the_fullest_kernels_compile_cleanly():
    fullest = [source.teams("fp16", "int8", False, False), source.blocks("bf16", "e2m1", "e4m3", 1, False)]
    assert [complaints(kernel) for kernel in (*fullest, source.retile())] == [[]] * 3


@pytest.mark.sweep
@pytest.mark.parametrize("neat", [False, True])
@pytest.mark.parametrize("value", ["fp16", "bf16", "fp32"])
def test_every_kernel_compiles_cleanly(value, neat):
    assert {kernel.name: found for kernel in set(kernels(value, neat)) if (found := complaints(kernel))} == {}
