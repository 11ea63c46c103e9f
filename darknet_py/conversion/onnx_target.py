"""ONNX, by torch's exporter, checked in ONNX Runtime."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
import torch

from darknet_py.common import kinds
from darknet_py.common.errors import DarknetError
from darknet_py.common.files import MARK
from darknet_py.common.version import __version__
from darknet_py.conversion import forms
from darknet_py.conversion.check import Outputs
from darknet_py.conversion.metadata import description, metadata
from darknet_py.conversion.settings import Settings
from darknet_py.engines.onnx_runtime import session
from darknet_py.network.darknet import Darknet
from darknet_py.network.graph import Form

OPSET = 18
MAX_BYTES = 2**31 - 2**22  # protobuf's limit, less room for the graph


class Onnx:
    name, is_exact = "ONNX Runtime", True

    def __init__(self, settings: Settings) -> None:
        kinds.ONNX.check(settings.out)
        self.settings = settings

    def form(self, net: Darknet) -> Form:
        settings = self.settings
        if settings.form == "with_nms":
            return forms.WithNms(net, settings.threshold, settings.nms, settings.max_boxes)
        return forms.Raw(net) if settings.form == "raw" else forms.Openable(net)

    def convert(self, form: Form, example: np.ndarray) -> onnx.ModelProto:
        if 4 * sum(layer.parameters for layer in form.spec.layers) > MAX_BYTES:
            cfg = form.net.config.source.name
            raise DarknetError(f"{cfg}: its weights pass 2 GiB, the most that one ONNX file holds")
        program = torch.onnx.export(
            form,
            (torch.from_numpy(example),),
            input_names=["images"],
            output_names=[*form.outputs, *form.probes],
            dynamic_shapes=({0: "batch"},),
            opset_version=OPSET,
            verbose=False,
        )
        assert program is not None
        model: onnx.ModelProto = program.model_proto
        _strip(model.graph)
        self._session = session(model.SerializeToString(), ["CPUExecutionProvider"])
        return model

    def run(self, converted: onnx.ModelProto, form: Form, x: np.ndarray) -> Outputs:
        names = [*form.outputs, *form.probes]
        return dict(zip(names, self._session.run(names, {"images": x}), strict=True))

    def files(
        self, converted: onnx.ModelProto, form: Form, names: Sequence[str]
    ) -> Mapping[Path, bytes]:
        model, facts = converted, metadata(form.spec, form, names, self.settings.resize)
        facts["darknet_py"] = description(form, names, self.settings)
        del self._session, model.graph.output[len(form.outputs) :], model.metadata_props[:]
        model.producer_name, model.producer_version = MARK, __version__
        for key, value in facts.items():
            model.metadata_props.add(key=key, value=value)
        return {self.settings.out: model.SerializeToString()}


def _strip(graph: onnx.GraphProto) -> None:
    """Drop the exporter's stack traces, which hold this machine's paths."""
    for item in (
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    ):
        del item.metadata_props[:]
        item.doc_string = ""
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _strip(attribute.g)
