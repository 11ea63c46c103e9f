"""Darknet's augmentation (load_data_detection and load_image_augment_paths in data.c)."""

from collections.abc import Callable, Sequence

import numpy as np

from darknet_py.common import boxes
from darknet_py.common.boxes import Size
from darknet_py.formats.labels import Labels
from darknet_py.media.opencv import cv2
from darknet_py.media.pixels import Image
from darknet_py.network.darknet import Darknet
from darknet_py.training.template import with_size

Rng = np.random.Generator
Sample = tuple[Image, Labels]


def _factor(rng: Rng, most: float) -> float:
    """Uniform between 1 and `most`, inverted half the time."""
    return float((1 + rng.random() * (most - 1)) ** rng.choice([-1, 1]))


class Augmenter:
    random = 0.0  # how far the input's size varies

    def __init__(self, net: Darknet) -> None:
        section, self.size = net.config.net, net.size
        self.hue, self.flip = abs(section.number("hue", 0)), section.flag("flip", True)
        self.saturation, self.exposure = (
            section.number(k, 1) or 1 for k in ("saturation", "exposure")
        )
        if min(self.saturation, self.exposure) <= 0:
            raise section.error("saturation and exposure must be above 0")

    def sample(self, pick: Callable[[], Sample], size: Size, mixed: bool, rng: Rng) -> Sample:
        """One training picture of `size` from the sources that `pick` draws."""
        raise NotImplementedError

    def size_for(self, period: int, rng: Rng) -> Size:
        return self.size

    def _recolour(self, image: Image, rng: Rng) -> Image:
        if not (self.hue or self.saturation != 1 or self.exposure != 1):
            return image
        levels = np.arange(256.0)
        hue = (levels + 180 * rng.uniform(-self.hue, self.hue)).round() % 180
        gains = (levels * _factor(rng, most) for most in (self.saturation, self.exposure))
        table = np.stack([hue, *gains], -1).round().clip(0, 255).astype(np.uint8)[None]
        return cv2.cvtColor(
            cv2.LUT(cv2.cvtColor(image, cv2.COLOR_BGR2HSV), table), cv2.COLOR_HSV2BGR
        )


class CropAugmenter(Augmenter):
    """A turned, stretched and zoomed square of one picture (random_augment_image)."""

    def __init__(self, net: Darknet) -> None:
        super().__init__(net)
        section, width = with_size(net.config, net.size).net, net.size[0]
        self.angle, self.aspect = section.number("angle", 0), section.number("aspect", 1) or 1
        self.crops = sorted(
            max(
                round(
                    section.number(f"{end}_ratio", section.integer(f"{end}_crop", usual, 1) / width)
                    * width
                ),
                1,
            )
            for end, usual in (("min", width), ("max", 2 * width))
        )
        if self.aspect < 0:
            raise section.error("aspect must be above 0", "aspect")

    def sample(self, pick: Callable[[], Sample], size: Size, mixed: bool, rng: Rng) -> Sample:
        (pixels, labels), side = pick(), max(size)
        source, stretch = np.array(pixels.shape[1::-1]), np.array([_factor(rng, self.aspect), 1])
        shorter = int(rng.integers(self.crops[0], self.crops[1] + 1))
        # Source pixels for each of the square's, with corners aligned as they are in prediction.
        step = stretch * max((source * stretch).min() - 1, 1) / max(shorter - 1, 1)
        spare = ((source - 1) / step - (side - 1)).clip(min=0) / 2
        turn = np.radians(rng.uniform(-1, 1) * self.angle)
        linear = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]]) * step
        centre = (source - 1) / 2 + linear @ rng.uniform(-spare, spare)
        linear *= (side - 1) / np.maximum(np.subtract(size, 1), 1)
        linear[:, 0] *= -1 if self.flip and rng.random() < 0.5 else 1
        matrix = np.column_stack([linear, centre - linear @ np.subtract(size, 1) / 2])
        image = cv2.warpAffine(pixels, matrix, size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
        return self._recolour(image, rng), labels


class BoxAugmenter(Augmenter):
    def __init__(self, net: Darknet) -> None:
        super().__init__(net)
        section, head, dialect = net.config.net, net.heads[-1], net.dialect
        self.letterbox = section.flag("letter_box")
        self.blur, self.noise = (
            section.integer("blur", 0, 0),
            section.integer("gaussian_noise", 0, 0),
        )
        mixup = section.integer("mixup", 0)
        self.mosaic = section.flag("mosaic") or mixup >= 3
        self.mixup = mixup == 1 and not self.mosaic
        self.jitter, self.zoom = (
            head.section.number("jitter", 0.2),
            head.section.number("resize", 1),
        )
        if not 0 <= self.jitter < 1 or self.zoom <= 0:
            raise head.section.error("jitter must be from 0 to 1, and resize above 0")
        self.crops = dialect.jitter_crops or head.only_stretches
        # Layers with weights for each position fix the input's size.
        rigid = any(layer.fixes_size for layer in net.layers)
        self.random = 0 if rigid else head.section.number("random", 0)
        self.random_range, self.size_step = (
            dialect.random_range,
            section.integer("resize_step", 32, 1),
        )

    def box_sizes(self, labels: Sequence[Labels], pictures: Sequence[Size]) -> np.ndarray:
        """In pixels of the cfg's input, before augmentation. `pictures` holds their own sizes."""
        extents = np.array(self.size, float)[None]
        if self.letterbox or not self.crops:
            shapes = np.repeat(pictures, [len(rows) for rows in labels], 0)
            extents = shapes * (extents / shapes).min(1, keepdims=True)
        return np.asarray(np.concatenate(labels)[:, 3:] * extents, np.float32)

    def size_for(self, period: int, rng: Rng) -> Size:
        """The largest comes first, so that a lack of memory shows at once."""
        return self.random_size(rng) if period else self.largest_size()

    def random_size(self, rng: Rng) -> Size:
        step = self.size_step
        if self.random_range:
            low, high = (side // step for side in self.random_range)
            side = int(rng.integers(low, high + 1)) * step
            return side, side
        factor = _factor(rng, self._most_growth())
        width, height = self._scaled(factor)
        grew = width > self.size[0] or height > self.size[1]
        return self.size if factor < 1 and grew else (width, height)

    def largest_size(self) -> Size:
        if self.random_range:
            side = self.random_range[1] // self.size_step * self.size_step
            return side, side
        return self._scaled(max(self._most_growth(), 1 / self._most_growth()))

    def _most_growth(self) -> float:
        return 1.4 if self.random == 1 else self.random

    def _scaled(self, factor: float) -> Size:
        step = self.size_step
        width, height = (int(factor * side / step + 1.5) * step for side in self.size)  # roundl
        return width, height

    def sample(self, pick: Callable[[], Sample], size: Size, mixed: bool, rng: Rng) -> Sample:
        if mixed and self.mosaic:
            image, labels = self._mosaic(pick, size, rng)
        else:
            image, labels = self._view(pick(), size, (0, 0), rng)
            if mixed and self.mixup:
                other, more = self._view(pick(), size, (0, 0), rng)
                image, labels = (
                    cv2.addWeighted(image, 0.5, other, 0.5, 0),
                    np.vstack([labels, more]),
                )
        return image, rng.permutation(labels)

    def _mosaic(self, pick: Callable[[], Sample], size: Size, rng: Rng) -> Sample:
        """Four pictures meet at a random point, each showing the corner that touches it."""
        width, height = size
        x, y = (int(side * rng.uniform(0.2, 0.8)) for side in size)
        image, labels = np.empty((height, width, 3), np.uint8), []
        for top, bottom, down in ((0, y, 1), (y, height, -1)):
            for left, right, across in ((0, x, 1), (x, width, -1)):
                part = right - left, bottom - top
                tile, rows = self._view(pick(), size, (across, down), rng, part)
                image[top:bottom, left:right] = tile
                rows[:, 1:] = (rows[:, 1:] * (part * 2) + [left, top, 0, 0]) / (size * 2)
                labels.append(rows)
        return image, np.vstack(labels)

    def _placement(
        self, source: np.ndarray, target: np.ndarray, rng: Rng
    ) -> tuple[np.ndarray, np.ndarray]:
        """Where the whole picture lands in the target: its corner and its size, in pixels."""
        if not self.crops:
            shape = source * (1 + rng.uniform(-self.jitter, self.jitter, 2))
            extent = shape * (target / shape).min()
            return rng.random(2) * (target - extent), extent
        margins = rng.uniform(-self.jitter, self.jitter, (2, 2))  # before and after; x and y
        grow = max(self.zoom, 1 / self.zoom)
        margins += rng.uniform((1 - grow) / 2, (1 - 1 / grow) / 2 if self.zoom > 1 else 0, (2, 1))
        if self.letterbox:
            margins -= (target * (source / target).max() / source - 1) / 2
        if (margins.sum(0) > 0.95).any():
            margins[:] = 0
        extent = target / (1 - margins.sum(0))
        return -margins[0] * extent, extent

    def _view(
        self, sample: Sample, size: Size, side: tuple[int, int], rng: Rng, part: Size | None = None
    ) -> Sample:
        """A jittered view of `size`, or its `part` at the far (+1) or near (-1) `side`."""
        pixels, labels = sample
        source, target = np.array(pixels.shape[1::-1], float), np.array(size, float)
        corner, extent = self._placement(source, target, rng)
        flipped = self.flip and rng.random() < 0.5
        if part:  # slide to the picture's own edge, so that the tile is not all border
            far = np.minimum(corner + extent, target) - part
            corner = corner - np.where(np.array(side) > 0, far, corner.clip(min=0)).clip(
                0, target - part
            )
        shown = part or size
        scale = extent / source
        if flipped:
            corner[0], scale[0] = corner[0] + extent[0], -scale[0]
        matrix = np.column_stack([np.diag(scale), corner + scale / 2 - 0.5])
        border = cv2.mean(np.ascontiguousarray(pixels[::8, ::8])) if self.crops else (128, 128, 128)
        image = cv2.warpAffine(pixels, matrix, shown, flags=cv2.INTER_LINEAR, borderValue=border)

        ends = boxes.corners(labels[:, 1:]).reshape(-1, 2, 2) * source * scale + corner
        xyxy = np.sort(ends, 1).clip(0, shown).reshape(-1, 4)
        visible = (xyxy[:, 2:] - xyxy[:, :2] >= 1).all(1)
        rows = np.column_stack([labels[:, 0], boxes.centres(xyxy) / (shown * 2)])[visible]
        return self._distort(image, xyxy[visible], rng), rows.astype(np.float32)

    def _distort(self, image: Image, xyxy: np.ndarray, rng: Rng) -> Image:
        image = self._recolour(image, rng)
        if self.blur and (blur := rng.choice([0, 1, self.blur])):
            sharp = image
            smallest = (xyxy[:, 2:] - xyxy[:, :2]).min(initial=8 * blur)
            kernel = 17 if blur == 1 else int(min(blur, smallest / 8)) // 2 * 2 + 1
            image = cv2.GaussianBlur(sharp, (kernel, kernel), 0)
            for x1, y1, x2, y2 in xyxy.astype(int) if blur == 1 else ():  # the background only
                image[y1:y2, x1:x2] = sharp[y1:y2, x1:x2]
        if self.noise and rng.random() < 0.5:
            noise = rng.standard_normal(image.shape, np.float32) * min(self.noise, 127)
            image = (image + noise).clip(0, 255).astype(np.uint8)
        return image
