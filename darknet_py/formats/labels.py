"""Label files: one 'class cx cy w h' line for each object, in fractions of the image."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from darknet_py.common import limits
from darknet_py.common.errors import Problems, quoted
from darknet_py.common.files import StrPath
from darknet_py.formats.cfg import NUMBER
from darknet_py.formats.source import FileLike, Source

Labels = NDArray[np.float32]  # (N, 5): class, cx, cy, w, h
ROUNDING = 1e-3  # labelling tools round a little past the edge
SLACK = 0.25  # a centre further outside, or a size that much more on each side, is in other units


def label_path(image: StrPath) -> Path:
    """Beside the image, or under the labels/ folder next to its images/ folder."""
    beside = Path(os.path.splitext(image)[0] + ".txt")
    parts = Path(os.path.abspath(beside)).parts
    if not os.path.exists(beside):
        for at in reversed(range(len(parts) - 1)):
            if parts[at] in ("images", "JPEGImages"):
                sibling = Path(*parts[:at], "labels", *parts[at + 1 :])
                if os.path.isdir(sibling.parent):
                    return sibling
    return beside


def read_labels(file: FileLike, classes: int | None = None) -> Labels:
    """The boxes as they are written, even a little outside the picture or of no size."""
    source = Source.of(file, "labels")
    rows, problems = [], []
    for number, line in enumerate(source.lines("a label file", limits.CFG_BYTES), 1):
        if words := line.split():
            if problem := _problem(words, classes):
                problems.append(f"{source.name}:{number}: {problem}: {quoted(line.strip())}")
            else:
                rows.append([float(word) for word in words])
    if problems:
        raise Problems(problems)
    return np.array(rows, np.float32).reshape(-1, 5)


def _problem(words: list[str], classes: int | None) -> str | None:
    if len(words) != 5 or not all(NUMBER.fullmatch(w) and w[-1] != "f" for w in words):
        return "expected five numbers with spaces between them, 'class cx cy w h'"
    class_id, x, y, w, h = map(float, words)
    if not (class_id.is_integer() and 0 <= class_id < (classes or 1 << 24)):
        return "the class must be a whole number from 0" + (f" to {classes - 1}" if classes else "")
    if min(x, y) < -SLACK or max(x, y) > 1 + SLACK or max(abs(w), abs(h)) > 1 + 2 * SLACK:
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
