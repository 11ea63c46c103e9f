"""Stream a network's arrays from and to a weights file. Both walk the same list."""

from collections.abc import Iterable, Sequence
from io import BufferedIOBase
from typing import BinaryIO

import torch
from torch import Tensor

from darknet_py.common.errors import DarknetError
from darknet_py.formats.dialect import ALEXEYAB, Dialect
from darknet_py.formats.weights import Header
from darknet_py.network import damage
from darknet_py.network.layers import Array, Layer
from darknet_py.network.layers.base import is_ours
from darknet_py.network.module import Network


def stored(layer: Layer) -> list[Array]:
    return [] if layer.section.flag("dontload") else layer.arrays()


def count_values(layers: Iterable[Layer]) -> int:
    return sum(array.values.numel() for layer in layers for array in stored(layer))


def _in_file_order(array: Array, header: Header) -> Tensor:
    values = array.values.detach()
    return values.T if array.transposable and header.transposed else values


def read_layer(net: Network, layer: Layer, stream: BufferedIOBase, name: str) -> None:
    """Read straight into the layer's tensors; only a transposed array needs a buffer."""
    where = f"{name}: layer {layer.index} [{layer.kind}]"
    read = []
    for array in stored(layer):
        target = _in_file_order(array, net.header)
        buffer = target if target.is_contiguous() else torch.empty(target.shape, dtype=target.dtype)
        if stream.readinto(buffer.numpy().data.cast("B")) != buffer.nbytes:
            raise DarknetError(f"{where}: the file was cut short while it was read; try again")
        if fault := array_fault(array.name, buffer, net.dialect):
            if not array_fault(array.name, buffer):
                raise DarknetError(
                    f"{where} has {fault}, which the {net.dialect.name} dialect's batch norm "
                    "turns into NaN here; run it in a dialect that follows Darknet on a GPU"
                )
            raise DarknetError(f"{where} has {fault}: training diverged; use an earlier checkpoint")
        if buffer is not target:
            target.copy_(buffer)
        read.append((array.name, buffer.numpy()))
    # What zeros mean is known only for Darknet's own layers.
    if is_ours(layer) and not layer.may_be_zero and (fault := damage.lost_piece(read)):
        raise DarknetError(f"{where} {fault}: the file is damaged; download or copy it again")


def array_fault(name: str, values: Tensor, dialect: Dialect = ALEXEYAB) -> str | None:
    """What in this array would leave Darknet without a number."""
    low, high = torch.aminmax(values)
    if not (low.isfinite() and high.isfinite()):
        return f"NaN or infinity in its {name} values"
    # Dead channels of real models sit just under zero. Batch norm adds an epsilon before it takes
    # the root, and where it adds none, Darknet's -Ofast builds count a denormal as 0.
    if name == "variance" and low <= -(dialect.epsilon_inner or torch.finfo(torch.float32).tiny):
        return f"a negative variance ({float(low):.3g})"
    return None


def write_weights(net: Network, stream: BinaryIO, count: int | None = None) -> None:
    header = net.header.portable(net.dialect.header)
    stream.write(header.to_bytes())
    for layer in list(net.layers)[:count]:
        for array in stored(layer):
            values = _in_file_order(array, header).to("cpu", torch.float32).contiguous()
            stream.write(values.numpy().data)


@torch.no_grad()
def initialize(layers: Sequence[Layer], seed: int = 0) -> None:
    """Give the layers untrained values."""
    generator = torch.Generator().manual_seed(seed)
    for module in dict.fromkeys(module for layer in layers for module in layer.modules()):
        if (start := getattr(module, "initialize", None)) is not None:
            start(generator)
