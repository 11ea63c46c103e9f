"""The C values that scripts build, pass and read."""

import os
from collections.abc import Sequence
from ctypes import POINTER, Structure, c_char_p, c_float, c_int, py_object
from typing import Any

import numpy as np

from darknet_py.common.errors import DarknetError, quoted

FLOATS = POINTER(c_float)


class BOX(Structure):
    _fields_ = [(name, c_float) for name in "xywh"]


class DETECTION(Structure):
    """The fields that Darknet's darknet.py files read."""

    _fields_ = (
        ("bbox", BOX),
        ("classes", c_int),
        ("best_class_idx", c_int),
        ("prob", FLOATS),
        ("objectness", c_float),
    )


class DETNUMPAIR(Structure):
    _fields_ = (("num", c_int), ("dets", py_object))


class IMAGE(Structure):
    """Planes of floats from 0 to 1, red first."""

    _fields_ = (*((name, c_int) for name in "whc"), ("data", FLOATS))


class METADATA(Structure):
    _fields_ = (("classes", c_int), ("names", POINTER(c_char_p)))


def c_array(ctype: Any, values: Sequence[Any]) -> Any:
    return (ctype * len(values))(*values)


def write_int(target: Any, value: int) -> None:
    """For an `int *`, ctypes takes a pointer, byref(), the integer itself or None."""
    target = getattr(target, "_obj", target)
    if target is not None:
        (target if isinstance(target, c_int) else target.contents).value = value


def c_floats(array: np.ndarray) -> Any:
    """A C array over the same memory, which it keeps alive."""
    return (c_float * array.size).from_buffer(array.data)


def read_floats(data: Any, shape: tuple[int, ...]) -> np.ndarray:
    """A view of a C array, or of what a pointer points at. Only an array's length is known."""
    if isinstance(data, FLOATS) and data:
        return np.ctypeslib.as_array(data, shape)
    if getattr(data, "_type_", None) is not c_float or not data:
        raise DarknetError("the input holds no C floats; make it with make_image or c_array")
    if len(data) < (needed := int(np.prod(shape))):
        raise DarknetError(f"the input has {len(data)} values, where {needed} are needed")
    return np.frombuffer(data, np.float32, needed).reshape(shape)


def path_of(given: object, what: str) -> str:
    """Here bytes are a path, as in C, and not a file's content."""
    if not isinstance(given, str | bytes | os.PathLike) or not given:
        raise DarknetError(f"give the path of the {what}, not {quoted(str(given))}")
    return os.fsdecode(given)
