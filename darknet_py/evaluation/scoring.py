"""Darknet's `detector map`, rule for rule."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from darknet_py.common import boxes
from darknet_py.common.progress import Task
from darknet_py.evaluation.dataset import DataSet
from darknet_py.evaluation.report import ClassScore, Definition, Report
from darknet_py.formats.labels import Labels
from darknet_py.inference.detections import Detections
from darknet_py.inference.detector import Detector
from darknet_py.inference.nms import suppress
from darknet_py.inference.request import Request
from darknet_py.media.frames import Frame
from darknet_py.media.images import read_image
from darknet_py.media.reading import Reader
from darknet_py.media.sources import picture_series


class Matches(NamedTuple):
    """One entry for each detection."""

    class_id: np.ndarray
    confidence: np.ndarray
    ranked: np.ndarray  # false if it hit only a difficult object
    claims: np.ndarray  # whether it is the best-scored one on its truth
    counts: np.ndarray  # whether the summary takes it as a true positive
    iou: np.ndarray


def _best_truth(
    xyxy: np.ndarray, class_id: np.ndarray, truths: Labels
) -> tuple[np.ndarray, np.ndarray]:
    """For each box, the truth of its class that it overlaps most, and that IoU."""
    best, overlap = np.zeros(len(xyxy), int), np.zeros(len(xyxy), np.float32)
    if len(truths):
        corners, step = boxes.corners(truths[:, 1:]), max(1, (1 << 18) // len(truths))
        for part in (slice(start, start + step) for start in range(0, len(xyxy), step)):
            ious = boxes.iou(xyxy[part, None], corners) * (class_id[part, None] == truths[:, 0])
            best[part], overlap[part] = ious.argmax(1), ious.max(1)
    return best, overlap


def _firsts(truth: np.ndarray, order: np.ndarray, count: int) -> np.ndarray:
    """A mask of the entries of `order` that are the first on their truth."""
    mask = np.zeros(count, bool)
    mask[order[np.unique(truth[order], return_index=True)[1]]] = True
    return mask


def _array_order(candidates: Detections, rows: np.ndarray) -> np.ndarray:
    """How Darknet's array ends up ordering these rows' boxes. NMS sorts it by each class in turn,
    so the last class decides first."""
    identity = np.ascontiguousarray(candidates.xyxy).view("V16").ravel()
    unique, box_of = np.unique(identity, return_inverse=True)
    needed, slot = np.unique(box_of[rows], return_inverse=True)
    place = np.full(len(unique), -1)
    place[needed] = np.arange(len(needed))
    wanted = place[box_of] >= 0
    classes, class_of = np.unique(candidates.class_id[wanted], return_inverse=True)
    scores = np.zeros((len(classes), len(needed)), np.float32)
    scores[class_of, place[box_of[wanted]]] = candidates.confidence[wanted]
    return np.lexsort(-scores[:, slot])


def match(
    candidates: Detections,
    truths: Labels,
    difficult: Labels | None,
    rules: Definition,
    beta: float | None,
) -> Matches:
    """Apply NMS to one picture's candidates, and match what is left."""
    xyxy = candidates.xyxyn
    kept = suppress(xyxy, candidates.confidence, candidates.class_id, rules.nms, beta)
    xyxy, class_id = xyxy[kept], candidates.class_id[kept]
    truth, iou = _best_truth(xyxy, class_id, truths)
    matched = iou > rules.iou
    (hits,) = np.nonzero(matched)
    claims = counts = _firsts(truth, hits, len(kept))
    if claims.sum() < len(hits):
        counts = _firsts(truth, hits[_array_order(candidates, kept[hits])], len(kept))
    ranked = np.ones(len(kept), bool)
    if difficult is not None:
        ranked = matched | (_best_truth(xyxy, class_id, difficult)[1] <= rules.iou)
    return Matches(class_id, candidates.confidence[kept], ranked, claims, counts, iou)


def average_precision(precision: np.ndarray, recall: np.ndarray, points: int) -> float:
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    if not points:
        return float(np.diff(recall, prepend=0) @ envelope)
    first = np.searchsorted(recall, np.arange(points) / max(points - 1, 1))
    return float(np.append(envelope, 0)[first].mean())


def summarize(
    matches: list[Matches], dataset: DataSet, names: list[str], rules: Definition
) -> Report:
    found = Matches(*map(np.concatenate, zip(*matches, strict=True)))
    order = np.lexsort((-found.confidence, found.class_id))
    found = Matches(*(field[order] for field in found))
    truths = np.bincount(np.concatenate(dataset.labels)[:, 0].astype(int), minlength=len(names))
    bounds = np.searchsorted(found.class_id, np.arange(len(names) + 1))
    classes = []
    for class_id, name in enumerate(names):
        own = Matches(*(field[bounds[class_id] : bounds[class_id + 1]] for field in found))
        hits = np.cumsum(own.claims[own.ranked])
        precision, recall = hits / np.arange(1, len(hits) + 1), hits / max(truths[class_id], 1)
        confident = own.confidence > rules.threshold
        true = confident & own.counts
        classes.append(
            ClassScore(
                class_id,
                name,
                average_precision(precision, recall, rules.points),
                truths=int(truths[class_id]),
                detections=len(hits),
                tp=int(true.sum()),
                fp=int(confident.sum() - true.sum()),
                iou_sum=float(own.iou[true].sum()),
                curve=(recall, precision),
            )
        )
    return Report(rules, len(dataset.images), classes)


def score(
    detector: Detector,
    dataset: DataSet,
    rules: Definition = Definition(),  # noqa: B008  (it is frozen)
) -> Report:
    hard = dataset.difficult or [None] * len(dataset.images)
    labels = dict(zip(dataset.images, zip(dataset.labels, hard, strict=True), strict=True))
    beta = detector.spec.nms_exponent

    def matched(frame: Frame, candidates: Detections) -> Matches:
        return match(candidates, *labels[frame.source], rules, beta)

    # Tiles are joined after their own NMS.
    request = Request(rules.floor, rules.nms if rules.tile else 0, tile=rules.tile)
    matches = list(detect_all(detector, dataset.images, request, dataset.reader, matched))
    return summarize(matches, dataset, list(detector.names), rules)


def detect_all(
    detector: Detector,
    images: Sequence[str],
    request: Request,
    reader: Reader = read_image,
    then: Callable[[Frame, Detections], Any] | None = None,
) -> Iterator[Any]:
    with Task("scoring", len(images), " pictures") as bar:
        for _, result in detector.process([picture_series(images, reader)], request, then=then):
            yield result
            bar.step()
