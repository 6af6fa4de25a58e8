"""Logs of BLAS calls. One file may hold several kinds, among a program's own output."""

from collections.abc import Iterable, Iterator

from tilewright.problem import Problem
from tilewright.workloads.document import Document
from tilewright.workloads.logs import cublas, cublaslt, rocm, tunableop
from tilewright.workloads.logs.dialect import Dialect
from tilewright.workloads.logs.scanner import Scanner
from tilewright.workloads.reading import Reading
from tilewright.workloads.tally import Tally, refuse

# Within a library, the one that says most about a call comes first.
DIALECTS = (
    *(cublaslt.CALLS, cublas.CALLS, cublaslt.QUERIES),
    *(rocm.HIPBLASLT_BENCH, rocm.HIPBLASLT_YAML, cublaslt.HIPBLASLT_CALLS),
    *(rocm.ROCBLAS_BENCH, rocm.ROCBLAS_TRACE, rocm.ROCBLAS_YAML),
    *(tunableop.ROWS, tunableop.VALIDATORS),
)


def has_call(lines: Iterable[str]) -> bool:
    uncommented = (line for line in lines if not line.lstrip().startswith("#"))
    return any(each.marker in line and each.pattern.search(line) for line in uncommented for each in DIALECTS)


def read(document: Document, reading: Reading) -> Iterator[tuple[Problem, int]]:
    """Gives nothing if no line of the file is of a known kind."""
    scanner = Scanner(document, DIALECTS)
    scanner.scan()
    tallies = scanner.tallies
    if not tallies:
        return
    if not any(tally.counts for tally in tallies.values()):
        refuse(document.name, [*tallies.values(), scanner.others])
    _drop_doubles(tallies, document.name, reading)
    for dialect, tally in tallies.items():
        if tally.counts:
            _notice_doubles_elsewhere(dialect, document.name, reading)
        yield from tally.counts.items()
    for tally in (*tallies.values(), scanner.others):
        tally.report(reading)


def _drop_doubles(tallies: dict[Dialect, Tally], name: str, reading: Reading) -> None:
    """A library that logs in two ways tells each call twice. The lesser log adds only shapes that the other lacks."""
    launched = any(tallies[dialect].counts for dialect in (cublaslt.CALLS, cublas.CALLS) if dialect in tallies)
    if launched and (queries := tallies.pop(cublaslt.QUERIES, None)) and queries.counts:
        reading.notice(name, f"skipped {queries.counts.total():,} of cuBLASLt's queries, which launch nothing.")
    known: set[tuple[object, ...]] = set()
    for dialect in (dialect for dialect in DIALECTS if dialect in tallies and len(tallies) > 1):
        counts = tallies[dialect].counts
        shapes = {p: (dialect.library, p.m, p.n, p.k, p.batch, p.dtype, p.layout) for p in counts}
        if doubles := sum(counts.pop(problem) for problem, shape in shapes.items() if shape in known):
            reading.notice(name, f"skipped {doubles:,} of the calls in {dialect.name}, as other lines log them too.")
        known.update(shapes.values())


def _notice_doubles_elsewhere(dialect: Dialect, name: str, reading: Reading) -> None:
    reading.logs.setdefault(dialect.name, name)
    for other in DIALECTS:
        if other != dialect and other.library == dialect.library and reading.logs.get(other.name, name) != name:
            reading.notice(
                name, f"if this and {reading.logs[other.name]} log one run of {dialect.library}, its calls count twice."
            )
