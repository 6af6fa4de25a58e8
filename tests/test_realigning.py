"""The permuting kernels for rows that start anywhere, bit for bit, with the bytes around the destination's elements."""

import random
import re

import numpy as np
import pytest

import tilewright as tw
from tests.backends import whole
from tests.numerics import integers, place
from tests.test_permute import check, laid, pair, with_stride
from tilewright.kernels.permute import permute, realigning
from tilewright.kernels.permute.realigning import ELEMENTS, shift_kernel, skew_kernel
from tilewright.problem.view import Slot
from tilewright.runtime.nvrtc import Nvrtc


@pytest.fixture
def however_small(monkeypatch):
    for name in ("_LEAST_BYTES", "_LEAST_ROW_BYTES"):
        monkeypatch.setattr(realigning, name, 0)
    for name in ("_LEAST_ROWS", "_LEAST_FILL"):
        monkeypatch.setattr(realigning, name, dict.fromkeys(getattr(realigning, name), 0))


def from_its_first_unit(view):
    """The bytes that these kernels may read of a contiguous array. The emulator allows them while it holds this."""
    memory, start = whole(view)
    return memory[start - view.ctypes.data % 16 : start + view.nbytes]


def kernels(launches):
    return [launch.kernel for launch in launches]


@pytest.mark.parametrize("size", ELEMENTS)
@pytest.mark.parametrize("shape", [(131, 2, 515), (515, 2, 131), (129, 1, 255)], ids=str)
def test_transposes_of_several_tiles(device, however_small, size, shape):
    assert kernels(check(device, *pair(size, shape, (2, 1, 0)))) == [skew_kernel(size)]


@pytest.mark.parametrize("size", ELEMENTS)
@pytest.mark.parametrize(
    ("shape", "order", "matrix"),
    [
        ((19, 13, 11, 23), (3, 2, 1, 0), (19 * 13, 11 * 23)),
        ((3, 5, 15, 5, 7, 7), (5, 4, 3, 2, 1, 0), (3 * 5 * 15, 5 * 7 * 7)),
        ((123, 3, 3, 75), (3, 2, 1, 0), (123, 3 * 75)),
    ],
    ids=str,
)
def test_short_axes_join(device, however_small, size, shape, order, matrix):
    (launch,) = check(device, *pair(size, shape, order))
    assert launch.kernel == skew_kernel(size) and (launch.arguments["cols"], launch.arguments["rows"]) == matrix


@pytest.mark.parametrize(("source_gap", "destination_gap"), [(1, 0), (0, 1)])
def test_axes_with_a_gap_between_them_do_not_join(device, however_small, source_gap, destination_gap):
    shape = 19, 13, 11, 23
    source = laid(Slot.A, 2, shape, (3, 2, 1, 0), (source_gap, 0, 0, 0))
    (launch,) = check(device, source, laid(Slot.D, 2, shape, gaps=(0, 0, 0, destination_gap)))
    assert (launch.arguments["cols"] == 19, launch.arguments["rows"] == 23) == (source_gap, destination_gap)


@pytest.mark.parametrize("size", ELEMENTS)
def test_rows_that_change_places(device, however_small, size):
    assert kernels(check(device, *pair(size, (11, 13, 201), (1, 0, 2)))) == [shift_kernel(size)]


def test_random_views(device, however_small):
    draw, seen = random.Random(0), set()
    for _ in range(200):
        size, rank = draw.choice(list(ELEMENTS)), draw.randint(1, 5)
        longest = draw.choice([(150, 40, 4, 3, 2), (17, 13, 11, 7, 5)])
        shape = draw.sample([draw.randint(1, most) for most in longest[:rank]], rank)
        views = []
        for slot, factors in ((Slot.A, (-1, 0)), (Slot.D, (-1,))):
            order, gaps = draw.sample(range(rank), rank), [draw.choice((0, 0, 0, 0, 1, 2, 5)) for _ in shape]
            view = laid(slot, size, shape, order, gaps, size * draw.randrange(32))
            for axis in range(rank):
                view = with_stride(view, axis, draw.choice(factors)) if draw.random() < 0.15 else view
            views.append(view)
        seen.update(kernels(check(device, *views)))
    assert seen >= {kernel(size) for kernel in (shift_kernel, skew_kernel) for size in ELEMENTS}


def test_other_gpus(other_gpu, however_small):
    for order, kernel in (((2, 1, 0), skew_kernel), ((1, 0, 2), shift_kernel)):
        assert kernels(check(other_gpu, *pair(2, (21, 3, 25), order))) == [kernel(2)]


@pytest.mark.parametrize(
    ("shape", "order", "name"),
    [
        ((3001, 3003), (1, 0), "skew"),
        ((3002, 3006), (1, 0), "skew"),
        ((3004, 3012), (1, 0), "skew"),
        ((3008, 3016), (1, 0), "permute"),
        ((500, 84, 84), (0, 2, 1), "permute"),
        ((45, 47, 49, 51), (3, 2, 1, 0), "skew"),
        ((44, 44, 52, 52), (3, 2, 1, 0), "permute"),
        ((301, 303), (1, 0), "permute"),
        ((3, 3000001), (1, 0), "permute"),
        ((90001, 101), (1, 0), "permute"),
        ((101, 90001), (1, 0), "skew"),
        ((101, 103, 305), (1, 0, 2), "shift"),
        ((1001, 1003, 5), (1, 0, 2), "permute"),
    ],
    ids=str,
)
def test_they_take_only_large_copies_with_long_runs_and_narrow_pieces(shape, order, name):
    assert permute(*pair(2, shape, order), False)[0].kernel.name.startswith(f"tilewright_{name}_")


@pytest.mark.parametrize(("shape", "name"), [((3001, 3003), "skew"), ((3004, 3012), "permute")], ids=str)
def test_bytes_that_move_by_words_need_no_realigning(shape, name):
    assert permute(*pair(1, shape, (1, 0)), False)[0].kernel.name.startswith(f"tilewright_{name}_")


@pytest.mark.parametrize(
    ("subscripts", "shapes", "name"),
    [("ij,ji->", ((35, 37), (37, 35)), "skew"), ("ijk,jik->", ((5, 7, 37), (7, 5, 37)), "shift")],
)
def test_einsum_reaches_them_with_arrays_that_start_anywhere(
    device, however_small, monkeypatch, subscripts, shapes, name
):
    made, launch = [], realigning.launch
    monkeypatch.setattr(realigning, "launch", lambda *given: made.append(launch(*given)) or made[-1])
    a, b = (place(integers(np.random.default_rng(0), shape, "fp32"), offset=1) for shape in shapes)
    _readable = [device.put(from_its_first_unit(x)) for x in (a, b)]
    d = tw.einsum(subscripts, device.put(a), device.put(b))
    assert device.get(d) == np.einsum(subscripts, a, b)
    assert any(each and each.kernel.name == f"tilewright_{name}_4" for each in made)


@pytest.mark.gpu
@pytest.mark.parametrize("order", [(0, 2, 1), (1, 0, 2)], ids=str)
def test_more_elements_than_32_bits_count(order):
    import torch

    from benchmarks.permute import bound

    if torch.cuda.mem_get_info()[0] < 20 << 30:
        pytest.skip("needs 20 GB")
    source = torch.randint(-128, 127, (3, 37849, 37851), dtype=torch.int8, device="cuda").permute(order)
    destination = torch.zeros(source.shape, dtype=torch.int8, device="cuda")
    bound(source, destination)(source, destination)
    assert torch.equal(source, destination)


@pytest.mark.parametrize("kernel", [shift_kernel, skew_kernel])
@pytest.mark.parametrize(
    ("size", "arch"), [*((size, "sm_90a") for size in ELEMENTS), *((2, f"sm_{n}") for n in (75, 80, 120))]
)
def test_they_compile_without_spills(kernel, size, arch):
    if reason := Nvrtc().why_unbuildable(arch):
        pytest.skip(reason)
    log = Nvrtc().build(kernel(size), arch).log
    assert re.search(r"\b0 bytes stack frame, 0 bytes spill stores", log), log
