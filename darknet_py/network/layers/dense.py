"""Layers with learned weights: convolutions and their relatives."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from darknet_py.network.layers.activations import IN_CONVOLUTIONS, linear, read_activation
from darknet_py.network.layers.base import Array, Layer, Shape, Site, layer
from darknet_py.network.layers.blocks import (
    Blur,
    ConvBlock,
    Filters,
    Geometry,
    MatrixBlock,
    Norm,
    read_strides,
)


@layer("convolutional")
class Convolutional(Layer):
    """Convolution with bias or batch norm: grouped, dilated, shared, binary or antialiased."""

    training_keys = "dot"

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        section = self.section
        filters = section.integer("filters", 1, 1)
        activation = read_activation(site, "logistic", IN_CONVOLUTIONS)
        stride, blur = read_strides(site), section.integer("antialiasing", 0)
        geometry = Geometry.read(site, stride=(1, 1) if blur else stride)
        if section.flag("bin_output") and geometry.xnor and not site.is_read_later():
            activation = linear  # calculate_binary_weights()
        self.block = ConvBlock(site, site.shape, filters, geometry, activation)
        self.block.binary |= section.flag("binary")
        self.blur = Blur(site, self.block.shape, blur, stride) if blur else None
        self.shape = (self.blur or self.block).shape
        self.flops = self.block.flops
        self.flipped = section.flag("flipped")
        self.stored_filters = section.integer("numload", 0, 0) or filters
        if self.stored_filters > filters:
            raise section.error(f"numload is more than filters={filters}", "numload")
        if section.flag("coordconv"):
            section.note(
                "ignored",
                "coordconv",
                "coordconv is ignored, as by Darknet on a CPU; on a GPU it overwrites a few values",
            )
        self.shared = bool(section.text("share_index", ""))
        if self.shared:
            self._share(site)

    def _share(self, site: Site) -> None:
        owner, mine = site.earlier("share_index")[0], self.block.filters
        if not (
            isinstance(owner, Convolutional)
            and owner.block.filters.weight.shape == mine.weight.shape
        ):
            raise self.section.error(
                f"layer {owner.index} is not a convolution with the same filters, size and input "
                "channels, so it cannot be shared",
                "share_index",
            )
        # fuse_conv_batchnorm() leaves it the owner's batch norm, whatever its own section says.
        self.block.filters = owner.block.filters

    def arrays(self) -> list[Array]:
        if self.shared:
            return []
        *rest, kernel = (
            Array(a.name, a.values[: self.stored_filters]) for a in self.block.arrays()
        )
        if self.flipped:  # a transposed matrix, not a mirrored kernel
            kernel = Array(kernel.name, kernel.values.permute(1, 2, 3, 0))
        return [*rest, kernel]

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.block(x)
        return self.blur.forward(y) if self.blur else y


@layer("deconvolutional")
class Deconvolutional(Layer):
    """Transposed convolution."""

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        section, (c, h, w) = self.section, site.shape
        filters, size = section.integer("filters", 1, 1), section.integer("size", 1, 1)
        self.stride = section.integer("stride", 1, 1)
        padding = section.integer("padding", 0, 0)
        self.padding = size // 2 if section.flag("pad") else padding
        self.activation = read_activation(site, "logistic")
        self.filters = Filters(site, c, filters, size, size, output_axis=1)
        self.shape = Shape(
            filters, *((side - 1) * self.stride + size - 2 * self.padding for side in (h, w))
        )
        self.flops = 2 * self.filters.weight.numel() * h * w

    def arrays(self) -> list[Array]:
        return self.filters.kernel_arrays()

    def spread(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return F.conv_transpose2d(x, weight, bias, self.stride, self.padding)

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.filters(x, self.spread))


@layer("connected")
class Connected(Layer):
    """A fully connected layer on the flattened input."""

    takes_vector = fixes_size = True

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        outputs = self.section.integer("output", 1, 1)
        self.block = MatrixBlock(site, site.shape, outputs, read_activation(site, "logistic"))
        self.shape, self.flops = self.block.shape, self.block.flops

    def arrays(self) -> list[Array]:
        return self.block.arrays()

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.block(x)
        return y


@layer("local")
class Local(Layer):
    """A convolution with separate weights and biases at every position."""

    fixes_size = True

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        section = self.section
        filters, size = section.integer("filters", 1, 1), section.integer("size", 1, 1)
        stride, pad = section.integer("stride", 1, 1), section.integer("pad", 0, 0)
        self.geometry = Geometry(size, (stride, stride), pad)
        self.shape = site.checked(self.geometry.output(site.shape, filters))
        # local_out_height() takes any padding to keep the size; im2col takes it literally.
        if pad and self.shape != Geometry(1, (stride, stride), 0).output(site.shape, filters):
            raise section.error(f"pad={pad} does not suit size={size}; use pad={size // 2}", "pad")
        self.activation = read_activation(site, "logistic")
        positions = self.shape.h * self.shape.w
        self.bias = site.parameter(*self.shape)
        self.weight = site.parameter(positions, filters, site.shape.c * size * size)
        self.flops = 2 * self.weight.numel()

    def arrays(self) -> list[Array]:
        return [Array("bias", self.bias), Array("weight", self.weight)]

    def initialize(self, generator: torch.Generator) -> None:
        bound = math.sqrt(2 / self.weight.shape[2])
        self.weight.uniform_(-bound, bound, generator=generator)
        self.bias.zero_()

    def forward(self, x: Tensor) -> Tensor:
        g = self.geometry
        patches = F.unfold(g.filled(x), g.size, 1, g.padding, g.stride)  # (N, C*k*k, positions)
        y = self.weight @ patches.permute(2, 1, 0)  # (positions, filters, N)
        return self.activation(y.permute(2, 1, 0).reshape(-1, *self.shape) + self.bias)


@layer("batchnorm")
class BatchNorm(Layer):
    """Batch norm alone."""

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.norm = Norm(site, site.shape.c)
        self.bias: Tensor = site.parameter(site.shape.c)
        self.bias.requires_grad_(site.dialect.batchnorm_has_bias)

    def arrays(self) -> list[Array]:
        bias = [Array("bias", self.bias)] if self.dialect.batchnorm_has_bias else []
        return bias + self.norm.arrays()

    def initialize(self, generator: torch.Generator) -> None:
        self.bias.zero_()

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.norm(x, self.bias)
        return y


@layer("implicit")
class Implicit(Layer):
    """A learned constant (YOLOR's implicit knowledge)."""

    training_keys = "mean std"

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.shape = Shape(
            self.section.integer("filters", 128, 1), self.section.integer("atoms", 1, 1)
        )
        self.weight: nn.Parameter = site.parameter(*self.shape)
        self.mean, self.spread = self.section.number("mean", 0), self.section.number("std", 0.2)
        self.may_be_zero = self.mean == self.spread == 0

    def arrays(self) -> list[Array]:
        return [Array("weight", self.weight)]

    def initialize(self, generator: torch.Generator) -> None:
        mean, spread = self.mean, abs(self.spread)
        self.weight.uniform_(mean - spread, mean + spread, generator=generator)

    def forward(self, x: Tensor) -> Tensor:
        return self.weight.repeat(x.shape[0], 1, 1, 1)  # a view would let callers edit it
