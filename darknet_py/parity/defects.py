"""Known faults of Darknet's CPU code. There we compute what its GPU code does."""

import numpy as np

from darknet_py.network.darknet import Darknet
from darknet_py.network.layers import Layer
from darknet_py.network.layers.dense import Convolutional
from darknet_py.network.layers.pooling import MaxPool


def divergence(layer: Layer, fork: str, ours: np.ndarray, theirs: np.ndarray) -> str | None:
    """The known defect that explains a difference in this layer, if one does."""
    section = layer.section

    def has(key: str, *values: str) -> bool:
        return key in section and section.entries[key].value in values

    def on(key: str) -> bool:
        return key in section and section.flag(key)

    if on("binary"):
        return "its CPU code ignores binary=1"
    if on("spatial"):
        return "its CPU code ignores spatial=1"
    if fork == "pjreddie":
        if isinstance(layer, Convolutional):
            geometry = layer.block.geometry
            if geometry.size == 1 and (geometry.stride != (1, 1) or geometry.padding):
                return "without cuDNN, a size=1 convolution ignores its stride and padding"
        if layer.kind == "region" and "tree" in section:
            return "its CPU code computes a [region] tree wrongly"
        if layer.kind == "region" and section.integer("coords", 4) > 4:
            return "its CPU code leaves coordinates past the fourth without the sigmoid"
        if layer.kind == "l2norm" and np.isnan(theirs).any():
            return "its CPU code divides by zero in [l2norm]"
        return None
    if has("activation", "relu6") and not theirs.any():
        return "its CPU code gives 0 for relu6"
    if isinstance(layer, MaxPool) and layer.window.stride == (1, 1) and ours.shape == theirs.shape:
        columns = np.flatnonzero((~np.isclose(ours, theirs, 1e-3, 1e-3)).any((0, 1)))
        if len(columns) and layer.shape.w > layer.window.size + 7 and columns.max() <= 7:
            return "AVX max-pooling at stride 1 loses taps in columns 1 to 7; build with AVX=0"
    if on("maxpool_zero_nonmax"):
        return "its CPU code ignores maxpool_zero_nonmax"
    if on("xnor"):
        return "its CPU code for xnor reads out of bounds, and a sign near 0 can tip either way"
    if has("weights_normalization", "relu", "avg_relu"):
        return "its CPU code floors a shortcut's weights at 0, not 0.001"
    if layer.kind == "conv_lstm" and ("lstm_activation" in section or on("bottleneck")):
        return "its CPU code ignores lstm_activation and cannot run a bottleneck"
    return None


def crash(net: Darknet, fork: str) -> str | None:
    """The known reason for this fork to fail on this network, if there is one."""
    kinds = {layer.kind for layer in net.layers}
    if fork == "pjreddie":
        if "batchnorm" in kinds:
            return "a [batchnorm] section crashes its CPU code"
        return (
            "it divides by zero while loading [deconvolutional]"
            if "deconvolutional" in kinds
            else None
        )
    if any(layer.strided for layer in net.layers):
        return "it asserts on a strided shortcut; use pjreddie's library"
    if "contrastive" in kinds:
        return "it refuses [contrastive] at batch 1"
    if any("xnor" in layer.section for layer in net.layers):
        return "its xnor code corrupts memory"
    return "it crashes on a network with no image input" if net.size == (1, 1) else None
