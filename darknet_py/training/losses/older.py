"""The losses of YOLOv2's [region] and YOLOv1's [detection]."""

import torch
import torch.nn.functional as F
from torch import Tensor

from darknet_py.common import boxes
from darknet_py.common.boxes import Size
from darknet_py.formats.cfg import Section
from darknet_py.network.layers.heads import Detection, Region
from darknet_py.training.losses.base import (
    Loss,
    Positives,
    flat,
    is_first,
    is_last,
    listed,
    offsets,
    planar,
    up_weight,
)
from darknet_py.training.losses.overlap import best_iou, iou

PRIOR_IMAGES = 12_800  # [region] first pulls every box to its anchor
RANDOM_PICK_IMAGES = 64_000


def _scales(section: Section) -> dict[str, float]:
    return {k: section.number(f"{k}_scale", 1) for k in ("coord", "object", "noobject", "class")}


class RegionLoss(Loss):
    layer: Region

    def __init__(self, head: Region) -> None:
        self.layer, section = head, head.section
        self.most = section.integer("max", head.dialect.region_max_truths, 1)
        self.scales = _scales(section)
        self.ignore = section.number("thresh", 0.5)
        self.rescore, self.by_anchor = section.flag("rescore"), section.flag("bias_match")

    def __call__(self, x: Tensor, truths: Tensor, size: Size, seen: int) -> Tensor:
        head, scales, truths = self.layer, self.scales, truths[:, : self.most]
        chained, (height, width) = head.dialect.region_chains_sigmoid, x.shape[2:]
        xy, wh, objectness, classes = flat(head.activate(head.rows(x)))
        box = torch.cat([xy if head.planar else xy.sigmoid(), wh], 1)
        predicted = head.decode(x, size).boxes
        best, _ = best_iou(predicted, truths)
        d_object = -scales["noobject"] * objectness * (best <= self.ignore)[:, None]
        d_box = (0.01 if seen < PRIOR_IMAGES else 0) * (box.new_tensor([0.5, 0.5, 0, 0]) - box)

        rows, cell = listed(truths, height, width)
        grid = x.new_tensor([width, height])
        sizes = (
            head.anchors / grid
            if self.by_anchor
            else predicted.reshape(-1, head.num, 4)[cell, :, 2:]
        )
        anchor = boxes.size_iou(rows[:, None, 3:], sizes, torch).argmax(1)
        positives = Positives(cell * head.num + anchor, rows)
        last = is_last(positives.slot)
        slot, truth = positives.slot[last], rows[last]

        ratio = truth[:, 3:] * grid / head.anchors[anchor[last]]
        target = torch.cat([offsets(truth, cell[last], height, width), ratio.log()], 1)
        d_box[slot] = scales["coord"] * (1 if chained else up_weight(truth)) * (target - box[slot])
        aim = iou(predicted.flatten(0, 1)[slot], truth[:, 1:])[:, None] if self.rescore else 1
        d_object[slot] = scales["object"] * (aim - objectness[slot])

        d_class = torch.zeros_like(classes)
        d_class[slot] = -classes[slot]
        if head.planar and not head.softmax:  # independent classes can share a slot
            slot, truth = positives
        d_class[slot, truth[:, 0].long()] = 1 - classes[slot, truth[:, 0].long()]
        if chained:
            d_box[:, :2] *= box[:, :2] * (1 - box[:, :2])
            d_object *= objectness * (1 - objectness)
        return planar([d_box, d_object, scales["class"] * d_class], x)


class DetectionLoss(Loss):
    layer: Detection

    def __init__(self, head: Detection) -> None:
        self.layer, section = head, head.section
        self.scales = _scales(section)
        self.rescore, self.random = section.flag("rescore"), section.flag("random")

    def __call__(self, x: Tensor, truths: Tensor, size: Size, seen: int) -> Tensor:
        head, scales, side = self.layer, self.scales, self.layer.side
        classes, confidence, box = flat(head.activate(x))
        rows, cell = listed(truths * (truths[..., 3:].amin(-1, True) >= 0.005), side, side)
        first = is_first(cell)  # a cell takes one object
        truth, cell = rows[first], cell[first]

        place = offsets(truth, cell, side, side)
        wanted = torch.cat([place / side, truth[:, 3:]], 1)[:, None]
        given = box.reshape(-1, head.num, 4)[cell]
        given = torch.cat([given[..., :2] / side, given[..., 2:] ** (2 if head.sqrt else 1)], -1)
        ious = iou(given, wanted)
        closest = (given - wanted).square().sum(-1).argmin(1)
        pick = torch.where(ious.amax(1) > 0, ious.argmax(1), closest)
        if self.random and seen < RANDOM_PICK_IMAGES:
            pick = torch.randint_like(pick, head.num)
        slot = cell * head.num + pick

        d_class, d_box = torch.zeros_like(classes), torch.zeros_like(box)
        d_class[cell] = F.one_hot(truth[:, 0].long(), head.classes) - classes[cell]
        d_box[slot] = torch.cat([place, truth[:, 3:] ** (0.5 if head.sqrt else 1)], 1) - box[slot]
        d_confidence = -scales["noobject"] * confidence
        aim = ious.gather(1, pick[:, None]) if self.rescore else 1
        d_confidence[slot] = scales["object"] * (aim - confidence[slot])
        parts = scales["class"] * d_class, d_confidence, scales["coord"] * d_box
        return torch.cat([part.reshape(len(x), -1) for part in parts], 1).view(x.shape)
