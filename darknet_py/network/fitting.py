"""Work out how a weights file relates to a cfg when their sizes differ."""

from darknet_py.common.errors import DarknetError
from darknet_py.formats.cfg import Config
from darknet_py.formats.weights import Header, WeightsFile
from darknet_py.network.layers.softmax import Softmax
from darknet_py.network.module import Network
from darknet_py.network.storage import count_values


def class_count(net: Network) -> int:
    """0 for a network that is neither a detector nor a classifier."""
    if net.heads:
        return max(head.classes for head in net.heads)
    return net.last.shape.size if isinstance(net.last, Softmax) else 0


def with_classes(net: Network, classes: int) -> Config:
    """The network's cfg for another class count."""
    if not net.heads:
        last = next((layer for layer in reversed(net.layers) if layer.arrays()), net.last)
        key = "output" if "output" in last.section else "filters"
        if last.section.integer(key, 0) != class_count(net):
            raise last.section.error(
                f"is not what sets the classes; give the cfg {classes} outputs"
            )
        return net.config.edited({(last.index, key): classes})
    changes: dict[tuple[int, str], object] = {}
    for head in net.heads:
        changes[head.index, "classes"] = classes
        sized = (
            layer for layer in reversed(net.layers[: head.index]) if head.size_key in layer.section
        )
        if (before := next(sized, None)) is not None:
            changes[before.index, head.size_key] = head.inputs_for(classes)
    return net.config.edited(changes)


def other_class_count(net: Network, file: WeightsFile) -> Network | None:
    """The same network with the class count that the file fits exactly, if there is one."""
    classes, values = (
        net.heads[0].classes if net.heads else class_count(net),
        count_values(net.layers),
    )
    if not classes:
        return None
    try:
        larger = Network(with_classes(net, classes + 1), net.dialect, net.size)
        per_class = count_values(larger.layers) - values
        fitting = classes + round((file.size / 4 - 5 - values) / max(per_class, 1))
        other = Network(with_classes(net, fitting), net.dialect, net.size)
    except DarknetError:
        return None
    if not (header := file.header_for(count_values(other.layers))):
        return None
    other.header = header
    return other


def backbone_of(net: Network, file: WeightsFile) -> tuple[int, Header] | None:
    """How many layers the file holds, if it ends exactly where one does."""
    values = 0
    for layer in net.layers:
        if size := count_values([layer]):
            values += size
            if header := file.header_for(values):
                return layer.index + 1, header
    return None


def mismatch(net: Network, file: WeightsFile) -> DarknetError:
    """Why the file's size is not the one that the cfg needs."""
    name, cfg = file.source.name, net.config.source.name
    expected = file.headers[0].size + 4 * count_values(net.layers)
    sizes = f"expected {expected} bytes, found {file.size}"
    if net.heads and (other := other_class_count(net, file)):
        head = other.heads[0]
        counts = " and ".join(dict.fromkeys(str(h.inputs_for(h.classes)) for h in other.heads))
        return DarknetError(
            f"{name}: does not fit classes={net.heads[0].classes} in {cfg} ({sizes}); it fits "
            f"exactly with classes={head.classes} and {head.size_key}={counts} before each "
            f"[{head.kind}]"
        )
    if backbone := backbone_of(net, file):
        return DarknetError(
            f"{name}: holds only layers 0 to {backbone[0] - 1} of {cfg} ({sizes}); such a backbone "
            "is a starting point for training ('dpy train'), not a finished model"
        )
    end = file.headers[0].size
    for layer in net.layers:
        end += 4 * count_values([layer])
        if end > file.size:
            return DarknetError(
                f"{name}: ends inside layer {layer.index} [{layer.kind}] of {cfg} ({sizes}); "
                "it is cut short or belongs to another cfg, so fetch it again or find its cfg"
            )
    last = max((layer.index for layer in net.layers if count_values([layer])), default=0)
    return DarknetError(
        f"{name}: is too long: it goes on for {file.size - expected} bytes after layer {last}, the "
        f"last with weights in {cfg} ({sizes}); find the cfg that it was trained with"
    )
