"""A detector's scores, and the ways of showing them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from darknet_py.common import charts
from darknet_py.common.errors import DarknetError
from darknet_py.common.files import StrPath
from darknet_py.common.text import printable, table
from darknet_py.engines.options import NMS, THRESHOLD, checked_fraction
from darknet_py.evaluation import mistakes
from darknet_py.evaluation.mistakes import Outcome

CURVES_NAMED = 10
STEPS = np.arange(1000) / 1000  # the thresholds that are tried, so the best one prints exactly
SIZE_BOUNDS = 32**2, 96**2  # COCO's, in pixels
SIZES = {"small": "under 32×32", "medium": "under 96×96", "large": ""}


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.2f}"


def scope(scored: int, classes: int) -> str:
    some = f"the {scored} of the model's {classes} classes that the data set names"
    return "all classes" if scored == classes else some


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

    def text(self, classes: str) -> str:
        curve = f"{self.points} recall points" if self.points else "the area under the whole curve"
        return (
            f"Darknet's mAP: IoU above {self.iou:g}, {curve}, scores above {self.floor:g}, NMS "
            f"{self.nms:g}, averaged over {classes} (one with no labels counts as 0)"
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
    steps: np.ndarray = field(repr=False)  # TP and FP above each of STEPS
    sizes: list[tuple[int, float]] = field(repr=False)  # truths and AP, for each of SIZES


def _shares(tp: Any, fp: Any, truths: int) -> dict[str, Any]:
    return {
        "truths": truths,
        "tp": tp,
        "fp": fp,
        "fn": truths - tp,
        "precision": tp / (tp + fp + (tp + fp == 0)),
        "recall": tp / max(truths, 1),
        "f1": 2 * tp / (tp + fp + max(truths, 1)),
    }


def rates_by_threshold(scores: list[ClassScore]) -> dict[str, Any]:
    tp, fp = np.sum([score.steps for score in scores], 0)
    return _shares(tp, fp, sum(score.truths for score in scores))


def _rates(scores: list[ClassScore], floor: float) -> dict[str, Any]:
    tp, fp, truths = (sum(getattr(s, key) for s in scores) for key in ("tp", "fp", "truths"))
    f1 = rates_by_threshold(scores)["f1"] * (floor <= STEPS)
    best = STEPS[f1 == f1.max()]  # of equals, the middle one is the safest on new pictures
    return _shares(tp, fp, truths) | {
        "average_iou": sum(score.iou_sum for score in scores) / max(tp + fp, 1),
        "best_threshold": float(best[len(best) // 2]) if f1.any() else None,
        "best_f1": float(f1.max()),
    }


@dataclass(frozen=True, repr=False)
class Report:
    definition: Definition
    images: int
    classes: list[ClassScore]
    pictures: list[Outcome]
    names: Sequence[str]  # of all the model's classes

    @property
    def map(self) -> float:
        return sum(score.ap for score in self.classes) / len(self.classes)

    def __repr__(self) -> str:
        return (
            f"<Report mAP@{self.definition.iou:.2f} {100 * self.map:.2f}% on {self.images} images>"
        )

    def _sizes(self) -> dict[str, dict[str, Any]]:
        """Unlike the mAP, these leave out a class with no labels of that size."""
        sizes = {}
        for i, name in enumerate(SIZES):
            truths, aps = np.array([score.sizes[i] for score in self.classes]).T
            ap = float(aps[truths > 0].mean()) if truths.any() else None
            sizes[name] = {"truths": int(truths.sum()), "ap": ap}
        return sizes

    def to_dict(self, lazy: bool = False) -> dict[str, Any]:
        rules = self.definition
        text = rules.text(scope(len(self.classes), len(self.names)))
        return {
            "definition": {"text": text, **asdict(rules)},
            "images": self.images,
            "map": self.map,
            **_rates(self.classes, rules.floor),
            "sizes": self._sizes(),
            "classes": [
                {"class_id": s.class_id, "name": s.name, "ap": s.ap, **_rates([s], rules.floor)}
                for s in self.classes
            ],
            "pictures": mistakes.as_facts(self.pictures, lazy),
        }

    def __str__(self) -> str:
        def row(rates: dict[str, Any]) -> list[str]:
            counts = (str(rates[key]) for key in ("truths", "tp", "fp"))
            keys = "precision", "recall", "f1", "best_threshold", "best_f1"
            shares = ("-" if rates[key] is None else f"{rates[key]:.3f}" for key in keys)
            return [printable(rates["name"]), percent(rates["ap"]), *counts, *shares]

        facts, rules = self.to_dict(lazy=True), self.definition
        header = "class,AP,labels,TP,FP,precision,recall,F1,best threshold,best F1".split(",")
        rows = [*facts["classes"], facts | {"name": "all", "ap": self.map}]
        *lines, total = table(header, list(map(row, rows)))
        worst = [
            [picture.source, *(str(picture.counts()[kind]) for kind in mistakes.ERRORS)]
            for picture in mistakes.worst(self.pictures, mistakes.WORST_LISTED)
        ]
        sizes = ", ".join(f"{name} {percent(size['ap'])}" for name, size in facts["sizes"].items())
        lines += [
            "-" * len(total),
            total,
            "",
            *mistakes.worst_table(list(mistakes.ERRORS.values()), worst),
            f"mAP@{rules.iou:.2f} = {100 * self.map:.2f}% on {self.images} images",
            f"AP by object size: {sizes}",
            f"{facts['definition']['text']}.",
            f"TP, FP, precision, recall, F1 and errors count scores above {rules.threshold:g}.",
        ]
        return "\n".join(lines)

    def darknet_text(self) -> str:
        """The lines of `darknet detector map`."""
        rates, rules = _rates(self.classes, self.definition.floor), self.definition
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
