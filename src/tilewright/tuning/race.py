"""Side-by-side timing. A GPU's speed drifts with heat and power, so only times from one race can be compared."""

import functools
import statistics
from collections.abc import Hashable, Mapping
from typing import TypeVar

from tilewright.runtime.device import Timer
from tilewright.tuning.stand import Runner

Name = TypeVar("Name", bound=Hashable)


def race(timer: Timer, runners: Mapping[Name, Runner], launches: int, rounds: int) -> dict[Name, float]:
    """Each runner's median microseconds for one launch.

    A runner's turn is one recording of `launches` launches, on operand sets that follow those of the runner before.
    Turns are interleaved, their order rotates from round to round, and a first round is thrown away.
    """

    def queue(run: Runner, first: int) -> None:
        for index in range(first, first + launches):
            run(index)

    names = list(runners)
    try:
        recordings = [timer.record(functools.partial(queue, runners[n], i * launches)) for i, n in enumerate(names)]
        shift = max(1, len(names) // (rounds + 1))
        order = [(turn + lap * shift) % len(names) for lap in range(rounds + 1) for turn in range(len(names))]
        times = timer.replay([recordings[index] for index in order])
    finally:
        timer.clear()
    counted = list(zip(order, times, strict=True))[len(names) :]
    return {name: statistics.median(t for i, t in counted if i == index) / launches for index, name in enumerate(names)}
