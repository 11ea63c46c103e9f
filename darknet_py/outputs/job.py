"""Carry a stream of results to its outputs."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress

from darknet_py.console import Progress, tell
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
        bar = stack.enter_context(Progress(total, " frames", done, disable=total == 0))
        for frame, found in results:
            for sink in sinks:
                sink.write(frame, found)
            bar.update()
