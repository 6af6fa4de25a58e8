"""The Timer for NVIDIA GPUs."""

from collections.abc import Callable, Sequence
from typing import Any

from tilewright.runtime.cuda.driver import check, inside


class GraphTimer:
    """Records CUDA graphs and times their replays with events, so that the host's speed plays no part."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._graphs: list[Any] = []
        self._events: list[Any] = []
        with inside(context) as cu:
            self.stream = int(check(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)))

    def record(self, queue: Callable[[], None]) -> object:
        with inside(self._context) as cu:
            check(cu.cuStreamBeginCapture(self.stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
            try:
                queue()
            finally:
                ended = cu.cuStreamEndCapture(self.stream)
            self._graphs.append(check(cu.cuGraphInstantiate(check(ended), 0)))
            check(cu.cuGraphDestroy(check(ended)))
        return self._graphs[-1]

    def replay(self, recordings: Sequence[object]) -> list[float]:
        with inside(self._context) as cu:
            self._events += [check(cu.cuEventCreate(0)) for _ in range(2 * len(recordings) - len(self._events))]
            marks = list(zip(recordings, self._events[::2], self._events[1::2], strict=False))
            for graph, start, stop in marks:
                check(cu.cuEventRecord(start, self.stream))
                check(cu.cuGraphLaunch(graph, self.stream))
                check(cu.cuEventRecord(stop, self.stream))
            check(cu.cuStreamSynchronize(self.stream))
            return [1e3 * check(cu.cuEventElapsedTime(start, stop)) for _, start, stop in marks]

    def clear(self) -> None:
        with inside(self._context) as cu:
            while self._graphs:
                check(cu.cuGraphExecDestroy(self._graphs.pop()))
