"""The weighted pieces that layers are made of: a bias or batch norm, a kernel, a matrix."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from darknet_py.layers.activations import Activation
from darknet_py.layers.base import Array, Shape, Site

Product = Callable[[Tensor, Tensor, Tensor | None], Tensor]  # input, weight, bias


class Norm(nn.Module):
    """Batch norm's scale and running statistics. The bias belongs to its owner."""

    mean: Tensor
    variance: Tensor

    def __init__(self, site: Site, channels: int) -> None:
        super().__init__()
        self.scale = site.parameter(channels)
        self.register_buffer("mean", site.tensor(channels))
        self.register_buffer("variance", site.tensor(channels))
        self.epsilons = site.dialect.epsilon_inner, site.dialect.epsilon_outer
        self.momentum = 0.01

    def arrays(self) -> list[Array]:
        return [Array(name, getattr(self, name)) for name in ("scale", "mean", "variance")]

    def initialize(self, generator: torch.Generator) -> None:
        self.scale.fill_(1)
        self.mean.zero_()
        self.variance.fill_(1)  # Darknet's 0 would amplify by 316 until training moves it

    def affine(self, bias: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The gain and the shift that the norm and `bias` come to at inference."""
        inner, outer = self.epsilons
        gain = self.scale.to(dtype) / ((self.variance.to(dtype) + inner).sqrt() + outer)
        return gain, bias - gain * self.mean

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        if self.training:
            return F.batch_norm(x, self.mean, self.variance, self.scale, bias, True, self.momentum)
        gain, shift = self.affine(bias, x.dtype)
        return x * gain.view(-1, 1, 1) + shift.view(-1, 1, 1)


class Filters(nn.Module):
    """A weight tensor with one bias, and perhaps batch norm, for each output channel."""

    def __init__(self, site: Site, *shape: int, output_axis: int = 0) -> None:
        super().__init__()
        section = site.section
        self.output_axis = output_axis
        self.weight = site.parameter(*shape)
        self.bias = site.parameter(shape[output_axis])
        normalize = section.flag("batch_normalize") or ("cbn" in section and section.flag("cbn"))
        self.norm = Norm(site, shape[output_axis]) if normalize else None
        self.stores_norm = not section.flag("dontloadscales")

    def norm_arrays(self) -> list[Array]:
        return self.norm.arrays() if self.norm and self.stores_norm else []

    def kernel_arrays(self) -> list[Array]:
        """The file order of a convolution; a matrix has its batch norm last."""
        return [Array("bias", self.bias), *self.norm_arrays(), Array("weight", self.weight)]

    def initialize(self, generator: torch.Generator) -> None:
        bound = math.sqrt(2 * self.bias.numel() / self.weight.numel())
        self.weight.uniform_(-bound, bound, generator=generator)
        self.bias.zero_()

    def fold(self) -> None:
        """Move batch norm into the weights, in doubles, as fuse_conv_batchnorm() does."""
        if self.norm:
            gain, shift = self.norm.affine(self.bias, torch.float64)
            self.weight.transpose(self.output_axis, -1).mul_(gain)
            self.bias.copy_(shift)
            self.norm = None

    def forward(self, x: Tensor, product: Product) -> Tensor:
        if self.norm is None:
            return product(x, self.weight, self.bias)
        y: Tensor = self.norm(product(x, self.weight, None), self.bias)
        return y


@dataclass(frozen=True)
class Geometry:
    """How a convolution's kernel moves over its input."""

    size: int
    stride: tuple[int, int]  # y, x
    padding: int
    dilation: int = 1
    groups: int = 1
    xnor: bool = False

    @classmethod
    def read(cls, site: Site, size: int = 1, padding: int = 0) -> "Geometry":
        section = site.section
        size = section.integer("size", size, 1)
        stride = section.integer("stride", 1, 1)
        padding = section.integer("padding", padding, 0)
        padding = size // 2 if section.flag("pad") else padding
        dilation = section.integer("dilation", 1, 1)
        dilation = 1 if size == 1 else dilation
        if dilation > 1 and 2 * padding != size - 1:
            # Darknet's output size ignores dilation, and is right only in this case.
            raise section.error("dilation needs an odd size and pad=1", "dilation")
        xnor = section.flag("xnor")
        groups = section.integer("groups", 1, 1)
        groups = 1 if xnor and site.dialect.xnor_packs_bits else groups
        return cls(size, (stride, stride), padding, dilation, groups, xnor)

    def output(self, shape: Shape, channels: int) -> Shape:
        h, w = (
            (side + 2 * self.padding - self.size) // stride + 1
            for side, stride in zip(shape[1:], self.stride, strict=True)
        )
        return Shape(channels, h, w)


class ConvBlock(nn.Module):
    """Convolution, then bias or batch norm, then an activation."""

    def __init__(
        self, site: Site, shape: Shape, outputs: int, geometry: Geometry, activation: Activation
    ) -> None:
        super().__init__()
        groups, size = geometry.groups, geometry.size
        if shape.c % groups or outputs % groups:
            raise site.section.error(
                f"groups={groups} must divide both its {shape.c} input channels and its "
                f"{outputs} filters",
                "groups",
            )
        self.geometry = geometry
        self.activation = activation
        self.binary = geometry.xnor
        self.pads_with_minus_one = geometry.xnor and site.dialect.xnor_packs_bits
        self.filters = Filters(site, outputs, shape.c // groups, size, size)
        self.shape = site.checked(geometry.output(shape, outputs))
        self.flops = 2 * self.filters.weight.numel() * self.shape.h * self.shape.w

    def arrays(self) -> list[Array]:
        return self.filters.kernel_arrays()

    def convolve(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        g = self.geometry
        padding = g.padding * g.dilation
        if self.binary:
            weight = _sign(weight) * weight.abs().mean((1, 2, 3), keepdim=True)
        if self.pads_with_minus_one:
            x, padding = F.pad(x, [padding] * 4), 0
        if g.xnor:
            x = _sign(x)
        return F.conv2d(x, weight, bias, g.stride, padding, g.dilation, g.groups)

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.filters(x, self.convolve))


def _sign(x: Tensor) -> Tensor:
    """+1 above zero and -1 elsewhere. torch.sign would keep a zero."""
    return (x > 0).to(x.dtype) * 2 - 1


class MatrixBlock(nn.Module):
    """A matrix product on the flattened input, then bias or batch norm, then an activation."""

    def __init__(self, site: Site, shape: Shape, outputs: int, activation: Activation) -> None:
        super().__init__()
        self.activation = activation
        self.filters = Filters(site, outputs, shape.size)
        self.shape = Shape(outputs)
        self.flops = 2 * outputs * shape.size

    def arrays(self) -> list[Array]:
        filters = self.filters
        matrix = Array("weight", filters.weight, transposable=True)
        return [Array("bias", filters.bias), matrix, *filters.norm_arrays()]

    @staticmethod
    def multiply(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return F.linear(x.flatten(1), weight, bias)[:, :, None, None]

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.filters(x, self.multiply))


class Blur(nn.Module):
    """AlexeyAB's antialiasing: a fixed depthwise blur that applies the layer's stride."""

    kernel: Tensor

    def __init__(self, site: Site, shape: Shape, kind: int, stride: tuple[int, int]) -> None:
        super().__init__()
        taps = torch.tensor([0.5, 0.5] if kind == 2 else [0.25, 0.5, 0.25])
        self.geometry = Geometry(len(taps), stride, 0 if kind == 2 else 1)
        self.shape = site.checked(self.geometry.output(shape, shape.c))
        self.register_buffer("kernel", taps.outer(taps), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        g, channels = self.geometry, self.shape.c
        kernel = self.kernel.to(x.dtype).repeat(channels, 1, 1, 1)
        return F.conv2d(x, kernel, None, g.stride, g.padding, 1, channels)


def read_strides(site: Site) -> tuple[int, int]:
    stride = site.section.integer("stride", 1, 1)
    return site.section.integer("stride_y", stride, 1), site.section.integer("stride_x", stride, 1)
