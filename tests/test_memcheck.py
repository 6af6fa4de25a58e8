"""What memcheck runs on a GPU must work, and must reach the kernels that it is meant to watch."""

import re

import numpy as np
import pytest

from tests.backends import Emulated, whole
from tests.memcheck import trimmed
from tests.memcheck_cases import CHECKS
from tests.numerics import place
from tilewright.kernels.permute.method import METHODS, kernel

REACHED = {
    "chain": ["hopperchain_.*streamed", "hopperchain_(?!.*streamed)", "portablechain"],
    "complex": [
        *("hopper_planar_(?!.*stream)", "hopper_planar_.*stream", "portable_complex_.*interleaved"),
        *("portable_complex_(?!.*interleaved)", "complex_move", "complex_finish"),
    ],
    "contraction": [
        *("hopper_.*scattered", "portable_.*scattered", *(kernel(each).name for each in METHODS)),
        *(f"{name}_{size}" for name in ("shift", "skew") for size in (1, 2, 4)),
    ],
    "unfused": ["finish_fp32$", "finish_fp32_own", "finish_fp64", "sum_bf16", "sum_.*nvfp4"],
    "blas": ["zero_alpha"],
    "judges": ["doubt", "complex_reference", "gather", "further"],
}


@pytest.mark.emulated
@pytest.mark.parametrize("group", CHECKS)
def test_each_group_passes_and_reaches_its_kernels(group):
    from tests.emulator import open_device

    launches = open_device().launches
    before = len(launches)
    for check in CHECKS[group]:
        check(Emulated())
    names = {launch[0] for launch in launches[before:]}
    assert [pattern for pattern in REACHED[group] if not any(re.search(pattern, name) for name in names)] == []


def test_a_trimmed_array_keeps_its_pitch_and_ends_with_its_last_element():
    view = place(np.arange(15, dtype=np.float32).reshape(5, 3), transposed=True, align=True)
    found = trimmed(view)
    assert (found == view).all() and found.strides == view.strides == (4, 32)
    assert (whole(found)[0].size, whole(found)[1]) == (2 * 32 + 5 * 4, 0)
