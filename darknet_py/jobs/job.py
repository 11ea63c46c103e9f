"""Carry a stream of results to its outputs."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace

from darknet_py.common.errors import DarknetError
from darknet_py.common.progress import Task, announce
from darknet_py.inference.detections import Detections, Results
from darknet_py.jobs.base import Sink, StopJob
from darknet_py.media.frames import Frame

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


class Failures:
    """Reports each bad item, so that the rest can go on."""

    def __init__(self) -> None:
        self.count = 0

    def __call__(self, error: DarknetError) -> None:
        self.count += 1
        announce(f"dpy: {error}")

    @contextmanager
    def of_one_item(self) -> Iterator[None]:
        """A file of one item may fail alone. A full disk would fail them all, and ends the job."""
        try:
            yield
        except DarknetError as error:
            if getattr(error.__cause__, "errno", None) in NO_ROOM:
                raise
            self(error)

    @property
    def status(self) -> int:
        return int(self.count > 0)


class Job:
    """Each result is shown, then saved in its own `files`, and last put on record."""

    def __init__(
        self,
        displays: Sequence[Sink],
        files: Sequence[Sink],
        records: Sequence[Sink],
        failures: Failures,
    ) -> None:
        self.files, self.sinks, self.failures = files, [*displays, *files, *records], failures

    def prepare(self, frame: Frame, found: Detections) -> Detections:
        for sink in self.sinks:
            with self._guard(sink):
                sink.prepare(frame, found)
        wanted = found.image is None or any(sink.needs_image(frame) for sink in self.sinks)
        return found if wanted else replace(found, image=None)

    def deliver(self, results: Results, total: int | None, done: int = 0) -> bool:
        """Whether it came to the end."""
        with ExitStack() as stack:
            for sink in self.sinks:
                stack.callback(sink.close)
            stack.enter_context(closing(results))
            bar = stack.enter_context(Task("detecting", total, " frames", done))
            try:
                for frame, found in results:
                    self._write(frame, found)
                    bar.step()
            except StopJob:
                return False
        return True

    def _write(self, frame: Frame, found: Detections) -> None:
        for sink in self.sinks:
            with self._guard(sink):
                sink.write(frame, found)

    def _guard(self, sink: Sink) -> AbstractContextManager[None]:
        return self.failures.of_one_item() if sink in self.files else nullcontext()
