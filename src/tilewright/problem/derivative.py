"""The derivative of an Elementwise's tree. Where it has a kink or a step, it takes the side that torch does."""

import math
from collections.abc import Callable

from tilewright.problem.elementwise import Tree

# Of each function of one argument u, given u and the function's value.
_SLOPES: dict[str, Callable[[Tree, Tree], Tree]] = {
    "neg": lambda u, f: -1.0,
    "abs": lambda u, f: ("-", (">", u, 0.0), ("<", u, 0.0)),
    "sqrt": lambda u, f: ("/", 0.5, f),
    "exp": lambda u, f: f,
    "expm1": lambda u, f: ("exp", u),
    "log": lambda u, f: ("/", 1.0, u),
    "log1p": lambda u, f: ("/", 1.0, ("+", 1.0, u)),
    "sin": lambda u, f: ("cos", u),
    "cos": lambda u, f: ("neg", ("sin", u)),
    "tanh": lambda u, f: ("-", 1.0, ("*", f, f)),
    "erf": lambda u, f: ("*", 2 / math.sqrt(math.pi), ("exp", ("neg", ("*", u, u)))),
    "sigmoid": lambda u, f: ("*", f, ("-", 1.0, f)),
}


def derivative(tree: Tree, variable: str) -> Tree:
    """
    >>> derivative(("*", "x", ("sin", "aux")), "aux")
    ('*', 'x', ('cos', 'aux'))
    """
    if not isinstance(tree, tuple):
        return float(tree == variable)
    name, *parts = tree
    slopes = [derivative(part, variable) for part in parts]
    if name in _SLOPES:
        return _times(_SLOPES[name](parts[0], tree), slopes[0])
    if name == "if":
        return _either(parts[0], *slopes[1:])
    if name not in ("+", "-", "*", "/", "**", "min", "max"):  # comparisons, logic and floor
        return 0.0
    (u, v), (du, dv) = parts, slopes
    if name in ("min", "max"):  # a tie is shared
        return _either(("==", u, v), _times(0.5, _plus(du, dv)), _either(("<" if name == "min" else ">", u, v), du, dv))
    if name == "**":
        less_one = v - 1 if isinstance(v, float) else ("-", v, 1.0)
        of_base = 0.0 if v == 0 else ("*", v, ("**", u, less_one))
        return _plus(_times(of_base, du), _times(("if", ("==", u, 0.0), 0.0, ("*", tree, ("log", u))), dv))
    by_u, by_v = {"+": (1.0, 1.0), "-": (1.0, -1.0), "*": (v, u), "/": (("/", 1.0, v), ("neg", ("/", tree, v)))}[name]
    return _plus(_times(by_u, du), _times(by_v, dv))


def gradient(tree: Tree) -> Tree:
    """x * f'(aux), from the tree of f(x)."""
    return "*", "x", derivative(_at_aux(tree), "aux")


def _at_aux(tree: Tree) -> Tree:
    if isinstance(tree, tuple):
        return tree[0], *map(_at_aux, tree[1:])
    return "aux" if tree == "x" else tree


def _plus(u: Tree, v: Tree) -> Tree:
    return v if u == 0 else u if v == 0 else ("+", u, v)


def _times(u: Tree, v: Tree) -> Tree:
    return 0.0 if 0 in (u, v) else v if u == 1 else u if v == 1 else ("*", u, v)


def _either(condition: Tree, u: Tree, v: Tree) -> Tree:
    return u if u == v else ("if", condition, u, v)
