"""The three ways in which rocBLAS and hipBLASLt write a call: a bench command, a YAML map, or a row of arguments."""

import re
import reprlib
from collections.abc import Callable, Iterator
from functools import partial

from tilewright.errors import WorkloadError
from tilewright.workloads import calls, safe_yaml
from tilewright.workloads.calls import Entry, Skipped
from tilewright.workloads.logs import rocm_call
from tilewright.workloads.logs.dialect import JOINT, Dialect, joined, without_addresses
from tilewright.workloads.logs.fields import Fields

DEFAULT_SIZE = "128"

_SYNONYMS = {
    **{"f": "function", "rocblas_function": "function", "r": "precision", "i": "iters", "batch": "batch_count"},
    **{"sizem": "m", "sizen": "n", "sizek": "k", "transposea": "transa", "transposeb": "transb"},
}
# A value may be negative, so an option is a dash and a letter.
_OPTION = re.compile(r"(?<!\S)--?([A-Za-z]\w*)(?:(?:=|\s+)(?!--?[A-Za-z])(\S+))?")
# An item of a YAML list that goes on in the more deeply indented lines below it.
_LONG_ITEM = re.compile(r"^( *+)- (?!.*\} *+$).*+(?:\n\1 ++\S.*)+", re.MULTILINE)

Arguments = dict[str, list[str]]  # a grouped product gives some more than once
Reader = Callable[[Fields], Entry]


def _name(name: object) -> str:
    lower = str(name).lower()
    return _SYNONYMS.get(lower, lower)


def _members(arguments: Arguments) -> list[Fields]:
    if "grouped_gemm" not in arguments:
        return [Fields.of((name, value) for name, values in arguments.items() for value in values)]
    count = max(len(arguments.get(size, ())) for size in "mnk") or 1
    if uneven := [name for name, values in arguments.items() if len(values) not in (1, count)]:
        raise WorkloadError(f"{uneven[0][:40]} must be given once, or once for each of the group's {count} members.")
    return [Fields({name: values[i % len(values)] for name, values in arguments.items()}) for i in range(count)]


def _command(read: Reader, record: str) -> Iterator[Entry]:
    arguments: Arguments = {}
    for name, value in _OPTION.findall(record.replace(f"\\{JOINT}", " ")):
        arguments.setdefault(_name(name), []).append(value.strip("\"'`") or "true")
    if not arguments.keys() & {"function", "m", "n", "k"}:
        raise Skipped("a command that names no function or size")
    missing = [size for size in "mnk" if size not in arguments]
    defaulted = (f"read a size that is not given as {DEFAULT_SIZE}, as the bench program does",) * bool(missing)
    for fields in _members(arguments | {size: [DEFAULT_SIZE] for size in missing}):
        entry = read(fields)
        yield entry._replace(caveats=entry.caveats + defaulted)


def _yaml(read: Reader, record: str) -> Iterator[Entry]:
    content = safe_yaml.load(record.replace(JOINT, "\n").strip().removesuffix(","))
    item = content[0] if isinstance(content, list) and len(content) == 1 else content
    if not isinstance(item, dict):
        raise WorkloadError(f"{reprlib.repr(item)} must be a map of the call's arguments.")
    given = {_name(name): value if isinstance(value, list) else [value] for name, value in item.items()}
    arguments = {name: [_text(each) for each in values] for name, values in given.items() if values not in ([None], [])}
    yield from map(read, _members(arguments))


def _text(value: object) -> str:
    """No argument that we read is a collection, and aliases could make a vast one."""
    return "..." if isinstance(value, list | dict | set | tuple) else str(value)


def _trace(record: str) -> Iterator[Entry]:
    name, *values = re.findall(r"\([^()]*\)|[^,\s]+", record)
    if not (function := rocm_call.FUNCTION.fullmatch(name)) or function[4] == "_ex3":
        raise Skipped(calls.NOT_A_PRODUCT)
    _, strided, batched, extended = map(bool, function.groups())

    def matrix(name: str) -> list[str]:
        return [name, *[f"{name}_type"] * extended, f"ld{name}", *[f"stride_{name}"] * strided]

    names = ["transa", "transb", "m", "n", "k", "alpha", *matrix("a"), *matrix("b"), "beta", *matrix("c")]
    names += matrix("d") * extended + ["batch_count"] * batched + ["compute_type"] * extended
    if len(values) < len(names):
        raise WorkloadError(f"{name} has {len(values)} arguments, but needs {len(names)}.")
    fields = Fields(zip(names, values, strict=False), function=name)
    if not fields["beta"].startswith("0x"):
        yield rocm_call.rocblas(fields)
        return
    entry = rocm_call.rocblas(Fields(fields, beta="0"))
    yield entry._replace(caveats=(*entry.caveats, calls.UNKNOWN_BETA))


def _join_commands(block: str) -> str:
    return block.replace("\\\n", f"\\{JOINT}")


def _join_items(block: str) -> str:
    return _LONG_ITEM.sub(joined, block) if "\n " in block else block


def _bench(library: str, read: Reader) -> Dialect:
    program = f"{library.lower()}-bench"
    pattern = re.compile(rf"""{program}(?:\.exe)?["']?[\s\\]+-[^;|&>#]*""")
    return Dialect(f"{library}'s bench lines", library, program, pattern, partial(_command, read), join=_join_commands)


def _profile(library: str, read: Reader, marker: str, key: str) -> Dialect:
    # An item in block style, or one in braces after any prefix.
    pattern = re.compile(rf"""^(?=.*?\b{key})(?:(?=\s*+- )|[^{{]*+(?=\{{))(.*)""")
    return Dialect(f"{library}'s YAML", library, marker, pattern, partial(_yaml, read), join=_join_items)


ROCBLAS_BENCH = _bench("rocBLAS", rocm_call.rocblas)
HIPBLASLT_BENCH = _bench("hipBLASLt", rocm_call.hipblaslt)
ROCBLAS_YAML = _profile("rocBLAS", rocm_call.rocblas, "rocblas_function", r"""rocblas_function["']? *:""")
HIPBLASLT_YAML = _profile("hipBLASLt", rocm_call.hipblaslt, "matmul", r"""function["']? *: *["']?matmul\b""")
ROCBLAS_TRACE = Dialect(
    "rocBLAS's trace", "rocBLAS", "rocblas_", re.compile(r"rocblas_\w{1,80},[NTC],[NTC],.*"), _trace, without_addresses
)
