"""Run one of our exports in ONNX Runtime, with whatever provider it has."""

from functools import partial
from typing import Any

import numpy as np

from darknet_py.common.cores import usable_cores
from darknet_py.common.errors import DarknetError
from darknet_py.engines.base import LIVE, Engine, Lane, LanePool, abandon
from darknet_py.engines.exported import Exported
from darknet_py.engines.onnx_runtime import onnxruntime, session
from darknet_py.engines.options import Options

CPU = "CPUExecutionProvider"
BY_DEVICE = {"cpu": CPU, "cuda": "CUDAExecutionProvider", "mps": "CoreMLExecutionProvider"}


def _providers(device: str) -> list[Any]:
    kind, _, index = device.partition(":")
    names = [
        name for name in onnxruntime.get_available_providers() if "Azure" not in name
    ]  # it is remote
    if kind != "auto":
        if BY_DEVICE[kind] not in names:
            raise DarknetError(f"this ONNX Runtime has no {BY_DEVICE[kind]}; install one that has")
        names = [BY_DEVICE[kind]]
    cuda = {"use_tf32": 0, "device_id": int(index or 0)}
    return [(name, cuda) if name == BY_DEVICE["cuda"] else name for name in names]


class OnnxEngine(Engine):
    name = "onnxruntime"

    def __init__(self, export: Exported, options: Options) -> None:
        if options.precision != "fp32":
            raise DarknetError(
                "ONNX Runtime runs a file in the precision of its export; leave out `precision`"
            )
        super().__init__(export.spec, export.precision)
        self.names, self.batch = export.names, export.batch or options.batch or 1
        self.threads = options.threads or usable_cores()
        self._open = partial(session, export.network, _providers(options.device))
        self._export = export
        self._pool: LanePool | None = None
        self.pool(False)
        LIVE.add(self)

    def workers(self, many: bool) -> int:
        return min(self.threads, 2 if self.device == "cpu" else 8)  # all but one decode

    def pool(self, many: bool) -> LanePool:
        if self._pool is None:
            opened = self._open(self.threads)
            self.device = opened.get_providers()[0].removesuffix("ExecutionProvider").lower()
            self._pool = LanePool(partial(OnnxLane, opened, self._export, self.batch), 1)
        return self._pool

    def after_fork(self) -> None:
        abandon(self._pool)
        self._pool = None


class OnnxLane(Lane):
    def __init__(self, opened: Any, export: Exported, batch: int) -> None:
        self._session, self._export, spec = opened, export, export.spec
        self.input = np.zeros((batch, spec.height, spec.width, spec.channels), np.float32)

    def run(self, count: int) -> dict[str, Any]:
        x = np.ascontiguousarray(self.input[: self._export.batch or count].transpose(0, 3, 1, 2))
        found = self._session.run(None, {self._session.get_inputs()[0].name: x})
        outputs = {name: y[:count] for name, y in zip(self._export.outputs, found, strict=True)}
        if "scores" in outputs and "gate" not in outputs:
            outputs["gate"] = outputs["scores"].max(2)
        return outputs
