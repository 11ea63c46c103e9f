"""Results as files for each picture: annotated copies, crops and Darknet labels."""

import os
import re
from collections.abc import Callable, Iterable
from itertools import count
from pathlib import Path

import numpy as np

from darknet_py.errors import warn
from darknet_py.files import StrPath, write_bytes
from darknet_py.formats.labels import format_labels
from darknet_py.inference import boxes
from darknet_py.inference.detections import Detections
from darknet_py.media.images import write_image
from darknet_py.media.sources import Frame, suffix_of
from darknet_py.outputs.base import Sink, file_stem


class Inputs:
    """Keeps outputs off the job's inputs. If those are not all known, off every existing file."""

    def __init__(self, paths: Iterable[StrPath], complete: bool = True) -> None:
        self._known, self._complete = {self._identity(path) for path in paths} - {None}, complete

    @staticmethod
    def _identity(path: StrPath) -> tuple[int, int] | None:
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return None
        return status.st_dev, status.st_ino

    def add(self, path: StrPath) -> None:
        self._known |= {self._identity(path)} - {None}

    def __contains__(self, path: StrPath) -> bool:
        return self._identity(path) in self._known

    def free(self, stem: Path, suffix: str, fresh: bool = False) -> Path:
        """A path that is no input, and with `fresh` no existing file at all."""
        paths = (Path(f"{stem}{f'~{n}' if n > 1 else ''}{suffix}") for n in count(1))
        taken = os.path.exists if fresh or not self._complete else self.__contains__
        return next(path for path in paths if not taken(path))


def _suffix(frame: Frame) -> str:
    return ".png" if frame.fps is None and suffix_of(frame.source) == ".png" else ".jpg"


class PictureSink(Sink):
    """The mark in the name keeps a copy from replacing an original in the same folder."""

    def __init__(self, folder: StrPath, inputs: Inputs, saved: Callable[[Path], None]) -> None:
        self.folder, self.inputs, self.saved = Path(folder), inputs, saved
        self._paths: dict[int, Path] = {}

    def prepare(self, frame: Frame, found: Detections) -> None:
        if frame.fps is None:
            path = self.inputs.free(self.folder / frame.name, ".detected" + _suffix(frame))
            write_image(path, found.draw())
            self._paths[id(found)] = path

    def write(self, frame: Frame, found: Detections) -> None:
        if frame.fps is None:
            self.saved(self._paths.pop(id(found)))


class CropSink(Sink):
    """Each detection's pixels, in a folder named for its class."""

    def __init__(self, folder: StrPath, inputs: Inputs) -> None:
        self.folder, self.inputs = Path(folder), inputs

    def prepare(self, frame: Frame, found: Detections) -> None:
        assert found.image is not None
        corners = np.hstack([np.floor(found.xyxy[:, :2]), np.ceil(found.xyxy[:, 2:])])
        corners = corners.clip(0, [found.width, found.height] * 2).astype(int)
        for rank, ((x1, y1, x2, y2), class_id) in enumerate(
            zip(corners, found.class_id, strict=True)
        ):
            if x2 > x1 and y2 > y1:
                name = re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", found.names[class_id])[:60].strip(". ")
                stem = self.folder / (name or str(class_id)) / file_stem(frame)
                path = self.inputs.free(stem, f".crop{rank}{_suffix(frame)}", frame.is_live)
                write_image(path, found.image[y1:y2, x1:x2])


def as_labels(found: Detections) -> np.ndarray:
    """Rows of class, cx, cy, w, h: each box once, with its best class, clipped to the picture."""
    first = np.sort(np.unique(found.xyxy, axis=0, return_index=True)[1])
    fractions = (found.xyxy[first] / ([found.width, found.height] * 2)).clip(0, 1)
    rows = np.column_stack([found.class_id[first], boxes.centres(fractions)])
    return rows[(rows[:, 3:] > 1e-4).all(1)].astype(np.float32)


class LabelSink(Sink):
    def __init__(
        self, place: Callable[[Frame], Path], inputs: Inputs, overwrite: bool, decimals: int = 6
    ) -> None:
        self.place, self.inputs, self.overwrite = place, inputs, overwrite
        self.decimals, self.kept = decimals, 0

    def write(self, frame: Frame, found: Detections) -> None:
        path, data = self.place(frame), format_labels(as_labels(found), self.decimals).encode()
        if path not in self.inputs and (self.overwrite or not os.path.lexists(path)):
            write_bytes(path, data)
        else:
            self.kept += 1

    def close(self) -> None:
        if self.kept:
            warn(f"kept {self.kept} existing label file(s); --overwrite-labels replaces them")
