"""The network as engines run it: batch norm folded, and only the outputs that are needed."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from darknet_py.common.measure import jittered
from darknet_py.engines.base import Taps
from darknet_py.engines.spec import LayerSpec, Spec
from darknet_py.network.darknet import Darknet
from darknet_py.network.layers.base import planes
from darknet_py.network.layers.blocks import Filters
from darknet_py.network.layers.heads import Decoded, Head
from darknet_py.network.layers.softmax import Softmax
from darknet_py.network.seeded import seeded_input
from darknet_py.network.storage import count_values


def describe(net: Darknet) -> Spec:
    heads, dialect = net.heads, net.dialect
    letterbox = net.config.net.flag("letter_box") and dialect.obeys_letter_box
    if any(head.only_stretches for head in heads):
        resize = "stretch"
    elif letterbox:
        resize = "letterbox"
    else:
        resize = dialect.detector_resize if heads else dialect.classifier_resize
    return Spec(
        *net.size,
        channels=net.input_shape.c,
        dialect=dialect.name,
        dialect_reason=net.dialect_reason,
        resize=dialect.stretch if resize == "stretch" else resize,
        stretch=dialect.stretch,
        classes=max((head.classes for head in heads), default=net.last.shape.size),
        nms_kind=heads[-1].nms_kind if heads and dialect.obeys_nms_kind else Head.nms_kind,
        nms_beta=heads[-1].nms_beta if heads else Head.nms_beta,
        stateful=any(layer.stateful for layer in net.layers),
        is_extended=net.is_extended,
        layers=[
            LayerSpec(
                *(layer.kind, layer.section.line, layer.sources, list(layer.input_shape)),
                *(list(layer.shape), count_values([layer]), layer.flops),
            )
            for layer in net.layers
        ],
        heads=[head.facts() for head in heads],
        notes=net.config.notes(),
    )


@torch.no_grad()
def fold(net: Darknet) -> Darknet:
    """Make a network fit for inference only. This changes it, so it must be a private one."""
    for module in list(net.modules()):
        if isinstance(module, Filters):
            module.fold()
    return net.eval().requires_grad_(False)


def classify(net: Darknet, x: Tensor) -> tuple[Tensor, ...]:
    """The flat output and, with a class tree, the other numbers that are ranked."""
    last = net.last
    output = net.run(x, [last.index])[0].flatten(1).float()
    if isinstance(last, Softmax) and last.tree:
        return output, last.probabilities(output)
    return (output,)


class Form(nn.Module):
    """A way to run a network: how its input is laid out, and the names of its outputs."""

    outputs: list[str]
    probes: tuple[str, ...] = ()  # more outputs, which only the check of a conversion sees
    channels_last = False
    input = "images"

    def __init__(self, net: Darknet, batch: int = 1) -> None:
        """Takes `net` for its own and changes it."""
        super().__init__()
        self.spec = describe(net)
        self.net, self.batch = fold(net), batch
        c, h, w = net.input_shape
        self.input_shape = (h, w, c) if self.channels_last else (c, h, w)
        self._traced: tuple[np.ndarray, tuple[Tensor, ...]] | None = None
        self.eval()

    @property
    def checked(self) -> list[str]:
        return self.outputs

    def describe_input(self) -> str:
        return f"images (batch, {', '.join(map(str, self.input_shape))})"

    def named(self, x: Tensor) -> dict[str, Tensor]:
        return self._named(self(x))

    def _named(self, outputs: tuple[Tensor, ...]) -> dict[str, Tensor]:
        return dict(zip([*self.outputs, *self.probes], outputs, strict=True))

    @contextmanager
    def tracing(self, example: np.ndarray) -> Iterator[Tensor]:
        """Gives `example` as a tensor. A trace is a pass too, so `expected` reuses its outputs."""

        def keep(_: nn.Module, __: object, outputs: tuple[Tensor, ...]) -> None:
            if not self.spec.is_extended:  # the user's code may not do the same twice
                self._traced = example, outputs

        with self.register_forward_hook(keep):
            yield torch.from_numpy(example)

    def expected(
        self, x: np.ndarray, found: Mapping[str, np.ndarray], jitter: bool = False
    ) -> dict[str, Tensor]:
        """What a conversion should give for `x`, or for `x` off by rounding. A form may continue
        from what the conversion `found`, before a step at which rounding would decide."""
        if self._traced and self._traced[0] is x and not jitter:
            return self._named(self._traced[1])
        return self.named(torch.from_numpy(jittered(x) if jitter else x))

    def examples(self) -> list[np.ndarray]:
        """Inputs to check a conversion with. The first is also traced."""
        x = np.concatenate([seeded_input(self.net.input_shape, i) for i in range(self.batch)])
        return [np.ascontiguousarray(x.transpose(0, 2, 3, 1)) if self.channels_last else x]


class Graph(Form):
    """What engines run. A classifier with a tree ranks other numbers than its output."""

    def __init__(self, net: Darknet, taps: Taps = (), batch: int = 1) -> None:
        self.channels_last = not taps
        super().__init__(net, batch)
        self.taps = taps
        has_tree = isinstance(net.last, Softmax) and net.last.tree is not None
        usual = list(Decoded._fields) if net.heads else ["output", "ranked"][: 1 + has_tree]
        self.outputs = [f"layer_{index}" for index, _ in taps] or usual

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        if self.taps:
            return self._tapped(x)
        x = x.permute(0, 3, 1, 2)
        return tuple(self.net.decode(x)) if self.net.heads else classify(self.net, x)

    def _tapped(self, x: Tensor) -> tuple[Tensor, ...]:
        layers = [self.net.layers[index] for index, _ in self.taps]
        wanted = [layer.sources[0] if isinstance(layer, Head) else layer.index for layer in layers]
        outputs = [output.float() for output in self.net.run(x, wanted)]
        _, height, width = planes(x)
        for at, (layer, (_, floor)) in enumerate(zip(layers, self.taps, strict=True)):
            if isinstance(layer, Head):
                boxes, scores, gate = layer.decode(outputs[at], (width, height))
                outputs[at] = torch.cat([boxes, gate[..., None], scores * (scores > floor)], 2)
        return tuple(outputs)
