"""A linear layer, and the products that it runs for a number of tokens."""

from collections.abc import Iterator
from typing import NamedTuple

from tilewright.problem import Problem, Span
from tilewright.problem.arithmetic import ceil_div
from tilewright.problem.gemm import whole_number
from tilewright.workloads.sizes import Range


class Linear(NamedTuple):
    """`repeats` layers with n outputs and k inputs. Each token visits `chosen` of a layer's `experts` copies."""

    n: int
    k: int
    repeats: int
    layout: str = "nt"
    experts: int = 1
    chosen: int = 1
    quantizable: bool = True

    def entries(
        self, tokens: Range, dtype: str, out_dtype: str | None, training: bool
    ) -> Iterator[tuple[Problem, int] | Span]:
        """The problems with their counts in one pass. A range gives spans, and their samples as problems."""
        visits = tokens.greatest * self.chosen
        if tokens.least == tokens.greatest:
            # Tokens spread evenly over as many experts as they can reach.
            busy = min(self.experts, visits)
            for problem, _ in self._products(ceil_div(visits, busy), dtype, out_dtype, training):
                yield problem, self._count(busy)
            return
        # The router may send an expert one token or all of them.
        least = tokens.least if self.chosen == self.experts else 1
        for problem, axis in self._products(tokens.greatest, dtype, out_dtype, training):
            yield (span := Span(problem, axis, least))
            for sample in span.samples():
                yield sample, self._count(min(self.experts, visits // getattr(sample, axis)))

    def _count(self, busy: int) -> int:
        return whole_number("a layer's count", self.repeats * busy)

    def _products(self, m: int, dtype: str, out_dtype: str | None, training: bool) -> Iterator[tuple[Problem, str]]:
        """Each with the axis that counts tokens."""

        def product(m: int, n: int, k: int, layout: str) -> Problem:
            return Problem(m, n, k, layout=layout, dtype=dtype, out_dtype=out_dtype)

        n, k = self.n, self.k
        yield product(m, n, k, self.layout), "m"
        if training:
            # The input's gradient reads the weight the other way, and the weight's gradient is stored as the weight is.
            transposed = self.layout == "nt"
            yield product(m, k, n, "nn" if transposed else "nt"), "m"
            yield product(*((n, k) if transposed else (k, n)), m, "tn"), "k"
