"""The loss of [yolo] (process_batch in yolo_layer.c)."""

import math

import torch
from torch import Tensor

from darknet_py.common.boxes import Size
from darknet_py.network.layers.heads import Yolo
from darknet_py.training.losses.base import (
    Loss,
    Positives,
    chain,
    flat,
    is_first,
    is_last,
    listed,
    offsets,
    planar,
    up_weight,
)
from darknet_py.training.losses.overlap import IOU_KINDS, ascent, best_iou, size_overlap


class YoloLoss(Loss):
    layer: Yolo

    def __init__(self, head: Yolo) -> None:
        self.layer, section, dialect = head, head.section, head.dialect
        self.most = section.integer("max", dialect.yolo_max_truths, 1)
        self.ignore = section.number("ignore_thresh", 0.5)
        self.accept = section.number("truth_thresh", 1)
        self.kind = section.choice("iou_loss", "mse", ("mse", *IOU_KINDS))
        self.anchor_iou = section.number("iou_thresh", 1)
        self.anchor_kind = section.choice("iou_thresh_kind", "iou", IOU_KINDS)
        self.averages = self.anchor_iou < 1  # a slot's box delta, over its classes
        self.box_weight = section.number("iou_normalizer", dialect.iou_normalizer)
        self.object_weight = section.number("obj_normalizer", 1)
        self.overall = section.number("delta_normalizer", 1)
        self.limit = section.number("max_delta", math.inf)
        self.smoothing = section.number("label_smooth_eps", 0)
        self.smooth_objectness = section.flag("objectness_smooth")
        counts = [max(count, 1) for count in section.integers("counters_per_class")]
        if counts and len(counts) != head.classes:
            raise section.error(
                f"counters_per_class needs {head.classes} numbers", "counters_per_class"
            )
        self.balance = [min(max(counts) / n, self.limit) for n in counts] or [1] * head.classes
        class_weight = section.number("cls_normalizer", 1)
        self.class_weight = class_weight if counts else 1  # as in delta_yolo_class()

    def __call__(self, x: Tensor, truths: Tensor, size: Size, seen: int) -> Tensor:
        head, truths = self.layer, truths[:, : self.most]
        *box, objectness, classes = flat(head.activate(head.rows(x)))
        predicted = head.decode(x, size).boxes
        best, which = best_iou(predicted, truths)
        known = best * (classes.amax(1) > 0.25) if head.dialect.yolo_ignore_needs_class else best

        def matched(chosen: Tensor) -> Positives:
            (slot,) = torch.where(chosen)
            return Positives(slot, truths[slot // predicted.shape[1], which[slot]])

        ignored, lucky = matched(known > self.ignore), matched(best > self.accept)
        assigned = self._assign(truths, x, size)
        d_object = self._object_delta(objectness[:, 0], best, ignored, lucky, assigned)
        d_class = self._class_delta(classes, best, ignored, lucky, assigned)

        slot, _ = positives = chain(lucky, assigned)
        given = torch.cat([part[slot] for part in box], 1)
        wanted = self._targets(positives, x, size)
        error = self._box_error(given, wanted, predicted.flatten(0, 1)[slot], positives)
        if not head.dialect.yolo_accumulates:
            error = error * is_last(slot)[:, None]
        d_box = x.new_zeros(len(classes), error.shape[1]).index_add_(0, slot, error)
        if self.averages:
            d_box /= (d_class > 0).sum(1, keepdim=True).clamp(min=1)
        return self.overall * planar([d_box, d_object[:, None], d_class], x)

    def best_anchor(self, sizes: Tensor) -> Tensor:
        """For (P, 2) sizes in pixels, the nearest of all the anchors, this head's or not."""
        anchors = sizes.new_tensor(self.layer.all_anchors)
        return size_overlap("iou", sizes[:, None], anchors).argmax(1)

    def anchors_of(self, sizes: Tensor, size: Size) -> Tensor:
        """Which of this head's anchors each box trains: its best of all, and near ones."""
        best = self.best_anchor(sizes)
        chosen = best[:, None] == best.new_tensor(self.layer.mask)
        if self.anchor_iou < 1:
            anchors, sizes = (t / sizes.new_tensor(size) for t in (self.layer.anchors, sizes))
            chosen |= size_overlap(self.anchor_kind, anchors, sizes[:, None]) > self.anchor_iou
        return chosen

    def _assign(self, truths: Tensor, x: Tensor, size: Size) -> Positives:
        rows, cell = listed(truths, x.shape[2], x.shape[3], self.layer.shift)
        truth, anchor = torch.where(self.anchors_of(rows[:, 3:] * x.new_tensor(size), size))
        return Positives(cell[truth] * self.layer.num + anchor, rows[truth])

    def _balance(self, positives: Positives) -> Tensor:
        return positives.truth.new_tensor(self.balance)[positives.truth[:, 0].long()]

    def _object_delta(
        self, given: Tensor, best: Tensor, ignored: Positives, lucky: Positives, assigned: Positives
    ) -> Tensor:
        aim = torch.zeros_like(given)
        if self.smooth_objectness:
            aim[ignored.slot] = self._smooth_aim(best[ignored.slot])
            aim[lucky.slot] = best[lucky.slot] ** 2
        else:
            aim[ignored.slot] = given[ignored.slot]
            aim[lucky.slot] = 1
        delta, slot = aim - given, assigned.slot
        writes = self._pushes(slot, delta)
        delta[slot[writes]] = (self._balance(assigned) * (1 - given[slot]))[writes]
        return self.object_weight * delta

    def _smooth_aim(self, best: Tensor) -> Tensor:
        """The objectness that objectness_smooth asks of a slot past ignore_thresh."""
        return best

    def _pushes(self, slot: Tensor, delta: Tensor) -> Tensor:
        """Which assignments push their slot's objectness to 1."""
        return is_first(slot) & (delta[slot] == 0) if self.smooth_objectness else is_last(slot)

    def _class_claims(self, ignored: Positives, lucky: Positives) -> Positives:
        """The slots that learn a class for their overlap alone. `lucky` comes last."""
        return lucky

    def _class_delta(
        self, given: Tensor, best: Tensor, ignored: Positives, lucky: Positives, assigned: Positives
    ) -> Tensor:
        early = self._class_claims(ignored, lucky)
        slot, truth = claims = chain(early, assigned)
        class_id = truth[:, 0].long()
        own = given[slot, class_id]
        error = 1 - self.smoothing / 2 - own
        error[is_first(slot)] *= self.class_weight  # delta_yolo_class() omits it on a claimed slot
        if self.smooth_objectness:
            at = slice(len(early.slot) - len(lucky.slot), len(early.slot))
            error[at] = best[lucky.slot] ** 2 - own[at]
        delta = torch.zeros_like(given)
        delta[slot] = self.smoothing / 2 - given[slot]
        last = is_last(slot * self.layer.classes + class_id)
        delta[slot[last], class_id[last]] = (self._balance(claims) * error)[last]
        return delta

    def _targets(self, positives: Positives, x: Tensor, size: Size) -> Tensor:
        """x, y, w and h, as the buffer should hold them."""
        head, (slot, truth) = self.layer, positives
        ratio = truth[:, 3:] * x.new_tensor(size) / head.anchors[slot % head.num]
        place = offsets(truth, slot // head.num, x.shape[2], x.shape[3], head.shift)
        return torch.cat([place, (ratio / 4).sqrt() if head.new_coords else ratio.log()], 1)

    def _box_error(
        self, given: Tensor, wanted: Tensor, boxes: Tensor, positives: Positives
    ) -> Tensor:
        """For each positive, the delta of its box's entries, `given`, which decode to `boxes`."""
        weight = self.box_weight * self._balance(positives)[:, None]
        if self.kind == "mse":
            return (wanted - given) * up_weight(positives.truth) * weight
        return self._bounded(self._ascent(given, boxes, positives.truth) * weight)

    def _ascent(self, given: Tensor, boxes: Tensor, truth: Tensor) -> Tensor:
        error = ascent(self.kind, boxes, truth[:, 1:])
        error[:, :2] -= self.layer.shift * error[:, 2:]
        if not self.layer.new_coords:
            error[:, 2:] *= given[:, 2:].exp()
        return error

    def _bounded(self, error: Tensor) -> Tensor:
        return error.nan_to_num(0, 0, 0).clamp(-self.limit, self.limit)
