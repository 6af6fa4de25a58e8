"""A contraction of two tensors: as a Problem, and in memory."""

import itertools
import json
import math
import re
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from tilewright.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from tilewright.problem import dtypes
from tilewright.problem.epilogue import ACTIVATIONS, Epilogue
from tilewright.problem.gemm import FULL_ALIGNMENT, Problem, whole_number
from tilewright.problem.product import Product
from tilewright.problem.view import Slot, View

_SUBSCRIPTS = re.compile("([a-zA-Z]*),([a-zA-Z]*)->([a-zA-Z]*)")
_SHARED = ("dtype", "b_dtype", "out_dtype", "precision", "batch_invariant", "epilogue")  # the keywords of a Problem


@dataclass(frozen=True, init=False, repr=False)
class Contraction(Problem):
    """D = einsum(subscripts, A, B), with `sizes` for its letters. Each is in two or three tensors, once in each.

    Its m, n, k and batch are the products of the sizes that A and D, B and D, A and B, and all three share. `strides`
    has those of A, B and D, in elements, unless they are contiguous. `alignment` is that of their addresses. A bias
    runs along D's last axis.

    >>> problem = Contraction("abk,kc->acb", {"a": 4, "b": 5, "c": 6, "k": 7})
    >>> problem.m, problem.n, problem.k
    (20, 6, 7)
    """

    einsum: str
    sizes: tuple[tuple[str, int], ...]
    strides: tuple[tuple[int, ...], ...] | None
    m: int = field(init=False)
    n: int = field(init=False)
    k: int = field(init=False)
    batch: int = field(init=False)
    layout: str = field(init=False)
    a_format: str | None = field(init=False)
    b_format: str | None = field(init=False)
    conjugate: str | None = field(init=False)
    groups: int | None = field(init=False)
    ragged: str = field(init=False)
    planar: bool = field(init=False)
    spare_sms: int = field(init=False)

    def __init__(
        self,
        einsum: str,
        sizes: Mapping[str, int] | Sequence[tuple[str, int]],
        *,
        dtype: Any = None,
        b_dtype: Any = None,
        out_dtype: Any = None,
        strides: Sequence[Sequence[int]] | None = None,
        alignment: int | Sequence[int] | None = None,
        precision: str | None = None,
        batch_invariant: bool = False,
        epilogue: str | Epilogue | None = None,
    ) -> None:
        a, b, d = terms = _terms(einsum)
        extents = _extents(sizes, terms)
        m, n, k, batch = (math.prod(extents[x] for x in letters) for letters in roles(a, b, d))
        super().__init__(
            *(m, n, k),
            batch=batch,
            dtype=dtype,
            b_dtype=b_dtype,
            out_dtype=out_dtype,
            alignment=FULL_ALIGNMENT if alignment is None else alignment,
            precision=precision,
            batch_invariant=batch_invariant,
            epilogue=epilogue,
        )
        if not self.epilogue.is_basic:
            raise UnsupportedError(
                f"epilogue is {self.epilogue}, but a contraction's has only c, bias, {', '.join(ACTIVATIONS)}, "
                "out_scale and amax."
            )
        addresses, shapes = self.alignments, [tuple(extents[x] for x in term) for term in terms]
        self.__dict__.update(
            einsum=f"{a},{b}->{d}",
            sizes=tuple(sorted(extents.items())),
            strides=None if strides is None else _strides(strides, shapes, self.out_dtype),
            alignment=None if min(addresses) == FULL_ALIGNMENT else addresses,
        )

    @property
    def kind(self) -> str:
        return "contraction"

    @property
    def flops(self) -> int:
        return super().flops * (4 if self.dtype in dtypes.COMPLEX else 1)

    @property
    def contiguous_alignment(self) -> tuple[int, ...]:
        return (FULL_ALIGNMENT,) * 3

    def with_work(self) -> Self:
        return (
            replace(self, sizes=tuple((x, size or 1) for x, size in self.sizes), strides=None) if self.empty else self
        )

    def to_dict(self) -> dict[str, Any]:
        """Every field, ready for JSON, with those that follow from the others."""
        return super().to_dict() | {
            "sizes": dict(self.sizes),
            "strides": self.strides and list(map(list, self.strides)),
        }

    @property
    def options(self) -> dict[str, Any]:
        own = self.to_dict()
        shared = Problem(1, 1, 1, **{name: own[name] for name in _SHARED}).options
        return shared | {name: own[name] for name in ("strides", "alignment") if own[name]}

    @property
    def key(self) -> str:
        named = {"einsum": self.einsum, "sizes": dict(self.sizes)}
        return json.dumps(named | self.options, sort_keys=True, separators=(",", ":"))

    def __repr__(self) -> str:
        options = (f"{name}={value!r}" for name, value in ({"dtype": self.dtype} | self.options).items())
        return f"Contraction({self.einsum!r}, {dict(self.sizes)}, {', '.join(options)})"

    def __str__(self) -> str:
        extras = [f"{name}={value}" for name, value in self.options.items() if name != "dtype"]
        return " ".join([self.indices, self.dtype, *extras])

    @property
    def indices(self) -> str:
        """The subscripts and their sizes, for people."""
        return " ".join([self.einsum, *(f"{x}={size}" for x, size in self.sizes)])


@dataclass(frozen=True, kw_only=True)
class ContractionProduct(Product):
    """Its views have an axis for each letter of their term. C has D's, and a bias runs along D's last."""

    kind = "contraction"

    terms: tuple[str, str, str]  # of A, B and D, as a Contraction has them
    is_copy: bool = False  # D gets A's bits, and B is not read

    @classmethod
    def laid_out(cls, problem: Any) -> Self:
        terms, sizes, views = _terms(problem.einsum), dict(problem.sizes), []
        types = problem.dtype, problem.b_dtype, problem.out_dtype
        for i, (slot, term, dtype) in enumerate(zip((Slot.A, Slot.B, Slot.D), terms, types, strict=True)):
            view = View.packed(slot, dtype, tuple(sizes[x] for x in term))
            view = replace(view, strides=problem.strides[i]) if problem.strides else view
            before = -view.span[0] + view.span[0] % FULL_ALIGNMENT  # room for strides that go backwards
            views.append(replace(view, offset=before + problem.alignments[i] % FULL_ALIGNMENT))
        a, b, d = views
        epilogue, addend = problem.epilogue, "bf16" if d.itemsize == 1 else d.dtype
        c = replace(d, slot=Slot.C, dtype=addend, offset=d.offset * (2 if d.itemsize == 1 else 1))
        return cls(
            *(a, b, d, c if epilogue.c else None),
            bias=View.packed(Slot.BIAS, addend, d.shape[-1:] or (1,)) if epilogue.bias else None,
            activation=epilogue.activation,
            out_scale=View.packed(Slot.OUT_SCALE, "fp32", ()) if epilogue.out_scale else None,
            amax=View.packed(Slot.AMAX, "fp32", ()) if epilogue.amax else None,
            terms=terms,
        ).simplified()

    @property
    def sizes(self) -> dict[str, int]:
        views = self.a, self.b, self.d
        return {
            x: size
            for term, view in zip(self.terms, views, strict=True)
            for x, size in zip(term, view.shape, strict=True)
        }

    @property
    def inputs(self) -> dict[str, View]:
        return {"a": self.a} if self.is_copy else super().inputs

    def problem(self, precision: str | None = None, batch_invariant: bool = False) -> Contraction:
        views = self.a, self.b, self.d
        return Contraction(
            "{},{}->{}".format(*self.terms),
            self.sizes,
            dtype=self.a.dtype,
            b_dtype=self.b.dtype,
            out_dtype=self.d.dtype,
            strides=[view.strides for view in views],
            alignment=[math.gcd(view.slot_alignment, view.offset) for view in views],
            precision=precision,
            batch_invariant=batch_invariant,
            epilogue=self.epilogue,
        )

    def with_factors_of_one(self) -> Self:
        """Given that B and alpha are both 1. It is a copy if nothing is summed, converted or added either."""
        return replace(self, is_copy=self.a.dtype == self.d.dtype and not (self.terms[1] or self.epilogue))

    @property
    def a_like_d(self) -> View:
        """Of a copy: A, with its axes in D's order."""
        return self.a.with_axes([self.terms[0].index(x) for x in self.terms[2]])

    def with_unit_axis(self) -> Self:
        """With one more index, of size 1, in front of A's and D's."""
        (a, b, d), c = self.terms, self.c and self.c.with_new_axis(0)
        return replace(self, a=self.a.with_new_axis(0), d=self.d.with_new_axis(0), c=c, terms=(f"_{a}", b, f"_{d}"))

    def simplified(self) -> Self:
        """The same work with the fewest indices, which are named and ordered by where they lie in memory."""
        if self.bias and not self.terms[2]:  # a scalar result gets an axis for it to run along
            return self.with_unit_axis().simplified()
        sizes, views = self.sizes, [self.a, self.b, self.d, *filter(None, [self.c])]
        terms = (*self.terms, self.terms[2])
        tensors = [dict(zip(term, view.strides, strict=True)) for term, view in zip(terms, views, strict=False)]
        biased = self.terms[2][-1:] if self.bias else ""
        for letter in [x for x, size in sizes.items() if size == 1 and x != biased]:
            tensors = [{x: stride for x, stride in each.items() if x != letter} for each in tensors]
        while pair := next(filter(lambda pair: biased not in pair, _neighbours(tensors, sizes)), None):
            outer, inner = pair
            sizes[inner] *= sizes[outer]
            tensors = [{x: stride for x, stride in each.items() if x != outer} for each in tensors]
        a, b, d = (sorted(each, key=lambda x, each=each: -abs(each[x])) for each in tensors[:3])  # type: ignore[misc]
        d.sort(key=lambda x: x == biased)
        names = dict(zip(dict.fromkeys(d + a + b), string.ascii_letters, strict=False))
        a_view, b_view, d_view, *c_view = (
            replace(view, shape=tuple(sizes[x] for x in order), strides=tuple(strides[x] for x in order))
            for view, strides, order in zip(views, tensors, (a, b, d, d), strict=False)
        )
        first, second, third = ("".join(names[x] for x in order) for order in (a, b, d))
        return replace(self, a=a_view, b=b_view, d=d_view, c=next(iter(c_view), None), terms=(first, second, third))


def roles(a: str, b: str, d: str) -> tuple[str, str, str, str]:
    """The letters of m, of n, of k and of the batch."""
    m, n = (("".join(x for x in d if x not in other)) for other in (b, a))
    return m, n, "".join(x for x in a if x not in d), "".join(x for x in d if x in a and x in b)


def _neighbours(tensors: list[dict[str, int]], sizes: Mapping[str, int]) -> list[tuple[str, str]]:
    """The pairs of an outer and an inner index that one stride walks, in every tensor that has either."""
    letters = dict.fromkeys(itertools.chain(*tensors))
    return [
        (outer, inner)
        for outer, inner in itertools.permutations(letters, 2)
        if all(
            outer in each and inner in each and each[outer] == each[inner] * sizes[inner]
            for each in tensors
            if outer in each or inner in each
        )
    ]


def _terms(einsum: Any) -> tuple[str, str, str]:
    if not isinstance(einsum, str):
        raise InvalidTypeError(f"einsum is {einsum!r}, but must be text such as 'abk,kc->acb'.")
    if not (match := _SUBSCRIPTS.fullmatch(einsum.replace(" ", ""))):
        raise InvalidValueError(f"einsum is {einsum!r}, but must have letters for A, B and D, as in 'abk,kc->acb'.")
    a, b, d = terms = match.groups()
    for letter in a + b + d:
        if any(term.count(letter) > 1 for term in terms):
            raise InvalidValueError(f"index {letter} is twice in one term of {einsum!r}. Give a diagonal as strides.")
        if (a + b + d).count(letter) == 1:
            raise InvalidValueError(f"index {letter} is in only one term of {einsum!r}, but must be in two or three.")
    return a, b, d


def _extents(sizes: Any, terms: Sequence[str]) -> dict[str, int]:
    try:
        given, letters = dict(sizes), dict.fromkeys("".join(terms))
    except (TypeError, ValueError):
        raise InvalidTypeError(f"sizes is {sizes!r}, but must map letters to sizes, as in {{'a': 96}}.") from None
    if missing := [x for x in letters if x not in given]:
        raise InvalidValueError(f"index {missing[0]} has no size.")
    if spare := [x for x in given if x not in letters]:
        raise InvalidValueError(f"there is a size for {spare[0]!r}, which is no index of the contraction.")
    return {x: whole_number(f"the size of {x}", given[x]) for x in letters}


def _strides(given: Any, shapes: list[tuple[int, ...]], out_dtype: str) -> tuple[tuple[int, ...], ...] | None:
    """None if they are those of contiguous tensors."""
    try:
        strides = tuple(tuple(each) for each in given)
    except TypeError:
        strides = ()
    if list(map(len, strides)) != list(map(len, shapes)) or any(
        type(stride) is not int or abs(stride) >> 48 for each in strides for stride in each
    ):
        raise InvalidValueError(f"strides is {given!r}, but must have a whole number for each axis of A, B and D.")
    if View(Slot.D, out_dtype, shapes[2], strides[2]).may_overlap_itself:
        raise InvalidValueError(f"D has the strides {strides[2]}, which let its elements overlap.")
    return None if strides == tuple(View.packed(Slot.D, out_dtype, shape).strides for shape in shapes) else strides
