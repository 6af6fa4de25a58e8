"""A contraction on the CPU: its tensors are gathered into stacks of matrices, for BLAS."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.ops.cpu import CpuCall
from tilewright.ops.memory import array_at
from tilewright.ops.request import Options, Request
from tilewright.problem.contraction import ContractionProduct, roles
from tilewright.problem.product import Product
from tilewright.problem.view import View
from tilewright.runtime.arrays import Kind


class CpuContraction(CpuCall):
    def __init__(self, request: Request, options: Options, kind: Kind, like: Any, allocates: bool) -> None:
        product = request.product
        assert isinstance(product, ContractionProduct)
        if not product.d.shape:  # the epilogue works on rows
            product = product.with_unit_axis()
        super().__init__(replace(request, product=product), options, kind, like, allocates)
        (a, b, d), sizes = product.terms, product.sizes
        m, n, k, batch = roles(a, b, d)

        def stack(view: View, term: str, *groups: str) -> tuple[View, list[int]]:
            ordered = view.with_axes([term.index(x) for x in "".join(groups)])
            return ordered, [math.prod(sizes[x] for x in group) for group in groups]

        self._stacks = stack(product.a, a, batch, m, k), stack(product.b, b, batch, k, n)
        self._copied = product.a_like_d if product.is_copy else None
        self._unmerged = [sizes[x] for x in batch + m + n]
        self._axes = [(batch + m + n).index(x) for x in d]

    def run(self, values: list[Any], out: Any) -> Any:
        if self._copied is None:
            return super().run(values, out)
        result = self._result(values, out)
        a, d = array_at(self._copied, values), array_at(self.request.product.d, values)
        d[...] = a.copy() if np.may_share_memory(a, d) else a  # NumPy itself misses some overlaps of vectors
        return self._kind.finish(result, self.request.shape, None, out is not None)

    def _a(self, product: Product, values: Sequence[Any]) -> NDArray[Any]:
        return self._matrices(*self._stacks[0], values)

    def _b(self, product: Product, values: Sequence[Any]) -> NDArray[Any]:
        return self._matrices(*self._stacks[1], values)

    def _matrices(self, view: View, shape: list[int], values: Sequence[Any]) -> NDArray[Any]:
        array = array_at(view, values).reshape(shape)
        steps = [stride for size, stride in zip(shape[1:], array.strides[1:], strict=True) if size > 1]
        strided = bool(steps) and min(steps) != array.itemsize
        return array.astype(self._wide, order="C" if strided else "K", copy=strided)

    def _multiply(self, a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
        unsummed = a.shape[-1] == 1 and not (self._exact or self.request.problem.batch_invariant)
        total: NDArray[Any] = a * b if unsummed else super()._multiply(a, b)  # NumPy's matmul is slow at a k of 1
        return total.reshape(self._unmerged).transpose(self._axes)
