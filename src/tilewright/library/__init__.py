"""The tuned library: its file, and look-up in it."""

from tilewright.library.active import use
from tilewright.library.cover import Cover
from tilewright.library.entry import Entry
from tilewright.library.library import Library

__all__ = ["Cover", "Entry", "Library", "use"]
