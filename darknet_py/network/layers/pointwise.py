"""Layers that keep their input's shape and have no weights."""

import torch
import torch.nn.functional as F
from torch import Tensor

from darknet_py.network.layers.activations import read_activation
from darknet_py.network.layers.base import Layer, Site, check_memory, layer, planes


@layer("empty")
class Empty(Layer):
    """Its input, unchanged."""

    def forward(self, x: Tensor) -> Tensor:
        return x


@layer("cost")
class Cost(Empty):
    """A training loss; nothing at inference."""

    takes_vector = True
    training_keys = "type scale ratio"
    has_output = False


@layer("contrastive")
class Contrastive(Cost):
    """A training loss on embeddings; nothing at inference."""

    takes_vector = False
    training_keys = "classes yolo_layer temperature cls_normalizer max_delta contrastive_neg_max"


@layer("dropout")
class Dropout(Layer):
    """Zeroes values at random in training; nothing at inference."""

    training_keys = "probability"

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        probability = self.section.number("probability", self.dialect.dropout_probability)
        return F.dropout(x, min(max(probability, 0), 1))


@layer("activation")
class ActivationLayer(Layer):
    """An activation alone."""

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.activation = read_activation(site, "linear")

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(x)


@layer("logistic")
class Logistic(Layer):
    """The sigmoid."""

    def forward(self, x: Tensor) -> Tensor:
        return x.sigmoid()


@layer("l2norm")
class L2Norm(Layer):
    """Each position's channels, scaled to length 1."""

    def forward(self, x: Tensor) -> Tensor:
        length = (x * x).sum(1, keepdim=True).sqrt()
        # Zeros stay 0, as on the GPU; the CPU gives NaN. ncnn has no comparisons, hence the sign.
        return x / (length + (1 - length.sign()))


@layer("normalization")
class LocalResponseNorm(Layer):
    """Local response normalisation across channels."""

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        section, (c, h, w) = self.section, site.shape
        self.size = section.integer("size", 5, 1)
        self.alpha, self.beta = section.number("alpha", 1e-4), section.number("beta", 0.75)
        self.kappa = section.number("kappa", 1)
        if self.size // 2 > c:
            raise section.error(f"size={self.size} is too large for {c} channels", "size")
        check_memory(section, (c + self.size) * h * w)

    def forward(self, x: Tensor) -> Tensor:
        (c, h, w), k = planes(x), self.size
        squares = x * x
        padded = F.pad(squares.reshape(-1, 1, c, h * w), [0, 0, (k - 1) // 2, k // 2])
        sums = F.avg_pool2d(padded, (k, 1), 1).reshape(-1, c, h, w) * k
        if k // 2 < c:  # forward_normalization_layer()'s running sum never adds this channel
            sums = sums - squares[:, k // 2 : k // 2 + 1]
        return x * torch.pow(self.kappa + self.alpha * sums, -self.beta)
