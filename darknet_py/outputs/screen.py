"""Results as moving pictures: an annotated video file, or a window."""

import os
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path

from darknet_py.errors import DarknetError
from darknet_py.files import PARTIAL, writing
from darknet_py.inference.detections import Detections
from darknet_py.media import video
from darknet_py.media.images import Image
from darknet_py.media.opencv import cv2
from darknet_py.media.sources import Frame
from darknet_py.outputs.base import Sink, StopJob

LONGEST_PAUSE = 2.0  # seconds of video for a break in a live source
STOP_KEYS = (27, ord("q"))


class Recording:
    """A video file that takes its name only once it is complete and plays."""

    def __init__(self, path: Path, fps: float, first: Image) -> None:
        self.path, self.fps, self.size, self.frames = path, fps, first.shape[1::-1], 0
        self.partial = path.absolute().with_name(f".{os.urandom(4).hex()}{PARTIAL}{path.suffix}")
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            self.partial.touch()
        if video.native_name(str(self.partial)) is None:
            self.partial.unlink()
            raise DarknetError(f"{path}: OpenCV cannot write video under a name that is not UTF-8")
        codec = cv2.VideoWriter.fourcc(*"mp4v")
        self.writer = cv2.VideoWriter(str(self.partial), cv2.CAP_FFMPEG, codec, fps, self.size)
        if not self.writer.isOpened():
            self.partial.unlink(missing_ok=True)
            raise DarknetError(f"{path}: cannot write this video; use .mp4, .avi or .mkv")
        self.started = time.monotonic()

    def add(self, image: Image, live: bool) -> None:
        if image.shape[1::-1] != self.size:  # a camera may come back at another size
            image = cv2.resize(image, self.size)
        repeats = 1
        if live:  # frames were skipped, so keep to the clock
            due = int((time.monotonic() - self.started) * self.fps) + 1 - self.frames
            repeats = min(due, int(LONGEST_PAUSE * self.fps) + 1)
            self.started += (due - repeats) / self.fps
        for _ in range(repeats):
            self.writer.write(image)
            self.frames += 1

    def close(self) -> None:
        self.writer.release()
        with writing(self.path):
            try:  # OpenCV reports no write errors
                if video.count_frames(str(self.partial)) < self.frames - 1 or not self.frames:
                    raise DarknetError(f"{self.path}: the video did not save; is the disk full?")
                os.replace(self.partial, self.path)
            finally:
                self.partial.unlink(missing_ok=True)


class VideoSink(Sink):
    def __init__(
        self,
        place: Callable[[Frame], Path],
        saved: Callable[[Path], None],
        earlier: Callable[[Frame], Iterable[Detections]] = lambda first: (),
    ) -> None:
        """`earlier` gives the frames before a video's first, in a resumed job."""
        self.place, self.saved, self.earlier = place, saved, earlier
        self._last: Frame | None = None
        self._recording: Recording | None = None

    def write(self, frame: Frame, found: Detections) -> None:
        last, self._last = self._last, frame
        if last is None or frame.source != last.source or frame.number <= last.number:
            self.close()
        if frame.fps is None:
            return
        for each in [found] if self._recording else chain(self.earlier(frame), [found]):
            image = each.draw()
            self._recording = self._recording or Recording(self.place(frame), frame.fps, image)
            self._recording.add(image, frame.is_live)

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

    def __init__(self) -> None:
        if not has_screen():
            raise DarknetError("there is no screen to show pictures on; use --save DIR instead")

    def write(self, frame: Frame, found: Detections) -> None:
        try:
            cv2.namedWindow(self.title, cv2.WINDOW_NORMAL)
            cv2.imshow(self.title, found.draw())
        except cv2.error as error:
            raise DarknetError(
                "this OpenCV build has no windows; install opencv-python, or use --save DIR"
            ) from error
        while True:
            key = cv2.waitKey(50 if frame.fps is None else 1)
            if key in STOP_KEYS or self._closed():
                raise StopJob
            if key >= 0 or frame.fps is not None:
                return

    def _closed(self) -> bool:
        try:
            return cv2.getWindowProperty(self.title, cv2.WND_PROP_VISIBLE) == 0
        except cv2.error:
            return True

    def close(self) -> None:
        with suppress(cv2.error):
            cv2.destroyAllWindows()
