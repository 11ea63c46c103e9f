"""The interface of an output."""

from darknet_py.inference.detections import Detections
from darknet_py.media.frames import Frame


class Sink:
    def prepare(self, frame: Frame, found: Detections) -> None:
        """The work that may happen on any thread, in any order, before `write`."""

    def needs_image(self, frame: Frame) -> bool:
        """Whether `write` uses the picture, which is otherwise let go after `prepare`."""
        return False

    def write(self, frame: Frame, found: Detections) -> None:
        """Called once for each frame, in order."""

    def close(self) -> None:
        """Leave valid files, also after an error or Ctrl-C."""


class StopJob(Exception):
    """The user closed the window."""


def file_stem(frame: Frame) -> str:
    name = frame.item.name
    return f"{name}.frame{frame.number:06d}" if frame.moment or frame.is_page else name
