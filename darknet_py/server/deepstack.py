"""The answers of DeepStack and CodeProject.AI."""

from typing import Any

import numpy as np
from starlette.exceptions import HTTPException

from darknet_py.inference.detections import Detections

FRIGATE_ROOM = 20  # it fails on more, and is the client that sends no min_confidence
CORNERS = ("x_min", "y_min", "x_max", "y_max")


def min_confidence(text: str) -> float | None:
    if not text.strip():
        return None
    try:
        value = float(text.replace(",", "."))  # as Windows writes it in much of the world
    except ValueError:
        value = -1
    if not 0 <= value <= 1:
        raise HTTPException(400, f"min_confidence is from 0 to 1, not {text[:40]!r}")
    return value


def predictions(found: Detections) -> list[dict[str, Any]]:
    """Best first, in whole pixels inside the picture."""
    corners = np.rint(found.xyxy.clip(0, [found.width, found.height] * 2)).astype(int).tolist()
    return [
        {"label": row["name"], "confidence": row["confidence"]}
        | dict(zip(CORNERS, box, strict=True))
        for row, box in zip(found.to_dict()["detections"], corners, strict=True)
    ]


def success(inference: float = 0, **facts: Any) -> dict[str, Any]:
    """With the timings that Blue Iris logs."""
    names = ("duration", "inferenceMs", "processMs", "analysisRoundTripMs")
    return {"success": True, "code": 200, **facts} | dict.fromkeys(names, round(inference * 1000))
