"""Darknet's per-class non-maximum suppression, for every `nms_kind`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from darknet_py.common import boxes

FEW = 96  # boxes that are simply compared, each with each
CROWDED = 40  # neighbours for each box, past which the best boxes thin out the rest first
CHUNK = 1 << 14  # boxes or pairs at a time, so that they stay in the CPU's cache
CELLS = 2  # of a grid, for each box in it
Pairs = tuple[np.ndarray, np.ndarray]


def suppress(
    xyxy: np.ndarray,
    scores: np.ndarray,
    class_id: np.ndarray,
    threshold: float,
    beta: float | None = None,
) -> np.ndarray:
    """The indices of the boxes that survive, best first. A threshold of 0 keeps all."""
    if not threshold or len(scores) < 2:
        return np.argsort(-scores, kind="stable")
    if len(scores) > CHUNK and (lowest := class_id.min()) < (highest := class_id.max()):
        lower = class_id <= (lowest + highest) // 2  # a few classes at a time fit in the cache
        kept = np.concatenate(
            [
                rows[suppress(xyxy.take(rows, 0), scores[rows], class_id[rows], threshold, beta)]
                for rows in (np.flatnonzero(lower), np.flatnonzero(~lower))
            ]
        )
        return kept[np.argsort(-scores[kept], kind="stable")]
    order = np.lexsort((class_id, -scores))
    corners = np.ascontiguousarray(xyxy.T).take(order, 1)
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        field = _Field(corners, class_id[order] - class_id.min(), threshold, beta)
        return order[field.survivors(np.arange(len(order)))]


class _Runs(NamedTuple):
    """Box `owner[i]` may overlap `others[start[i]:][:count[i]]`."""

    owner: np.ndarray
    start: np.ndarray
    count: np.ndarray
    others: np.ndarray

    def pairs(self) -> Iterator[Pairs]:
        ends = self.count.cumsum()
        cuts = np.searchsorted(ends, np.arange(CHUNK, ends[-1], CHUNK))
        for first, last in pairwise(np.unique([0, *cuts, len(ends)]).tolist()):
            count = self.count[first:last]
            places = (self.start[first:last] - count.cumsum() + count).repeat(count)
            yield self.owner[first:last].repeat(count), self.others[places + np.arange(len(places))]


@dataclass(frozen=True)
class _Field:
    """Boxes, best first."""

    corners: np.ndarray  # (4, N), on which arithmetic is faster
    class_id: np.ndarray
    threshold: float
    beta: float | None

    def survivors(self, rows: np.ndarray) -> np.ndarray:
        if len(rows) <= FEW:
            classes = self.class_id[rows]
            first, second = np.nonzero(classes[:, None] == classes)
            return self._settle(rows, [(rows[first], rows[second])])
        if (near := self._near(rows, rows)).count.sum() <= CROWDED * len(rows):
            return self._settle(rows, near.pairs())
        best, rest = self.survivors(rows[: len(rows) // 4]), rows[len(rows) // 4 :]
        struck = [self._hits(*pair)[1] for pair in self._near(best, rest).pairs()]
        rest = rest[np.isin(rest, np.concatenate(struck), invert=True, kind="table")]
        return np.concatenate([best, self.survivors(rest)])

    def _settle(self, rows: np.ndarray, pairs: Iterable[Pairs]) -> np.ndarray:
        """The pairs come by their first box, so its fate is known when it strikes."""
        dead = set[int]()
        for first, second in pairs:
            better = first < second
            winners, losers = self._hits(first[better], second[better])
            for winner, loser in zip(winners.tolist(), losers.tolist(), strict=True):
                if winner not in dead:
                    dead.add(loser)
        return rows[[row not in dead for row in rows.tolist()]] if dead else rows

    def _hits(self, first: np.ndarray, second: np.ndarray) -> Pairs:
        one, other = self.corners.take(first, 1), self.corners.take(second, 1)
        overlap = boxes.iou(one.T, other.T)
        (hit,) = np.nonzero(overlap > self.threshold)
        if self.beta is not None:
            apart = boxes.distance(one.take(hit, 1).T, other.take(hit, 1).T) ** self.beta
            hit = hit[overlap[hit] - apart > self.threshold]
        return first[hit], second[hit]

    def _near(self, rows: np.ndarray, others: np.ndarray) -> _Runs:
        """Past an IoU of t, two centres are at most (1 - t) / 2t of either box's side apart. The
        others' centres are sorted into a grid for each class, in which a row of cells is a run."""
        ours, theirs = self.corners.take(rows, 1), self.corners.take(others, 1)
        centre, points = (ours[:2] + ours[2:]) / 2, (theirs[:2] + theirs[2:]) / 2
        reach = np.abs(ours[2:] - ours[:2]) * ((1 - self.threshold) / self.threshold / 2 + 1e-3)
        sample = np.sort(points[:, :: 1 + len(others) // 500])
        strays = sample.shape[1] // 100  # they set no scale
        low, high = sample[:, [strays]], sample[:, [-1 - strays]]
        extent = np.maximum(high - low, boxes.TINY)
        classes = int(self.class_id.max()) + 1
        cells = 1 + CELLS * len(others) // classes
        down = int(np.clip(extent[1, 0] / (np.median(reach[1, :500]) + boxes.TINY), 1, cells**0.5))
        across = cells // down
        grid = np.array([[across], [down]], np.float32)

        def cell(xy: np.ndarray) -> np.ndarray:
            return np.asarray(np.fmin(np.fmax((xy - low) / extent * grid, 0), grid - 1), np.int32)

        x, y = cell(points)
        keys = (self.class_id[others] * down + y) * across + x
        starts = np.bincount(keys + 1, minlength=classes * down * across + 1).cumsum()
        (left, top), (right, bottom) = cell(centre - reach), cell(centre + reach)
        tall = bottom - top + 1
        line = (self.class_id[rows] * down + top - tall.cumsum() + tall).repeat(tall)
        line = (line + np.arange(len(line))) * across
        start = starts[line + left.repeat(tall)]
        count = starts[line + (right + 1).repeat(tall)] - start
        return _Runs(rows.repeat(tall), start, count, others[keys.argsort()])
