"""Darknet's per-class non-maximum suppression, for every `nms_kind`."""

import numpy as np

from darknet_py.common import boxes

BLOCK = 192


def suppress(
    xyxy: np.ndarray,
    scores: np.ndarray,
    class_id: np.ndarray,
    threshold: float,
    beta: float | None = None,
) -> np.ndarray:
    """The indices of the boxes that survive, best first. A threshold of 0 keeps all."""
    if threshold and len(scores) > 1:
        order = np.lexsort((-scores, class_id))
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            kept = order[_survivors(xyxy[order], class_id[order], threshold, beta)]
    else:
        kept = np.arange(len(scores))
    best_first: np.ndarray = kept[np.argsort(-scores[kept], kind="stable")]
    return best_first


def _survivors(
    xyxy: np.ndarray, class_id: np.ndarray, threshold: float, beta: float | None
) -> np.ndarray:
    """Boxes come by class, then score. A block is settled, then strikes what follows it."""
    columns = np.ascontiguousarray(xyxy.T)

    def overlaps(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Few pairs touch at all, and finding those is far cheaper than every IoU.
        a, b = columns[:, first, None], columns.take(second, 1)
        touch = (a[0] < b[2]) & (a[2] > b[0]) & (a[1] < b[3]) & (a[3] > b[1])
        if class_id[first[0]] != class_id[second[-1]]:
            touch &= class_id[first, None] == class_id[second]
        if first is second:
            touch &= first[:, None] < second
        i, j = np.divmod(np.flatnonzero(touch), len(second))
        one, other = xyxy.take(first[i], 0), xyxy.take(second[j], 0)
        overlap = boxes.iou(one, other)
        if beta is not None:
            close = overlap > threshold
            i, j = i[close], j[close]
            overlap = overlap[close] - boxes.distance(one[close], other[close]) ** beta
        hit = overlap > threshold
        return i[hit], j[hit]

    kept, waiting = [], np.arange(len(class_id))
    while len(waiting):
        block, waiting = waiting[:BLOCK], waiting[BLOCK:]
        block = block[_settle(len(block), *overlaps(block, block))]
        kept.append(block)
        # Only the block's last class can go on past it.
        last = class_id[block[-1]]
        rivals = np.searchsorted(waiting, np.searchsorted(class_id, last, "right"))
        if rivals:
            _, struck = overlaps(block[class_id[block] == last], waiting[:rivals])
            alive = np.delete(waiting[:rivals], struck)
            waiting = waiting[rivals - len(alive) :]
            waiting[: len(alive)] = alive
    return np.concatenate(kept)


def _settle(count: int, winner: np.ndarray, loser: np.ndarray) -> np.ndarray:
    """A box lives unless a living one strikes it. Each round fixes at least one more box."""
    alive = np.ones(count, bool)
    while True:
        update = np.ones(count, bool)
        update[loser[alive[winner]]] = False
        if (update == alive).all():
            return alive
        alive = update
