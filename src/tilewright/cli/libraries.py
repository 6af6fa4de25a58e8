"""tilewright library"""

from collections.abc import Sequence
from typing import Annotated

from typer import Argument

from tilewright.cli import options, output
from tilewright.library import Entry, Library
from tilewright.tuning.bench import summarise


def show(path: Annotated[str, Argument(metavar="FILE", help="A .twlib file.")], as_json: options.Json = False) -> None:
    """List a library's entries."""
    library = Library(path)
    print_entries(library, library.entries, as_json)


def print_entries(library: Library, entries: Sequence[Entry], as_json: bool) -> None:
    if as_json:
        facts = {"path": str(library.path), "binaries": library.binary_count}
        output.print_json(facts | {"entries": [entry.to_dict() for entry in entries]})
        return
    rows = [
        [
            *output.problem_cells(entry.problem),
            entry.gpu,
            output.microseconds(entry.time_us),
            "measured" if entry.measured else "predicted",
            output.microseconds(entry.cublas_us),
            entry.cublas_us and f"{entry.cublas_us / entry.time_us:.2f}x",
            entry.config,
        ]
        for entry in entries
    ]
    if rows:
        output.print_table([*output.PROBLEM_HEADINGS, "GPU", ">us", "time is", ">cuBLAS us", ">speed", "config"], rows)
    output.print_layouts(entry.problem for entry in entries)
    print_speed(summarise([(entry.time_us, entry.cublas_us) for entry in entries if entry.cublas_us]))
    measured = sum(entry.measured for entry in library.entries)
    print(
        f"{library.path} has {measured} measured and {len(library) - measured} predicted entries, "
        f"and {library.binary_count} binaries."
    )


def print_speed(summary: dict[str, float] | None) -> None:
    if summary:
        print(
            "Speed relative to cuBLAS: geometric mean {geometric_mean:.3f}x, from {worst:.2f}x to {best:.2f}x; "
            "{by_total_time:.3f}x by total time.".format(**summary)
        )
