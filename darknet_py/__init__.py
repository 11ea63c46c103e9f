"""Run Darknet models from their .cfg and .weights files."""

import importlib
from typing import TYPE_CHECKING, Any

from darknet_py.errors import DarknetError, DarknetWarning

if TYPE_CHECKING:
    from darknet_py.inference.classifier import Classification, Classifier
    from darknet_py.inference.detections import Detections
    from darknet_py.inference.detector import Detector
    from darknet_py.network import Darknet

__version__ = "0.1.0"
__all__ = [
    "Classification",
    "Classifier",
    "Darknet",
    "DarknetError",
    "DarknetWarning",
    "Detections",
    "Detector",
]

# Imported on first use: torch alone takes seconds, and a cached model never needs it.
_HOMES = {
    "Classification": "inference.classifier",
    "Classifier": "inference.classifier",
    "Darknet": "network",
    "Detections": "inference.detections",
    "Detector": "inference.detector",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
