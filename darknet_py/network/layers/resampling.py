"""Layers that move values without learning anything: upsample, reorg and crop."""

import torch.nn.functional as F
from torch import Tensor

from darknet_py.network.layers.base import Layer, Shape, Site, layer, planes


@layer("upsample")
class Upsample(Layer):
    """Nearest-neighbour enlargement; a negative stride sums blocks instead."""

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.stride = stride = self.section.integer("stride", 2)
        self.scale = self.section.number("scale", 1)
        if stride == 0:
            raise self.section.error("stride must not be 0", "stride")
        c, *sides = site.shape
        self.shape = Shape(c, *(s * stride if stride > 0 else s // -stride for s in sides))

    def forward(self, x: Tensor) -> Tensor:
        if self.stride < 0:
            return F.avg_pool2d(x, -self.stride) * (self.stride**2 * self.scale)
        x = F.interpolate(x, scale_factor=float(self.stride))
        return x if self.scale == 1 else x * self.scale


@layer("reorg3d")
class Reorg3d(Layer):
    """Space to depth, or depth to space with `reverse`."""

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.stride = self.section.integer("stride", 1, 1)
        self.reverse = self.section.flag("reverse")
        self.shape = self.output(site.shape)
        if self.shape.size < site.shape.size or self.shuffled(site.shape).c % self.stride**2:
            raise site.misfit(f"stride={self.stride} does not divide its {site.shape} input")

    def output(self, shape: Shape) -> Shape:
        (c, h, w), s = shape, self.stride
        return Shape(c // s**2, h * s, w * s) if self.reverse else Shape(c * s**2, h // s, w // s)

    def shuffled(self, shape: Shape) -> Shape:
        """The dimensions that this layer hands to reorg_cpu()."""
        return self.output(shape)

    def forward(self, x: Tensor) -> Tensor:
        shape, s = planes(x), self.stride
        c, h, w = self.shuffled(shape)
        rows = c // s**2 * h
        if self.reverse:
            x = x.reshape(-1, s, s, rows, w).permute(0, 3, 1, 4, 2)
        else:
            x = x.reshape(-1, rows, s, w, s).permute(0, 2, 4, 1, 3)
        return x.reshape(-1, *self.output(shape))


@layer("reorg")
class Reorg(Reorg3d):
    """YOLOv2's shuffle, which has the shape of space to depth but another order."""

    def __init__(self, site: Site) -> None:
        self.channels_last = site.section.flag("flatten")
        self.extra = site.section.integer("extra", 0, 0)
        super().__init__(site)

    def output(self, shape: Shape) -> Shape:
        return Shape(shape.size + self.extra) if self.extra else super().output(shape)

    def shuffled(self, shape: Shape) -> Shape:
        return shape

    def forward(self, x: Tensor) -> Tensor:
        c, h, w = shape = planes(x)
        if self.channels_last:
            x = x.reshape(-1, *((h * w, c) if self.reverse else (c, h * w))).transpose(1, 2)
        elif not self.extra:
            return super().forward(x)
        return F.pad(x.flatten(1), [0, self.extra]).reshape(-1, *self.output(shape))


@layer("crop")
class Crop(Layer):
    """The centre of the input, mapped from [0, 1] to [-1, 1] unless `noadjust`."""

    fixes_size = True
    training_keys = "flip angle saturation exposure shift"

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        h, w = (self.section.integer(key, 1, 1) for key in ("crop_height", "crop_width"))
        self.shape = Shape(site.shape.c, h, w)
        self.adjust = not self.section.flag("noadjust")
        if h > site.shape.h or w > site.shape.w:
            raise site.misfit(f"cannot crop {w}x{h} from its {site.shape} input")

    def forward(self, x: Tensor) -> Tensor:
        (_, h, w), whole = self.shape, planes(x)
        top, left = (whole.h - h) // 2, (whole.w - w) // 2
        x = x[:, :, top : top + h, left : left + w]
        return 2 * x - 1 if self.adjust else x
