"""Build the layers of a cfg, with shapes checked and no memory for weights yet."""

import torch

from darknet_py.common.boxes import Size
from darknet_py.common.errors import DarknetError, nearest
from darknet_py.formats import dialect as dialects
from darknet_py.formats.cfg import Config, Section
from darknet_py.formats.dialect import Dialect
from darknet_py.network.layers import REGISTRY, Layer, Shape, Site
from darknet_py.network.layers.base import SizeError, check_memory, is_ours

# Keys that both forks read, and that building a layer need not ask for.
LAYER_KEYS = "stopbackward onlyforward learning_rate dontload dontloadscales"
NET_KEYS = (
    "batch subdivisions time_steps max_batches learning_rate momentum decay adam B1 B2 eps "
    "max_crop min_crop angle aspect saturation exposure hue policy burn_in power step scale "
    "steps scales gamma"
)


def build_layers(config: Config, dialect: Dialect, size: Size | None) -> tuple[Config, Site]:
    """The cfg as this dialect reads it, and the site that holds its finished layers."""
    try:
        return _build(config, dialect, size)
    except SizeError as error:
        shape = _input_shape(config.net, size)
        sizes = " or ".join(f"{w}x{h}" for w, h in _sizes_near(config, dialect, shape))
        advice = f"use the input size {sizes}" if sizes else "no input size near this one mends it"
        raise DarknetError(f"{error}; {advice}") from None


def _build(config: Config, dialect: Dialect, size: Size | None) -> tuple[Config, Site]:
    config = dialects.as_read_by(config, dialect)
    site = Site(dialect, config.net, config.layers, _input_shape(config.net, size), [])
    config.net.note_unknown_keys(NET_KEYS.split() + dialects.fork_keys(config.net))
    for section in config.layers:
        layer = _make(_layer_class(section), site)
        site.checked(layer.shape)
        site.layers.append(layer)
        keys = f"{LAYER_KEYS} {layer.training_keys}".split()
        section.note_unknown_keys(keys + dialects.fork_keys(section))
        for key in ("dontload", "dontloadscales", "numload"):
            if key in section and section.flag(key):
                message = f"{key} leaves values unloaded, so they are untrained"
                section.note("doubtful", key, message)
    _check_peak_memory(site)
    return config, site


def _make(kind: type[Layer], site: Site) -> Layer:
    if is_ours(kind):
        return kind(site)
    site.is_extended = True
    with torch.random.fork_rng(devices=[]):  # its torch modules start the same each time
        torch.default_generator.manual_seed(len(site.layers))
        return kind(site)


def _layer_class(section: Section) -> type[Layer]:
    kind = dialects.kind_of(section)
    if kind == "net":
        raise section.error("a cfg has one [net] section; remove this one")
    if kind == "iseg":
        raise section.error("Darknet can only train this layer; remove it to run the rest")
    if kind not in REGISTRY:
        raise section.error(
            f"no mainline Darknet has this section; the nearest is [{nearest(kind, REGISTRY)}], "
            "and darknet_py.layer adds one of your own"
        )
    return REGISTRY[kind]


def _input_shape(net: Section, size: Size | None) -> Shape:
    width, height, channels, inputs = (
        net.integer(key, 0, 0) for key in ("width", "height", "channels", "inputs")
    )
    width, height = size or (width, height)
    shape = Shape(channels, height, width)
    if not shape.size:
        if not inputs or size:
            key = "width" if not width else "height" if not height else "channels"
            raise net.error(f"{key} is missing or 0; set width, height and channels", key)
        shape = Shape(inputs)
    check_memory(net, shape.size, "width" if width >= height else "height")
    return shape


def _check_peak_memory(site: Site) -> None:
    last_use = {source: layer.index for layer in site.layers for source in layer.sources}
    freed = [0] * len(site.layers)
    alive = freed[0] = site.input_shape.size
    for layer in site.layers:
        alive += layer.shape.size
        check_memory(layer.section, alive)
        freed[last_use.get(layer.index, layer.index)] += layer.shape.size
        alive -= freed[layer.index]


def _sizes_near(config: Config, dialect: Dialect, shape: Shape) -> list[Size]:
    """The nearest round size below and above the input's at which the network builds."""
    found: list[Size] = []
    for sign in (1, -1):
        tries = (
            (sign * (sign * shape.w // step) * step, sign * (sign * shape.h // step) * step)
            for step in (2, 4, 8, 16, 32, 64, 128, 256)
        )
        for size in dict.fromkeys(tries):
            try:
                _build(config, dialect, size)
            except DarknetError:
                continue
            found.append(size)
            break
    return found
