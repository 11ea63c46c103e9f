"""Compile a network for the OpenVINO engine."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from darknet_py.common.cores import limit_threads
from darknet_py.conversion.check import Outputs, convert
from darknet_py.engines import cache
from darknet_py.engines.base import Taps
from darknet_py.engines.compiling import compile_model, write_blob
from darknet_py.engines.options import Options
from darknet_py.engines.runtime import ov
from darknet_py.formats.cfg import Config
from darknet_py.formats.source import Source
from darknet_py.network.darknet import load_network
from darknet_py.network.devices import plain_torch
from darknet_py.network.graph import Form, Graph


@dataclass
class OpenVino:
    options: Options
    samples: Sequence[str]  # for int8
    name = "OpenVINO"

    def __post_init__(self) -> None:
        self.is_exact = self.options.precision == "fp32"

    def convert(self, form: Form, example: np.ndarray) -> ov.CompiledModel:
        return compile_model(to_openvino(form, example), form.spec, self.options, self.samples)

    def run(self, converted: ov.CompiledModel, form: Form, x: np.ndarray) -> Outputs:
        return dict(zip(form.outputs, converted(x).to_tuple(), strict=True))


@plain_torch()
def compile_network(
    config: Config, weights: Source, options: Options, taps: Taps, samples: Sequence[str]
) -> cache.Built:
    limit_threads(options.threads)
    graph = Graph(
        load_network(config, weights, options.dialect, options.size), taps, options.batch or 1
    )
    compiled, _ = convert(graph, OpenVino(options, samples), measure=False)
    entry = cache.Entry(graph.spec, graph.outputs, cache.digest_of(weights), (), graph.batch)
    return cache.Built(entry, partial(write_blob, compiled))


def to_openvino(form: Form, example: np.ndarray) -> ov.Model:
    """The steps of `ov.convert_model` that apply here, on a leaner graph than it would make."""
    from openvino._offline_transformations import apply_moc_transformations
    from openvino.frontend.pytorch.ts_decoder import TorchScriptPythonDecoder

    # torch.jit.trace scripts each submodule of a module, and never frees a function's weights.
    with form.tracing(example) as x:
        graph, _ = torch.jit._trace._get_trace_graph(lambda x: form(x), (x,))
    # Each node costs a dozen calls into Python, and most are the same few numbers and lists.
    torch._C._jit_pass_constant_propagation_immutable_types(graph)  # type: ignore[attr-defined]
    torch._C._jit_pass_constant_pooling(graph)  # type: ignore[attr-defined]
    frontend = ov.frontend.FrontEndManager().load_by_framework("pytorch")
    decoder = TorchScriptPythonDecoder(None, graph, alias_db=graph.alias_db())
    source = frontend.load(decoder)  # which does not keep it alive
    (images,) = source.get_inputs()
    source.set_partial_shape(images, ov.PartialShape(example.shape))
    source.set_element_type(images, ov.Type.f32)
    model = frontend.convert(source)
    apply_moc_transformations(model, cf=False, smart_reshape=True)
    return model
