"""A cfg as OpenCV's importer (darknet_io.cpp) sees it: its defaults and its layer names."""

from collections.abc import Iterator
from math import prod

from darknet_py.engines.spec import LayerSpec, Spec
from darknet_py.formats.cfg import Config, Section
from darknet_py.formats.dialect import kind_of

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
HEAD_KEYS = "thresh", "nms_threshold"  # which only OpenCV reads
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


def opencv_layers(spec: Spec, config: Config) -> Iterator[tuple[str, str, int]]:
    """Each one's name and type, and the Darknet layer that it comes from."""
    number, heads = 0, {head["layer"] for head in spec.heads}
    for index, (layer, section) in enumerate(zip(spec.layers, config.layers, strict=True)):
        names = list(_names(layer, section, number, index in heads))
        number += sum(kind == "Slice" or name.startswith("concat") for name, kind in names) or 1
        if (activation := section.text("activation", "linear")) != "linear":
            kind = ACTIVATION_TYPES.get(activation, activation.capitalize())
            names.append((f"{activation}_{number}", kind))
        yield from ((name, kind, index) for name, kind in names)


def flat_layers(spec: Spec) -> set[int]:
    """Those whose output has two axes."""
    flat: set[int] = set()
    for index, layer in enumerate(spec.layers):
        if layer.kind == "connected" or (
            layer.kind in ("softmax", "dropout", "cost") and index - 1 in flat
        ):
            flat.add(index)
    return flat


def head_settings(section: Section) -> tuple[float, float]:
    """The score up to which classes are zeroed, and the NMS inside the layer."""
    floor, nms = (0.001, 0.4) if section.name == "region" else (0.2, 0.0)
    return section.number("thresh", floor), section.number("nms_threshold", nms)


def flops(spec: Spec, section: Section, kind: str) -> int:
    """What OpenCV's getFLOPS counts for its layer of type `kind`, made from this section."""
    layer = spec.layers[section.index]
    given, outputs = prod(layer.input), prod(layer.output)
    match kind:
        case "Convolution":  # it takes no account of groups
            return outputs * (2 * section.integer("size", 1) ** 2 * layer.input[0] + 1)
        case "InnerProduct":
            return 3 * outputs * given
        case "Pooling":
            return layer.flops if layer.kind == "maxpool" else 2 * outputs
        case "Eltwise":
            return len(layer.sources) * given
        case "Scale":
            return 2 * (outputs + given)
        case "Region":  # a [yolo] also reads the picture, for its size
            return 60 * (given + (0 if layer.kind == "region" else prod(spec.layers[0].input)))
    return COSTS.get(kind, 0) * outputs


def _names(
    layer: LayerSpec, section: Section, number: int, is_head: bool
) -> Iterator[tuple[str, str]]:
    if is_head:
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
