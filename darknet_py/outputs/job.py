"""Carry a stream of results to its outputs."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress

from darknet_py.console import progress, tell
from darknet_py.errors import DarknetError
from darknet_py.inference.detections import Detections
from darknet_py.media.sources import Frame
from darknet_py.outputs.base import Results, Sink, StopJob


class Failures:
    """Reports each bad item, so that the rest can go on."""

    def __init__(self) -> None:
        self.count = 0

    def __call__(self, error: DarknetError) -> None:
        self.count += 1
        tell(f"dpy: {error}")

    @property
    def status(self) -> int:
        return int(self.count > 0)


def preparer(sinks: Sequence[Sink]) -> Callable[[Frame, Detections], Detections]:
    def prepare(frame: Frame, found: Detections) -> Detections:
        for sink in sinks:
            sink.prepare(frame, found)
        return found

    return prepare


def deliver(
    results: Results,
    sinks: Sequence[Sink],
    total: int | None,
    done: int = 0,
) -> None:
    with ExitStack() as stack, suppress(StopJob):
        for sink in sinks:
            stack.callback(sink.close)
        stack.enter_context(closing(results))
        bar = None if total == 1 else stack.enter_context(progress(total, " frames", initial=done))
        for frame, found in results:
            for sink in sinks:
                sink.write(frame, found)
            if bar is not None:
                bar.update()
