"""A contraction's routes: its permutations, and the product between them."""

import functools
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

from tilewright.kernels.contraction.arrangement import CHOICES, Arrangement, Choice, Strides, Tensors
from tilewright.kernels.permute import permute
from tilewright.kernels.route import Move, Route, Router
from tilewright.kernels.shape import LINE
from tilewright.problem import Problem, dtypes
from tilewright.problem.arithmetic import round_up
from tilewright.problem.complex import ComplexProduct
from tilewright.problem.contraction import ContractionProduct
from tilewright.problem.gemm import FULL_ALIGNMENT
from tilewright.problem.product import Product
from tilewright.problem.view import ScatteredView, Slot, View

_INVARIANT = "invariant"
_SHORT = 16  # a k that padding to whole units would lengthen by much


def _names(problem: Problem) -> list[str]:
    return [_INVARIANT] if problem.batch_invariant else list(CHOICES)


@functools.lru_cache(maxsize=1024)
def _worth_ranking(problem: Problem) -> list[str]:
    """Those that need no more permuted than they say, nor more memory than both operands, or else D, would take."""
    if problem.batch_invariant:
        return [_INVARIANT]
    product = Product.of(problem.with_work())
    assert isinstance(product, ContractionProduct)
    tensors = Tensors(product)
    able = [found for found in map(tensors.arranged, CHOICES.values()) if found and not tensors.splinters(found)]
    needs = {str(found.choice): tensors.bytes(found.choice.permuted) for found in able}
    most = max(tensors.bytes("AB"), tensors.bytes("D"), min(needs.values()))
    return [name for name, need in needs.items() if need <= most]


def _route(product: Product, name: str, scratch: int) -> Route:
    assert isinstance(product, ContractionProduct)
    tensors, choice = Tensors(product, name == _INVARIANT), CHOICES.get(name, Choice(""))
    if not (product.a.size and product.b.size):  # its config was chosen for other sizes
        choice = Choice(choice.permuted)
    return _Builder(tensors, tensors.nearest(choice), scratch).route(product)


class _Builder:
    """Gives each tensor as the product sees it, and collects the moves that this takes."""

    def __init__(self, tensors: Tensors, found: Arrangement, scratch: int) -> None:
        self._tensors, self._found, self._free = tensors, found, scratch
        self._before: list[Move] = []
        self._after: list[Move] = []

    def route(self, product: ContractionProduct) -> Route:
        found, term = self._found, product.terms[2]
        x, y = "BA" if found.swapped else "AB"
        a, b, d = self._operand(x, found.m), self._operand(y, found.n).transposed, self._output()
        c = product.c and self._addend(product.c, term, (*found.batch, found.m, found.n))
        shared: dict[str, Any] = {field.name: getattr(product, field.name) for field in fields(Product)}
        inner = replace(Product(**shared), a=a, b=b, d=d, c=c, bias=product.bias and self._bias(product.bias))
        if a.dtype in dtypes.COMPLEX:
            inner = ComplexProduct.interleaved(_without_batched_bias(inner), None)
        return Route([*self._before, inner, *self._after], self._free)

    def _operand(self, name: str, rows: str) -> View:
        """As [..., rows, k]."""
        tensors, found = self._tensors, self._found
        view, strides, axes = tensors.views[name], tensors.strides[name], (*found.batch, rows, found.k)
        if name not in found.choice.permuted:
            return self._seen(view, strides, axes)

        def merit(letters: str) -> tuple[bool, ...]:
            """Of a contiguous axis. Copies are not padded to cache lines, which would take memory."""
            length = tensors.size(letters) * view.itemsize
            return length % FULL_ALIGNMENT == 0, length % LINE == 0, letters[-1:] == tensors.fastest(name)

        short_k = tensors.size(found.k) < min(_SHORT, tensors.size(rows))
        across = short_k or (view.itemsize == 2 and merit(rows) > merit(found.k))  # tensor cores turn only those
        stored = (*self._varying(strides, found.batch), *((found.k, rows) if across else (rows, found.k)))
        return self._seen(*self._copy(view, strides, stored, self._before), axes)

    def _output(self) -> View:
        tensors, found = self._tensors, self._found
        view, strides, axes = tensors.views["D"], tensors.strides["D"], (*found.batch, found.m, found.n)
        if "D" in found.choice.permuted:
            return self._seen(*self._copy(view, strides, axes, self._after), axes)
        seen = self._seen(view, strides, axes)
        if not found.choice.scatters:
            return seen
        return ScatteredView(**vars(seen), rows=tensors.modes(found.m), cols=tensors.modes(found.n))

    def _addend(self, view: View, term: str, axes: Sequence[str]) -> View:
        """In place if one stride walks each axis."""
        strides = dict(zip(term, view.strides, strict=False))
        if all(len(self._tensors.runs(letters, [strides])) <= 1 for letters in axes):
            return self._seen(view, strides, axes)
        return self._seen(*self._copy(view, strides, self._varying(strides, axes), self._before), axes)

    def _bias(self, bias: View) -> View:
        """[n], or if its index is part of the inner batch axis, [batch, n]."""
        letter, found = self._tensors.biased, self._found
        along_n = letter in found.n or self._tensors.size(letter) == 1
        return self._addend(bias, letter, (found.n,) if along_n else (found.batch[-1], found.n))

    def _varying(self, strides: Strides, axes: Sequence[str]) -> list[str]:
        return [letters for letters in axes if any(strides.get(letter) for letter in letters)]

    def _seen(self, view: View, strides: Strides, axes: Sequence[str]) -> View:
        shape = tuple(map(self._tensors.size, axes))
        return replace(view, shape=shape, strides=tuple(strides.get(letters[-1:], 0) for letters in axes))

    def _copy(self, view: View, strides: Strides, axes: Sequence[str], moves: list[Move]) -> tuple[View, Strides]:
        """Room for the tensor with these axes, and its strides there. It is filled first, or read last."""
        own, step = {}, 1
        for place, letters in enumerate(reversed(axes)):
            for letter in reversed(letters):
                own[letter], step = step, step * self._tensors.sizes[letter]
            step = round_up(step, FULL_ALIGNMENT // view.itemsize) if place == 0 and step * view.itemsize > 8 else step
        copy = View(Slot.SCRATCH, view.dtype, (), (), offset=self._free)
        self._free = round_up(self._free + step * view.itemsize, 256)
        ends = [self._seen(*each, "".join(axes)) for each in ((view, strides), (copy, own))]
        source, destination = ends if moves is self._before else ends[::-1]
        if source.size:
            moves.append(Move(2 * source.size * view.itemsize, functools.partial(permute, source, destination)))
        return copy, own


def _without_batched_bias(product: Product) -> Product:
    """Complex kernels have a bias only along n. Any other is a C that is broadcast."""
    if not product.bias or len(product.bias.shape) == 1:
        return product
    assert not (product.c and product.d.size)
    return replace(product, c=product.bias.with_new_axis(1).broadcast_to(product.d.shape), bias=None, beta=1.0)


ROUTER = Router(_names, _route, _worth_ranking, frugal=True)
