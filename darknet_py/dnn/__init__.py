"""A stand-in for `cv2.dnn` that reads Darknet files as OpenCV 4.14 did.

Write `from darknet_py import dnn` and `dnn.` for `cv2.dnn.`, or call `dnn.install()`.
Every name that is not defined here is `cv2.dnn`'s own.
"""

from typing import Any

from darknet_py.dnn.models import ClassificationModel, DetectionModel
from darknet_py.dnn.net import DnnError, readNet, readNetFromDarknet
from darknet_py.dnn.versions import pass_for
from darknet_py.media.opencv import cv2

__all__ = [
    "ClassificationModel",
    "DetectionModel",
    "DnnError",
    "install",
    "readNet",
    "readNetFromDarknet",
]
# What OpenCV 5 dropped or renamed, with OpenCV 4's values.
LAYOUTS = "UNKNOWN ND NCHW NCDHW NHWC NDHWC PLANAR".split()
CONSTANTS = {"DNN_BACKEND_HALIDE": 1} | {f"DNN_LAYOUT_{name}": i for i, name in enumerate(LAYOUTS)}


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return CONSTANTS[name] if name in CONSTANTS else getattr(cv2.dnn, name)


def install(version: str | None = None) -> None:
    """Put these names on `cv2` itself, for programs that cannot be edited. With the OpenCV
    `version` that one was written for, `cv2` reports it and results have its shapes."""
    if version is not None:
        pass_for(version)
    for name, value in CONSTANTS.items():
        setattr(cv2.dnn, name, value)
    for function in (readNet, readNetFromDarknet):
        setattr(cv2.dnn, function.__name__, function)
    for model in (ClassificationModel, DetectionModel):
        setattr(cv2.dnn, model.__name__, model)
        setattr(cv2, f"dnn_{model.__name__}", model)
