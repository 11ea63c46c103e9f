"""Print and draw results, to look as they do with AlexeyAB's darknet.py."""

import random
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from darknet_py.common.version import __version__
from darknet_py.media.opencv import cv2

Colour = tuple[int, ...]
Results = Iterable[tuple[Any, Any, Sequence[float]]]


def class_colors(names: Iterable[str]) -> dict[str, Colour]:
    """From `random`, which scripts seed to keep their colours."""
    return {name: tuple(random.randrange(256) for _ in "bgr") for name in names}


def bbox2points(bbox: Sequence[float]) -> tuple[int, ...]:
    """Centre and size as left, top, right and bottom, in whole pixels."""
    x, y, w, h = bbox
    return tuple(round(edge) for edge in (x - w / 2, y - h / 2, x + w / 2, y + h / 2))


def print_detections(detections: Results, coordinates: bool = False) -> None:
    lines = ["", "Objects:"]
    for name, percent, (x, y, w, h) in detections:
        # The labels say left and top, but what scripts have always parsed there is the centre.
        place = f"    (left_x: {x:.0f}   top_y:  {y:.0f}   width:   {w:.0f}   height:  {h:.0f})"
        lines.append(f"{name}: {percent}%{place if coordinates else ''}")
    print("\n".join(lines))


def draw_boxes(detections: Results, image: np.ndarray, colors: Mapping[Any, Colour]) -> np.ndarray:
    """Draws on `image` itself."""
    for name, percent, box in detections:
        corners, colour = bbox2points(box), colors[name]
        caption, above = f"{name} [{float(percent):.2f}]", (corners[0], corners[1] - 5)
        cv2.rectangle(image, corners[:2], corners[2:], colour)
        cv2.putText(image, caption, above, cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour, thickness=2)
    return image


def version_short() -> bytes:
    return __version__.encode()


def version_string() -> bytes:
    return b"darknet_py " + version_short()


def show_version_info() -> None:
    print(version_string().decode())
