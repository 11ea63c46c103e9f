"""Draw boxes and labels."""

import colorsys
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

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


def colour(class_id: int) -> tuple[int, int, int]:
    """A light BGR colour; steps of the golden ratio keep neighbouring classes apart."""
    red, green, blue = colorsys.hsv_to_rgb((0.33 + class_id * 0.618034) % 1, 0.62, 1)
    return round(255 * blue), round(255 * green), round(255 * red)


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
    """How much of the background each pixel of the text lets through, from 0 to 1."""
    font, margin, height = _font(_font_name(text) or "", size), size // 4, round(size * 1.4)
    canvas = Canvas.new("L", (round(font.getlength(text)) + 2 * margin, height), 255)
    ImageDraw.Draw(canvas).text((margin, height / 2), text, 0, font, anchor="lm")
    return np.asarray(canvas, np.float32)[:, :, None] / 255


def annotate(
    image: Image,
    xyxy: np.ndarray,
    class_ids: np.ndarray,
    scores: np.ndarray,
    names: Sequence[str],
    track_ids: np.ndarray | None = None,
    labels: bool = True,
) -> Image:
    """A copy of the picture, with boxes that come best first."""
    image = image.copy()
    height, width = image.shape[:2]
    size = int(np.clip(max(height, width) / 48, 11, 160))
    limits = [width - 1, height - 1] * 2
    corners = xyxy.clip(0, limits).round().astype(int).tolist()
    for (x1, y1, x2, y2), class_id in zip(corners[::-1], class_ids[::-1], strict=True):
        cv2.rectangle(image, (x1, y1), (x2, y2), colour(class_id), max(1, round(size / 8)))

    if not labels:
        return image
    taken = np.zeros((height, width), bool)
    tags = []
    for (x, y, _, _), class_id, score in zip(corners, class_ids, scores, strict=True):
        name = " ".join(names[class_id].split())[:60]
        name = name if _font_name(name) is not None else f"class {class_id}"
        text = np.hstack([_lettering(name, size), _lettering(f"{score:.0%}", size)])[
            :height, :width
        ]
        h, w = text.shape[:2]
        left = min(x, width - w)
        # Above the box if that is free, otherwise a step or two down.
        tops = [min(max(y + step * h, 0), height - h) for step in (-1, 0, 1, 2)]
        top = next((t for t in tops if not taken[t : t + h, left : left + w].any()), tops[0])
        place = np.s_[top : top + h, left : left + w]
        taken[place] = True
        tags.append((place, text * np.array(colour(class_id), np.float32)))
    for place, pixels in reversed(tags):  # the best on top
        image[place] = pixels
    return image
