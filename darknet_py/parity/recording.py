"""Set up a network and its input for a comparison, and record either side."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from darknet_py import loading
from darknet_py.engines.graph import describe
from darknet_py.errors import DarknetError
from darknet_py.files import StrPath
from darknet_py.formats.cfg import Config
from darknet_py.inference import resize
from darknet_py.media.images import read_image
from darknet_py.network import Darknet
from darknet_py.options import Options
from darknet_py.parity import defects
from darknet_py.parity.dumps import Dump
from darknet_py.parity.libdarknet import Library
from darknet_py.parity.report import Comparison
from darknet_py.parity.seeded import make_lively, seeded_input


@dataclass
class Subject:
    net: Darknet
    weights: StrPath | None  # None if they are seeded
    input: np.ndarray
    layers: Sequence[int]

    @classmethod
    def open(
        cls,
        config: Config,
        weights: StrPath | None,
        options: Options,
        image: StrPath | np.ndarray | None = None,
        layers: Sequence[int] = (),
        seed: int = 0,
    ) -> "Subject":
        """`image` is a picture's path, an input tensor, or None for seeded noise."""
        net = loading.load(config, weights, options.dialect, options.size, seed=seed)
        config.report(net.config.notes())
        if weights is None:
            make_lively(net, seed)
        count, (c, h, w) = len(net.layers), net.input_shape
        if not all(0 <= index < count for index in layers):
            raise DarknetError(
                f"{config.source.name}: has layers 0 to {count - 1}; correct --layers"
            )
        if image is None:
            x = seeded_input(net.input_shape, seed)
        elif isinstance(image, np.ndarray):
            if image.size != c * h * w:
                raise DarknetError(
                    f"the dump's input is {image.shape}, but the cfg takes {(1, c, h, w)}"
                )
            x = image.reshape(1, c, h, w)
        elif c in (1, 3):
            pixels = np.empty((h, w, c), np.float32)
            resize.fit(read_image(image), pixels, describe(net).resize_for(options.resize))
            x = np.ascontiguousarray(pixels.transpose(2, 0, 1)[None])
        else:
            raise DarknetError(
                f"{config.source.name}: takes {c} channels, not a picture; give none"
            )
        return cls(net, weights, x, layers or range(count))

    def ours(self) -> Dump:
        self.net.reset()
        with torch.no_grad():
            traced = self.net.trace(torch.from_numpy(self.input), self.layers)
            return self._dump("darknet_py", {i: y[0].contiguous().numpy() for i, y in traced})

    def darknets(self, library: Library) -> Dump:
        outputs = library.record(self.net, self.weights, self.input, self.layers)
        return self._dump(str(library.path), outputs)

    def compare(self, library: Library, required: Sequence[int], tolerance: float) -> Comparison:
        theirs, ours = self.darknets(library), self.ours()
        comparison = Comparison.of(ours, theirs, required, tolerance)
        if row := comparison.first_divergence:
            outputs = ours.outputs[row.layer], theirs.outputs[row.layer]
            comparison.cause = defects.divergence(
                self.net.layers[row.layer], library.dialect.fork, *outputs
            )
        return comparison

    def describe(self) -> str:
        weights = "seeded weights" if self.weights is None else self.weights
        return f"dialect {self.net.dialect.name}, input {self.net.input_shape}, {weights}"

    def _dump(self, label: str, outputs: dict[int, np.ndarray]) -> Dump:
        kinds, heads = [layer.kind for layer in self.net.layers], [h.index for h in self.net.heads]
        return Dump(label, outputs, self.input, kinds, heads, self.net.dialect.name)
