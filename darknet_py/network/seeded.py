"""Weights and inputs for comparing a cfg that has no trained weights."""

import numpy as np
import torch
from torch import Tensor, nn

from darknet_py.network.darknet import Darknet
from darknet_py.network.layers import Shape
from darknet_py.network.layers.blocks import Filters, Product


def seeded_input(shape: Shape, seed: int = 0) -> np.ndarray:
    """Fine noise over coarse blocks, so that positions still differ after pooling."""
    rng = np.random.default_rng(seed)
    c, h, w = shape
    coarse = rng.random((c, h // 8 + 1, w // 8 + 1), np.float32).repeat(8, 1).repeat(8, 2)
    return ((2 * coarse[:, :h, :w] + rng.random(shape, np.float32)) / 3)[None]


@torch.no_grad()
def make_lively(net: Darknet, seed: int = 0) -> Darknet:
    """Randomise an untrained network so that every array matters and no layer fades or bursts."""
    rng = np.random.default_rng(seed)
    ranges = {"bias": (-0.2, 0.2), "mean": (-0.2, 0.2), "scale": (0.7, 1.1), "variance": (0.7, 1.5)}
    for layer in net.layers:
        for name, values, _ in layer.arrays():
            if name in ranges or layer.kind == "shortcut":
                low, high = ranges.get(name, (0.3, 1.0))
                values.copy_(torch.from_numpy(rng.uniform(low, high, tuple(values.shape))))

    scaled: set[nn.Module] = set()

    def rescale(filters: Filters, arguments: tuple[Tensor, Product]) -> None:
        x, product = arguments
        if (
            filters not in scaled
            and (rms := product(x, filters.weight, None).square().mean().sqrt()) > 0
        ):
            filters.weight.div_(rms)
            scaled.add(filters)

    modules = [module for module in net.modules() if isinstance(module, Filters)]
    hooks = [module.register_forward_pre_hook(rescale) for module in modules]
    for _ in net.trace(
        torch.from_numpy(seeded_input(net.input_shape, seed)), range(len(net.layers))
    ):
        pass
    for hook in hooks:
        hook.remove()
    net.reset()
    return net
