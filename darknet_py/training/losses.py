"""Darknet's target assignment for each head.

A Darknet head has no loss value to differentiate. It writes a delta, the negative gradient at its
input, and autograd takes over from there. Truths are (N, T, 5) rows of class, cx, cy, w, h,
padded with zeros.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from darknet_py.common import boxes
from darknet_py.common.boxes import Size
from darknet_py.formats.cfg import Section
from darknet_py.network.layers.heads import Detection, Region, Yolo

IOU_KINDS = ("iou", "giou", "diou", "ciou")
PRIOR_IMAGES = 12_800  # [region] first pulls every box to its anchor
RANDOM_PICK_IMAGES = 64_000


class Positives(NamedTuple):
    """Which slot answers for which truth. Where two share a slot, the later one is 'last'."""

    slot: Tensor  # into the flattened (N, H, W, anchors)
    truth: Tensor  # (P, 5)

    def picked(self, end: str) -> Tensor:
        """A mask of the 'amin' (first) or 'amax' (last) entry of each slot."""
        order = torch.arange(len(self.slot), device=self.slot.device)
        _, group = self.slot.unique(return_inverse=True)
        return order.scatter_reduce(0, group, order, end, include_self=False)[group] == order


def overlap(kind: str, a: Tensor, b: Tensor) -> Tensor:
    """IoU or one of its refinements, of (cx, cy, w, h) boxes."""
    first, second = boxes.corners(a, torch), boxes.corners(b, torch)
    iou: Tensor = boxes.iou(first, second, torch)
    result = iou
    if kind == "giou":
        hull = boxes.span(first, second, torch).prod(-1).clamp(min=1e-12)
        union = boxes.area(first) + boxes.area(second) - boxes.intersection(first, second, torch)
        result = iou - (hull - union) / hull
    if kind in ("diou", "ciou"):
        result = iou - boxes.distance(first, second, torch)
    if kind == "ciou":
        shape = (2 / math.pi * (b[..., 2].atan2(b[..., 3]) - a[..., 2].atan2(a[..., 3]))) ** 2
        result = result - (shape / (1 - iou + shape + 1e-6)).detach() * shape
    return result


def _best_overlap(predicted: Tensor, truths: Tensor) -> tuple[Tensor, Tensor]:
    """For each of (N, rows, 4) boxes, flattened: its best IoU with a truth, and which truth."""
    best = predicted.new_zeros(predicted.shape[:2])
    which = torch.zeros_like(best, dtype=torch.long)
    step = max(1, (1 << 22) // best.numel())
    for start in range(0, truths.shape[1], step):
        iou, at = overlap(
            "iou", predicted[:, :, None], truths[:, None, start : start + step, 1:]
        ).max(2)
        best, which = best.maximum(iou), torch.where(iou > best, at + start, which)
    return best.flatten(), which.flatten()


def _listed(truths: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """The real truths as (P, 5), and the number of the cell, over the batch, that holds each."""
    image, index = torch.where(truths[..., 3] > 0)
    rows = truths[image, index]
    column = (rows[:, 1] * width).long().clamp(0, width - 1)
    row = (rows[:, 2] * height).long().clamp(0, height - 1)
    return rows, (image * height + row) * width + column


def _offsets(truth: Tensor, cell: Tensor, height: int, width: int) -> Tensor:
    """Where each truth's centre lies, in cells from the corner of `cell`."""
    return torch.stack(
        [truth[:, 1] * width - cell % width, truth[:, 2] * height - cell // width % height], 1
    )


def _flat(parts: list[Tensor]) -> list[Tensor]:
    return [part.reshape(-1, part.shape[-1]) for part in parts]


def _planar(parts: list[Tensor], like: Tensor) -> Tensor:
    n, _, height, width = like.shape
    return torch.cat(parts, 1).reshape(n, height, width, -1).permute(0, 3, 1, 2)


def _up_weight(truth: Tensor) -> Tensor:
    return 2 - truth[:, 3:4] * truth[:, 4:5]


def _scales(section: Section) -> dict[str, float]:
    return {k: section.number(f"{k}_scale", 1) for k in ("coord", "object", "noobject", "class")}


class YoloLoss:
    def __init__(self, head: Yolo) -> None:
        self.head, section, dialect = head, head.section, head.dialect
        self.most = section.integer("max", dialect.yolo_max_truths, 1)
        self.ignore, self.accept = (
            section.number("ignore_thresh", 0.5),
            section.number("truth_thresh", 1),
        )
        self.kind = section.choice("iou_loss", "mse", ("mse", *IOU_KINDS))
        self.anchor_iou = section.number("iou_thresh", 1)
        self.anchor_kind = section.choice("iou_thresh_kind", "iou", IOU_KINDS)
        self.box_weight = section.number("iou_normalizer", dialect.iou_normalizer)
        self.object_weight = section.number("obj_normalizer", 1)
        self.class_weight = section.number("cls_normalizer", 1)
        self.overall = section.number("delta_normalizer", 1)
        self.limit = section.number("max_delta", math.inf)
        self.smoothing = section.number("label_smooth_eps", 0)
        self.smooth_objectness = section.flag("objectness_smooth")
        counts = [max(count, 1) for count in section.integers("counters_per_class")]
        if counts and len(counts) != head.classes:
            raise section.error(
                f"counters_per_class needs {head.classes} numbers", "counters_per_class"
            )
        self.balance = [min(max(counts) / count, self.limit) for count in counts]

    def __call__(self, x: Tensor, truths: Tensor, size: Size, seen: int) -> Tensor:
        head, truths = self.head, truths[:, : self.most]
        xy, wh, objectness, classes = _flat(head.activate(head.rows(x)))
        predicted = head.decode(x, size).boxes
        best, which = _best_overlap(predicted, truths)

        known = best * (classes.amax(1) > 0.25) if head.dialect.yolo_ignore_needs_class else best
        aim = known[:, None] if self.smooth_objectness else objectness
        d_object = self.object_weight * (
            torch.where(known[:, None] > self.ignore, aim, 0) - objectness
        )

        (close,) = torch.where(best > self.accept)
        lucky = Positives(close, truths[close // predicted.shape[1], which[close]])
        assigned = self._assign(truths, x, size)
        positives = Positives(*map(torch.cat, zip(lucky, assigned, strict=True)))
        slot, class_id = positives.slot, positives.truth[:, 0].long()
        balance = x.new_tensor(self.balance or [1] * head.classes)[class_id, None]

        full = best[close, None] ** 2 if self.smooth_objectness else 1
        d_object[close] = self.object_weight * (full - objectness[close])
        pushed = self.object_weight * balance[len(close) :] * (1 - objectness[assigned.slot])
        if self.smooth_objectness:
            writes = assigned.picked("amin") & (d_object[assigned.slot, 0] == 0)
        else:
            writes = assigned.picked("amax")
        d_object[assigned.slot[writes]] = pushed[writes]

        d_class = torch.zeros_like(classes)
        d_class[slot] = self.smoothing / 2 - classes[slot]
        weight = balance[:, 0] * (self.class_weight if self.balance else 1)
        d_class[slot, class_id] = weight * (1 - self.smoothing / 2 - classes[slot, class_id])

        if self.kind == "mse":
            error = self._targets(positives, x, size) - torch.cat([xy[slot], wh[slot]], 1)
            error = error * _up_weight(positives.truth) * self.box_weight * balance
        else:
            error = self._ascent(predicted.flatten(0, 1)[slot], positives.truth[:, 1:], wh[slot])
            error = (
                (error * self.box_weight * balance)
                .nan_to_num(0, 0, 0)
                .clamp(-self.limit, self.limit)
            )
        if not head.dialect.yolo_accumulates:
            error = error * positives.picked("amax")[:, None]
        d_box = xy.new_zeros(len(xy), 4).index_add_(0, slot, error)
        if self.anchor_iou < 1:
            d_box /= (d_class > 0).sum(1, keepdim=True).clamp(min=1)
        return self.overall * _planar([d_box, d_object, d_class], x)

    def best_anchor(self, sizes: Tensor) -> Tensor:
        """For (P, 2) sizes in pixels, the nearest of all the anchors, this head's or not."""
        ious: Tensor = boxes.size_iou(
            sizes[:, None], sizes.new_tensor(self.head.all_anchors), torch
        )
        return ious.argmax(1)

    def anchors_of(self, sizes: Tensor, size: Size) -> Tensor:
        """Which of this head's anchors each box trains: its best of all, and near ones."""
        best = self.best_anchor(sizes)
        chosen = best[:, None] == best.new_tensor(self.head.mask)
        if self.anchor_iou < 1:
            anchors, centred = (
                F.pad(t / sizes.new_tensor(size), [2, 0]) for t in (self.head.anchors, sizes)
            )
            chosen |= overlap(self.anchor_kind, anchors[None], centred[:, None]) > self.anchor_iou
        return chosen

    def _assign(self, truths: Tensor, x: Tensor, size: Size) -> Positives:
        rows, cell = _listed(truths, x.shape[2], x.shape[3])
        truth, anchor = torch.where(self.anchors_of(rows[:, 3:] * x.new_tensor(size), size))
        return Positives(cell[truth] * self.head.num + anchor, rows[truth])

    def _targets(self, positives: Positives, x: Tensor, size: Size) -> Tensor:
        head, (slot, truth) = self.head, positives
        ratio = truth[:, 3:] * x.new_tensor(size) / head.anchors[slot % head.num]
        offsets = _offsets(truth, slot // head.num, x.shape[2], x.shape[3])
        return torch.cat([offsets, (ratio / 4).sqrt() if head.new_coords else ratio.log()], 1)

    def _ascent(self, predicted: Tensor, truth: Tensor, wh: Tensor) -> Tensor:
        """The overlap's gradient by the box, scaled as Darknet's is so that cfgs keep their
        meaning: twice the derivative for a size, and times exp() of its buffer value."""
        with torch.enable_grad():
            box = predicted.clone().requires_grad_()
            (gradient,) = torch.autograd.grad(overlap(self.kind, box, truth).sum(), box)
        gradient[:, 2:] *= 2 if self.head.new_coords else 2 * wh.exp()
        return gradient


class RegionLoss:
    def __init__(self, head: Region) -> None:
        self.head, section = head, head.section
        self.most = section.integer("max", head.dialect.region_max_truths, 1)
        self.scales = _scales(section)
        self.ignore = section.number("thresh", 0.5)
        self.rescore, self.by_anchor = section.flag("rescore"), section.flag("bias_match")

    def __call__(self, x: Tensor, truths: Tensor, size: Size, seen: int) -> Tensor:
        head, scales, truths = self.head, self.scales, truths[:, : self.most]
        chained, (height, width) = head.dialect.region_chains_sigmoid, x.shape[2:]
        xy, wh, objectness, classes = _flat(head.activate(head.rows(x)))
        box = torch.cat([xy if head.planar else xy.sigmoid(), wh], 1)
        predicted = head.decode(x, size).boxes
        best, _ = _best_overlap(predicted, truths)
        d_object = -scales["noobject"] * objectness * (best <= self.ignore)[:, None]
        d_box = (0.01 if seen < PRIOR_IMAGES else 0) * (box.new_tensor([0.5, 0.5, 0, 0]) - box)

        rows, cell = _listed(truths, height, width)
        grid = x.new_tensor([width, height])
        sizes = (
            head.anchors / grid
            if self.by_anchor
            else predicted.reshape(-1, head.num, 4)[cell, :, 2:]
        )
        anchor = boxes.size_iou(rows[:, None, 3:], sizes, torch).argmax(1)
        positives = Positives(cell * head.num + anchor, rows)
        last = positives.picked("amax")
        slot, truth = positives.slot[last], rows[last]

        ratio = truth[:, 3:] * grid / head.anchors[anchor[last]]
        target = torch.cat([_offsets(truth, cell[last], height, width), ratio.log()], 1)
        d_box[slot] = scales["coord"] * (1 if chained else _up_weight(truth)) * (target - box[slot])
        aim = (
            overlap("iou", predicted.flatten(0, 1)[slot], truth[:, 1:])[:, None]
            if self.rescore
            else 1
        )
        d_object[slot] = scales["object"] * (aim - objectness[slot])

        d_class = torch.zeros_like(classes)
        d_class[slot] = -classes[slot]
        if head.planar and not head.softmax:  # independent classes can share a slot
            slot, truth = positives
        d_class[slot, truth[:, 0].long()] = 1 - classes[slot, truth[:, 0].long()]
        if chained:
            d_box[:, :2] *= box[:, :2] * (1 - box[:, :2])
            d_object *= objectness * (1 - objectness)
        return _planar([d_box, d_object, scales["class"] * d_class], x)


class DetectionLoss:
    def __init__(self, head: Detection) -> None:
        self.head, section = head, head.section
        self.scales = _scales(section)
        self.rescore, self.random = section.flag("rescore"), section.flag("random")

    def __call__(self, x: Tensor, truths: Tensor, size: Size, seen: int) -> Tensor:
        head, scales, side = self.head, self.scales, self.head.side
        classes, confidence, box = _flat(head.activate(x))
        rows, cell = _listed(truths * (truths[..., 3:].amin(-1, True) >= 0.005), side, side)
        first = Positives(cell, rows).picked("amin")  # a cell takes one object
        truth, cell = rows[first], cell[first]

        offsets = _offsets(truth, cell, side, side)
        wanted = torch.cat([offsets / side, truth[:, 3:]], 1)[:, None]
        given = box.reshape(-1, head.num, 4)[cell]
        given = torch.cat([given[..., :2] / side, given[..., 2:] ** (2 if head.sqrt else 1)], -1)
        iou = overlap("iou", given, wanted)
        closest = (given - wanted).square().sum(-1).argmin(1)
        pick = torch.where(iou.amax(1) > 0, iou.argmax(1), closest)
        if self.random and seen < RANDOM_PICK_IMAGES:
            pick = torch.randint_like(pick, head.num)
        slot = cell * head.num + pick

        d_class, d_box = torch.zeros_like(classes), torch.zeros_like(box)
        d_class[cell] = F.one_hot(truth[:, 0].long(), head.classes) - classes[cell]
        d_box[slot] = torch.cat([offsets, truth[:, 3:] ** (0.5 if head.sqrt else 1)], 1) - box[slot]
        d_confidence = -scales["noobject"] * confidence
        aim = iou.gather(1, pick[:, None]) if self.rescore else 1
        d_confidence[slot] = scales["object"] * (aim - confidence[slot])
        parts = scales["class"] * d_class, d_confidence, scales["coord"] * d_box
        return torch.cat([part.reshape(len(x), -1) for part in parts], 1).view(x.shape)


Loss = Callable[[Tensor, Tensor, Size, int], Tensor]  # head input, truths, input size, images seen
LOSSES: dict[str, Callable[[Any], Loss]] = {
    "yolo": YoloLoss,
    "region": RegionLoss,
    "detection": DetectionLoss,
}
