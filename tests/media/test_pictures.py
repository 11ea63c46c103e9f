"""Pictures, as a viewer shows them."""

import io
import os
import warnings
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
from support import QR, QR_PICTURE, frame_times, json_lines, picture, same

from darknet_py import DarknetError, DarknetWarning
from darknet_py.common import pipeline
from darknet_py.media import pixels
from darknet_py.media.images import as_image

RGB = PIL.Image.fromarray(picture()[:, :, ::-1])


def saved(image, name, **settings):
    image.save(name, **settings)
    return name


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp"])
def test_every_rotation(orientation, suffix):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    expected = PIL.ImageOps.exif_transpose(PIL.Image.open(saved(RGB, "e.png", exif=exif)))
    found = as_image(saved(RGB, "a" + suffix, exif=exif, lossless=True))
    np.testing.assert_array_equal(found[:, :, ::-1], expected)


@pytest.mark.parametrize(
    "kind", ["png", "tif", "avif", "grey", "key", "palette", "gif", "16-bit key"]
)
def test_transparency_shows_white_behind(kind, monkeypatch):
    monkeypatch.setattr(pixels, "STRIP_PIXELS", 100)
    alpha = np.uint8([[0, 255, 128]]).repeat(16, 0).repeat(16, 1)
    layers, ink = PIL.Image.fromarray(np.dstack([alpha * 0] * 3 + [alpha])), alpha > 0
    palette = PIL.Image.fromarray(ink.astype(np.uint8))
    palette.putpalette([0] * 768)
    path = {
        "grey": lambda: saved(layers.convert("LA"), "a.png"),
        "key": lambda: saved(
            PIL.Image.fromarray(ink.astype(np.uint8)).convert("RGB"),
            "a.png",
            transparency=(0, 0, 0),
        ),
        "palette": lambda: saved(palette, "a.png", transparency=0),
        "gif": lambda: saved(palette, "a.gif", transparency=0, optimize=False),
        "16-bit key": lambda: saved(
            PIL.Image.fromarray(np.where(ink, 0, 9000).astype("u2")), "a.png", transparency=9000
        ),
    }.get(kind, lambda: saved(layers, f"a.{kind}"))()
    half = 127 if kind in ("png", "tif", "avif", "grey") else 0
    np.testing.assert_allclose(as_image(path)[8, 8::16, 0], [255, 0, half], atol=3)


@pytest.mark.parametrize(("most", "kind"), [(15, "u1"), (4095, ">u2")])
def test_a_pgms_maxval_is_white(most, kind):
    data = b"P5 3 1 %d\n" % most + np.array([0, most // 3, most], kind).tobytes()
    assert as_image(data)[0, :, 0].tolist() == [0, 85, 255]


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_and_no_more(progressive):
    for seed in range(8):
        image = PIL.Image.fromarray(picture(160, 120, seed))
        data = Path(saved(image, "a.jpg", progressive=progressive)).read_bytes()
        for cut in (1, 2):
            np.testing.assert_array_equal(as_image(data[:-cut]), as_image(data))
        for share in (0.5, 0.8, 0.97):
            with pytest.raises(DarknetError, match="cut short"):
                as_image(data[: int(len(data) * share)])


@pytest.mark.parametrize(
    "suffix", [".jpg", ".png", ".tif", ".webp", ".bmp", ".gif", ".avif", ".ppm"]
)
def test_a_truncated_picture_is_a_failed_item(suffix, dpy):
    path = saved(PIL.Image.open(QR_PICTURE), "a" + suffix)
    os.truncate(path, os.path.getsize(path) * 2 // 3)
    done = dpy.refuses("detect", path, QR_PICTURE, *QR, "--json", says=path)
    assert len(json_lines(done.out)) == 1


@pytest.mark.parametrize("grey", [False, True])
def test_16_bit_data_that_shows_as_black_is_named(grey):
    values = (picture()[:, :, 0] if grey else picture()).astype(np.uint16)
    for given in (
        values,
        cv2.imencode(".pgm" if grey else ".ppm", values)[1].tobytes(),
        *(cv2.imencode(s, values * 16)[1].tobytes() for s in (".png", ".tif")),
    ):
        with pytest.raises(DarknetError, match="16-bit .* black"):
            as_image(given)
    assert as_image(cv2.imencode(".png", values * 257)[1].tobytes()).max() == values.max()


@pytest.mark.parametrize("suffix", [".tif", ".webp", ".png", ".gif"])
def test_every_page_is_read(suffix, dpy, qr):
    codes = PIL.Image.open(QR_PICTURE)
    blank = PIL.Image.new("RGB", codes.size, "white")
    path = saved(blank, "m" + suffix, save_all=True, append_images=[codes], duration=[500, 100])
    records = json_lines(dpy("detect", path, *QR, "--json", "--save", "out").out)
    assert [(r["frame"], len(r["detections"])) for r in records] == [(0, 0), (1, 3)]
    if suffix == ".tif":
        assert sorted(os.listdir("out")) == [f"m.frame00000{n}.detected.jpg" for n in (0, 1)]
    else:
        assert frame_times("out/m.detected.mp4") == [0, 0.5]
    assert [len(found) for found in qr.stream(Path(path).read_bytes())] == [0, 3]
    with pytest.warns(DarknetWarning, match="first page"):
        qr(path)


def test_open_files(qr):
    expected, buffer = qr(QR_PICTURE), io.BytesIO()
    buffer.write(QR_PICTURE.read_bytes())
    with open(QR_PICTURE, "rb") as file:
        for found in [qr(buffer), qr(file), *qr([file, file]), *qr.stream(buffer)]:
            same(found, expected)
    with open(QR_PICTURE) as file, pytest.raises(DarknetError, match="binary mode"):
        qr(file)


def test_one_pil_image_many_times_in_a_list(qr):
    expected = qr(QR_PICTURE)
    for _ in range(10):
        for found in qr([PIL.Image.open(QR_PICTURE)] * 6):
            same(found, expected)


def test_our_pixel_limit_applies_and_pillows_stays(monkeypatch):
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 100)
    with warnings.catch_warnings(action="error"):
        assert as_image(saved(RGB, "a.tif")).shape == (48, 64, 3)
    assert PIL.Image.MAX_IMAGE_PIXELS == 100


def test_read_ahead_and_batches_are_bounded_by_bytes():
    third, started = pipeline.AHEAD_BYTES // 3, []
    for done in pipeline.ordered_map(
        lambda n: started.append(n) or n, range(40), 12, lambda n: third
    ):
        assert len(started) <= done + 3
    sizes = [1, 1, third, third, 9 * third, 1, 1, 1, 1]
    assert [len(chunk) for chunk in pipeline.chunks(sizes, 3, int)] == [3, 1, 1, 3, 1]
