"""Pictures as BGR bytes, the way a viewer shows them."""

import io
import os
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import imagesize
import numpy as np

from darknet_py import limits
from darknet_py.errors import DarknetError
from darknet_py.files import StrPath, write_bytes
from darknet_py.formats.source import FileLike, Source
from darknet_py.media.opencv import cv2

if TYPE_CHECKING:
    import PIL.Image

Image: TypeAlias = np.ndarray  # uint8, (H, W, 3) BGR
Picture: TypeAlias = Union[StrPath, bytes, np.ndarray, "PIL.Image.Image"]
PICTURE = "a picture"
# A PNG with an alpha channel or a transparent palette entry, or a WebP with the alpha flag.
MAY_BE_TRANSPARENT = re.compile(
    rb"(?s)\x89PNG.{21}([\x04\x06]|\x03.{,1024}tRNS)|RIFF.{4}WEBPVP8(X.{4}[\x10-\x1f\x30-\x3f]|L)"
)


def read_image(file: FileLike) -> Image:
    """Decode any depth and colour model, with the EXIF rotation applied."""
    source = Source.of(file, "image")
    with source.open() as stream:
        data = stream.read(1 << 20)
        if len(data) == 1 << 20:
            if source.data is None and stream.seekable() and not _has_reader(source.name):
                raise _unreadable(source, data)  # before reading gigabytes of something else
            data += stream.read()
    try:
        width, height = imagesize.get(io.BytesIO(data))
    except ValueError:  # let the decoder judge it
        width = height = 0
    _check_pixels(source.name, width, height)
    if MAY_BE_TRANSPARENT.match(data):  # OpenCV gives the alpha or the rotation, not both
        from PIL import Image as Pillow

        with suppress(OSError, DarknetError, Pillow.DecompressionBombError, SyntaxError):
            return as_image(Pillow.open(io.BytesIO(data)))
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
    except cv2.error:
        image = None
    if image is None:
        raise _unreadable(source, data)
    return image


def _has_reader(name: str) -> bool:
    return not name.isascii() or cv2.haveImageReader(name)  # it cannot open every other name


def _unreadable(source: Source, data: bytes) -> DarknetError:
    source.check(data[:4096], PICTURE)
    return DarknetError(
        f"{source.name}: cannot decode it as a picture; it is damaged, cut short or in a format "
        "that OpenCV lacks, so save it again as JPEG or PNG"
    )


def _check_pixels(name: str, width: int, height: int) -> None:
    if width * height > limits.IMAGE_PIXELS:
        raise DarknetError(
            f"{name}: {width}x{height} is over the limit of {limits.IMAGE_PIXELS:,} pixels; "
            "cut it into tiles"
        )


def as_image(picture: Any) -> Image:
    if isinstance(picture, np.ndarray):
        return _from_array(picture)
    if isinstance(picture, str | os.PathLike | bytes):
        return read_image(picture)
    if isinstance(picture, cv2.UMat):
        return _from_array(picture.get())
    if hasattr(picture, "getexif"):
        from PIL import ImageOps

        _check_pixels("the image", *picture.size)
        try:
            upright = ImageOps.exif_transpose(picture)
        except OSError as error:
            raise DarknetError(f"cannot decode the PIL image: {error}") from error
        if upright.mode.startswith("I"):  # Pillow's own conversion clips these to white
            return _from_array(np.asarray(upright).clip(0, 65535).astype(np.uint16))
        if upright.has_transparency_data:
            return _from_array(
                cv2.cvtColor(np.asarray(upright.convert("RGBA")), cv2.COLOR_RGBA2BGRA)
            )
        return cv2.cvtColor(np.asarray(upright.convert("RGB")), cv2.COLOR_RGB2BGR)
    hint = "; cv2.imread returns None for a file that it cannot read" if picture is None else ""
    raise DarknetError(
        f"a picture is a path, a BGR array or a PIL image, not {type(picture).__name__}{hint}"
    )


def _from_array(array: np.ndarray) -> Image:
    channels = array.shape[2] if array.ndim == 3 else 1
    if array.ndim not in (2, 3) or channels not in (1, 3, 4) or not array.size:
        raise DarknetError(f"a picture's array is shaped (height, width, 3), not {array.shape}")
    if array.dtype == np.uint16:
        array = (array >> 8).astype(np.uint8)
    if array.dtype != np.uint8:
        raise DarknetError(
            f"a picture's array holds bytes, not {array.dtype}, whose range is unknown; "
            "scale it to 0..255 and use astype('uint8')"
        )
    _check_pixels("the array", array.shape[1], array.shape[0])
    if channels == 3:
        return array
    image = cv2.cvtColor(array, cv2.COLOR_GRAY2BGR if channels == 1 else cv2.COLOR_BGRA2BGR)
    # What is wholly transparent shows as white. Screen grabs leave all of the alpha at 0.
    if channels == 4 and (alpha := array[:, :, 3]).any() and not alpha.all():
        image[alpha == 0] = 255
    return image


def with_channels(image: Image, channels: int) -> np.ndarray:
    """The picture as (H, W, channels): itself, or its grey."""
    return image if channels == 3 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)[:, :, None]


def encode_image(image: Image, suffix: str) -> bytes:
    try:
        done, data = cv2.imencode(suffix, image)
    except cv2.error:
        done = False
    if not done:
        raise DarknetError(f"cannot encode a {image.shape[1]}x{image.shape[0]} picture as {suffix}")
    return data.tobytes()


def write_image(path: StrPath, image: Image) -> None:
    write_bytes(path, encode_image(image, os.path.splitext(path)[1]))
