"""Named boxes in pixels, as COCO and Pascal VOC hold them, and their conversion to labels."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from darknet_py.common.errors import DarknetError, Problems, quoted
from darknet_py.formats.labels import SLACK, Labels

Object = tuple[str, float, float, float, float, bool]  # name, two corners, whether it is difficult


class Annotation(NamedTuple):
    """Of one picture."""

    place: str  # for messages
    width: float  # 0 if the file does not say
    height: float
    objects: list[Object]


def as_labels(
    annotations: Sequence[Annotation], names: Sequence[str], origin: int
) -> tuple[list[Labels], list[Labels | None]]:
    """Each picture's ordinary and difficult boxes. `origin` is the first pixel's number."""
    numbers = {name: number for number, name in enumerate(names)}
    objects = [entry for annotation in annotations for entry in annotation.objects]
    owner = np.repeat(np.arange(len(annotations)), [len(a.objects) for a in annotations])
    sizes = np.array([(a.width, a.height) for a in annotations])[owner]
    written = np.array([entry[1:5] for entry in objects]).reshape(-1, 2, 2)
    if objects and 0 < written.max() <= 1:
        raise DarknetError(
            f"{annotations[owner[0]].place}: the boxes are in fractions; write them in pixels"
        )
    # Some tools count from 0 in any format, and their 0 is still the edge.
    corners = np.sort(np.maximum(written - origin, written.clip(max=0)), 1) / sizes[:, None]
    with np.errstate(all="ignore"):
        centre, extent = corners.mean(1), corners[:, 1] - corners[:, 0]
    inside = ((abs(centre - 0.5) <= 0.5 + SLACK) & (extent <= 1 + 2 * SLACK)).all(1)
    if not inside.all():
        raise Problems(
            [
                f"{annotations[owner[at]].place}: a box of {quoted(objects[at][0])} lies far "
                f"outside its picture of {sizes[at, 0]:g}x{sizes[at, 1]:g}; correct one of them"
                for at in np.flatnonzero(~inside)
            ]
        )
    classes = [numbers[entry[0]] for entry in objects]
    rows = np.column_stack([classes, centre, extent]).astype(np.float32)
    hard = np.array([entry[5] for entry in objects], bool)

    def by_picture(chosen: np.ndarray) -> list[Labels]:
        bounds, kept = np.searchsorted(owner[chosen], np.arange(len(annotations) + 1)), rows[chosen]
        return [kept[start:end] for start, end in pairwise(bounds.tolist())]

    return by_picture(~hard), [part if len(part) else None for part in by_picture(hard)]
