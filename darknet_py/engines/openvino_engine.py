"""Run the module's export on OpenVINO. With a cached export, torch is never imported."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from darknet_py.cores import usable_cores
from darknet_py.engines import cache
from darknet_py.engines.base import LIVE, Engine, Lane, LanePool, Spec, Taps
from darknet_py.engines.runtime import abandon, compiling, core, ov, settings
from darknet_py.errors import DarknetError
from darknet_py.formats.cfg import Config
from darknet_py.formats.source import Source
from darknet_py.media.sources import image_files
from darknet_py.options import Options

MAX_STREAMS = 16  # each holds its own activations


def check_precision(precision: str) -> None:
    if precision.upper() not in core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        raise DarknetError(f"this CPU has no {precision} instructions; use --precision fp32")


class OpenVinoEngine(Engine):
    name = "openvino"

    def __init__(self, entry: cache.Entry, options: Options) -> None:
        facts = dict(entry.facts)
        self.digest = facts.pop("digest")
        super().__init__(Spec(**facts))
        self.batch = options.batch or 1
        self.threads = options.threads or usable_cores()
        self._entry, self._precision = entry, options.precision
        self._pools: dict[int, LanePool] = {}
        LIVE.add(self)

    @classmethod
    def open(
        cls, config: Config, weights: Source, options: Options, taps: Taps
    ) -> "OpenVinoEngine":
        check_precision(options.precision)
        samples = image_files(options.calibrate) if options.calibrate is not None else []

        def build() -> cache.Entry:
            from darknet_py.engines.convert import compile_network

            spec, blob = compile_network(config, weights, options, taps, samples)
            return cache.Entry(asdict(spec) | {"digest": cache.digest_of(weights)}, blob)

        recipe = (
            ov.get_version(),
            core().get_property("CPU", "FULL_DEVICE_NAME"),
            core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"),
            (options.dialect, options.size, options.precision, options.batch or 1, taps),
            options.resize if samples else None,
        )
        return cls(cache.fetch(config, [weights, *map(Source.of, samples)], recipe, build), options)

    def _streams(self, many: bool) -> int:
        """Whole images side by side waste less than one image split over the cores."""
        return -(-self.threads // -(-self.threads // MAX_STREAMS)) if many else 1

    def workers(self, many: bool) -> int:
        return 1 if self.threads == 1 else self._streams(many) + 1

    def pool(self, many: bool) -> LanePool:
        streams = self._streams(many)
        if pool := self._pools.get(streams):
            return pool
        with compiling:
            if streams not in self._pools:
                model = core().import_model(
                    ov.Tensor(self._entry.blob, shared_memory=True),
                    "CPU",
                    settings(self._precision, self.threads, streams),
                )
                self._entry.drop_pages()  # most layers have just copied their weights
                self._pools[streams] = LanePool(
                    partial(Request, model, self._entry.blob), streams + 1
                )
            return self._pools[streams]

    def after_fork(self) -> None:
        abandon(self._pools)
        self._pools = {}


class Request(Lane):
    def __init__(self, model: ov.CompiledModel, blob: np.ndarray) -> None:
        self._request = model.create_infer_request()
        self._blob = blob  # the model's weights point into it
        self.input = self._request.get_input_tensor().data
        self.input.fill(0)
        self._outputs = [tensor.data for tensor in self._request.output_tensors]

    def run(self, count: int) -> list[Any]:
        self._request.infer(share_outputs=True)
        return [output[:count] for output in self._outputs]
