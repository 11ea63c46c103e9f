"""Run the module's export on OpenVINO. With a cached export, torch is never imported."""

from functools import partial
from typing import Any

from darknet_py.common.cores import usable_cores
from darknet_py.common.errors import DarknetError
from darknet_py.engines import cache
from darknet_py.engines.base import LIVE, Engine, Lane, LanePool, Taps, abandon
from darknet_py.engines.options import Options
from darknet_py.engines.runtime import compiling, core, ov, settings

MAX_STREAMS = 16  # each holds its own activations


def recipe(options: Options, taps: Taps = ()) -> object:
    """All that shapes a compiled model, besides its files."""
    abilities = core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    if options.precision.upper() not in abilities:
        raise DarknetError(
            f"this CPU has no {options.precision} instructions; use `precision=fp32`"
        )
    return (
        (ov.get_version(), core().get_property("CPU", "FULL_DEVICE_NAME"), abilities),
        (options.dialect, options.size, options.precision, options.batch or 1, taps),
        options.calibrate and options.resize,
    )


class OpenVinoEngine(Engine):
    name = "openvino"

    def __init__(self, entry: cache.Entry, options: Options) -> None:
        super().__init__(entry.spec, options.precision)
        self.batch, self.threads = entry.batch, options.threads or usable_cores()
        self._entry, self.digest, self.names = entry, entry.digest, entry.names
        self._pools: dict[int, LanePool] = {}
        LIVE.add(self)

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
                    settings(self.precision, self.threads, streams),
                )
                self._entry.drop_pages()  # most layers have just copied their weights
                self._pools[streams] = LanePool(
                    partial(OpenVinoLane, model, self._entry), streams + 1
                )
            return self._pools[streams]

    def after_fork(self) -> None:
        abandon(self._pools)
        self._pools = {}


class OpenVinoLane(Lane):
    def __init__(self, model: ov.CompiledModel, entry: cache.Entry) -> None:
        self._request = model.create_infer_request()
        self._blob = entry.blob  # the model's weights point into it
        self.input = self._request.get_input_tensor().data
        self.input.fill(0)
        self._outputs = {
            name: tensor.data
            for name, tensor in zip(entry.outputs, self._request.output_tensors, strict=True)
        }

    def run(self, count: int) -> dict[str, Any]:
        self._request.infer(share_outputs=True)
        return {name: output[:count] for name, output in self._outputs.items()}
