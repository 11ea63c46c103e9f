"""Darknet's layers as torch modules. Importing a family adds its sections to the registry."""

from darknet_py.network.layers import (  # noqa: F401
    dense,
    heads,
    merging,
    pointwise,
    pooling,
    recurrent,
    resampling,
    softmax,
)
from darknet_py.network.layers.activations import activation
from darknet_py.network.layers.base import REGISTRY, Array, Layer, Shape, Site, layer

__all__ = ["REGISTRY", "Array", "Layer", "Shape", "Site", "activation", "layer"]
