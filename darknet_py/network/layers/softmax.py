"""The classifiers' last layer."""

from torch import Tensor

from darknet_py.network.layers.base import Layer, Shape, Site, layer
from darknet_py.network.layers.hierarchy import Hierarchy


@layer("softmax")
class Softmax(Layer):
    """Softmax over the whole input, equal groups of it, a class tree, or each position."""

    takes_vector = True
    training_keys = "noloss"

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        section, size = self.section, site.shape.size
        self.groups = section.integer("groups", 1, 1)
        self.temperature = section.number("temperature", 1)
        self.tree = Hierarchy.read(site, size)
        self.spatial = section.flag("spatial") and not self.tree
        if size % self.groups:
            raise section.error(f"groups={self.groups} does not divide its {size} inputs", "groups")
        if self.temperature == 0:
            raise section.error("temperature must not be 0", "temperature")
        if not self.spatial:
            self.shape = Shape(size)

    def forward(self, x: Tensor) -> Tensor:
        if self.spatial:  # as on the GPU; the CPU code ignores the key
            return x.softmax(1)
        x = x.flatten(1) if self.temperature == 1 else x.flatten(1) / self.temperature
        if self.tree:
            x = self.tree.softmax(x)
        else:
            x = x.unflatten(1, (self.groups, -1)).softmax(2).flatten(1)
        return x[:, :, None, None]

    def probabilities(self, output: Tensor) -> Tensor:
        """What `classifier predict` ranks: a tree's output is conditional until multiplied."""
        if not self.tree:
            return output
        absolute = self.tree.absolute(output)
        return absolute * self.tree.leaves if self.dialect.tree_keeps_leaves_only else absolute
