"""Run Darknet models from their .cfg and .weights files."""

import importlib
from typing import TYPE_CHECKING, Any

from darknet_py.common.errors import DarknetError, DarknetWarning, Stopped
from darknet_py.common.version import __version__

if TYPE_CHECKING:
    from darknet_py.common.progress import Progress
    from darknet_py.conversion.export import export
    from darknet_py.evaluation.evaluate import evaluate
    from darknet_py.inference.classifier import Classification, Classifier
    from darknet_py.inference.detections import Detections
    from darknet_py.inference.detector import Detector
    from darknet_py.network.darknet import Darknet
    from darknet_py.network.layers import Array, Layer, Shape, Site, activation, layer
    from darknet_py.parity.compare import compare, dump
    from darknet_py.training.train import train

__all__ = [
    "Array",
    "Classification",
    "Classifier",
    "Darknet",
    "DarknetError",
    "DarknetWarning",
    "Detections",
    "Detector",
    "Layer",
    "Progress",
    "Shape",
    "Site",
    "Stopped",
    "__version__",
    "activation",
    "compare",
    "dump",
    "evaluate",
    "export",
    "layer",
    "train",
]

# Imported on first use: torch alone takes seconds, and a cached model never needs it.
_HOMES = {
    "common.progress": "Progress",
    "conversion.export": "export",
    "evaluation.evaluate": "evaluate",
    "inference.classifier": "Classification Classifier",
    "inference.detections": "Detections",
    "inference.detector": "Detector",
    "network.darknet": "Darknet",
    "network.layers": "Array Layer Shape Site activation layer",
    "parity.compare": "compare dump",
    "training.train": "train",
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
