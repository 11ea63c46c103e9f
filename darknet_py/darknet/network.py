"""What a script holds in place of Darknet's network pointer, and the calls that run it."""

from collections.abc import Callable, Sequence
from ctypes import cast
from typing import Any

import numpy as np

from darknet_py.common.errors import DarknetError
from darknet_py.darknet.pictures import fitted, planes_of
from darknet_py.darknet.structures import FLOATS, IMAGE, c_floats, read_floats
from darknet_py.engines.base import Engine, Lane
from darknet_py.formats.cfg import Config
from darknet_py.formats.dialect import Dialect
from darknet_py.media.pixels import Image

MODES = {True: "letterbox", False: "stretch"}
Outputs = dict[str, np.ndarray]  # the engine's, for one picture


class Network:
    def __init__(self, engine: Engine, config: Config, dialect: Dialect, letterboxes: bool) -> None:
        self.engine, self.spec, self.dialect = engine, engine.spec, dialect
        self.label = config.source.name
        self.size = self.spec.width, self.spec.height
        self.shape = self.spec.channels, self.spec.height, self.spec.width
        self.has_tree = any("tree" in section for section in config.layers)
        # pjreddie's network_predict_image() does, and AlexeyAB's never, whatever the cfg says.
        self.letterboxes = letterboxes
        self.last: Outputs | None = None
        self.last_image: IMAGE | None = None  # if it was `letterboxes` that chose its resize

    def _run(self, fill: Callable[[Lane], None]) -> Outputs:
        with self.engine.pool(False).lane() as lane:
            fill(lane)
            outputs = {name: lane.fetch(y)[0].copy() for name, y in lane.run(1).items()}
        self.last, self.last_image = outputs, None
        return outputs

    def run(self, planes: np.ndarray) -> Outputs:
        return self._run(lambda lane: lane.put(planes.transpose(1, 2, 0)[None]))

    def run_bytes(self, pixels: Image, letterbox: bool) -> Outputs:
        """What run_image gives for the IMAGE of a BGR picture, by `Detector`'s faster resize."""
        if (channels := self.spec.channels) not in (1, 3):
            raise DarknetError(f"{self.label}: takes {channels} channels; a picture has 3")
        image = pixels if channels == 3 else pixels[:, :, 2:].repeat(3, 2)
        return self._run(lambda lane: lane.fill([image], MODES[letterbox]))

    def run_image(self, image: IMAGE, letterbox: bool) -> Outputs:
        planes, channels = planes_of(image), self.spec.channels
        if len(planes) < channels:
            raise DarknetError(f"{self.label}: takes {channels} channels; the IMAGE has {image.c}")
        # Darknet gives a grey network the first plane of a colour picture.
        return self.run(fitted(planes[:channels], self.size, MODES[letterbox]))

    def check_names(self, names: Sequence[object]) -> None:
        if len(names) > self.spec.classes:
            raise DarknetError(
                f"{self.label}: has {self.spec.classes} classes, but there are {len(names)} "
                "names; give the names that it was trained with"
            )


def network_of(net: Any) -> Network:
    # A script for hank-ai takes all that load_network() returns to be the network.
    net = net[0] if isinstance(net, tuple) and net else net
    if not isinstance(net, Network):
        raise DarknetError(f"a {type(net).__name__} is not a network; open one with load_network")
    return net


def _pointer(outputs: Outputs) -> Any:
    """An engine decodes a detector's last layer, so for one of those the pointer is NULL."""
    return cast(c_floats(outputs["output"]), FLOATS) if "output" in outputs else FLOATS()


def predict(net: Network, data: Any) -> Any:
    net = network_of(net)
    return _pointer(net.run(read_floats(data, net.shape)))


def predict_image(net: Network, image: IMAGE) -> Any:
    net = network_of(net)
    outputs = net.run_image(image, net.letterboxes)
    net.last_image = image
    return _pointer(outputs)


def predict_image_letterbox(net: Network, image: IMAGE) -> Any:
    return _pointer(network_of(net).run_image(image, letterbox=True))


def network_dimensions(net: Network) -> tuple[int, int, int]:
    channels, height, width = network_of(net).shape
    return width, height, channels


def network_width(net: Network) -> int:
    return network_dimensions(net)[0]


def network_height(net: Network) -> int:
    return network_dimensions(net)[1]


def reset_rnn(net: Network) -> None:
    network_of(net).engine.reset()
