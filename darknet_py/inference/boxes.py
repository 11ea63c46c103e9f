"""Box geometry on numpy arrays. The last axis holds four coordinates."""

import numpy as np


def corners(boxes: np.ndarray) -> np.ndarray:
    """(cx, cy, w, h) to (x1, y1, x2, y2)."""
    centre, half = boxes[..., :2], boxes[..., 2:] / 2
    return np.concatenate([centre - half, centre + half], -1)


def centres(xyxy: np.ndarray) -> np.ndarray:
    """(x1, y1, x2, y2) to (cx, cy, w, h)."""
    low, high = xyxy[..., :2], xyxy[..., 2:]
    return np.concatenate([(low + high) / 2, high - low], -1)


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Intersection over union of corner boxes, which broadcast against each other."""
    width = np.minimum(a[..., 2], b[..., 2]) - np.maximum(a[..., 0], b[..., 0])
    height = np.minimum(a[..., 3], b[..., 3]) - np.maximum(a[..., 1], b[..., 1])
    shared = np.maximum(width, 0) * np.maximum(height, 0)
    result: np.ndarray = shared / np.maximum(_area(a) + _area(b) - shared, 1e-30)
    return result


def distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The squared distance of the centres over the squared diagonal of the enclosing box."""
    gap = (a[..., :2] + a[..., 2:] - b[..., :2] - b[..., 2:]) / 2
    span = np.maximum(a[..., 2:], b[..., 2:]) - np.minimum(a[..., :2], b[..., :2])
    result: np.ndarray = (gap * gap).sum(-1) / np.maximum((span * span).sum(-1), 1e-30)
    return result


def _area(box: np.ndarray) -> np.ndarray:
    area: np.ndarray = (box[..., 2] - box[..., 0]) * (box[..., 3] - box[..., 1])
    return area
