"""tw.write_report."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tilewright import files
from tilewright.errors import InvalidTypeError, InvalidValueError
from tilewright.library import Library
from tilewright.report.page import render
from tilewright.report.sections import sections_of
from tilewright.runtime.present import GpuName, resolve_gpu


def write_report(
    library: Library | str | os.PathLike[str], path: str | os.PathLike[str], *, gpu: GpuName | Sequence[GpuName] = None
) -> dict[str, Any]:
    """Write a library's report to `path`, as one HTML page that needs no other file. Returns its headline figures.

    A library does not hold its GPUs' peak rates. For one that is not in the catalogue, `gpu` gives the file that
    describes it, or a list of such files.

    >>> import tilewright as tw
    >>> library = tw.tune("16x4096x4096", "model.twlib", gpu="a100-80gb")
    >>> write_report(library, "report.html")["gpus"][0]["gpu"]
    'a100-80gb'
    """
    library = library if isinstance(library, Library) else Library(library)
    target = _target(path)
    named = gpu if isinstance(gpu, Sequence) and not isinstance(gpu, str | bytes) else [gpu]
    given = [resolve_gpu(each) for each in named if each is not None]
    sections = sections_of(library, given)
    files.save(target, render(library, sections).encode(errors="replace"))  # a file's name need not be Unicode
    return {"library": str(library.path), "path": str(Path(path)), "gpus": [each.to_dict() for each in sections]}


def _target(path: object) -> Path:
    """The file to replace, which for a link is the one that it leads to."""
    if not isinstance(path, str | os.PathLike) or not isinstance(text := os.fspath(path), str) or "\0" in text:
        raise InvalidTypeError(f"the report's path is {path!r}, but must name a file, such as 'report.html'.")
    if reason := files.why_unfit_for_text(text):
        raise InvalidValueError(f"cannot write the report to {text!r}: {reason}. Name a file such as report.html.")
    return Path(os.path.realpath(text))
