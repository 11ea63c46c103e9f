"""The loss of a classifier: its [softmax], and the [cost] that older cfgs put after it."""

import torch
from torch import Tensor

from darknet_py.common.boxes import Size
from darknet_py.network.darknet import Darknet
from darknet_py.network.layers.softmax import Softmax
from darknet_py.training.losses.base import Loss

COST_TYPES = ("sse", "masked", "smooth")  # which are one and the same for probabilities


class SoftmaxLoss(Loss):
    """A picture's class is that of its first truth."""

    layer: Softmax

    def __init__(self, layer: Softmax, net: Darknet) -> None:
        self.layer, section = layer, net.config.net
        self.smoothing = section.number("label_smooth_eps", 0)
        if not 0 <= self.smoothing < 1:
            raise section.error("label_smooth_eps must be from 0 to 1", "label_smooth_eps")
        # A [cost] adds its error to the softmax's own, and backward_softmax_layer() hands the sum
        # on as it is, whatever the temperature.
        self.weight = 0.0 if layer.section.flag("noloss") else 1.0
        for cost in list(net.layers)[layer.index + 1 :]:
            cost.section.choice("type", "sse", COST_TYPES)
            self.weight += cost.section.number("scale", 1)
        if not self.weight:
            raise layer.section.error("has no loss to learn from; remove noloss", "noloss")

    def __call__(self, x: Tensor, truths: Tensor, size: Size, seen: int) -> Tensor:
        given = self.layer.forward(x).flatten(1)
        wanted = torch.full_like(given, self.smoothing / max(given.shape[1] - 1, 1))
        wanted.scatter_(1, truths[:, 0, :1].long(), 1 - self.smoothing)
        return (self.weight * (wanted - given)).view(x.shape)

    def cost(self, x: Tensor, truths: Tensor, delta: Tensor) -> Tensor:
        """The cross-entropy of the true classes."""
        own = self.layer.forward(x).flatten(1).gather(1, truths[:, 0, :1].long())
        return -own.clamp(min=torch.finfo(own.dtype).tiny).log().sum()
