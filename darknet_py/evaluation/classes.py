"""A classifier's top-1 and top-5 accuracy."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from darknet_py.common.progress import Task
from darknet_py.common.text import printable, table
from darknet_py.evaluation import mistakes
from darknet_py.evaluation.dataset import DataSet
from darknet_py.evaluation.mistakes import Outcome
from darknet_py.evaluation.report import percent, scope
from darknet_py.formats.dialect import PJREDDIE, named
from darknet_py.inference.classifier import Classification, Classifier
from darknet_py.media.pixels import Image
from darknet_py.media.sources import picture_series

TOP = 5


@dataclass(frozen=True)
class Accuracy:
    class_id: int
    name: str
    images: int
    top1: float | None  # None for a class with no pictures
    top5: float | None


@dataclass(frozen=True, repr=False)
class ClassReport:
    top1: float
    top5: float
    classes: list[Accuracy]
    pictures: list[Outcome]
    names: Sequence[str]  # of all the model's classes

    @property
    def images(self) -> int:
        return len(self.pictures)

    @property
    def definition(self) -> str:
        return (
            "Top-1 and top-5: the share of pictures whose class is the model's first, or among its "
            f"first five, over {scope(len(self.classes), len(self.names))}"
        )

    def _headline(self) -> str:
        return (
            f"top-1 = {percent(self.top1)}%, top-5 = {percent(self.top5)}% on {self.images} images"
        )

    def __repr__(self) -> str:
        return f"<ClassReport {self._headline()}>"

    def to_dict(self, lazy: bool = False) -> dict[str, Any]:
        return {
            "definition": {"text": self.definition},
            "images": self.images,
            "top1": self.top1,
            "top5": self.top5,
            "classes": list(map(asdict, self.classes)),
            "pictures": mistakes.as_facts(self.pictures, lazy),
        }

    def __str__(self) -> str:
        rows = [
            [printable(s.name), str(s.images), percent(s.top1), percent(s.top5)]
            for s in [*self.classes, Accuracy(-1, "all", self.images, self.top1, self.top5)]
        ]
        *lines, total = table(["class", "images", "top-1", "top-5"], rows)
        worst = [
            [picture.source, self.names[truth], self.names[prediction], f"{confidence:.3f}"]
            for picture in mistakes.worst(self.pictures, mistakes.WORST_LISTED)
            for truth, prediction, confidence, *_ in picture.pairs.tolist()
        ]
        lines += ["-" * len(total), total, ""]
        lines += mistakes.worst_table(["label", "prediction", "score"], worst)
        return "\n".join([*lines, self._headline(), f"{self.definition}."])


def _ranked(
    classifier: Classifier, dataset: DataSet, top: int
) -> Iterator[tuple[int, Classification]]:
    """Each picture's true class, and the model's best."""
    results = classifier.process([picture_series(dataset.images, dataset.reader)], top, None)
    for (_, best), rows in zip(results, dataset.labels, strict=True):
        yield int(rows[0, 0]), best


def score_classes(classifier: Classifier, dataset: DataSet) -> ClassReport:
    names, pictures = classifier.names, []
    counts = np.zeros((len(names), 3), int)  # pictures, right at 1, right at 5
    with Task("scoring", len(dataset.images), " pictures") as bar:
        for truth, best in _ranked(classifier, dataset, TOP):
            counts[truth] += 1, truth == best.class_id[0], truth in best.class_id
            pair = np.array([(truth, best.class_id[0], best.confidence[0], 0, 0)], mistakes.PAIR)
            pictures.append(Outcome(best.source, pair, names))
            bar.step()
    classes = []
    for class_id in range(len(names)) if dataset.classes is None else dataset.classes:
        images, first, five = counts[class_id].tolist()
        shares = (first / images, five / images) if images else (None, None)
        classes.append(Accuracy(int(class_id), names[class_id], images, *shares))
    _, top1, top5 = (counts.sum(0) / len(pictures)).tolist()
    return ClassReport(top1, top5, classes, pictures, names)


def _centre_square(image: Image) -> Image:
    height, width = image.shape[:2]
    side = min(height, width)
    return image[(height - side) // 2 :, (width - side) // 2 :][:side, :side]


def darknet_lines(classifier: Classifier, dataset: DataSet, top: int) -> Iterator[str]:
    """The output of `darknet classifier valid`. It sets the classifier's resize: AlexeyAB's scales
    and then crops, and pjreddie's, which otherwise letterboxes, crops and then scales."""
    is_pjreddie, read = named(classifier.spec.dialect).fork == PJREDDIE.fork, dataset.reader
    classifier.resize = "stretch" if is_pjreddie else "crop"
    if is_pjreddie:
        dataset = replace(dataset, reader=lambda path: _centre_square(read(path)))
    else:
        top = min(top, len(classifier.names))
        yield " TOP calculation...\n"
    first = among = 0
    for i, (truth, best) in enumerate(_ranked(classifier, dataset, top)):
        first, among = first + (truth == best.class_id[0]), among + (truth in best.class_id)
        if is_pjreddie:
            outputs = "".join(f"{value:f}, " for value in best.output[:2])
            yield f"{printable(best.source)}, {truth}, {outputs}"
        yield f"{i}: top 1: {first / (i + 1):f}, top {top}: {among / (i + 1):f}"
