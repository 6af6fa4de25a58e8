"""A problem as the numbers from which work is counted."""

import math
from typing import NamedTuple

from tilewright.hardware import Gpu
from tilewright.kernels.table import Column
from tilewright.problem import Problem, dtypes
from tilewright.problem.gemm import FULL_ALIGNMENT

SECTOR, LINE = 32, 128  # bytes


class Shape(NamedTuple):
    """Any field may be a column, so that one call can count the work of many problems."""

    # These differ from one query to the next,
    m: Column
    n: Column
    k: Column
    batch: Column
    a_straddles: Column  # the share of rows that do not start on a cache line
    b_straddles: Column
    a_off_sector: Column  # 1 if some rows do not start on a sector
    b_off_sector: Column
    d_off_sector: Column

    # and these take only a few values.
    tflops: Column  # the GPU's peak on these operands
    itemsize: Column
    out_itemsize: Column
    a_transposed: Column
    b_transposed: Column
    a_aligned: Column  # rows start on 16 bytes
    b_aligned: Column
    d_aligned: Column  # and D's also end there
    d_paired: Column  # two of D's elements can be stored at once
    a_by_16: Column  # the pitch is a multiple of 16 elements, which is all that Triton notices of it
    b_by_16: Column
    d_by_16: Column
    bias: Column
    activation: Column
    c: Column

    @classmethod
    def of(cls, problem: Problem, gpu: Gpu) -> "Shape":
        bytes_each, out_bytes = dtypes.DTYPES[problem.dtype].bits / 8, dtypes.itemsize(problem.out_dtype)
        a_length, b_length, n = problem.row_lengths
        a, b, d = problem.alignments
        a_straddles, a_off_sector = _misplaced(a_length * bytes_each, a)
        b_straddles, b_off_sector = _misplaced(b_length * bytes_each, b)
        epilogue = problem.epilogue
        a_aligned, b_aligned, d_aligned = a == FULL_ALIGNMENT, b == FULL_ALIGNMENT, d == FULL_ALIGNMENT
        return cls(
            m=float(problem.m),
            n=float(n),
            k=float(problem.k),
            batch=float(problem.batch),
            a_straddles=a_straddles,
            b_straddles=b_straddles,
            a_off_sector=a_off_sector,
            b_off_sector=b_off_sector,
            d_off_sector=problem.m > 1 and not (d_aligned and n * out_bytes % SECTOR == 0),
            tflops=gpu.peak_tflops(problem),
            itemsize=bytes_each,
            out_itemsize=out_bytes,
            a_transposed=problem.layout[0] == "t",
            b_transposed=problem.layout[1] == "t",
            a_aligned=a_aligned,
            b_aligned=b_aligned,
            d_aligned=d_aligned and n * out_bytes % FULL_ALIGNMENT == 0,
            d_paired=d >= 2 * out_bytes and n % 2 == 0,
            a_by_16=a_aligned and a_length % 16 == 0,
            b_by_16=b_aligned and b_length % 16 == 0,
            d_by_16=d_aligned and n % 16 == 0,
            bias=epilogue.bias,
            activation=epilogue.activation is not None,
            c=epilogue.c,
        )

    @property
    def operand_bytes(self) -> Column:
        return self.batch * self.itemsize * self.k * (self.m + self.n)

    @property
    def output_bytes(self) -> Column:
        """Of D, and of any C."""
        return self.batch * (self.out_itemsize * (1 + self.c)) * self.m * self.n


VARYING = Shape._fields.index("tflops")


def _misplaced(row_bytes: float, alignment: int) -> tuple[float, bool]:
    """For an operand that TMA reads: in place, or else from a copy whose rows all start on cache lines."""
    if alignment < FULL_ALIGNMENT or row_bytes <= LINE:
        return 0.0, False
    step = math.gcd(math.ceil(row_bytes / FULL_ALIGNMENT) * FULL_ALIGNMENT, LINE)
    return 1 - step / LINE, step < SECTOR
