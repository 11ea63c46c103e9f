"""A detector's scores, and the ways of showing them."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from darknet_py.common import charts
from darknet_py.common.errors import DarknetError
from darknet_py.common.files import StrPath
from darknet_py.common.text import printable, table
from darknet_py.engines.options import NMS, THRESHOLD, checked_fraction

CURVES_NAMED = 10


@dataclass(frozen=True)
class Definition:
    iou: float = 0.5  # a match overlaps its truth by more than this
    points: int = 0  # recall levels: 11 for VOC 2007, 101 for COCO, 0 for every step
    threshold: float = THRESHOLD  # for precision, recall and F1
    nms: float = NMS
    floor: float = 0.005  # the lowest score that is ranked
    tile: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        for name in ("iou", "threshold", "nms", "floor"):
            checked_fraction(name, getattr(self, name))
        if not 0 <= self.points <= 10_001:
            raise DarknetError(f"points must be from 0 to 10001, not {self.points}")

    def __str__(self) -> str:
        curve = f"{self.points} recall points" if self.points else "the area under the whole curve"
        return (
            f"Darknet's mAP: IoU above {self.iou:g}, {curve}, scores above {self.floor:g}, NMS "
            f"{self.nms:g}, averaged over all classes (one with no labels counts as 0)"
        ) + (", in tiles of {}x{}".format(*self.tile) if self.tile else "")


@dataclass(frozen=True)
class ClassScore:
    class_id: int
    name: str
    ap: float
    truths: int
    detections: int
    tp: int
    fp: int
    iou_sum: float
    curve: tuple[np.ndarray, np.ndarray] = field(repr=False)  # recall, precision


def _rates(scores: list[ClassScore]) -> dict[str, Any]:
    tp, fp, truths = (sum(getattr(s, key) for s in scores) for key in ("tp", "fp", "truths"))
    return {
        "truths": truths,
        "tp": tp,
        "fp": fp,
        "fn": truths - tp,
        "precision": tp / max(tp + fp, 1),
        "recall": tp / max(truths, 1),
        "f1": 2 * tp / max(tp + fp + truths, 1),
        "average_iou": sum(score.iou_sum for score in scores) / max(tp + fp, 1),
    }


@dataclass(frozen=True, repr=False)
class Report:
    definition: Definition
    images: int
    classes: list[ClassScore]

    @property
    def map(self) -> float:
        return sum(score.ap for score in self.classes) / len(self.classes)

    def __repr__(self) -> str:
        return (
            f"<Report mAP@{self.definition.iou:.2f} {100 * self.map:.2f}% on {self.images} images>"
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "definition": {"text": str(self.definition), **asdict(self.definition)},
            "images": self.images,
            "map": self.map,
            **_rates(self.classes),
            "classes": [
                {"class_id": s.class_id, "name": s.name, "ap": s.ap, **_rates([s])}
                for s in self.classes
            ],
        }

    def __str__(self) -> str:
        def row(name: str, ap: float, scores: list[ClassScore]) -> list[str]:
            rates = _rates(scores)
            counts = (str(rates[key]) for key in ("truths", "tp", "fp"))
            shares = (f"{rates[key]:.3f}" for key in ("precision", "recall", "f1"))
            return [printable(name), f"{100 * ap:.2f}", *counts, *shares]

        rows, rules = [row(s.name, s.ap, [s]) for s in self.classes], self.definition
        header = ["class", "AP", "labels", "TP", "FP", "precision", "recall", "F1"]
        *lines, total = table(header, [*rows, row("all", self.map, self.classes)])
        lines += [
            "-" * len(total),
            total,
            "",
            f"mAP@{rules.iou:.2f} = {100 * self.map:.2f}% on {self.images} images",
            f"{rules}.",
            f"TP, FP, precision, recall and F1 count scores above {rules.threshold:g}.",
        ]
        return "\n".join(lines)

    def darknet_text(self) -> str:
        """The lines of `darknet detector map`."""
        rates, rules = _rates(self.classes), self.definition
        start = f" for conf_thresh = {rules.threshold:1.2f},"
        detections = sum(score.detections for score in self.classes)
        curve = "Area-Under-Curve for each unique Recall"
        lines = [
            f" detections_count = {detections}, unique_truth_count = {rates['truths']}  ",
            *(
                f"class_id = {s.class_id}, name = {printable(s.name)}, ap = {100 * s.ap:2.2f}%   "
                f"\t (TP = {s.tp}, FP = {s.fp}) "
                for s in self.classes
            ),
            "",
            f"{start} precision = {rates['precision']:1.2f}, recall = {rates['recall']:1.2f}, "
            f"F1-score = {rates['f1']:1.2f} ",
            f"{start} TP = {rates['tp']}, FP = {rates['fp']}, FN = {rates['fn']}, "
            f"average IoU = {100 * rates['average_iou']:2.2f} % ",
            "",
            f" IoU threshold = {100 * rules.iou:2.0f} %, "
            f"used {f'{rules.points} Recall-points' if rules.points else curve} ",
            f" mean average precision (mAP@{rules.iou:0.2f}) = {self.map:f}, "
            f"or {100 * self.map:2.2f} % ",
        ]
        return "\n".join(lines)

    def plot(self, path: StrPath) -> None:
        """Every class's precision against recall, with the most labelled ones named."""
        present = sorted((s for s in self.classes if s.truths), key=lambda score: -score.truths)
        title = f"mAP@{self.definition.iou:.2f} = {100 * self.map:.2f}%"
        with charts.chart(path, title, "recall", "precision") as axes:
            for score in present[CURVES_NAMED:]:
                axes.plot(*score.curve, color="0.85", linewidth=0.7)
            named = present[:CURVES_NAMED]
            lines = [axes.plot(*score.curve)[0] for score in named]
            labels = [f"{printable(score.name)} {100 * score.ap:.1f}" for score in named]
            axes.set(xlim=(0, 1), ylim=(0, 1.02))
            axes.legend(lines, labels, title="AP", loc="upper left", bbox_to_anchor=(1, 1))
