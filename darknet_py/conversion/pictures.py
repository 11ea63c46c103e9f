"""`resize.fit` inside a file, for a picture whose size is known only when it runs.

Darknet's part is `media.resize`'s own code. OpenCV's part is its fixed-point arithmetic, restated.
"""

import torch
from torch import Tensor

from darknet_py.common.boxes import Size
from darknet_py.media import resize
from darknet_py.media.resize import Axis
from darknet_py.network.layers.base import Shape

GREY = 9798, 19235, 3735  # cvtColor's weights of red, green and blue, out of 2 ** 15


def fit(image: Tensor, source: Tensor, target: Tensor, shape: Shape, mode: str) -> Tensor:
    """(H, W, 3) RGB bytes, `source` in size, as a network's (1, C, H, W) input."""
    channels, height, width = shape
    if mode in resize.OPENCV_MODES:
        image = _by_opencv(image, source, (width, height), mode == "opencv-exact")
        return _planes(image, channels)[None] / 255

    def take(pixels: Tensor, index: Tensor, axis: int) -> Tensor:
        if axis == -2:
            return pixels.index_select(0, index)
        return _planes(pixels.index_select(1, index), channels)  # only the pixels that count

    scaled, start = resize.placement(source, target, mode, torch)
    axes, inside = [], []
    for i, side in enumerate((width, height)):
        wanted = start[i] + torch.arange(side)
        picks = wanted.clip(min=0).minimum(scaled[i] - 1)
        axes.append(resize.axis(source[i], scaled[i], picks, i == 1, torch))
        inside.append(picks == wanted)
    x, y = axes
    y = y._replace(near=y.near[:, None], far=y.far[:, None])
    planes: Tensor = resize.interpolate(image, y, x, take)
    if mode == "letterbox":
        planes = torch.where(inside[0] & inside[1][:, None], planes, resize.CANVAS)
    return planes[None]


def _planes(pixels: Tensor, channels: int) -> Tensor:
    """(H, W, 3) as float32 (C, H, W). The sums stay below 2 ** 24, so grey is exact."""
    planes = pixels.float().permute(2, 0, 1).contiguous()
    if channels == 3:
        return planes
    weights = torch.tensor(GREY, dtype=torch.float32)[:, None, None] / 2**15
    return ((planes * weights).sum(0, keepdim=True) + 0.5).floor()


def _opencv_axis(source: Tensor, target: int, exact: bool, vertical: bool) -> Axis:
    """Pixel centres are aligned, and the weights are whole numbers out of 256 or 2,048."""
    scale = 1 / (torch.tensor(target).double() / source.double())
    position = (torch.arange(target).double() + 0.5) * scale - 0.5
    position, unit = (position, 256) if exact else (position.float(), 2048)
    low = position.floor()
    far, low = position - low, low.long()
    if not vertical:
        far = far * ((low > -1) & (low < source - 1))
    low, high = (index.clip(min=0).minimum(source - 1) for index in (low, low + 1))
    return Axis(low, high, *((part * unit).round().int()[:, None] for part in (1 - far, far)))


def _by_opencv(image: Tensor, source: Tensor, size: Size, exact: bool) -> Tensor:
    x, y = (_opencv_axis(source[i], size[i], exact, i == 1) for i in range(2))

    def part(rows: Tensor, weights: Tensor) -> Tensor:
        low, high = (image.index_select(0, rows).index_select(1, at).int() for at in x[:2])
        line, weights = low * x.near + high * x.far, weights[:, None]
        term: Tensor = line * weights if exact else line // 16 * weights // 2**16
        return term

    unit = 2**16 if exact else 4
    return (part(y.low, y.near) + part(y.high, y.far) + unit // 2) // unit
