"""The loss of [gaussian_yolo], by how gaussian_yolo_layer.c departs from yolo_layer.c."""

import math

import torch
from torch import Tensor

from darknet_py.network.layers.heads import GaussianYolo
from darknet_py.training.losses.base import Positives, chain, is_last, up_weight
from darknet_py.training.losses.yolo import YoloLoss

SIGMA_MARGIN = 0.3  # added to the deviation in the density's divisor, but not in its exponent


class GaussianLoss(YoloLoss):
    def __init__(self, head: GaussianYolo) -> None:
        super().__init__(head)
        self.averages = True
        self.doubt_weight = head.section.number("uc_normalizer", 1)

    def _smooth_aim(self, best: Tensor) -> Tensor:
        return best**2

    def _pushes(self, slot: Tensor, delta: Tensor) -> Tensor:
        return is_last(slot)

    def _class_claims(self, ignored: Positives, lucky: Positives) -> Positives:
        return chain(ignored, lucky) if self.smooth_objectness else lucky

    def _box_error(
        self, given: Tensor, wanted: Tensor, boxes: Tensor, positives: Positives
    ) -> Tensor:
        """Each coordinate and its deviation climb the log of the truth's density."""
        mean, sigma = given[:, 0::2], given[:, 1::2]
        z, wide = (wanted - mean) / sigma, sigma + SIGMA_MARGIN
        density = (-z * z / 2).exp() / (math.sqrt(2 * math.pi) * wide)
        share = density / (density + 1e-9) * up_weight(positives.truth) / 2
        if self.kind == "mse":
            d_mean = share * z / sigma
        else:
            d_mean = self._ascent(mean, boxes, positives.truth)
        d_mean *= self.box_weight * self._balance(positives)[:, None]
        d_sigma = self.doubt_weight * share * (z * z / sigma - 1 / wide)
        return self._bounded(torch.stack([d_mean, d_sigma], 2).flatten(1))
