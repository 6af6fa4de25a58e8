"""The problem list of CUTLASS's heuristics: JSON objects with a letter of layout for each of A, B and D.

There "t" is row-major and "n" column-major, which is the reverse of ours. A column-major D is read as its transpose,
B.T @ A.T.
"""

import reprlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tilewright.errors import WorkloadError, unknown
from tilewright.problem import Problem, dtypes
from tilewright.workloads import cells, rows
from tilewright.workloads.document import Document
from tilewright.workloads.reading import Reading, located

_REQUIRED = ("m", "n", "k", "layout", "dtype_a", "dtype_b", "dtype_d")
_OPTIONAL = ("batch_count", "dtype_acc", "dtype_c", "alpha", "beta", "alignment_a", "alignment_b", "use_fast_acc")


def recognises(document: Document) -> bool:
    items = document.json
    return isinstance(items, list) and any(
        isinstance(item, dict) and {"dtype_a", "dtype_d"} <= {*item} for item in items
    )


def read(document: Document, reading: Reading) -> Iterator[tuple[Problem, int]]:
    for problem, column_major in _as_written(document, reading):
        if column_major:
            reading.originals[transposed(problem)] = problem
        yield transposed(problem) if column_major else problem, 1


def _as_written(document: Document, reading: Reading) -> Iterator[tuple[Problem, bool]]:
    """Each problem with CUTLASS's own m and n, and whether its D is column-major."""
    for number, item in enumerate(document.json, start=1):
        with located(f"{document.name}, item {number}"):
            if not isinstance(item, dict):
                raise WorkloadError(f"{reprlib.repr(item)} must be an object, as the other items are.")
            item = {key: value for key, value in item.items() if value is not None}
            problem, column_major = _problem(item)
            if "dtype_acc" in item and _type("dtype_acc", item) != (usual := dtypes.DTYPES[problem.dtype].accumulator):
                reading.notice(document.name, f"dtype_acc {item['dtype_acc']} is read as {usual}.")
            if problem.epilogue.c and "dtype_c" in item and _type("dtype_c", item) != problem.out_dtype:
                reading.notice(document.name, f"dtype_c {item['dtype_c']} is read as D's type, {problem.out_dtype}.")
        if others := [key for key in item if key not in (*_REQUIRED, *_OPTIONAL, "operation")]:
            reading.notice(document.name, rows.ignored(others, "key"))
        yield problem, column_major


def _problem(item: dict[str, Any]) -> tuple[Problem, bool]:
    if missing := [key for key in _REQUIRED if key not in item]:
        raise WorkloadError(f"the key {missing[0]!r} is missing. CUTLASS's list needs {', '.join(_REQUIRED)}.")
    if item.get("operation", "gemm") != "gemm":
        raise unknown("operation", item["operation"], ["gemm"])
    letters = cells.word("layout", item["layout"])
    if len(letters) != 3 or letters.strip("nt"):
        raise WorkloadError(f"layout is {letters!r}, but must be three of n and t, for A, B and D, such as 'tnn'.")
    if type(beta := item.get("beta", 0)) not in (int, float):
        raise WorkloadError(f"beta is {reprlib.repr(beta)}, but must be a number.")
    m, n, k, batch = (cells.size(key, item.get(key, 1)) for key in ("m", "n", "k", "batch_count"))
    fast = _type("dtype_a", item) in ("e4m3", "e5m2") and cells.flag("use_fast_acc", item.get("use_fast_acc", True))
    for key in ("alignment_a", "alignment_b"):
        if (elements := cells.size(key, item.get(key, 1))) & (elements - 1):
            raise WorkloadError(f"{key} is {elements}, but must be a power of two, in elements.")
    problem = Problem(
        m,
        n,
        k,
        batch=batch,
        dtype=_type("dtype_a", item),
        b_dtype=_type("dtype_b", item),
        out_dtype=_type("dtype_d", item),
        layout="".join("n" if letter == "t" else "t" for letter in letters[:2]),
        precision="tf32" if any(_is_tf32(item[key]) for key in ("dtype_a", "dtype_b")) else "fast" if fast else None,
        epilogue="c" if beta else None,
    )
    # The list's alignments are in elements. They can only lower what the sizes allow.
    column_major = letters[2] == "n"
    a, b, _ = problem.contiguous_alignment
    d = (transposed(problem) if column_major else problem).contiguous_alignment[2]
    a, b = (
        min(most, cells.size(key, item.get(key, most)) * dtypes.itemsize(dtype))
        for key, most, dtype in (("alignment_a", a, problem.dtype), ("alignment_b", b, problem.b_dtype))
    )
    return replace(problem, alignment=(a, b, d)), column_major


def transposed(p: Problem) -> Problem:
    """B.T @ A.T on the same A and B."""
    layout = "".join("n" if letter == "t" else "t" for letter in p.layout[::-1])
    a, b, d = p.alignments
    return replace(p, m=p.n, n=p.m, dtype=p.b_dtype, b_dtype=p.dtype, layout=layout, alignment=(b, a, d))


def _type(key: str, item: dict[str, Any]) -> str:
    return "fp32" if _is_tf32(item[key]) else dtypes.canonical(cells.word(key, item[key]))


def _is_tf32(value: Any) -> bool:
    return str(value).strip().lower() == "tf32"
