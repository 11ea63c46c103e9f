"""A cfg as OpenCV's importer (darknet_io.cpp) sees it: its defaults and its layer names."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from darknet_py.dialect import kind_of
from darknet_py.formats.cfg import Config

if TYPE_CHECKING:
    from darknet_py.layers import Layer
    from darknet_py.network import Darknet

DEFAULTS: dict[str, dict[str, object]] = {
    "net": {"width": 416, "height": 416, "channels": 3},
    "convolutional": {"activation": "linear"},
    "connected": {"activation": "linear"},
    "maxpool": {"size": 2, "stride": 2},
    "reorg": {"stride": 2},
    "upsample": {"stride": 1},
    "softmax": {"spatial": 1},  # it works across channels
}
# For each section: the start of the name, and the layer's type.
NAMES = {
    "convolutional": ("conv", "Convolution"),
    "connected": ("fullyConnected", "InnerProduct"),
    "maxpool": ("pool", "Pooling"),
    "avgpool": ("avgpool", "Pooling"),
    "crop": ("crop", "Slice"),
    "softmax": ("softmax", "Softmax"),
    "dropout": ("identity", "Identity"),
    "cost": ("identity", "Identity"),
    "reorg": ("reorg", "Reorg"),
    "shortcut": ("shortcut", "Eltwise"),
    "scale_channels": ("scale_channels", "Scale"),
    "sam": ("sam", "Eltwise"),
    "upsample": ("upsample", "Resize"),
}
ACTIVATION_TYPES = {
    "leaky": "ReLU",
    "relu": "ReLU",
    "logistic": "Sigmoid",
    "tanh": "TanH",
    "silu": "Swish",
}
# For each head: the score up to which classes are zeroed, and the NMS inside the layer.
HEADS = {
    "yolo": (0.2, 0.0),
    "gaussian_yolo": (0.2, 0.0),
    "region": (0.001, 0.4),
    "detection": (0.2, 0.0),
}
# Operations that getFLOPS counts for each output value. Types that only move values have none.
COSTS = {
    "BatchNorm": 3,
    "ReLU": 1,
    "TanH": 1,
    "Sigmoid": 3,
    "Swish": 3,
    "Mish": 3,
    "Power": 2,
    "Softmax": 4,
    "Reorg": 21,
}


def with_defaults(config: Config) -> Config:
    changes: dict[tuple[int, str], object] = {}
    for section in config.sections:
        kind = kind_of(section)
        # OpenCV refused these, so they keep Darknet's meaning.
        if "inputs" in section or (kind == "softmax" and section.integer("groups", 1) > 1):
            continue
        defaults = DEFAULTS.get(kind, {}).items()
        changes |= {(section.index, key): value for key, value in defaults if key not in section}
    return config.edited(changes)


def outline(net: "Darknet") -> dict[str, Any]:
    """OpenCV's layers as (name, type, Darknet layer), and what is known of the Darknet ones."""
    layers: list[tuple[str, str, int]] = []
    flat, heads, number = [], [], 0
    for layer in net.layers:
        section = layer.section
        names = list(_names(layer, number))
        number += sum(kind == "Slice" or name.startswith("concat") for name, kind in names) or 1
        if (activation := section.text("activation", "linear")) != "linear":
            kind = ACTIVATION_TYPES.get(activation, activation.capitalize())
            names.append((f"{activation}_{number}", kind))
        layers += [(name, kind, layer.index) for name, kind in names]
        passes_on = layer.kind in ("softmax", "dropout", "cost") and layer.index - 1 in flat
        if layer.kind == "connected" or passes_on:
            flat.append(layer.index)
        if layer.kind in HEADS:
            floor, nms = HEADS[layer.kind]
            heads.append(
                (layer.index, section.number("thresh", floor), section.number("nms_threshold", nms))
            )
    read = {source for layer in net.layers for source in layer.sources}
    return {
        "layers": layers,
        "outputs": [layer.index for layer in net.layers if layer.index not in read],
        "flat": flat,
        "heads": heads,
        "input": list(net.input_shape),
        "dialect": net.dialect.name,
        "notes": [note for note in net.config.notes() if "thresh" not in note[1]],
    }


def flops(net: "Darknet", index: int, kind: str) -> int:
    """What OpenCV's getFLOPS counts for its layer of type `kind`, made from Darknet's `index`."""
    layer = net.layers[index]
    given, outputs = layer.input_shape, layer.shape.size
    match kind:
        case "Convolution":  # it takes no account of groups
            return outputs * (2 * layer.section.integer("size", 1) ** 2 * given.c + 1)
        case "InnerProduct":
            return 3 * outputs * given.size
        case "Pooling":
            return layer.flops if layer.kind == "maxpool" else 2 * outputs
        case "Eltwise":
            return len(layer.sources) * given.size
        case "Scale":
            return 2 * (outputs + given.size)
        case "Region":  # a [yolo] also reads the picture, for its size
            return 60 * (given.size + (0 if layer.kind == "region" else net.input_shape.size))
    return COSTS.get(kind, 0) * outputs


def _names(layer: "Layer", number: int) -> Iterator[tuple[str, str]]:
    section = layer.section
    if layer.kind in HEADS:
        yield f"permute_{number}", "Permute"
        yield "detection_out" if layer.kind == "region" else f"yolo_{number}", "Region"
    elif layer.kind == "route":
        # Each slice takes a number of its own, which shifts all later names.
        slices = len(layer.sources) if section.integer("groups", 1) > 1 else 0
        yield from ((f"slice_{number + i}", "Slice") for i in range(slices))
        if len(layer.sources) > 1:
            yield f"concat_{number + slices}", "Concat"
        elif not slices:
            yield f"identity_{number}", "Identity"
    else:
        start, kind = NAMES.get(layer.kind, (layer.kind, layer.kind))
        yield f"{start}_{number}", kind
        if "batch_normalize" in section and section.flag("batch_normalize"):
            yield f"bn_{number}", "BatchNorm"
        if layer.kind == "crop" and not section.flag("noadjust"):
            yield f"adjust_crop_{number}", "Power"
