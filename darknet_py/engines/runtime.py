"""OpenVINO, imported so that it sends nothing. Every other module takes it from here."""

import importlib
import os
import sys
import threading
from functools import cache

from darknet_py.engines.base import abandon

# With its telemetry package unimportable, OpenVINO and NNCF use their built-in stubs.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

# Half of OpenVINO's import is its converter, which only the user's own code may call.
CONVERTER = "openvino.tools.ovc"
sys.modules.setdefault(CONVERTER, None)  # type: ignore[arg-type]

import openvino as ov  # noqa: E402
import openvino.opset13 as ops  # noqa: E402
from openvino import passes  # noqa: E402

if sys.modules[CONVERTER] is None:
    del sys.modules[CONVERTER]
    ov.convert_model = lambda *a, **k: importlib.import_module(CONVERTER).convert_model(*a, **k)

__all__ = ["compiling", "core", "ops", "ov", "passes", "settings"]

# OpenVINO would choose bf16 or fp16 by itself where the CPU has them.
HINTS = {"fp32": "f32", "bf16": "bf16", "fp16": "f16", "int8": "f32"}

compiling = threading.Lock()  # a fork waits for it, or the child would find OpenVINO's locks taken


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


@cache
def _anchor() -> ov.CompiledModel:
    """While any model lives, TBB does not end its threads at exit, which would crash a child."""
    x = ops.parameter([1], ov.Type.f32)
    return core().compile_model(ov.Model([ops.relu(x)], [x]), "CPU", settings("fp32", 1))


def _before_fork() -> None:
    compiling.acquire()
    _anchor()
    # OpenVINO keeps the threads of dropped models for later ones, and a child has none of them.
    # It forgets them all whenever a CPU plugin is freed.
    ov.Core().get_versions("CPU")


def _in_child() -> None:
    compiling.release()
    abandon(_anchor())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=compiling.release, after_in_child=_in_child
    )
