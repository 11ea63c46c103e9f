"""Cut a large picture into overlapping tiles, and join their boxes across the seams."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from darknet_py.common import boxes
from darknet_py.common.boxes import Size
from darknet_py.inference.detections import Detections

OVERLAP = 0.25  # of a tile's side, at least
EDGE = 0.03  # of a tile's side: a box that ends so near a seam was cut by it
SAME = 0.5  # the IoU at which two tiles saw one object, judged where both of them looked
CUT_RANK = 0.5  # a whole box leads its object, unless a cut one has twice its score
OUTWARD = np.array([-1, -1, 1, 1])
BLOCK = 256  # boxes that are compared with another window's at once
Fields = tuple[np.ndarray, ...]


def windows(picture: Size, tile: Size) -> np.ndarray:
    """The corners of the tiles, row by row, and last the whole picture, for large objects."""
    spans = []
    for whole, wanted in zip(picture, tile, strict=True):
        side = min(wanted, whole)
        count = 1 + math.ceil((whole - side) / (side * (1 - OVERLAP)))
        spans.append([(at, at + side) for at in np.linspace(0, whole - side, count).round()])
    tiles = [(x1, y1, x2, y2) for y1, y2 in spans[1] for x1, x2 in spans[0]]
    return np.array(tiles + [(0, 0, *picture)] * (len(tiles) > 1), int)


def join(places: np.ndarray, parts: Sequence[Detections], sure: float = 0) -> Fields:
    """Corners, scores and classes from those of each window. The boxes that score above `sure`
    are what they would be without the others."""
    everything = _joined(places, parts)
    if all((part.confidence > sure).all() for part in parts):
        return everything
    best = _joined(places, [part[part.confidence > sure] for part in parts])
    faint = everything[1] <= sure
    return tuple(np.concatenate([a, b[faint]]) for a, b in zip(best, everything, strict=True))


def _joined(places: np.ndarray, parts: Sequence[Detections]) -> Fields:
    """An object takes at most one box from a window, the best of their scores, and for a side
    that was cut, the side that reaches on."""
    owner = np.repeat(np.arange(len(places)), [len(part) for part in parts])
    window = places[owner]
    xyxy = np.concatenate([p.xyxy for p in parts]) + np.tile(window[:, :2], 2).astype(np.float32)
    scores = np.concatenate([part.confidence for part in parts])
    class_id = np.concatenate([part.class_id for part in parts])
    margin = EDGE * np.tile(window[:, 2:] - window[:, :2], 2)
    cut = ((window - xyxy) * OUTWARD < margin) & (window != places[-1])
    is_piece = cut.any(1)
    order = np.argsort(-scores * np.where(is_piece, CUT_RANK, 1), kind="stable")
    twins, rank = _twins(places, owner, xyxy, class_id), np.argsort(order).tolist()
    leaders, taken = [], set[int]()
    for leader in order.tolist():
        if leader in taken:
            continue
        leaders.append(leader)
        taken.add(leader)
        frontier, heard = [leader], {owner[leader]}
        while frontier:
            for twin in sorted(twins.get(frontier.pop(), ()), key=rank.__getitem__):
                if twin in taken or owner[twin] in heard:
                    continue
                taken.add(twin)
                heard.add(owner[twin])
                scores[leader] = max(scores[leader], scores[twin])
                grown = cut[leader] & ((xyxy[twin] - xyxy[leader]) * OUTWARD > 0)
                xyxy[leader, grown], cut[leader, grown] = xyxy[twin, grown], cut[twin, grown]
                if is_piece[leader] and is_piece[twin]:
                    frontier.append(twin)
    return xyxy[leaders], scores[leaders], class_id[leaders]


def _twins(
    places: np.ndarray, owner: np.ndarray, xyxy: np.ndarray, class_id: np.ndarray
) -> dict[int, list[int]]:
    """For each box, those of other windows that may show the same object."""
    starts, twins = np.searchsorted(owner, np.arange(len(places) + 1)), defaultdict(list)
    occupied = np.diff(starts) > 0
    for a in np.flatnonzero(occupied):
        first = np.searchsorted(places[:a, 3], places[a, 1], "right")  # rows above cannot touch
        near = (boxes.intersection(places[a], places[first:a]) > 0) & occupied[first:a]
        for b in first + np.flatnonzero(near):
            low = np.tile(np.maximum(places[a, :2], places[b, :2]), 2)
            high = np.tile(np.minimum(places[a, 2:], places[b, 2:]), 2)
            ours, theirs = (np.arange(starts[at], starts[at + 1]) for at in (a, b))
            ours, theirs = (
                rows[boxes.area(xyxy[rows].clip(low, high)) > 0] for rows in (ours, theirs)
            )
            for i, j in _touching(ours, theirs, xyxy, class_id):
                same = boxes.iou(xyxy[i].clip(low, high), xyxy[j].clip(low, high)) > SAME
                for one, other in zip(i[same].tolist(), j[same].tolist(), strict=True):
                    twins[one].append(other)
                    twins[other].append(one)
    return twins


def _touching(
    ours: np.ndarray, theirs: np.ndarray, xyxy: np.ndarray, class_id: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The pairs of one class that overlap, in blocks: a low threshold gives very many boxes."""
    ours = ours[np.argsort(class_id[ours])]
    for block in (ours[at : at + BLOCK] for at in range(0, len(ours), BLOCK)):
        kinds = class_id[theirs]
        rivals = theirs[(kinds >= class_id[block[0]]) & (kinds <= class_id[block[-1]])]
        overlap = boxes.intersection(xyxy[block, None], xyxy[rivals]) > 0
        i, j = np.nonzero(overlap & (class_id[block, None] == class_id[rivals]))
        yield block[i], rivals[j]
