"""Results as moving pictures: an annotated video file, or a window."""

import os
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from darknet_py.common.errors import DarknetError
from darknet_py.common.text import printable
from darknet_py.inference.detections import Detections
from darknet_py.jobs.base import Sink, StopJob
from darknet_py.media.frames import Frame, Moment
from darknet_py.media.opencv import cv2
from darknet_py.media.pixels import Image

if TYPE_CHECKING:
    from darknet_py.media.recording import Recording

STOP_KEYS = (27, ord("q"))


class VideoSink(Sink):
    """One recording for each source, whose frames may come in turn with those of others."""

    def __init__(
        self,
        place: Callable[[Frame], Path],
        saved: Callable[[Path], None],
        earlier: Callable[[Frame], Iterable[tuple[Frame, Detections]]] = lambda first: (),
        *,
        labels: bool = True,
    ) -> None:
        """`earlier` gives the frames before a video's first, in a resumed job."""
        self.place, self.saved, self.earlier, self.labels = place, saved, earlier, labels
        self._numbers: dict[str, int] = {}  # the last frame of each video that has not ended
        self._recordings: dict[str, Recording] = {}

    def needs_image(self, frame: Frame) -> bool:
        return frame.moment is not None

    def write(self, frame: Frame, found: Detections) -> None:
        if frame.moment is None:
            return
        source = frame.source
        begins = frame.number <= self._numbers.get(source, frame.number)
        if begins:
            self._finish(source)
        self._numbers[source] = frame.number
        if begins or source in self._recordings:  # one failure is enough
            for each, boxes in chain(self.earlier(frame) if begins else (), [(frame, found)]):
                self._add(frame, boxes.draw(labels=self.labels), each.moment or frame.moment)
        if frame.moment.is_last:
            self._finish(source)

    def _add(self, frame: Frame, image: Image, moment: Moment) -> None:
        from darknet_py.media.recording import Recording

        if frame.source not in self._recordings:
            self._recordings[frame.source] = Recording(self.place(frame), image, moment)
        try:
            self._recordings[frame.source].add(image, moment)
        except DarknetError:
            del self._recordings[frame.source]
            raise

    def _finish(self, source: str) -> None:
        self._numbers.pop(source, None)
        if recording := self._recordings.pop(source, None):
            recording.close()
            self.saved(recording.path)

    def close(self) -> None:
        with ExitStack() as stack:  # one that fails does not cost the others
            for source in reversed(self._recordings):
                stack.callback(self._finish, source)


def has_screen() -> bool:
    """Without one, OpenCV's window aborts the process."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


class WindowSink(Sink):
    """Pictures share a window and wait for a key, and each moving source has its own.
    Esc, q or closing a window ends the job."""

    def __init__(self, *, labels: bool = True) -> None:
        self.labels, self._windows = labels, set[str]()
        if not has_screen():
            raise DarknetError("there is no screen to show pictures on; use `save` instead")

    def needs_image(self, frame: Frame) -> bool:
        return True

    def write(self, frame: Frame, found: Detections) -> None:
        title = f"dpy: {printable(frame.source)}" if frame.moment else "dpy"
        name = title.encode("unicode_escape").decode()  # OpenCV finds only ASCII names again
        try:
            if name not in self._windows:
                cv2.namedWindow(name, cv2.WINDOW_NORMAL)
                self._windows.add(name)
                if name != title:
                    cv2.setWindowTitle(name, title)
            cv2.imshow(name, found.draw(labels=self.labels))
        except cv2.error as error:
            raise DarknetError(
                "this OpenCV build has no windows; install opencv-python, or use `save`"
            ) from error
        while True:
            key = cv2.waitKey(50 if frame.moment is None else 1)
            if key in STOP_KEYS or any(map(self._closed, self._windows)):
                raise StopJob
            if key >= 0 or frame.moment:
                break
        if frame.moment and frame.moment.is_last:
            self._windows.remove(name)
            cv2.destroyWindow(name)

    def _closed(self, name: str) -> bool:
        try:
            return cv2.getWindowProperty(name, cv2.WND_PROP_VISIBLE) == 0
        except cv2.error:
            return True

    def close(self) -> None:
        with suppress(cv2.error):
            cv2.destroyAllWindows()
