"""What to know about a data set before hours are spent on it."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from darknet_py.common import boxes
from darknet_py.common.boxes import Size
from darknet_py.common.errors import warn
from darknet_py.common.text import printable, table
from darknet_py.evaluation.dataset import DataSet
from darknet_py.formats.labels import Labels
from darknet_py.media.drawing import annotate
from darknet_py.media.opencv import cv2
from darknet_py.media.pixels import Image
from darknet_py.network.darknet import Darknet
from darknet_py.network.layers.heads import AnchorHead, Region
from darknet_py.training.augment import BoxAugmenter
from darknet_py.training.batches import Batch

SMALL = 8  # pixels of the input: one cell of the finest stock grid
POOR_FIT = 0.3  # IoU with the best anchor
CLASSES_SHOWN = 100
SHEET = 16  # pictures
TILE = 320  # their longer side, at least


def by_class(names: Sequence[str], unit: str, splits: Mapping[str, DataSet]) -> list[str]:
    """A table of the labels. The first split is the one that is learned from."""
    counts = [
        np.bincount(np.concatenate(part.labels)[:, 0].astype(int), minlength=len(names))
        for part in splits.values()
    ]
    if len(lacking := np.flatnonzero(counts[0] == 0)):
        warn(
            f"{len(lacking)} of {len(names)} classes have no {unit} to learn from, such as "
            f"{printable(names[lacking[0]])}"
        )
    shown = np.sort(np.argsort(counts[0], kind="stable")[:CLASSES_SHOWN])
    rows = [[printable(names[at]), *(str(column[at]) for column in counts)] for at in shown]
    rows.append(["all", *(str(column.sum()) for column in counts)])
    title = f"{unit} by class" + f", the {len(shown)} rarest" * (len(shown) < len(names))
    return table([title, *splits], rows)


def of_boxes(net: Darknet, labels: Sequence[Labels], pictures: Sequence[Size]) -> Iterator[str]:
    sizes, (width, height) = BoxAugmenter(net).box_sizes(labels, pictures), net.size
    small = int((sizes.min(1) < SMALL).sum())
    yield (
        f"{small} of {len(sizes)} boxes are too small for the {width}x{height} input (a side under "
        f"{SMALL} pixels)" + "; a larger `size` would help them" * (small > 0)
    )
    anchors = [
        head.anchors.numpy()
        * ((width / head.shape.w, height / head.shape.h) if isinstance(head, Region) else 1)
        for head in net.heads
        if isinstance(head, AnchorHead)
    ]
    if anchors:
        fit = np.max([boxes.size_iou(sizes, anchor) for anchor in np.concatenate(anchors)], 0)
        poor = int((fit < POOR_FIT).sum())
        yield (
            f"anchor fit: mean IoU {fit.mean():.0%}, and {poor} boxes under {POOR_FIT:.0%}"
            + "; 'dpy anchors' finds better ones" * (poor > len(fit) / 20)
        )


def report_leaks(train: DataSet, valid: DataSet, digests: Mapping[str, bytes]) -> Iterator[str]:
    """By their pixels, so that a renamed copy is found."""
    learned = {digests[path]: path for path in train.images}
    if twice := [path for path in valid.images if digests[path] in learned]:
        first, other = twice[0], learned[digests[twice[0]]]
        warn(
            f"{len(twice)} of {len(valid.images)} validation pictures are in both splits, which "
            f"flatters the score; one is {first}" + f", the same as {other}" * (other != first)
        )
    else:
        yield "no picture is in both splits"


def sheet(batch: Batch, names: Sequence[str]) -> Image:
    """The first pictures of a batch as the network sees them, with their labels."""
    images, truths = (part[:SHEET] for part in batch)
    scale = max(TILE / max(images.shape[1:3]), 1)
    tiles = []
    for image, rows in zip(images, truths, strict=True):
        bgr = np.ascontiguousarray(np.broadcast_to(image[..., ::-1], (*image.shape[:2], 3)))
        tile = cv2.resize(bgr, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST)
        rows = rows[rows[:, 3] > 0]
        xyxy = boxes.corners(rows[:, 1:]) * (tile.shape[1::-1] * 2)
        tile = annotate(tile, xyxy, rows[:, 0].astype(int), None, names)
        tiles.append(np.pad(tile, [(2, 2), (2, 2), (0, 0)]))
    across = int(np.ceil(len(tiles) ** 0.5))
    tiles += [np.zeros_like(tiles[0])] * (-len(tiles) % across)
    return np.vstack([np.hstack(tiles[at : at + across]) for at in range(0, len(tiles), across)])
