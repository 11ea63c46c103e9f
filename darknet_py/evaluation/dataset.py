"""Pictures with their labels, named by a .data file, a list or a folder."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from darknet_py.common.errors import DarknetError, Problems, warn
from darknet_py.common.files import StrPath, not_found
from darknet_py.formats.data import DataFile
from darknet_py.formats.labels import Labels, clip_labels, label_path, read_labels
from darknet_py.formats.lists import read_names
from darknet_py.media.images import read_image
from darknet_py.media.listing import LIST_SUFFIXES
from darknet_py.media.reading import IMAGE_SUFFIXES, Reader, suffix_of
from darknet_py.media.sources import image_files


class Data:
    """What the user names as a data set: a .data file, or else a folder, list, glob or picture."""

    def __init__(self, source: StrPath, reader: Reader = read_image) -> None:
        plain = os.path.isdir(source) or suffix_of(source) in LIST_SUFFIXES | IMAGE_SUFFIXES
        self.source, self.reader = source, reader
        self.file = None if plain or "*" in os.fspath(source) else DataFile.read(source)
        self.names = self.file.names() if self.file else None

    def __contains__(self, key: str) -> bool:
        return self.file is not None and key in self.file.options

    def files(self) -> list[StrPath]:
        return [self.source, *(self.file.files() if self.file else ())]

    def folder(self, key: str) -> Path:
        """Where a .data file wants results, which by default is a folder named for the key."""
        return self.file.path(key) if self.file and key in self else Path(key)

    def checked(self, classes: int) -> int:
        if self.file:
            self.file.check_classes(classes)
        return classes

    def images(self, key: str) -> list[str]:
        """All the pictures; of a .data file, those under `key`."""
        if self.file is None:
            return image_files(self.source)
        place = self.file.path(key)
        if not (images := image_files(place) if os.path.isdir(place) else self.file.images(key)):
            raise DarknetError(f"{place}: lists no pictures")
        return images

    def class_names(self) -> list[str] | None:
        """The set's own, if it has any."""
        return read_names(self.names) if self.names else None

    def labelled(self, split: str, names: Sequence[str] | None) -> "DataSet":
        """A split's boxes, with classes numbered as in a model with these names."""
        images, classes = self.images(split), self.checked(len(names)) if names else None
        found = DataSet.read(images, classes, self.reader)
        if split != "valid" or not classes:
            return found
        return replace(found, difficult=self._difficult(len(images), classes))

    def _difficult(self, count: int, classes: int) -> list[Labels | None] | None:
        """Picture for picture, the objects that neither help nor harm a score."""
        if self.file:
            self.file.refuse_map()
        if not self.file or "difficult" not in self:
            return None
        paths = [label_path(entry) for entry in self.file.images("difficult")]
        if len(paths) != count:
            raise self.file.options.error(
                f"lists {len(paths)} entries for {count} pictures", "difficult"
            )
        return [read_labels(path, classes) if path.exists() else None for path in paths]


@dataclass(frozen=True)
class DataSet:
    images: Sequence[str]
    labels: Sequence[Labels]
    reader: Reader = read_image
    difficult: Sequence[Labels | None] | None = None  # objects that neither help nor harm a score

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
