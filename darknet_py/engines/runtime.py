"""OpenVINO, imported so that it sends nothing. Every other module takes it from here."""

import sys
from functools import cache

# With its telemetry package unimportable, OpenVINO and NNCF use their built-in stubs.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino as ov  # noqa: E402
import openvino.opset13 as ops  # noqa: E402

__all__ = ["core", "ops", "ov", "settings"]

# OpenVINO would choose bf16 or fp16 by itself where the CPU has them.
HINTS = {"fp32": "f32", "bf16": "bf16", "fp16": "f16", "int8": "f32"}


@cache
def core() -> ov.Core:
    return ov.Core()


def settings(precision: str, threads: int, streams: int = 1) -> dict[str, object]:
    return {
        "INFERENCE_PRECISION_HINT": HINTS[precision],
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": str(streams),
        "ENABLE_CPU_PINNING": False,  # two pinned processes would share the same cores
    }
