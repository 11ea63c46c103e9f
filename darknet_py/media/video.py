"""Read video files, cameras and network streams."""

import os
import threading
import time
from collections.abc import Iterator
from urllib.parse import urlsplit

from darknet_py.errors import DarknetError, warn
from darknet_py.files import reading
from darknet_py.media.images import Image
from darknet_py.media.opencv import cv2
from darknet_py.redaction import redact

Shot = tuple[int, Image, float]  # frame number, picture, frames a second
DEFAULT_FPS = 25.0
LONGEST_HOLE = 500  # failed reads in a row, after which a file is taken to have ended
TIMEOUT_MS = 10_000
RETRY_SECONDS = (0.2, 5.0)  # the first wait, and the longest


def _open(target: str | int) -> cv2.VideoCapture:
    if isinstance(target, int) or target.startswith("/dev/video"):
        return cv2.VideoCapture(target)
    # FFmpeg and OpenCV print the addresses that they fail to open, passwords included.
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    timeouts = [
        cv2.CAP_PROP_OPEN_TIMEOUT_MSEC,
        TIMEOUT_MS,
        cv2.CAP_PROP_READ_TIMEOUT_MSEC,
        TIMEOUT_MS,
    ]
    return cv2.VideoCapture(target, cv2.CAP_FFMPEG, timeouts)


def _fps(capture: cv2.VideoCapture) -> float:
    fps = capture.get(cv2.CAP_PROP_FPS)
    return fps if 0 < fps <= 1000 else DEFAULT_FPS


def _stated_frames(capture: cv2.VideoCapture) -> int:
    count = capture.get(cv2.CAP_PROP_FRAME_COUNT)
    return int(count) if 0 < count < 1e10 else 0


def _open_file(path: str) -> cv2.VideoCapture:
    with reading(path), open(path, "rb") as stream:
        if native_name(path) is None:
            return _open(f"/dev/fd/{stream.fileno()}")
        return _open(os.path.abspath(path))  # in a relative name, a ':' would mark a protocol


def native_name(path: str) -> str | None:
    """The path, unless it holds bytes that are not UTF-8, on which OpenCV crashes."""
    whole = os.path.abspath(path)
    return whole if whole == whole.encode(errors="replace").decode() else None


def count_frames(path: str) -> int:
    try:
        return _stated_frames(_open_file(path))
    except DarknetError:
        return 0


def read_file(path: str) -> Iterator[Shot]:
    return _every_frame(_open_file(path), path)


def _every_frame(capture: cv2.VideoCapture, name: str) -> Iterator[Shot]:
    fps, stated, index, seconds = _fps(capture), _stated_frames(capture), 0, 0.0
    misses = lost = 0
    try:
        while misses <= (LONGEST_HOLE if index < stated else 0):
            read, image = capture.read()
            if not read:
                misses += 1
                continue
            seconds, lost, misses = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, lost + misses, 0
            yield index, image, fps
            index += 1
    finally:
        capture.release()
    if not index:
        raise DarknetError(f"{name}: cannot decode it as a video; it is damaged or cut short")
    if lost:
        raise DarknetError(f"{name}: is damaged; only {index} of its {stated} frames decode")
    # AVI counts its frames. Elsewhere the count may follow the sound, or include trimmed frames.
    slack = 2 if name.lower().endswith(".avi") else 0.02 * stated + fps
    if max(index, seconds * fps) < stated - slack:
        raise DarknetError(f"{name}: ends after {index} of its {stated} frames; it is cut short")


def read_live(target: str | int) -> Iterator[Shot]:
    """The newest frame each time one is asked for. A recording behind a URL gives every frame."""
    name = f"camera {target}" if isinstance(target, int) else redact(target)
    capture = _open(target)
    if not capture.isOpened():
        raise DarknetError(
            f"{name}: cannot open it; check that it is on, and its address and password"
        )
    if isinstance(target, str) and _is_recording(capture, target):
        yield from _every_frame(capture, name)
        return
    feed = _Feed(target, name, capture)
    try:
        while True:
            yield feed.newest()
    finally:
        feed.stop()


def _is_recording(capture: cv2.VideoCapture, url: str) -> bool:
    from darknet_py.media.sources import IMAGE_SUFFIXES, suffix_of

    try:
        still = suffix_of(urlsplit(url).path) in IMAGE_SUFFIXES
    except ValueError:
        still = False
    return _stated_frames(capture) > 0 or (still and capture.get(cv2.CAP_PROP_FRAME_COUNT) == 1)


class _Feed:
    """Drains a live source on its own thread, and reconnects when it is lost."""

    def __init__(self, target: str | int, name: str, capture: cv2.VideoCapture) -> None:
        self._target, self._name = target, name
        self._shot: Shot | None = None
        self._arrived, self._stopped = threading.Condition(), threading.Event()
        self._thread = threading.Thread(target=self._run, args=[capture], daemon=True)
        self._thread.start()

    def _run(self, capture: cv2.VideoCapture) -> None:
        index, wait = 0, RETRY_SECONDS[0]
        while not self._stopped.is_set():
            fps = _fps(capture)
            while not self._stopped.is_set() and (shot := capture.read())[0]:
                with self._arrived:
                    self._shot = index, shot[1], fps
                    self._arrived.notify()
                index, wait = index + 1, RETRY_SECONDS[0]
            capture.release()
            if self._stopped.wait(wait):
                return
            if wait == RETRY_SECONDS[0]:
                warn(f"{self._name}: lost at {time.strftime('%H:%M:%S')}; reconnecting")
            capture, wait = _open(self._target), min(2 * wait, RETRY_SECONDS[1])
        capture.release()

    def newest(self) -> Shot:
        with self._arrived:
            while self._shot is None:
                self._arrived.wait(0.5)  # in steps, so that Ctrl-C gets through everywhere
            shot, self._shot = self._shot, None
            return shot

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join(2)
