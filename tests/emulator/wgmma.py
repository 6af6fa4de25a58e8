"""Turns the generated wgmma wrapper into a call to the machine, by reading its assembly as ptxas would."""

import re

from tilewright.errors import CompileError

_STATEMENT = re.compile(r'asm volatile\((?P<text>(?:\s*"[^"]*")+)\s*:(?P<operands>[^;]*)\);')
_OPERAND = re.compile(r'"(\+?\w)"\(((?:[^()]|\([^()]*\))*)\)')
_INSTRUCTION = re.compile(
    r"\{\.reg \.pred (?P<predicate>\w+); setp\.ne\.b32 (?P=predicate), %(?P<add>\d+), 0; "
    r"wgmma\.mma_async\.sync\.aligned\.m64n(?P<cols>\d+)k16\.f32\.(?P<element>b?f16)\.(?P=element) "
    r"\{(?P<sums>%\d+(?:, %\d+)*)\}, %(?P<x>\d+), %(?P<y>\d+), (?P=predicate), 1, 1, "
    r"(?P<x_transposed>[01]), (?P<y_transposed>[01]);\}"
)


def translate(header: str) -> str:
    return _STATEMENT.sub(_call, header)


def _call(statement: re.Match[str]) -> str:
    text = "".join(re.findall(r'"([^"]*)"', statement["text"]))
    parts = _INSTRUCTION.fullmatch(text)
    if parts is None or int(parts["cols"]) not in range(8, 257, 8):
        raise CompileError(f"the emulator does not know this wgmma: {text}")
    operands = dict(enumerate(_OPERAND.findall(statement["operands"])))

    def operand(number: str, constraint: str) -> str:
        given, expression = operands.get(int(number), ("", ""))
        if given != constraint:
            raise CompileError(f"operand %{number} of wgmma has the constraint {given!r}, but needs {constraint!r}.")
        return str(expression)

    sums = [operand(number, "+f") for number in re.findall(r"\d+", parts["sums"])]
    array, count = sums[0].partition("[")[0], int(parts["cols"]) // 2
    if sums != [f"{array}[{i}]" for i in range(count)]:
        raise CompileError(f"wgmma needs the {count} elements of an array in order, but has {', '.join(sums)}.")
    shape = f"{parts['cols']}, emulator::{parts['element'].upper()}, {parts['x_transposed']}, {parts['y_transposed']}"
    inputs = (operand(parts["x"], "l"), operand(parts["y"], "l"), operand(parts["add"], "r"))
    return f"emulator::issue_mma({{{shape}}}, {array}, {', '.join(inputs)});"
