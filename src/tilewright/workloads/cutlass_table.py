"""The table of CUTLASS's profiler, as a file or within its output. It has a row for each kernel that was tried."""

import csv
import re
import reprlib
from collections.abc import Iterator
from functools import lru_cache, partial

from tilewright.errors import WorkloadError
from tilewright.problem import Problem
from tilewright.workloads import cutlass_list
from tilewright.workloads.calls import Call, Entry, Matrix, Skipped
from tilewright.workloads.document import Document
from tilewright.workloads.logs.fields import Fields
from tilewright.workloads.reading import Reading
from tilewright.workloads.tally import UNREADABLE, Outcome, Tally, outcome

_HEADER = re.compile(r'Operation[ _]?Kind[" ]*+([,;\t|])', re.IGNORECASE)
_REPORT = re.compile(r"OperationKind: ")  # the profiler prints one for each kernel, and the table last
_COLUMNS = ("operationkind", "m", "n", "k", "batchcount", "a", "b", "c", "d", "accum", "beta")
_ROW_MAJOR = {"row": True, "t": True, "column": False, "col": False, "n": False}


def recognises(document: Document) -> bool:
    return not document.is_json and bool(_HEADER.search(document.head) or _REPORT.search(document.head))


def read(document: Document, reading: Reading) -> Iterator[tuple[Problem, int]]:
    tally, parse = Tally(document.name), lru_cache(10_000)(partial(_parse, reading))
    names: list[str] = []
    delimiter = ","
    for number, line in enumerate(document.lines(), start=1):
        where = partial(document.line, number)
        if header := _HEADER.search(line):
            delimiter = header[1]
            names = [re.sub("[ _]", "", name.lower()) for name in _cells(line, delimiter)]
        elif line.strip(f'{delimiter}" \n'):
            cells = _cells(line, delimiter) if names else []
            if len(cells) <= len(names) // 2:
                tally.remark("skipped a line that is not a row of the profiler's table", where)
            elif any(names[len(cells) :]) or any(cells[len(names) :]):
                tally.remark(UNREADABLE, where, example=f"it has {len(cells)} cells, but the header has {len(names)}.")
            else:
                tally.add(parse(tuple(pair for pair in zip(names, cells, strict=False) if pair[0] in _COLUMNS)), where)
    if not names:
        raise WorkloadError(f"{document.name}: this output of CUTLASS's profiler has no table. Run it with --output.")
    return ((problem, 1) for problem, _ in tally.finish(reading))


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    except csv.Error:
        return []


def _parse(reading: Reading, row: tuple[tuple[str, str], ...]) -> Outcome:
    return outcome(lambda: [_entry(Fields.of((name, cell.lower()) for name, cell in row if cell), reading)])


def _entry(row: Fields, reading: Reading) -> Entry:
    if row["operationkind"] != "gemm":
        raise Skipped(f"an operation of the kind {reprlib.repr(row['operationkind'])}")
    (a_type, a_rows), (b_type, b_rows), (c_type, _) = (_matrix(row, name) for name in "abc")
    d_type, d_rows = _matrix(row, "d" if "d" in row else "c")
    m, n, k = map(row.whole, "mnk")
    call = Call(
        m,
        n,
        k,
        a=Matrix(a_type, a_rows != d_rows),
        b=Matrix(b_type, b_rows != d_rows),
        d=Matrix(d_type),
        batch=row.whole("batchcount", 1),
        column_major=not d_rows,
        compute=row.get("accum", ""),
        c_type=c_type if c_type != "void" and row.is_nonzero("beta") else None,
    )
    entry = call.entry()
    if call.column_major:
        reading.originals[entry.problem] = cutlass_list.transposed(entry.problem)
    return entry


def _matrix(row: Fields, name: str) -> tuple[str, bool]:
    """Its type, and whether it is row-major."""
    dtype, colon, layout = row[name].partition(":")
    if not colon:
        raise WorkloadError(f"{name.upper()} is {reprlib.repr(row[name])}, but must be like f16:column.")
    if layout not in _ROW_MAJOR:
        raise Skipped(f"a product with the layout {reprlib.repr(layout)}")
    return dtype, _ROW_MAJOR[layout]
