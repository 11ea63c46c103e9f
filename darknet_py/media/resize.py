"""Darknet's resize_image(): bilinear with aligned corners, which cv2.resize is not.

hank-ai's fork stretches with cv2.resize itself, which the `OPENCV_MODES` do.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from darknet_py.common.boxes import Size
from darknet_py.media.opencv import IS_OPENCV_5, cv2
from darknet_py.media.pixels import Image, with_channels

CANVAS = 0.5
WARP_LIMIT = 14  # source pixels for each target pixel
STRIP = 48  # rows at a time, so that the temporaries stay in the CPU's cache
OPENCV_MODES = {"opencv": "INTER_LINEAR", "opencv-exact": "INTER_LINEAR_EXACT"}


class Axis(NamedTuple):
    """Each output position is `near` x source[low] + `far` x source[high]."""

    low: Any
    high: Any
    near: Any
    far: Any


@dataclass(frozen=True)
class Sampling:
    """How a picture of one size becomes the network's input."""

    rows: Axis
    columns: Axis  # over a row's bytes, so it also turns BGR into RGB
    window: tuple[slice, slice]  # the part of the input that the picture covers
    warp: np.ndarray | None  # the same sampling as a matrix, unless an edge is repeated
    # A box in fractions of the input, times `gain` plus `offset`, is in fractions of the picture.
    gain: np.ndarray
    offset: np.ndarray

    def converted(self, convert: Callable[[np.ndarray], Any]) -> "Sampling":
        rows, columns = (Axis(*map(convert, axis)) for axis in (self.rows, self.columns))
        return replace(self, rows=rows, columns=columns)


def _axis(source: int, target: int, picks: np.ndarray, vertical: bool) -> tuple[Axis, float]:
    step = np.float32(source - 1) / np.float32(max(target - 1, 1))
    position = picks.astype(np.float32) * step
    low = np.minimum(position.astype(np.int64), source - 1)
    far = position - low.astype(np.float32)
    near, last = 1 - far, picks == target - 1
    # The last column is a copy. The last row keeps only its first term, so that rounding can
    # turn it nearly black; Darknet's models have always seen that.
    far[last] = 0
    if not vertical:
        low[last], near[last] = source - 1, 1
    return Axis(low, np.minimum(low + 1, source - 1), near, far), float(step)


@lru_cache(maxsize=256)
def sampling(source: Size, target: Size, channels: int, mode: str) -> Sampling:
    (w, h), (width, height) = source, target
    scaled = target
    if mode == "letterbox":
        wide = np.float32(width) / np.float32(w) < np.float32(height) / np.float32(h)
        scaled = (width, max(h * width // w, 1)) if wide else (max(w * height // h, 1), height)
    elif mode == "crop":  # resize_min() goes by the network's width alone
        scaled = (width, h * width // w) if w < h else (w * width // h, width)

    axes, window, warp = [], [], np.zeros((2, 3))
    for i, (given, new, side) in enumerate(zip(source, scaled, target, strict=True)):
        start = int((new - side) / 2) if mode == "crop" else 0
        count = new if mode == "letterbox" else side
        axis, step = _axis(given, new, (start + np.arange(count)).clip(0, new - 1), i == 1)
        axes.append(axis)
        window.append(slice((side - count) // 2, (side - count) // 2 + count))
        warp[i, i], warp[i, 2] = step, start * step
    regular = min(scaled) > 1 and not (mode == "crop" and scaled[1] < height)
    # As in correct_yolo_boxes(), the margin here is not rounded, though the paste's is.
    gain = np.divide(target, scaled)
    (x, y), swap = axes, np.arange(channels)[::-1]
    low, high = ((index[:, None] * channels + swap).ravel() for index in (x.low, x.high))
    return Sampling(
        rows=y._replace(near=y.near[:, None], far=y.far[:, None]),
        columns=Axis(low, high, x.near.repeat(channels), x.far.repeat(channels)),
        window=(window[1], window[0]),
        warp=warp if regular else None,
        gain=np.tile(gain, 2).astype(np.float32),
        offset=np.append((1 - gain) / 2, [0, 0]).astype(np.float32),
    )


def interpolate(pixels: Any, y: Axis, x: Axis, take: Callable[[Any, Any, int], Any]) -> Any:
    """Resize (..., H, W x C) bytes to floats in [0, 1], for numpy arrays or torch tensors."""

    def across(lines: Any) -> Any:
        result = take(lines, x.low, -1) * x.near
        result += take(lines, x.high, -1) * x.far
        return result

    top, bottom = across(take(pixels, y.low, -2)), across(take(pixels, y.high, -2))
    top *= y.near / 255
    bottom *= y.far / 255
    top += bottom
    return top


def _take(array: np.ndarray, index: np.ndarray, axis: int) -> np.ndarray:
    return array.take(index, axis, mode="clip")  # the mode without a bounds check


def by_opencv(image: Image, size: Size, mode: str) -> Image:
    """The picture at `size` if OpenCV does this mode's work, which leaves `plan` only a copy.
    Its fixed-point rounding is part of the result, so it runs on the host for every device."""
    if mode not in OPENCV_MODES:
        return image
    flag = getattr(cv2, OPENCV_MODES[mode])
    return np.asarray(cv2.resize(image, size, interpolation=flag), np.uint8)


def fit(image: Image, target: np.ndarray, mode: str) -> None:
    """Fill `target`, a float32 (H, W, C) array, with a BGR picture as RGB in [0, 1]."""
    height, width, channels = target.shape
    pixels = np.ascontiguousarray(with_channels(by_opencv(image, (width, height), mode), channels))
    how = sampling((pixels.shape[1], pixels.shape[0]), (width, height), channels, mode)
    window = target[how.window]
    if window.shape != target.shape:
        target.fill(CANVAS)
    done = 0
    # OpenCV 4 rounds positions to 1/32 pixel. On a large picture, converting it all costs more.
    if IS_OPENCV_5 and how.warp is not None and pixels.size < WARP_LIMIT * window.size:
        rgb = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if channels == 3 else pixels
        flags, size = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, window.shape[1::-1]
        cv2.warpAffine(rgb.astype(np.float32), how.warp, size, window, flags, cv2.BORDER_REPLICATE)
        window *= np.float32(1 / 255)
        done = len(window) - 1
    for start in range(done, len(window), STRIP):
        rows = Axis(*(part[start : start + STRIP] for part in how.rows))
        strip = interpolate(pixels.reshape(len(pixels), -1), rows, how.columns, _take)
        window[start : start + STRIP] = strip.reshape(len(strip), -1, channels)
