"""Draw boxes and labels."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache

import numpy as np
from PIL import Image as Canvas
from PIL import ImageDraw, ImageFont

from darknet_py.common.errors import warn
from darknet_py.media.opencv import cv2
from darknet_py.media.pixels import Image

# Pillow's own font has Latin letters only. These come with Linux, Windows or macOS.
SYSTEM_FONTS = (
    """DejaVuSans.ttf NotoSans-Regular.ttf NotoSansCJK-Regular.ttc wqy-microhei.ttc
    wqy-zenhei.ttc DroidSansFallbackFull.ttf NotoSansDevanagari-Regular.ttf NotoSansThai-Regular.ttf
    FreeSerif.ttf unifont.otf arial.ttf msyh.ttc YuGothM.ttc malgun.ttf Nirmala.ttf tahoma.ttf
    """.split()
    + ["Arial Unicode.ttf"]
)
Font = ImageFont.FreeTypeFont | ImageFont.ImageFont
COLOURS = 128  # more could not be told apart
# From linear BGR to the eye's cones, and from their cube roots to Oklab.
CONES = [[0.0514, 0.5363, 0.4122], [0.1074, 0.6807, 0.2119], [0.63, 0.2817, 0.0883]]
OKLAB = [[0.2105, 0.7936, -0.0041], [1.978, -2.4286, 0.4506], [0.0259, 0.7828, -0.8087]]


def _linear(bgr: np.ndarray) -> np.ndarray:
    return np.asarray((bgr / 255) ** 2.2)


@cache
def _palette() -> list[list[int]]:
    """Each colour is the one that looks least like those before it. It keeps furthest from its
    neighbours, which tend to be seen together, and from class 0, which is seen with everything."""
    choices = np.indices((11, 11, 11)).reshape(3, -1).T * 255 // 10
    lab = np.cbrt(_linear(choices) @ np.transpose(CONES)) @ np.transpose(OKLAB)
    stands_out = (lab[:, 0] > 0.55) & (np.hypot(lab[:, 1], lab[:, 2]) > 0.08)
    choices, lab = choices[stands_out], lab[stands_out] * [0.4, 1, 1]  # shade says less than hue
    picked = [int(np.abs(choices - [76, 255, 76]).sum(1).argmin())]
    room, recent = np.full(len(lab), np.inf), list[np.ndarray]()
    while len(picked) < COLOURS:
        distance = np.linalg.norm(lab - lab[picked[-1]], axis=1)
        room = np.minimum(room, distance if recent else distance - 0.13)
        recent = [distance, *recent[:5]]
        picked.append(int(np.minimum(room, np.min(recent, 0) / 3.5).argmax()))
    return list(choices[picked].tolist())


def colour(class_id: int) -> list[int]:
    """In BGR."""
    return _palette()[class_id % COLOURS]


@lru_cache(maxsize=COLOURS)
def _shades(class_id: int) -> np.ndarray:
    """256 steps from a class's colour to black or white, whichever reads better on it."""
    paper = np.array(colour(class_id))
    ink = 0 if _linear(paper) @ [0.0722, 0.7152, 0.2126] > 0.25 else 255
    return np.linspace(paper, [ink] * 3, 256).round().astype(np.uint8)


def _has_glyphs(font: Font, text: str) -> bool:
    missing = np.array(font.getmask("\U0010ffff"))
    letters = (letter for letter in set(text) if not letter.isspace())
    return not any(np.array_equal(np.array(font.getmask(letter)), missing) for letter in letters)


@lru_cache(maxsize=4096)
def _font_name(text: str) -> str | None:
    """A font with every letter of the text: '' for Pillow's own, None if there is none."""
    if text.isascii():
        return ""
    for name in SYSTEM_FONTS:
        with suppress(OSError):
            if _has_glyphs(_font(name, 16), text):
                return name
    warn(
        "no installed font has the letters of some class names, so their numbers are drawn; "
        "install the Noto fonts (apt-get install fonts-noto-cjk fonts-noto-core)"
    )
    return None


@lru_cache(maxsize=64)
def _font(name: str, size: int) -> Font:
    return ImageFont.truetype(name, size) if name else ImageFont.load_default(size)


@lru_cache(maxsize=2048)
def _lettering(text: str, size: int) -> np.ndarray:
    """How much of each pixel the text covers, from 0 to 255."""
    font, height = _font(_font_name(text) or "", size), round(size * 1.3)
    canvas = Canvas.new("L", (round(font.getlength(text)), height))
    ImageDraw.Draw(canvas).text((0, height / 2), text, 255, font, anchor="lm")
    return np.asarray(canvas)


def _words(name: str, class_id: int, track_id: int, score: float | None) -> list[str]:
    """A label in pieces that recur, and so stay in the cache. Ids do not, but their digits do."""
    name = " ".join(name.split())[:60]
    name = name if _font_name(name) is not None else f"class {class_id}"
    return [
        " ",
        name,
        *(f" #{track_id} " if track_id >= 0 else ""),
        " " if score is None else f" {score:.0%} ",
    ]


class _Room:
    """Where labels are, on a grid that is coarse enough to cost the same at any picture size."""

    def __init__(self, width: int, height: int, cell: int) -> None:
        self.width, self.height, self._cell = width, height, cell
        self._rows = [0] * (height // cell + 1)  # a bit for each cell

    def _places(self, box: list[int], w: int, h: int) -> Iterator[tuple[int, int]]:
        """Each touches the box: by its top edge, by its bottom edge, or further in."""
        x1, y1, x2, y2 = box
        step = h + self._cell
        inner = range(y1 + step, min(y2, y1 + 3 * step), step)
        for top in (y1 - h, y1, y2, y2 - h, *inner):
            for left in (x1, x2 - w):
                yield min(max(left, 0), self.width - w), min(max(top, 0), self.height - h)

    def claim(self, box: list[int], w: int, h: int) -> tuple[slice, slice] | None:
        cell = self._cell
        for left, top in self._places(box, w, h):
            bits = (2 << (left + w - 1) // cell) - (1 << left // cell)
            rows = range(top // cell, (top + h - 1) // cell + 1)
            if not any(self._rows[row] & bits for row in rows):
                for row in rows:
                    self._rows[row] |= bits
                return np.s_[top : top + h, left : left + w]
        return None


def annotate(
    image: Image,
    xyxy: np.ndarray,
    class_ids: np.ndarray,
    scores: np.ndarray | None,
    names: Sequence[str],
    track_ids: np.ndarray | None = None,
    labels: bool = True,
) -> Image:
    """A copy of the picture, with boxes that come best first. A label that would cover a better
    one moves along its box, then shrinks, and at last is left out."""
    image = image.copy()
    height, width = image.shape[:2]
    size = int(np.clip(max(height, width) / 48, 11, 160))
    limits = [width - 1, height - 1] * 2
    corners = xyxy.clip(0, limits).round().astype(int).tolist()
    for (x1, y1, x2, y2), class_id in zip(corners[::-1], class_ids[::-1], strict=True):
        cv2.rectangle(image, (x1, y1), (x2, y2), colour(class_id), max(1, round(size / 8)))

    if not labels:
        return image
    room = _Room(width, height, max(1, size // 10))
    ids = [-1] * len(corners) if track_ids is None else track_ids.tolist()
    shares = [None] * len(corners) if scores is None else scores.tolist()
    rows = zip(corners, class_ids.tolist(), ids, shares, strict=True)
    for box, class_id, track_id, score in rows:
        words = _words(names[class_id], class_id, track_id, score)
        for points in (size, max(9, size * 2 // 3)):
            pieces = [_lettering(word, points) for word in words]
            w, h = min(sum(p.shape[1] for p in pieces), width), min(len(pieces[0]), height)
            if place := room.claim(box, w, h):
                image[place] = _shades(class_id).take(np.hstack(pieces)[:h, :w], 0)
                break
    return image
