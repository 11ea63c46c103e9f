"""ONNX Runtime, imported so that it sends nothing."""

import os
from typing import Any

from darknet_py.common.cores import usable_cores

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when it is imported

import onnxruntime

__all__ = ["onnxruntime", "session"]

onnxruntime.disable_telemetry_events()


def session(model: bytes, providers: list[Any], threads: int | None = None) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, threads or usable_cores()
    return onnxruntime.InferenceSession(model, options, providers=providers)
