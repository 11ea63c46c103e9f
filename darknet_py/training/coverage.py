"""Count the labelled boxes that a cfg gives training no way to learn."""

from collections.abc import Sequence

import numpy as np
import torch

from darknet_py.common.boxes import Size
from darknet_py.common.errors import warn
from darknet_py.formats.labels import Labels
from darknet_py.network.darknet import Darknet
from darknet_py.training.augment import BoxAugmenter
from darknet_py.training.losses import losses_of
from darknet_py.training.losses.older import DetectionLoss, RegionLoss
from darknet_py.training.losses.yolo import YoloLoss


def report_unlearnable(net: Darknet, labels: Sequence[Labels], pictures: Sequence[Size]) -> None:
    """Judged at the cfg's size, without augmentation. `pictures` holds each one's own size."""
    rows, counts = np.concatenate(labels), np.array([len(rows) for rows in labels])
    sizes = torch.from_numpy(BoxAugmenter(net).box_sizes(labels, pictures))
    losses = losses_of(net)

    def report(count: int, where: str, cause: str) -> None:
        if count:
            warn(f"{where}: {count} of {len(rows)} boxes {cause}")

    if len(yolos := [loss for loss in losses if isinstance(loss, YoloLoss)]) == len(losses):
        taken = torch.cat([loss.anchors_of(sizes, net.size) for loss in yolos], 1).any(1)
        orphans = yolos[-1].best_anchor(sizes[~taken]).unique().tolist()
        report(
            int((~taken).sum()),
            yolos[-1].layer.section.where("mask"),
            f"train as background: no mask has their best anchor ({', '.join(map(str, orphans))}); "
            "put every anchor in a mask",
        )
    if capped := [loss for loss in losses if isinstance(loss, YoloLoss | RegionLoss)]:
        loss = min(capped, key=lambda loss: loss.most)
        report(
            (counts - loss.most).clip(min=0).sum(),
            loss.layer.section.where("max"),
            f"are past the {loss.most} that it takes from a picture; set max={counts.max()}",
        )
    if isinstance(last := losses[-1], DetectionLoss):
        cells = (rows[:, 1:3] * last.layer.side).astype(int)
        places = np.column_stack([np.repeat(np.arange(len(counts)), counts), cells])
        report(
            len(places) - len(np.unique(places, axis=0)),
            last.layer.section.where("side"),
            "share a cell with another, and a cell learns one; raise side",
        )
    report(
        int((sizes < 1).any(1).sum()),
        net.config.net.where("width"),
        "are under one pixel at this input size, and train as background; raise width and height",
    )
