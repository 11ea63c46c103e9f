"""Sources with no end: cameras, by OpenCV, and streams, by FFmpeg."""

import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing
from fractions import Fraction
from functools import partial

from darknet_py.common.errors import DarknetError, warn
from darknet_py.media.frames import Frame, Item, Moment
from darknet_py.media.images import as_image
from darknet_py.media.opencv import cv2

Connection = Generator[Frame, None, None]  # ends when the source is lost
RETRY_SECONDS = (0.2, 5.0)  # the first wait, and the longest
LONGEST_PAUSE = 2.0  # seconds of video for a break


class Ended(Exception):
    """What seemed to be live has come to its end."""


def open_camera(item: Item) -> Connection:
    capture = cv2.VideoCapture(item.target)
    if not capture.isOpened():
        raise DarknetError(f"{item.source}: cannot open this camera; check that it is on and free")

    def frames() -> Connection:
        moment = Moment(Fraction(0), Fraction(1, max(round(capture.get(cv2.CAP_PROP_FPS)), 1)))
        try:
            while (shot := capture.read())[0]:
                yield Frame(item, 0, partial(as_image, shot[1]), shot[1].nbytes, moment)
        finally:
            capture.release()

    return frames()


def newest_frames(item: Item, first: Connection, connect: Callable[[], Connection]) -> Connection:
    """The newest frame each time that one is asked for."""
    feed = _Feed(item.source, first, connect)
    try:
        while frame := feed.newest():
            yield frame
    finally:
        feed.stop()


class _Feed:
    """Drains a live source on its own thread, and reconnects when it is lost."""

    def __init__(self, name: str, first: Connection, connect: Callable[[], Connection]) -> None:
        self._name, self._connect = name, connect
        self._frame: Frame | None = None
        self._count, self._clock, self._before = 0, Fraction(0), 0.0
        self._arrived, self._stopped = threading.Condition(), threading.Event()
        self._thread = threading.Thread(target=self._run, args=[first], daemon=True)
        self._thread.start()

    def _run(self, first: Connection) -> None:
        self._drain(first)
        wait = RETRY_SECONDS[0]
        while not self._stopped.wait(wait):
            if wait == RETRY_SECONDS[0]:
                warn(f"{self._name}: lost at {time.strftime('%H:%M:%S')}; reconnecting")
            count = self._count
            try:
                self._drain(self._connect())
            except Ended:
                return
            except DarknetError:
                pass
            wait = RETRY_SECONDS[0] if self._count > count else min(2 * wait, RETRY_SECONDS[1])

    def _drain(self, connection: Connection) -> None:
        with closing(connection):
            for frame in connection:
                if self._stopped.is_set():
                    return
                # Many cameras send no times, and all start anew after a break.
                now = time.monotonic()
                if self._count:
                    self._clock += Fraction(
                        round(1000 * min(now - self._before, LONGEST_PAUSE)), 1000
                    )
                moment = frame.moment and frame.moment._replace(
                    start=self._clock, is_live=True, utc=time.time()
                )
                with self._arrived:
                    self._frame = frame._replace(number=self._count, moment=moment)
                    self._arrived.notify()
                self._count, self._before = self._count + 1, now

    def newest(self) -> Frame | None:
        with self._arrived:
            while self._frame is None and self._thread.is_alive():
                self._arrived.wait(0.5)  # in steps, so that Ctrl-C gets through everywhere
            frame, self._frame = self._frame, None
            return frame

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join(2)
