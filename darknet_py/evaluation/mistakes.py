"""What a model got right and wrong in each picture."""

import heapq
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from darknet_py.common import boxes
from darknet_py.common.text import printable, table

NONE = -1  # the class on the empty side of a miss or a false alarm
PAIR = np.dtype(
    [
        ("truth", "i4"),
        ("prediction", "i4"),
        ("confidence", "f4"),
        ("truth_box", "f4", 4),  # corners, in fractions of the picture
        ("prediction_box", "f4", 4),
    ]
)
ERRORS = {"miss": "misses", "false_alarm": "false alarms", "wrong_class": "wrong classes"}
WORST_LISTED = 5


def kind_of(truth: int, prediction: int) -> str:
    if NONE in (truth, prediction):
        return "false_alarm" if truth == NONE else "miss"
    return "correct" if truth == prediction else "wrong_class"


@dataclass(frozen=True, slots=True, eq=False)
class Outcome:
    """One picture's labels and predictions, in pairs."""

    source: str
    pairs: np.ndarray
    names: Sequence[str] = field(repr=False)
    size: boxes.Size | None = None  # a classifier's pairs have no boxes

    @property
    def errors(self) -> np.ndarray:
        return np.compress(self.pairs["truth"] != self.pairs["prediction"], self.pairs)

    def counts(self) -> Counter[str]:
        return Counter(kind_of(*pair) for pair in self.pairs[["truth", "prediction"]].tolist())

    def to_dict(self) -> dict[str, Any]:
        def side(pair: Any, key: str) -> dict[str, Any] | None:
            if (class_id := int(pair[key])) == NONE:
                return None
            facts: dict[str, Any] = {"class_id": class_id, "name": self.names[class_id]}
            if key == "prediction":
                facts["confidence"] = round(float(pair["confidence"]), 6)
            if self.size:
                facts["xyxy"] = (pair[f"{key}_box"] * (self.size * 2)).round(1).tolist()
            return facts

        errors = [
            {"kind": kind_of(pair["truth"], pair["prediction"])}
            | {key: side(pair, key) for key in ("truth", "prediction")}
            for pair in self.errors
        ]
        return {"source": self.source, "errors": errors}


def pair_up(
    truths: np.ndarray,
    xyxy: np.ndarray,
    class_id: np.ndarray,
    confidence: np.ndarray,
    claimed: np.ndarray,
    iou: float,
) -> np.ndarray:
    """Predictions come best first, each with the truth that it has `claimed`, or NONE. One without
    takes the free truth of another class that it overlaps most, and is then a wrong class."""
    corners, partner = boxes.corners(truths[:, 1:]), claimed.copy()
    free = np.ones(len(truths), bool)
    free[claimed[claimed != NONE]] = False
    for row in np.flatnonzero(claimed == NONE):
        if len(others := np.flatnonzero(free & (truths[:, 0] != class_id[row]))):
            overlaps = boxes.iou(xyxy[row], corners[others])
            if overlaps.max() > iou:
                partner[row] = others[overlaps.argmax()]
                free[partner[row]] = False
    partner = np.append(partner, np.flatnonzero(free))
    pairs, labelled = np.zeros(len(partner), PAIR), partner != NONE
    pairs["truth"] = pairs["prediction"] = NONE
    pairs["truth"][labelled] = truths[partner[labelled], 0]
    pairs["truth_box"][labelled] = corners[partner[labelled]]
    predicted = pairs[: len(xyxy)]
    predicted["prediction"], predicted["confidence"] = class_id, confidence
    predicted["prediction_box"] = xyxy
    return pairs


def worst(pictures: Iterable[Outcome], most: int) -> list[Outcome]:
    """By the number of errors, and then by how sure the model was of them."""

    def harm(picture: Outcome) -> tuple[int, float]:
        return len(errors := picture.errors), errors["confidence"].sum()

    return [picture for picture in heapq.nlargest(most, pictures, harm) if len(picture.errors)]


def confusion(pictures: Iterable[Outcome]) -> Counter[tuple[int, int]]:
    """How often each true class met each predicted one."""
    return Counter(pair for p in pictures for pair in p.pairs[["truth", "prediction"]].tolist())


def worst_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    rows = [list(map(printable, row)) for row in rows]
    return [*table(["worst pictures", *header], rows), ""] if rows else []


def as_facts(pictures: Sequence[Outcome], lazy: bool) -> Sequence[Any]:
    """`lazy` leaves each picture's `to_dict` to whoever writes them out, one at a time."""
    return pictures if lazy else [picture.to_dict() for picture in pictures]
