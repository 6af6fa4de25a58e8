"""tw.Elementwise: a user's own activation, held as a tree. Its text never reaches `eval` or a kernel's source."""

import ast
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

from tilewright.errors import InvalidTypeError, InvalidValueError, unknown

# A number, a variable's name, or an operation's name followed by its operands.
Tree = float | str | tuple[Any, ...]

MAX_CHARACTERS = 2000
MAX_TERMS = 100
VARIABLES = ("x", "aux")
_CONSTANTS = {"pi": math.pi, "e": math.e}
_UNARY = ("abs", "sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "erf", "sigmoid", "floor")
FUNCTIONS = dict.fromkeys(_UNARY, 1) | {"min": 2, "max": 2}  # with how many arguments each takes
_ARITHMETIC = {"+": ast.Add, "-": ast.Sub, "*": ast.Mult, "/": ast.Div, "**": ast.Pow}
COMPARISONS = {"<": ast.Lt, "<=": ast.LtE, ">": ast.Gt, ">=": ast.GtE, "==": ast.Eq, "!=": ast.NotEq}
_LOGIC = {"and": ast.And, "or": ast.Or}
_NAMES: dict[type, str] = {node: name for table in (_ARITHMETIC, COMPARISONS, _LOGIC) for name, node in table.items()}
_ALLOWED = (
    f"numbers, x, aux, pi, e, {' '.join(_ARITHMETIC)}, comparisons, and, or, not, 'a if condition else b', "
    f"and the functions {', '.join(FUNCTIONS)}"
)


class Elementwise:
    """An activation, written in Python's syntax. `x` is alpha * A @ B + beta * C + bias, and `aux` the call's `aux=`.

    It may use numbers, `pi`, `e`, + - * / **, comparisons (which count as 1 or 0), `and`, `or`, `not`,
    `a if condition else b`, and abs, sqrt, exp, expm1, log, log1p, sin, cos, tanh, erf, sigmoid, floor, min and max.

    >>> Elementwise("x*sigmoid( 1.702*x )+aux")
    Elementwise('x * sigmoid(1.702 * x) + aux')
    """

    __slots__ = ("_text",)

    def __init__(self, expression: str) -> None:
        self._text = _canonical(expression)

    @property
    def expression(self) -> str:
        """Canonical: two that differ only in spaces, brackets or the spelling of numbers are equal."""
        return self._text

    @property
    def tree(self) -> Tree:
        return _parsed(self._text)

    @property
    def reads_aux(self) -> bool:
        return "aux" in self._text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Elementwise) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __str__(self) -> str:
        return "{" + self._text + "}"

    def __repr__(self) -> str:
        return f"Elementwise({self._text!r})"


def evaluate(tree: Tree, operations: Mapping[str, Callable[..., Any]], variables: Mapping[str, Any]) -> Any:
    """`operations` has the tree's operators and functions, and "number", "neg", "not" and "if", whose condition comes
    first. A part that occurs twice is worked out once."""

    @functools.cache
    def value(part: Tree) -> Any:
        if isinstance(part, tuple):
            return operations[part[0]](*map(value, part[1:]))
        return variables[part] if isinstance(part, str) else operations["number"](part)

    return value(tree)


def text_of(tree: Tree) -> str:
    return ast.unparse(_syntax(tree))


def _canonical(expression: Any) -> str:
    if not isinstance(expression, str):
        raise InvalidTypeError(f"the expression is {expression!r}, but must be text such as 'x * sigmoid(x)'.")
    return _rewritten(expression)


# What torch.compiler.assume_constant_result does, so that an Elementwise can be made in compiled code.
vars(_canonical)["_dynamo_marked_constant"] = True


@functools.lru_cache(maxsize=256)
def _rewritten(expression: str) -> str:
    text = text_of(_parsed(expression))
    _parsed(text)  # since its spaces could take it past the limit
    return text


@functools.lru_cache(maxsize=256)
def _parsed(text: str) -> Tree:
    if len(text) > MAX_CHARACTERS:
        raise InvalidValueError(f"the expression has {len(text)} characters, but may have at most {MAX_CHARACTERS}.")
    try:
        body = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = getattr(error, "msg", "it cannot be parsed")
        raise InvalidValueError(f"{text!r} is not one expression in Python's syntax: {reason}.") from None
    nodes = list(ast.walk(body))
    terms = sum(isinstance(node, ast.expr) - isinstance(node, ast.Call) for node in nodes)
    if terms > MAX_TERMS:
        raise InvalidValueError(f"the expression has {terms} terms and operations, but may have at most {MAX_TERMS}.")
    return _tree(body)


def _tree(node: ast.expr) -> Tree:
    match node:
        case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
            if not abs(value) < 3.4e38:
                raise InvalidValueError("the expression has a number past 3.4e38, but each must be finite in FP32.")
            return float(value)
        case ast.Name(id=name):
            if name not in (*VARIABLES, *_CONSTANTS):
                raise unknown("variable", name, (*VARIABLES, *_CONSTANTS))
            return _CONSTANTS.get(name, name)
        case ast.UnaryOp(op=ast.UAdd()):
            return _tree(node.operand)
        case ast.UnaryOp(op=ast.USub()):
            return "neg", _tree(node.operand)
        case ast.UnaryOp(op=ast.Not()):
            return "not", _tree(node.operand)
        case ast.BinOp() if type(node.op) in _NAMES:
            return _NAMES[type(node.op)], _tree(node.left), _tree(node.right)
        case ast.Compare() if all(type(op) in _NAMES for op in node.ops):
            sides = [_tree(side) for side in (node.left, *node.comparators)]
            return _joined("and", [(_NAMES[type(op)], *sides[i : i + 2]) for i, op in enumerate(node.ops)])
        case ast.BoolOp():
            return _joined(_NAMES[type(node.op)], [_condition(each) for each in node.values])
        case ast.IfExp():
            return "if", _tree(node.test), _tree(node.body), _tree(node.orelse)
        case ast.Call(func=ast.Name(id=name), keywords=[]):
            if name not in FUNCTIONS:
                raise unknown("function", name, FUNCTIONS)
            if len(node.args) != FUNCTIONS[name]:
                raise InvalidValueError(f"{name} is given {len(node.args)} arguments, but takes {FUNCTIONS[name]}.")
            return name, *map(_tree, node.args)
    raise InvalidValueError(f"the expression has {ast.unparse(node)!r}, but may use only {_ALLOWED}.")


def _condition(node: ast.expr) -> Tree:
    """Python's `and` and `or` give one of their operands, which is 1 or 0 only for these."""
    tree = _tree(node)
    if not (isinstance(tree, tuple) and tree[0] in (*COMPARISONS, *_LOGIC, "not")):
        raise InvalidValueError(f"'and' or 'or' is given {ast.unparse(node)!r}, but they join only comparisons.")
    return tree


def _joined(name: str, parts: list[Tree]) -> Tree:
    return functools.reduce(lambda left, right: (name, left, right), parts)


def _syntax(tree: Tree) -> ast.expr:
    if isinstance(tree, str):
        return ast.Name(tree)
    if not isinstance(tree, tuple):
        return ast.Constant(int(tree) if tree.is_integer() and tree < 1e15 else tree)
    name, parts = tree[0], [_syntax(part) for part in tree[1:]]
    if name in _ARITHMETIC:
        return ast.BinOp(parts[0], _ARITHMETIC[name](), parts[1])
    if name in COMPARISONS:
        return ast.Compare(parts[0], [COMPARISONS[name]()], parts[1:])
    if name in _LOGIC:
        return ast.BoolOp(_LOGIC[name](), parts)
    if name in ("neg", "not"):
        return ast.UnaryOp(ast.USub() if name == "neg" else ast.Not(), parts[0])
    return ast.IfExp(*parts) if name == "if" else ast.Call(ast.Name(name), parts, [])
