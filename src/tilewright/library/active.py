"""The library that this process's calls consult."""

import os
from typing import Self

from tilewright.errors import InvalidValueError, LibraryError
from tilewright.library.library import Library

ENVIRONMENT = "TILEWRIGHT_LIBRARY"


class Active(Library):
    """A library in use. It shares its contents and its `misses` with the Library that it was made from."""

    def __init__(self, library: Library, strict: bool) -> None:
        vars(self).update(vars(library))
        self.strict = strict


class _Restorer:
    """As a context manager, puts back the library that was in use before."""

    def remember(self) -> Self:
        self._previous = dict(_state)
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _state.clear()
        _state.update(self._previous)


class _Used(Active, _Restorer):
    pass


_state: dict[str, Active | None] = {}  # empty until `use` is called or the environment is read


def current() -> Active | None:
    if not _state:
        path = os.environ.get(ENVIRONMENT)
        try:
            _state["library"] = Active(Library(path), strict=False) if path else None
        except LibraryError as error:
            raise LibraryError(f"{ENVIRONMENT} is set, but {error}") from error
    return _state["library"]


def named(path: str | None) -> Active | None:
    """The library at `path`, without putting it in use; or, given no path, the one that is in use."""
    return current() if path is None else Active(Library(path), strict=False)


def use(library: Library | str | os.PathLike[str] | None, strict: bool = False) -> "_Used | _Restorer":
    """Make every call in this process consult a library, or none. In a `with`, this lasts until the block ends.

    Problems that the library lists compile nothing. Others get the model's choice, and are noted in `.misses`.
    `strict=True` refuses to compile at all.

    >>> with use("model.twlib") as library:  # doctest: +SKIP
    ...     y = tw.matmul(x, w.T)
    >>> tw.tune(library.misses, "model.twlib")  # doctest: +SKIP
    """
    if library is None:
        if strict:
            raise InvalidValueError("strict is True, but there is no library to be strict about: pass one.")
        restorer = _Restorer().remember()
        _state["library"] = None
        return restorer
    used = _Used(library if isinstance(library, Library) else Library(library), bool(strict)).remember()
    _state["library"] = used
    return used
