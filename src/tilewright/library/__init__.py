"""The tuned library: its file, and look-up in it."""

from tilewright.library.active import use
from tilewright.library.library import Entry, Library

__all__ = ["Entry", "Library", "use"]
