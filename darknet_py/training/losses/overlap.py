"""IoU and its refinements, of (cx, cy, w, h) boxes."""

import math

import torch
from torch import Tensor

from darknet_py.common import boxes

IOU_KINDS = ("iou", "giou", "diou", "ciou")


def iou(a: Tensor, b: Tensor) -> Tensor:
    result: Tensor = boxes.iou(boxes.corners(a, torch), boxes.corners(b, torch), torch)
    return result


def best_iou(predicted: Tensor, truths: Tensor) -> tuple[Tensor, Tensor]:
    """For each of (N, rows, 4) boxes, flattened: its best IoU with a truth, and which truth."""
    best = predicted.new_zeros(predicted.shape[:2])
    which = torch.zeros_like(best, dtype=torch.long)
    step = max(1, (1 << 22) // best.numel())
    for start in range(0, truths.shape[1], step):
        found, at = iou(predicted[:, :, None], truths[:, None, start : start + step, 1:]).max(2)
        best, which = best.maximum(found), torch.where(found > best, at + start, which)
    return best.flatten(), which.flatten()


def _aspect(a: Tensor, b: Tensor, shared: Tensor) -> tuple[Tensor, Tensor]:
    """CIoU's angle between sizes whose IoU is `shared`, in right angles, and its weight."""
    angle = 2 / math.pi * (b[..., 0].atan2(b[..., 1]) - a[..., 0].atan2(a[..., 1]))
    return angle, angle**2 / (1 - shared + angle**2 + 1e-6)


def size_overlap(kind: str, a: Tensor, b: Tensor) -> Tensor:
    """Of (w, h) sizes laid on one centre, where DIoU is the IoU."""
    shared: Tensor = boxes.size_iou(a, b, torch)
    if kind == "giou":
        union = (a.prod(-1) + b.prod(-1)) / (1 + shared)
        return shared - 1 + union / a.maximum(b).prod(-1)
    if kind == "ciou":
        angle, weight = _aspect(a, b, shared)
        return shared - weight * angle**2
    return shared


def ascent(kind: str, box: Tensor, truth: Tensor) -> Tensor:
    """Where dx_box_iou() sends (P, 4) boxes. The cfgs' normalizers were tuned to it, and it is
    not the derivative: the intersection is not clamped, a size gets twice its share of the
    overlap's, and CIoU's aspect term is not divided by the squared diagonal."""
    a, b = boxes.corners(box, torch), boxes.corners(truth, torch)
    common = a[:, 2:].minimum(b[:, 2:]) - a[:, :2].maximum(b[:, :2])
    span = boxes.span(a, b, torch)
    shared, hull = common.prod(1)[:, None, None], span.prod(1)[:, None, None]
    union = (boxes.area(a) + boxes.area(b))[:, None, None] - shared

    # By each edge as it moves outward: (P, near or far, x or y).
    beyond = torch.stack([b[:, :2] - a[:, :2], a[:, 2:] - b[:, 2:]], 1)
    outer = (beyond > 0).to(box.dtype)
    d_shared = (beyond < 0) * common.flip(1)[:, None]
    d_union = box[:, None, 2:].flip(2) - d_shared
    counts = union > 0
    if kind != "iou":
        counts &= (common > 0).all(1)[:, None, None]
    edges = torch.where(counts, (union * d_shared - shared * d_union) / union**2, 0)
    if kind == "giou":
        edges += (hull * d_union - union * outer * span.flip(1)[:, None]) / hull**2
    d_centre, d_size = edges[:, 1] - edges[:, 0], edges.sum(1)

    if kind in ("diou", "ciou"):
        gap, diagonal = truth[:, :2] - box[:, :2], span.square().sum(1, keepdim=True)
        pull = span * gap.square().sum(1, keepdim=True) / diagonal**2
        d_centre += 2 * (gap / diagonal - pull * (outer[:, 1] - outer[:, 0]))
        d_size += pull * outer.sum(1)
    if kind == "ciou":
        angle, weight = _aspect(box[:, 2:], truth[:, 2:], (shared / union).flatten())
        d_size += (4 / math.pi * weight * angle)[:, None] * torch.stack([box[:, 3], -box[:, 2]], 1)
    return torch.cat([d_centre, d_size], 1)
