"""Which of a contraction's indices make m, n, k and the batch axes of its product, given the tensors to be permuted.

A tensor that stays in place needs one stride to walk each of those. Indices that do not fit into m or n that way become
batch axes, along which the other operand is broadcast.
"""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tilewright.kernels.arguments import BATCH_AXES, MAX_EXTENT, MAX_MODES, MAX_TILES
from tilewright.kernels.shape import LINE, SECTOR
from tilewright.problem import dtypes
from tilewright.problem.arithmetic import ceil_div
from tilewright.problem.contraction import ContractionProduct, roles
from tilewright.problem.view import Modes

Strides = Mapping[str, int]  # of a tensor, by letter. It is broadcast along any others
_TINY = 16  # elements of a D so small that neighbouring threads take neighbouring matrices
_LEAST_RUN = 16  # bytes in a row, without which a scattered store loses to a permutation
_LEAST_TILE = 8


class Choice(NamedTuple):
    permuted: str  # some of "ABD"
    scatters: bool = False  # D is written through index maps

    def __str__(self) -> str:
        if not self.permuted:
            return "scatter" if self.scatters else "direct"
        return f"permute{self.permuted}" + "scatter" * self.scatters


CHOICES = {
    str(choice): choice
    for d, scatters in (("", False), ("", True), ("D", False))
    for choice in (Choice(operands + d, scatters) for operands in ("", "A", "B", "AB"))
}


class Arrangement(NamedTuple):
    """Each axis of the product is some letters, from the outermost inwards."""

    choice: Choice
    swapped: bool  # m comes from B, and n from A
    batch: tuple[str, ...]
    m: str
    n: str
    k: str


class Tensors:
    def __init__(self, product: ContractionProduct, invariant: bool = False) -> None:
        """If `invariant`, n and the order of k depend on B alone."""
        self.sizes, self.terms, self._invariant = product.sizes, product.terms, invariant
        self.views = dict(zip("ABD", (product.a, product.b, product.d), strict=True))
        self.strides = {
            name: dict(zip(term, view.strides, strict=True))
            for (name, view), term in zip(self.views.items(), product.terms, strict=True)
        }
        self.biased = product.terms[2][-1:] if product.bias else ""
        # A complex bias that does not run along n has to take the place of C.
        crowded = product.c and product.d.dtype in dtypes.COMPLEX and self.size(self.biased) > 1
        self._needed_in_n = self.biased if crowded else ""

    def size(self, letters: Iterable[str]) -> int:
        return math.prod(self.sizes[letter] for letter in letters)

    def bytes(self, names: str) -> int:
        return sum(self.views[name].size * self.views[name].itemsize for name in names)

    def fastest(self, name: str) -> str:
        """The tensor's letter with the least stride, or none if it is one element throughout."""
        walked = {x: abs(stride) for x, stride in self.strides[name].items() if stride and self.sizes[x] > 1}
        return min(walked, key=walked.__getitem__, default="")

    def runs(self, letters: Iterable[str], tensors: Sequence[Strides]) -> list[str]:
        """The letters in their order, cut wherever one stride of some tensor cannot walk on."""
        runs: list[str] = []
        for letter in letters:
            if runs and all(t.get(runs[-1][-1], 0) == t.get(letter, 0) * self.sizes[letter] for t in tensors):
                runs[-1] += letter
            else:
                runs.append(letter)
        return runs

    def modes(self, letters: str) -> Modes:
        """Those of D."""
        d = self.strides["D"]
        return tuple((self.size(run), d[run[-1]]) for run in self.runs(letters, [d])) or ((1, 0),)

    def splinters(self, found: Arrangement) -> bool:
        """Whether a scattered tile would lie in short pieces that end inside sectors, at under half the speed."""
        if not found.choice.scatters:
            return False
        (rows, step), (run, _) = self.modes(found.m)[-1], self.modes(found.n)[-1]
        piece = run * (rows if step == run else 1) * self.views["D"].itemsize
        return piece % SECTOR > 0 and piece < LINE

    def nearest(self, choice: Choice) -> Arrangement:
        """With as few further bytes permuted as it takes. Permuting all three always works."""
        others = (c for c in CHOICES.values() if {*c.permuted} >= {*choice.permuted} and c.scatters <= choice.scatters)
        ordered = sorted(others, key=lambda c: (self.bytes(c.permuted), c != choice))
        return next(filter(None, map(self.arranged, ordered)))

    def arranged(self, choice: Choice) -> Arrangement | None:
        """None where the tensors that stay in place could not be walked, or only with poor use of each sector."""
        m, n, k, batch = roles(*self.terms)
        along_n = self.biased or self.fastest("D")
        swapped = bool(along_n) and along_n in m and not self._invariant
        (x, y), (m, n) = ("BA", (n, m)) if swapped else ("AB", (m, n))
        fixed = [name for name in "ABD" if name not in choice.permuted]

        operands = [name for name in fixed if name != "D"]
        leader = "B" if self._invariant else max(operands or "AB", key=self.bytes)
        depth = self._cut(k, operands, leader)
        own_axis = self.biased if self.biased in m else ""  # a bias cannot run along m
        rows, more_rows = self._side(m.replace(own_axis, ""), x, fixed, choice.scatters)
        cols, more_cols = self._side(n, y, fixed, choice.scatters)
        axes = [*more_rows, *more_cols, *self._cut(batch, fixed), *own_axis]
        axes.sort(key=lambda run: (self._holds_bias(run), -abs(self.strides["D"][run[-1]])))
        if len(depth) > 1 or len(axes) > BATCH_AXES or (self._invariant and more_cols) or self._needed_in_n not in cols:
            return None
        found = Arrangement(choice, swapped, tuple(axes), rows, cols, "".join(depth))
        walked = {x: (rows, found.k), y: (cols, found.k), "D": (rows, cols)}
        if not all(self._is_dense(name, walked[name], found) for name in fixed):
            return None
        return found if not choice.scatters or self._can_scatter(found) else None

    def _cut(self, letters: str, fixed: Sequence[str], leader: str = "") -> list[str]:
        """Into runs that these tensors can walk, in the order of one of them, or else of D."""
        order = self.strides[leader or next((name for name in fixed if self._varies(name, letters)), "D")]
        ordered = sorted(letters, key=lambda letter: (self.sizes[letter] > 1, -abs(order.get(letter, 0))))
        return self.runs(ordered, [self.strides[name] for name in fixed])

    def _side(self, letters: str, operand: str, fixed: Sequence[str], scatters: bool) -> tuple[str, list[str]]:
        """The run that makes m or n, and the others."""
        walkers = [name for name in fixed if name == operand or (name == "D" and not scatters)]
        runs, fastest = self._cut(letters, walkers), [self.fastest(name) for name in (operand, "D") if name in fixed]
        main = max(runs, key=lambda run: (*(run[-1] == letter for letter in fastest), self.size(run)), default="")
        others = (self.runs(run, [self.strides[name] for name in fixed]) for run in runs if run != main)
        return main, list(itertools.chain(*others))

    def _is_dense(self, name: str, axes: tuple[str, str], found: Arrangement) -> bool:
        tiny = found.batch[-1:] if self.size(found.m + found.n) <= _TINY else ()
        return not (letter := self.fastest(name)) or any(run.endswith(letter) for run in (*axes, *tiny))

    def _can_scatter(self, found: Arrangement) -> bool:
        """One launch must do it all, with offsets of 32 bits."""
        d, (rows, cols) = self.views["D"], map(self.modes, (found.m, found.n))
        m, n = self.size(found.m), self.size(found.n)
        tiles = self.size("".join(found.batch)) * ceil_div(m, _LEAST_TILE) * ceil_div(n, _LEAST_TILE)
        reach = sum((extent - 1) * abs(stride) for extent, stride in rows + cols)
        fits = max(len(rows), len(cols)) <= MAX_MODES and reach < MAX_EXTENT and tiles <= MAX_TILES
        run, stride = cols[-1]
        return (
            fits
            and d.dtype not in dtypes.COMPLEX
            and len(rows + cols) > 2
            and stride == 1
            and run * d.itemsize >= _LEAST_RUN
        )

    def _holds_bias(self, run: str) -> bool:
        return bool(self.biased) and self.biased in run

    def _varies(self, name: str, letters: str) -> bool:
        return any(self.strides[name].get(letter) for letter in letters)
