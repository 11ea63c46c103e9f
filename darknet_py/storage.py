"""Stream a network's arrays from and to a weights file. Both walk the same list."""

from collections.abc import Iterable, Sequence
from io import BufferedIOBase

import torch
from torch import Tensor

from darknet_py.errors import DarknetError
from darknet_py.files import StrPath, replacing
from darknet_py.layers import Array, Layer
from darknet_py.network import Darknet


def stored(layer: Layer) -> list[Array]:
    return [] if layer.section.flag("dontload") else layer.arrays()


def count_values(layers: Iterable[Layer]) -> int:
    return sum(array.values.numel() for layer in layers for array in stored(layer))


def _in_file_order(array: Array, net: Darknet) -> Tensor:
    values = array.values.detach()
    return values.T if array.transposable and net.header.transposed else values


def read_layer(net: Darknet, layer: Layer, stream: BufferedIOBase, name: str) -> None:
    """Read straight into the layer's tensors; only a transposed array needs a buffer."""
    where = f"{name}: layer {layer.index} [{layer.kind}]"
    for array in stored(layer):
        target = _in_file_order(array, net)
        buffer = target if target.is_contiguous() else torch.empty(target.shape, dtype=target.dtype)
        if stream.readinto(buffer.numpy().data.cast("B")) != buffer.nbytes:
            raise DarknetError(f"{where}: the file was cut short while it was read; try again")
        if fault := array_fault(array.name, buffer):
            raise DarknetError(f"{where} has {fault}: training diverged; use an earlier checkpoint")
        if buffer is not target:
            target.copy_(buffer)


def array_fault(name: str, values: Tensor) -> str | None:
    low, high = torch.aminmax(values)
    if not (low.isfinite() and high.isfinite()):
        return f"NaN or infinity in its {name} values"
    return "a negative variance" if name == "variance" and low < 0 else None


def write_weights(net: Darknet, path: StrPath, count: int | None = None) -> None:
    with replacing(path, durable=True) as stream:
        stream.write(net.header.to_bytes())
        for layer in list(net.layers)[:count]:
            for array in stored(layer):
                values = _in_file_order(array, net).to("cpu", torch.float32).contiguous()
                stream.write(values.numpy().data)


@torch.no_grad()
def initialize(layers: Sequence[Layer], seed: int = 0) -> None:
    """Give the layers untrained values."""
    generator = torch.Generator().manual_seed(seed)
    for module in dict.fromkeys(module for layer in layers for module in layer.modules()):
        if (start := getattr(module, "initialize", None)) is not None:
            start(generator)
