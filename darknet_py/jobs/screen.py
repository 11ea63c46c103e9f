"""Results as moving pictures: an annotated video file, or a window."""

import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from darknet_py.common.errors import DarknetError
from darknet_py.inference.detections import Detections
from darknet_py.jobs.base import Sink, StopJob
from darknet_py.media.frames import Frame
from darknet_py.media.opencv import cv2

if TYPE_CHECKING:
    from darknet_py.media.recording import Recording

STOP_KEYS = (27, ord("q"))


class VideoSink(Sink):
    def __init__(
        self,
        place: Callable[[Frame], Path],
        saved: Callable[[Path], None],
        earlier: Callable[[Frame], Iterable[tuple[Frame, Detections]]] = lambda first: (),
        labels: bool = True,
    ) -> None:
        """`earlier` gives the frames before a video's first, in a resumed job."""
        self.place, self.saved, self.earlier = place, saved, earlier
        self._last: Frame | None = None
        self._recording: Recording | None = None

    def needs_image(self, frame: Frame) -> bool:
        return frame.moment is not None

    def write(self, frame: Frame, found: Detections) -> None:
        last, self._last = self._last, frame
        begins = last is None or frame.source != last.source or frame.number <= last.number
        if begins:
            self.close()
        if frame.moment is None or not (begins or self._recording):  # one failure is enough
            return
        from darknet_py.media.recording import Recording

        try:
            for each, boxes in chain(self.earlier(frame) if begins else (), [(frame, found)]):
                image, moment = boxes.draw(), each.moment or frame.moment
                self._recording = self._recording or Recording(self.place(frame), image, moment)
                self._recording.add(image, moment)
        except DarknetError:
            self._recording = None
            raise
        if frame.moment.is_last:
            self.close()

    def close(self) -> None:
        recording, self._recording = self._recording, None
        if recording:
            recording.close()
            self.saved(recording.path)


def has_screen() -> bool:
    """Without one, OpenCV's window aborts the process."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


class WindowSink(Sink):
    """A picture waits for a key. Esc, q or closing the window ends the job."""

    title = "dpy"

    def __init__(self, labels: bool = True) -> None:
        if not has_screen():
            raise DarknetError("there is no screen to show pictures on; use `save` instead")

    def needs_image(self, frame: Frame) -> bool:
        return True

    def write(self, frame: Frame, found: Detections) -> None:
        try:
            cv2.namedWindow(self.title, cv2.WINDOW_NORMAL)
            cv2.imshow(self.title, found.draw())
        except cv2.error as error:
            raise DarknetError(
                "this OpenCV build has no windows; install opencv-python, or use `save`"
            ) from error
        while True:
            key = cv2.waitKey(50 if frame.moment is None else 1)
            if key in STOP_KEYS or self._closed():
                raise StopJob
            if key >= 0 or frame.moment:
                return

    def _closed(self) -> bool:
        try:
            return cv2.getWindowProperty(self.title, cv2.WND_PROP_VISIBLE) == 0
        except cv2.error:
            return True

    def close(self) -> None:
        with suppress(cv2.error):
            cv2.destroyAllWindows()
