"""What the ncnn and LiteRT exports share."""

import torch
from torch import Tensor

from darknet_py.common.errors import DarknetError, UsageError
from darknet_py.conversion.forms import Plain, Raw
from darknet_py.conversion.settings import Settings
from darknet_py.network.darknet import Darknet


def refuse_others(settings: Settings, name: str, *precisions: str) -> None:
    if settings.form not in ("plain", "raw"):
        raise UsageError(f"`{settings.form}=True` is for .onnx files, not for {name}; leave it out")
    if settings.opset is not None:
        raise UsageError(f"`opset` is for .onnx files, not for {name}; leave it out")
    if settings.precision not in precisions:
        raise UsageError(
            f"`precision={settings.precision}` is not offered for {name}; "
            f"use {' or '.join(precisions)}"
        )


class Fixed(Plain):
    """The plain or the raw outputs, for an input of one shape."""

    def __init__(self, net: Darknet, settings: Settings, channels_last: bool = False) -> None:
        self.channels_last = channels_last
        super().__init__(net, settings.batch or 1)
        self.is_raw = settings.form == "raw"
        if self.is_raw:
            self.outputs = Raw(net).outputs
        limit = torch.finfo(torch.float16).max
        if settings.precision == "fp16" and any(
            p.ndim > 1 and p.abs().max() > limit for p in net.parameters()
        ):
            cfg = net.config.source.name
            raise DarknetError(f"{cfg}: has weights too large for fp16; use `precision=fp32`")

    def describe_input(self) -> str:
        batch = [self.batch] if self.channels_last else []  # ncnn's tensors have none
        return f"images {(*batch, *self.input_shape)}"

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        x = images.permute(0, 3, 1, 2) if self.channels_last else images
        return tuple(self.net.head_inputs(x)) if self.is_raw else super().forward(x)
