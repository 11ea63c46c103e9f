"""Darknet's `detector map`, rule for rule."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from darknet_py.common import boxes
from darknet_py.common.progress import Task
from darknet_py.evaluation.dataset import DataSet
from darknet_py.evaluation.mistakes import NONE, Outcome, pair_up
from darknet_py.evaluation.piles import Piles
from darknet_py.evaluation.report import SIZE_BOUNDS, SIZES, STEPS, ClassScore, Definition, Report
from darknet_py.formats.labels import Labels
from darknet_py.inference.detections import Detections
from darknet_py.inference.detector import Detector
from darknet_py.inference.nms import suppress
from darknet_py.inference.request import Request
from darknet_py.media.frames import Frame
from darknet_py.media.images import read_image
from darknet_py.media.reading import Reader
from darknet_py.media.sources import picture_series

ENTRY = np.dtype(
    [
        ("confidence", "f4"),
        ("ranked", "?"),  # false if it hit only a difficult object
        ("claims", "?"),  # whether it is the best-scored one on its truth
        ("counts", "?"),  # whether the summary takes it as a true positive
        ("size", "u1"),  # its truth's, or else its own
    ]
)


class Matches(NamedTuple):
    """One picture. The first three have a row for each detection."""

    class_id: np.ndarray
    entries: np.ndarray
    iou: np.ndarray  # 0, but for a true positive above the threshold
    truth_sizes: np.ndarray
    outcome: Outcome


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
    xyxy, class_id, confidence = xyxy[kept], candidates.class_id[kept], candidates.confidence[kept]
    truth, iou = _best_truth(xyxy, class_id, truths)
    matched = iou > rules.iou
    (hits,) = np.nonzero(matched)
    claims = counts = _firsts(truth, hits, len(kept))
    if claims.sum() < len(hits):
        counts = _firsts(truth, hits[_array_order(candidates, kept[hits])], len(kept))
    ranked = np.ones(len(kept), bool)
    if difficult is not None:
        ranked = matched | (_best_truth(xyxy, class_id, difficult)[1] <= rules.iou)

    size = candidates.width, candidates.height
    bounds = np.divide(SIZE_BOUNDS, size[0] * size[1])
    truth_sizes = np.digitize(truths[:, 3] * truths[:, 4], bounds)
    sizes = np.digitize(boxes.area(xyxy), bounds)
    sizes[hits] = truth_sizes[truth[hits]]
    entries = np.empty(len(kept), ENTRY)
    for name, column in zip(
        ENTRY.names or (), (confidence, ranked, claims, counts, sizes), strict=True
    ):
        entries[name] = column
    confident = confidence > rules.threshold
    shown, claimed = confident & ranked, np.where(claims, truth, NONE)
    pairs = pair_up(
        truths, xyxy[shown], class_id[shown], confidence[shown], claimed[shown], rules.iou
    )
    outcome = Outcome(candidates.source, pairs, candidates.names, size)
    return Matches(class_id, entries, iou * (confident & counts), truth_sizes, outcome)


def average_precision(precision: np.ndarray, recall: np.ndarray, points: int) -> float:
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    if not points:
        return float(np.diff(recall, prepend=0) @ envelope)
    first = np.searchsorted(recall, np.arange(points) / max(points - 1, 1))
    return float(np.append(envelope, 0)[first].mean())


def _curve(claims: np.ndarray, truths: int) -> tuple[np.ndarray, np.ndarray]:
    """Recall and precision down a ranking, at the corners only: the rest is a straight drop."""
    at = np.flatnonzero(claims) + 1
    ranks = np.unique(np.concatenate([at - 1, at, [min(1, len(claims)), len(claims)]]))
    hits = np.searchsorted(at, ranks := ranks[ranks > 0], "right")
    return hits / max(truths, 1), hits / ranks


def _above(descending: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return np.searchsorted(-descending, -thresholds.astype(np.float32))


def _class_score(
    class_id: int, name: str, own: np.ndarray, truths: list[int], iou_sum: float, rules: Definition
) -> ClassScore:
    """`truths` has a count for each size."""

    def ap(curve: tuple[np.ndarray, np.ndarray]) -> float:
        return average_precision(curve[1], curve[0], rules.points)

    own = own[np.argsort(-own["confidence"], kind="stable")]
    claims, sizes = own["claims"][own["ranked"]], own["size"][own["ranked"]]
    thresholds, true = np.append(STEPS, rules.threshold), own["counts"]
    tp, fp = (_above(own["confidence"][kind], thresholds) for kind in (true, ~true))
    return ClassScore(
        class_id,
        name,
        ap(curve := _curve(claims, sum(truths))),
        truths=sum(truths),
        detections=len(claims),
        tp=int(tp[-1]),
        fp=int(fp[-1]),
        iou_sum=iou_sum,
        curve=curve,
        steps=np.array([tp[:-1], fp[:-1]], np.int32),
        sizes=[(n, ap(_curve(claims[sizes == i], n)) if n else 0) for i, n in enumerate(truths)],
    )


def summarize(
    matches: Iterable[Matches], dataset: DataSet, names: Sequence[str], rules: Definition
) -> Report:
    numbers, pictures = range(len(names)), []
    truths, iou_sums = np.zeros((len(names), len(SIZES)), int), np.zeros(len(names))
    with Piles() as piles:
        for found, labels in zip(matches, dataset.labels, strict=True):
            piles.add_rows(numbers, found.class_id, found.entries)
            np.add.at(truths, (labels[:, 0].astype(int), found.truth_sizes), 1)
            iou_sums += np.bincount(found.class_id, found.iou, len(names))
            pictures.append(found.outcome)
        classes = [
            _class_score(
                i, names[i], piles.rows(i, ENTRY), truths[i].tolist(), float(iou_sums[i]), rules
            )
            for i in map(int, numbers if dataset.classes is None else dataset.classes)
        ]
    return Report(rules, len(pictures), classes, pictures, names)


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

    wanted = (
        None if dataset.classes is None else np.isin(range(len(detector.names)), dataset.classes)
    )
    # Tiles are joined after their own NMS.
    request = Request(rules.floor, rules.nms if rules.tile else 0, wanted, rules.tile)
    matches = detect_all(detector, dataset.images, request, dataset.reader, matched)
    return summarize(matches, dataset, detector.names, rules)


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
