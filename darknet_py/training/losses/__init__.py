"""Darknet's losses: one for each head of a detector, or one for a classifier's softmax."""

from collections.abc import Callable
from typing import Any

from darknet_py.network.darknet import Darknet
from darknet_py.network.layers.softmax import Softmax
from darknet_py.training.losses.base import Loss
from darknet_py.training.losses.gaussian import GaussianLoss
from darknet_py.training.losses.older import DetectionLoss, RegionLoss
from darknet_py.training.losses.softmax import SoftmaxLoss
from darknet_py.training.losses.yolo import YoloLoss

__all__ = ["HEAD_LOSSES", "Loss", "losses_of"]

HEAD_LOSSES: dict[str, Callable[[Any], Loss]] = {
    "yolo": YoloLoss,
    "gaussian_yolo": GaussianLoss,
    "region": RegionLoss,
    "detection": DetectionLoss,
}


def losses_of(net: Darknet) -> list[Loss]:
    """For a network that `check_trainable` has passed."""
    if not net.heads and isinstance(last := net.last, Softmax):
        return [SoftmaxLoss(last, net)]
    return [HEAD_LOSSES[head.loss](head) for head in net.heads]
