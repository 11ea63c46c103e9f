"""Pictures with their labels, named by a .data file, a list or a folder."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from darknet_py.errors import DarknetError, Problems, warn
from darknet_py.files import StrPath, not_found
from darknet_py.formats.data import DataFile
from darknet_py.formats.labels import Labels, clip_labels, label_path, read_labels
from darknet_py.media.images import read_image
from darknet_py.media.listing import LIST_SUFFIXES
from darknet_py.media.reading import IMAGE_SUFFIXES, Reader, suffix_of
from darknet_py.media.sources import image_files


def data_file(source: StrPath) -> DataFile | None:
    """The .data file that `source` is, unless it is a folder, a list, a glob or a picture."""
    plain = os.path.isdir(source) or suffix_of(source) in LIST_SUFFIXES | IMAGE_SUFFIXES
    return None if plain or "*" in os.fspath(source) else DataFile.read(source)


def list_images(source: StrPath | DataFile, key: str) -> list[str]:
    """The pictures of `source`; of a .data file, those under `key`."""
    data = source if isinstance(source, DataFile) else data_file(source) or source
    if not isinstance(data, DataFile):
        return image_files(data)
    place = data.path(key)
    images = image_files(place) if os.path.isdir(place) else data.images(key)
    if not images:
        raise DarknetError(f"{place}: lists no pictures")
    return images


@dataclass(frozen=True)
class DataSet:
    images: Sequence[str]
    labels: Sequence[Labels]
    reader: Reader = read_image

    @classmethod
    def read(
        cls, images: Sequence[str], classes: int | None, reader: Reader = read_image
    ) -> "DataSet":
        """Read every label file, and refuse with all that is wrong in them."""
        labels, problems, unlabelled = [], [], []
        for image in images:
            rows = np.zeros((0, 5), np.float32)
            if not os.path.isfile(image):
                problems.append(not_found(image))
            elif not os.path.exists(path := label_path(image)):
                unlabelled.append(path)
            else:
                try:
                    rows = read_labels(path, classes)
                except DarknetError as error:
                    problems += error.problems if isinstance(error, Problems) else [str(error)]
            labels.append(rows)
        if problems:
            raise Problems(problems)
        if not any(map(len, labels)):
            raise DarknetError(
                f"none of the {len(images)} pictures has a label; the first one's would be in "
                f"{label_path(images[0])}, or in a labels/ folder beside images/"
            )
        if unlabelled:
            warn(
                f"{len(unlabelled)} of {len(images)} pictures have no label file, such as "
                f"{unlabelled[0]}; they count as having no objects"
            )
        return cls(images, labels, reader)

    def clipped(self) -> "DataSet":
        """The boxes that Darknet learns from. Its scoring takes them as written."""
        labels, cut = zip(*map(clip_labels, self.labels), strict=True)
        if not any(map(len, labels)):
            raise DarknetError(
                "no box has a size inside its picture; correct the labels, such as "
                f"{self._first([len(rows) for rows in self.labels])}"
            )
        skipped = [len(old) - len(new) for old, new in zip(self.labels, labels, strict=True)]
        self._report(cut, "reach outside the picture and are clipped")
        self._report(skipped, "have no size inside the picture and are skipped")
        return DataSet(self.images, labels, self.reader)

    def report_unmatchable(self) -> None:
        empty = [int((rows[:, 3:] <= 0).any(1).sum()) for rows in self.labels]
        self._report(empty, "have no size, and count as missed in the score, as in Darknet")

    def _report(self, counts: Sequence[int], what: str) -> None:
        if count := sum(counts):
            total = sum(map(len, self.labels))
            warn(f"{count} of {total} boxes {what}; the first is in {self._first(counts)}")

    def _first(self, counts: Sequence[int]) -> Path:
        return label_path(self.images[np.flatnonzero(counts)[0]])
