"""cuBLAS's API log: a line that names the function, then a line for each argument."""

import re
from collections.abc import Iterator

from tilewright.errors import WorkloadError
from tilewright.workloads import calls
from tilewright.workloads.calls import Call, Entry, Matrix, Skipped
from tilewright.workloads.logs.dialect import JOINT, Dialect, joined, low_bits, without_addresses
from tilewright.workloads.logs.fields import Fields

_FUNCTION = re.compile(r" cublas([HSDCZ]?)[gG]emm(?:3m)?(Grouped|Strided)?(Batched)?(Ex)?(?:_v2)?(?:_64)?\(")
_ARGUMENT = re.compile(rf"i! +(\w+): type=[^;{JOINT}]*; val=([^{JOINT}]*)")
_VOLATILE = re.compile(rf"i!(?: Time: [^{JOINT}]*|Process=\d+; Thread=\d+)")
# An argument after a blank line, or after a launcher's label such as a rank.
_PREFIXED = re.compile(rf"\n[\n{JOINT}]?[^\n{JOINT}!]{{0,200}}i!(?= |Process)")


def _join(block: str) -> str:
    return _PREFIXED.sub(joined, block.replace("\ni!", f"{JOINT}i!"))


def _steady(record: str) -> str:
    return without_addresses(_VOLATILE.sub("", record))


def _parse(record: str) -> Iterator[Entry]:
    if not (function := _FUNCTION.search(record)):
        raise Skipped(calls.NOT_A_PRODUCT)
    letter, kind, batched, extended = function.groups()
    if kind == "Grouped":
        raise Skipped("a grouped product, whose sizes cuBLAS does not log")
    if not (letter or extended):
        raise WorkloadError("the function's name gives no type.")
    # An enum is printed as NAME(number).
    fields = Fields.of((name, re.sub(r"\(-?\d+\)$", "", value.strip())) for name, value in _ARGUMENT.findall(record))

    def matrix(name: str) -> Matrix:
        flag = f"trans{name}"
        return Matrix(
            fields[f"{name}type"] if extended else letter,
            name != "c" and calls.is_transposed(flag, fields[flag]),
            fields.whole(f"ld{name}", 0),
            fields.stride(f"stride{name}"),
            low_bits(fields.get(name, "")),
        )

    a, b, c = map(matrix, "abc")
    compute = fields.get("computetype", letter)
    if "TF32_TENSOR_OP_MATH" in record and "PEDANTIC" not in compute:
        compute += " tf32"
    m, n, k = map(fields.whole, "mnk")
    yield Call(
        m,
        n,
        k,
        a=a,
        b=b,
        d=c,
        batch=fields.whole("batchcount") if batched else 1,
        compute=compute if calls.element_type(a.type) == "fp32" else compute.removesuffix(" tf32"),
        conjugated=calls.is_conjugated(fields["transa"], fields["transb"]),
        caveats=(calls.UNKNOWN_BETA,),
    ).entry()


CALLS = Dialect("cuBLAS's log", "cuBLAS", "I! cuBLAS", re.compile(r"I! cuBLAS .*"), _parse, _steady, _join)
