"""Label files: one 'class cx cy w h' line for each object, in fractions of the image."""

import os
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from darknet_py.common import limits
from darknet_py.common.errors import Problems, quoted
from darknet_py.common.files import StrPath
from darknet_py.formats.source import FileLike, Source

Labels = NDArray[np.float32]  # (N, 5): class, cx, cy, w, h
ROUNDING = 1e-3  # labelling tools round a little past the edge
SLACK = 0.25  # a centre further outside, or a size that much more on each side, is in other units
NUMERALS = re.compile(r"[-+.0-9eE\s]*")  # float() alone would take 'nan' and '1_0'
Longer = Literal["polygon", "keypoints", None]  # what a line of more than five numbers is


def label_path(image: StrPath) -> str:
    return find_labels(image)[0]


def find_labels(image: StrPath) -> tuple[str, bool]:
    return companion(image, ".txt", ("labels",))


def companion(image: StrPath, suffix: str, folders: tuple[str, ...]) -> tuple[str, bool]:
    """Beside the image, or under one of the `folders` next to its images/ folder; and whether it
    is there."""
    beside = os.path.splitext(image)[0] + suffix
    if "\0" in beside:
        return beside, False
    if os.access(beside, os.F_OK):
        return beside, True
    folder, name = os.path.split(beside)
    for sibling in _siblings("" if os.path.isabs(folder) else os.getcwd(), folder, folders):
        if (found := os.access(sibling + name, os.F_OK)) or os.path.isdir(sibling):
            return sibling + name, found
    return beside, False


@lru_cache(1024)
def _siblings(start: str, folder: str, names: Sequence[str]) -> list[str]:
    parts = os.path.normpath(os.path.join(start, folder)).split(os.sep)
    return [
        os.sep.join([*parts[:at], name, *parts[at + 1 :], ""])
        for at in reversed(range(len(parts)))
        if parts[at] in ("images", "Images", "JPEGImages")
        for name in names
    ]


def read_labels(file: FileLike, classes: int | None = None, longer: Longer = None) -> Labels:
    """The boxes as they are written, even a little outside the picture or of no size."""
    source = Source.of(file, "labels")
    values, problems = [], []
    for number, line in enumerate(source.lines("a label file", limits.CFG_BYTES), 1):
        if line and not line.isspace():
            row = _row(line, longer)
            if problem := _problem(row, classes):
                problems.append(f"{source.name}:{number}: {problem}: {quoted(line.strip())}")
            else:
                values += row
    if problems:
        raise Problems(problems)
    return np.array(values, np.float32).reshape(-1, 5)


def _row(line: str, longer: Longer) -> list[float]:
    try:
        row = [*map(float, line.split())] if NUMERALS.fullmatch(line) else []
    except ValueError:
        return []
    if longer == "polygon" and len(row) > 5 and len(row) % 2:
        xs, ys = row[1::2], row[2::2]
        left, top, right, bottom = min(xs), min(ys), max(xs), max(ys)
        return [row[0], (left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
    return row[:5] if longer == "keypoints" else row


def _problem(row: list[float], classes: int | None) -> str | None:
    if len(row) != 5:
        return "expected five numbers with spaces between them, 'class cx cy w h'"
    class_id, x, y, w, h = row
    if not (class_id.is_integer() and 0 <= class_id < (classes or 1 << 24)):
        return "the class must be a whole number from 0" + (f" to {classes - 1}" if classes else "")
    low, high, size = -SLACK, 1 + SLACK, 1 + 2 * SLACK
    if not (low <= x <= high and low <= y <= high and -size <= w <= size and -size <= h <= size):
        return "the box must be in fractions of the image, from 0 to 1"
    return None


def clip_labels(labels: Labels) -> tuple[Labels, int]:
    """The boxes' parts inside the picture, less those of no size; and how many of them were cut."""
    centre, half = labels[:, 1:3].astype(float), labels[:, 3:] / 2
    cut = (abs(centre - 0.5) + half > 0.5 + ROUNDING).any(1)
    low, high = (centre - half).clip(0, 1), (centre + half).clip(0, 1)
    inside = np.column_stack([labels[:, 0], (low + high) / 2, high - low]).astype(np.float32)
    kept = (high > low).all(1)
    return np.where(cut[:, None], inside, labels)[kept], int(cut[kept].sum())


def format_labels(labels: Labels, decimals: int) -> str:
    return "".join(
        " ".join([str(int(class_id)), *(f"{value:.{decimals}f}" for value in box)]) + "\n"
        for class_id, *box in labels.tolist()
    )
