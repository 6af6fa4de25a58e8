"""The Timer of the emulated device."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import cast

from tilewright.errors import DeviceError

# Does one launch or fill, and returns a made-up duration in microseconds.
Operation = Callable[[], float]

_EMPTY_REPLAY_US = 1.0
_streams = itertools.count(1 << 20)  # well clear of those that tests choose


@dataclass(eq=False)
class Recording:
    operations: list[Operation] = field(default_factory=list)
    allocations: list[object] = field(default_factory=list)  # made during the capture, and kept as a graph keeps them


class EmulatedTimer:
    def __init__(self, captures: dict[int, Recording]) -> None:
        """`captures` is the device's: what it is given for a stream that is listed there, it records."""
        self.stream = next(_streams)
        self._captures = captures
        self._recordings: set[Recording] = set()

    def record(self, queue: Callable[[], None]) -> object:
        if self.stream in self._captures:
            raise DeviceError("the timer's stream is already being captured.")
        recording = self._captures[self.stream] = Recording()
        try:
            queue()
        finally:
            del self._captures[self.stream]
        self._recordings.add(recording)
        return recording

    def replay(self, recordings: Sequence[object]) -> list[float]:
        if not self._recordings.issuperset(recordings):
            raise DeviceError("a recording has been cleared, or belongs to another timer.")
        return [
            _EMPTY_REPLAY_US + sum(operation() for operation in recording.operations)
            for recording in cast(Sequence[Recording], recordings)
        ]

    def clear(self) -> None:
        while self._recordings:
            self._recordings.pop().allocations.clear()
