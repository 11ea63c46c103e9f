"""The scores as one HTML file, which has no script and loads nothing."""

import base64
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from darknet_py.common import boxes, kinds
from darknet_py.common.errors import UsageError
from darknet_py.common.files import MARK, StrPath
from darknet_py.common.text import printable
from darknet_py.evaluation import mistakes
from darknet_py.evaluation.classes import ClassReport
from darknet_py.evaluation.mistakes import NONE, Outcome, kind_of
from darknet_py.evaluation.report import (
    SIZES,
    STEPS,
    ClassScore,
    Report,
    percent,
    rates_by_threshold,
)
from darknet_py.media.images import encode_image
from darknet_py.media.opencv import cv2
from darknet_py.media.reading import Reader

SHOWN = 20  # pictures
MATRIX_CLASSES = 100
PIXELS = 1280, 320  # the longer side of a picture, with boxes and without
FRAME = 640, 480  # what a picture is fitted into, in the units of its boxes and captions
LINE, LETTER = 17, 9.3  # the room that a caption takes


class Matrix(NamedTuple):
    classes: list[int]
    left_out: int
    counts: Counter[tuple[int, int]]
    totals: Counter[int]  # of each row
    commonest: list[tuple[tuple[int, int], int]]  # of the errors
    hits: int


class Box(NamedTuple):
    kind: str
    place: list[float]  # x, y, width, height
    text: str
    caption: list[float] | None  # where the text goes, if there is room


def check_path(path: StrPath | None, *inputs: StrPath | None) -> None:
    if path is not None:
        kinds.PAGE.check(path, *inputs)
        if not os.fspath(path).lower().endswith((".html", ".htm")):
            raise UsageError(f"{path}: a report's name ends in .html")


def _matrix(pictures: Sequence[Outcome]) -> Matrix:
    counts, totals, trouble = mistakes.confusion(pictures), Counter[int](), Counter[int]()
    for (truth, prediction), count in counts.items():
        totals[truth] += count
        for class_id in {truth, prediction} - {NONE}:
            trouble[class_id] += count * (truth != prediction)
    classes = sorted(class_id for class_id, _ in trouble.most_common(MATRIX_CLASSES))
    errors = [(pair, count) for pair, count in counts.most_common() if pair[0] != pair[1]]
    hits = sum(counts[class_id, class_id] for class_id in trouble)
    return Matrix(classes, len(trouble) - len(classes), counts, totals, errors[:12], hits)


def _curves(scores: list[ClassScore], floor: float, step: int) -> dict[str, str]:
    """The points of each rate against the threshold, in a square of side 1000."""
    rates = rates_by_threshold(scores)
    at = np.flatnonzero(floor <= STEPS)[::step]
    predicts = at[(rates["tp"] + rates["fp"])[at] > 0]  # elsewhere there is no precision
    return {
        name: " ".join(f"{1000 * STEPS[i]:.0f},{1000 * (1 - rates[name][i]):.0f}" for i in steps)
        for name, steps in {"precision": predicts, "recall": at, "f1": at}.items()
    }


def _address(picture: Outcome, reader: Reader) -> str:
    image = reader(picture.source)
    if (scale := PIXELS[picture.size is None] / max(image.shape)) < 1:
        size = [max(round(side * scale), 1) for side in image.shape[1::-1]]
        image = np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA), np.uint8)
    return "data:image/jpeg;base64," + base64.b64encode(encode_image(image, "a.jpg", 80)).decode()


def _frame(size: boxes.Size) -> tuple[int, int]:
    scale = min(FRAME[0] / size[0], FRAME[1] / size[1])
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def _boxes(picture: Outcome, side: str) -> Iterator[Box]:
    """The labels or the predictions, errors first. A caption never covers an earlier one."""
    assert picture.size
    (width, height), taken = _frame(picture.size), np.zeros((0, 4))
    pairs, names = picture.pairs[picture.pairs[side] != NONE], picture.names
    for pair in sorted(pairs, key=lambda pair: pair["truth"] == pair["prediction"]):
        kind, text = kind_of(pair["truth"], pair["prediction"]), names[pair[side]]
        text = text[:30] + (f" {pair['confidence']:.2f}" if side == "prediction" else "")
        x1, y1, x2, y2 = (pair[f"{side}_box"].clip(0, 1) * ((width, height) * 2)).tolist()
        caption, length = None, LETTER * len(text)
        left = max(min(x1, width - length), 0)
        for top in (y1 - LINE if y1 >= LINE else y1, min(y2, height - LINE)):
            room = np.array([left, top, left + length, top + LINE])
            if not boxes.intersection(room, taken).any():
                caption, taken = [round(left), round(top + LINE - 4)], np.vstack([taken, room])
                break
        yield Box(kind, [round(v, 1) for v in (x1, y1, x2 - x1, y2 - y1)], text, caption)


def _errors(picture: Outcome) -> dict[str, list[tuple[tuple[int, int], int]]]:
    """Under each kind of error, its pairs of classes with their counts."""
    pairs = mistakes.confusion([picture]).most_common()
    return {kind: [row for row in pairs if kind_of(*row[0]) == kind] for kind in mistakes.ERRORS}


def write(
    stream: BinaryIO, report: Report | ClassReport, reader: Reader, model: str, data: str
) -> None:
    import jinja2

    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters["percent"] = percent
    helpers: dict[str, Any] = {"curves": _curves, "frame": _frame, "boxes": _boxes}
    helpers |= {"errors": _errors, "kind_of": kind_of, "address": lambda p: _address(p, reader)}
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    text = template.render(
        helpers | {"MARK": MARK, "NONE": NONE, "ERRORS": mistakes.ERRORS, "SIZES": SIZES},
        model=Path(model).stem,
        data=data,
        report=report,
        facts=report.to_dict(lazy=True),
        detects=isinstance(report, Report),
        matrix=_matrix(report.pictures),
        worst=mistakes.worst(report.pictures, SHOWN),
    )
    stream.write(text.encode(errors="backslashreplace"))
