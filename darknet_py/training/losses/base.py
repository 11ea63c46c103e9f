"""What a loss is, and the bookkeeping of slots that the detectors' losses share."""

from typing import NamedTuple

import torch
from torch import Tensor

from darknet_py.common.boxes import Size
from darknet_py.network.layers import Layer


class Loss:
    """A Darknet loss has no value to differentiate. It writes a delta, the negative gradient at
    its layer's input, and autograd takes over from there."""

    layer: Layer

    def __call__(self, x: Tensor, truths: Tensor, size: Size, seen: int) -> Tensor:
        """The delta for the layer's input `x`, at a network input of `size`, after `seen` images.
        Truths are (N, T, 5) rows of class, cx, cy, w, h, padded with zeros."""
        raise NotImplementedError

    def cost(self, x: Tensor, truths: Tensor, delta: Tensor) -> Tensor:
        """The number to report, summed over the pictures."""
        return delta.square().sum()


class Positives(NamedTuple):
    """Which slot answers for which truth, in the order in which Darknet writes them."""

    slot: Tensor  # into the flattened (N, H, W, anchors)
    truth: Tensor  # (P, 5)


def chain(*parts: Positives) -> Positives:
    return Positives(*map(torch.cat, zip(*parts, strict=True)))


def _is_end(keys: Tensor, end: str) -> Tensor:
    order = torch.arange(len(keys), device=keys.device)
    _, group = keys.unique(return_inverse=True)
    return order.scatter_reduce(0, group, order, end, include_self=False)[group] == order


def is_first(keys: Tensor) -> Tensor:
    """A mask of the first entry of each value."""
    return _is_end(keys, "amin")


def is_last(keys: Tensor) -> Tensor:
    return _is_end(keys, "amax")


def _in_cells(truth: Tensor, height: int, width: int, shift: float) -> Tensor:
    """Each truth's centre, or the point `shift` of its size before that."""
    return (truth[:, 1:3] - shift * truth[:, 3:]) * truth.new_tensor([width, height])


def listed(truths: Tensor, height: int, width: int, shift: float = 0) -> tuple[Tensor, Tensor]:
    """The real truths as (P, 5), and the number of the cell, over the batch, that holds each."""
    image, index = torch.where(truths[..., 3] > 0)
    rows = truths[image, index]
    column, row = _in_cells(rows, height, width, shift).long().unbind(1)
    return rows, (image * height + row.clamp(0, height - 1)) * width + column.clamp(0, width - 1)


def offsets(truth: Tensor, cell: Tensor, height: int, width: int, shift: float = 0) -> Tensor:
    """Where each truth lies, in cells from the corner of `cell`."""
    corner = torch.stack([cell % width, cell // width % height], 1)
    return _in_cells(truth, height, width, shift) - corner


def flat(parts: list[Tensor]) -> list[Tensor]:
    return [part.reshape(-1, part.shape[-1]) for part in parts]


def planar(parts: list[Tensor], like: Tensor) -> Tensor:
    n, _, height, width = like.shape
    return torch.cat(parts, 1).reshape(n, height, width, -1).permute(0, 3, 1, 2)


def up_weight(truth: Tensor) -> Tensor:
    return 2 - truth[:, 3:4] * truth[:, 4:5]
