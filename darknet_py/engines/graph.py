"""The network as engines run it: batch norm folded, and only the outputs that are needed."""

import torch
from torch import Tensor, nn

from darknet_py.engines.base import Spec, Taps
from darknet_py.layers.base import planes
from darknet_py.layers.blocks import Filters
from darknet_py.layers.heads import Head
from darknet_py.layers.softmax import Softmax
from darknet_py.network import Darknet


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
        is_detector=bool(heads),
        classes=max((head.classes for head in heads), default=net.last.shape.size),
        nms_kind=heads[-1].nms_kind if heads and dialect.obeys_nms_kind else Head.nms_kind,
        nms_beta=heads[-1].nms_beta if heads else Head.nms_beta,
        stateful=any(layer.stateful for layer in net.layers),
        flops=sum(layer.flops for layer in net.layers),
        notes=net.config.notes(),
    )


@torch.no_grad()
def fold(net: Darknet) -> Darknet:
    """Make a network fit for inference only. This changes it, so it must be a private one."""
    for module in list(net.modules()):
        if isinstance(module, Filters):
            module.fold()
    return net.eval().requires_grad_(False)


class Graph(nn.Module):
    """A detector gives boxes, scores and a gate; anything else its output and what to rank."""

    def __init__(self, net: Darknet, taps: Taps = ()) -> None:
        super().__init__()
        self.net = fold(net)
        self.taps = taps
        c, h, w = net.input_shape
        self.input_shape = (c, h, w) if taps else (h, w, c)
        self.eval()

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        if self.taps:
            return self._tapped(x)
        x, last = x.permute(0, 3, 1, 2), self.net.last
        if self.net.heads:
            return tuple(self.net.decode(x))
        output = self.net.run(x, [last.index])[0].flatten(1).float()
        return (
            (output, last.probabilities(output))
            if isinstance(last, Softmax) and last.tree
            else (output,)
        )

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
