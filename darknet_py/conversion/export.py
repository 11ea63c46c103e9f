"""Write a network as a file for another runtime."""

import copy
from dataclasses import dataclass
from pathlib import Path

from darknet_py import zoo
from darknet_py.common import kinds
from darknet_py.common.errors import DarknetError, UsageError
from darknet_py.common.files import StrPath, write_bytes
from darknet_py.common.progress import Listener, Stop, Task, announce, watched
from darknet_py.conversion import forms, onnx_target
from darknet_py.conversion.check import convert
from darknet_py.conversion.metadata import metadata
from darknet_py.engines.options import (
    MAX_BOXES,
    NMS,
    THRESHOLD,
    Options,
    SizeLike,
    checked_fraction,
)
from darknet_py.formats.names import Names, named_in, names_and_file
from darknet_py.formats.source import FileLike, Source
from darknet_py.network.darknet import Darknet
from darknet_py.network.devices import plain_torch
from darknet_py.network.graph import describe


@dataclass(frozen=True)
class Export:
    path: Path
    input: str  # its name and shape
    outputs: list[str]
    runtime: str  # where it was run
    error: float  # the worst, against the module

    def __str__(self) -> str:
        return (
            f"wrote {self.path}: {self.input} -> {', '.join(self.outputs)}; "
            f"in {self.runtime} it is within {self.error:.1e} of the module"
        )


def export(
    net: Darknet | FileLike | None,
    out: StrPath,
    *,
    weights: FileLike | None = None,
    model: str | None = None,
    names: Names | None = None,
    dialect: str = "auto",
    resize: str = "auto",
    size: SizeLike = None,
    raw: bool = False,
    with_nms: bool = False,
    threshold: float = THRESHOLD,
    nms: float = NMS,
    max_boxes: int = MAX_BOXES,
    progress: Listener = None,
    stop: Stop = None,
) -> Export:
    """`net` is a `Darknet`, which stays as it is, a model's name, or a cfg with its `weights`."""
    options = Options(dialect, resize, size)
    if raw and with_nms:
        raise UsageError("give `raw=True` or `with_nms=True`, not both")
    if not with_nms and (threshold, nms, max_boxes) != (THRESHOLD, NMS, MAX_BOXES):
        raise UsageError("`threshold`, `nms` and `max_boxes` apply only with `with_nms=True`")
    selection = checked_fraction("threshold", threshold), checked_fraction("nms", nms), max_boxes
    if Path(out).suffix.lower() != ".onnx":
        raise UsageError(f"{out}: an ONNX file's name ends in .onnx")
    kinds.ONNX.check(out)
    with watched(progress, stop), plain_torch():
        source = None
        if isinstance(net, Darknet):
            if (weights, model, dialect, size) != (None, None, "auto", None):
                raise UsageError("a loaded network has its own weights, dialect and size")
            net = copy.deepcopy(net).cpu().float()
        else:
            files = zoo.resolve(model, net, weights, dialect)
            net, source = (
                Darknet.load(files.cfg, files.weights, files.dialect, options.size),
                Source.of(files.weights),
            )
            names = files.names if names is None else names
        spec, cfg = describe(net), net.config.source.name
        if not spec.heads and (raw or with_nms):
            raise DarknetError(
                f"{cfg}: has no detection head; leave out `raw=True` and `with_nms=True`"
            )
        names, names_file = names_and_file(names, net.config, spec.classes, source)
        announce(
            f"{cfg}: dialect {spec.dialect}, resize {spec.resize_for(resize)}{named_in(names_file)}"
        )
        form = (
            forms.WithNms(net, *selection)
            if with_nms
            else forms.Raw(net)
            if raw
            else forms.Plain(net)
        )
        target = onnx_target.Onnx()
        with Task("converting", 1, "") as task:
            converted, error = convert(form, target)
            task.step()
        write_bytes(out, target.finish(converted, form, metadata(spec, form, names, resize)))
    shape = f"images (batch, {spec.channels}, {spec.height}, {spec.width})"
    return Export(Path(out), shape, form.outputs, target.name, error)
