"""Turn the torch module into a compiled OpenVINO model, and check that it agrees."""

import io
import warnings
from collections.abc import Sequence

import numpy as np
import torch

from darknet_py.cores import limit_threads, usable_cores
from darknet_py.engines import winograd
from darknet_py.engines.base import Spec, Taps
from darknet_py.engines.choose import UnsupportedError
from darknet_py.engines.devices import plain_torch
from darknet_py.engines.graph import Graph, describe
from darknet_py.engines.runtime import compiling, core, ov, settings
from darknet_py.errors import first_line
from darknet_py.formats.cfg import Config
from darknet_py.formats.source import Source
from darknet_py.loading import load
from darknet_py.options import Options
from darknet_py.parity.measure import agree, jittered
from darknet_py.parity.seeded import seeded_input


@plain_torch()
def compile_network(
    config: Config, weights: Source, options: Options, taps: Taps, samples: Sequence[str]
) -> tuple[Spec, np.ndarray]:
    limit_threads(options.threads)
    net = load(config, weights, options.dialect, options.size)
    spec, name = describe(net), config.source.name
    if spec.stateful:
        raise UnsupportedError(f"{name}: OpenVINO keeps no recurrent state here", expected=True)
    graph = Graph(net, taps)
    example = np.concatenate([seeded_input(net.input_shape, i) for i in range(options.batch or 1)])
    example = example if taps else np.ascontiguousarray(example.transpose(0, 2, 3, 1))
    expected, nearby = (
        [output.numpy() for output in graph(torch.from_numpy(x))]
        for x in (example, jittered(example))
    )
    try:
        model = to_openvino(graph, example)
        if options.precision == "int8":
            from darknet_py.engines.quantize import quantize

            model = quantize(model, samples, spec.resize_for(options.resize))
        elif options.precision == "fp32":
            winograd.rewrite(model)
        threads = options.threads or usable_cores()
        with compiling:
            compiled = core().compile_model(model, "CPU", settings(options.precision, threads))
        found = compiled(example).to_tuple()
    except (RuntimeError, ov.frontend.OpConversionFailure, ov.frontend.GeneralFailure) as error:
        cause = first_line(error)
        raise UnsupportedError(f"{name}: OpenVINO cannot compile it ({cause})") from error
    if options.precision == "fp32" and not all(map(agree, found, expected, nearby)):
        raise UnsupportedError(f"{name}: OpenVINO's results differ from torch's")
    del net, graph, model
    stream = io.BytesIO()
    compiled.export_model(stream)
    return spec, np.frombuffer(stream.getbuffer(), np.uint8)


def to_openvino(graph: Graph, example: np.ndarray) -> ov.Model:
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # sizes become constants, which is the intent
        traced = torch.jit.trace(graph, torch.from_numpy(example), check_trace=False)
        return ov.convert_model(traced, input=[(list(example.shape), ov.Type.f32)])
