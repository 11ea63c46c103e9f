"""Small models and pictures that the tests build for themselves."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from darknet_py import Darknet
from darknet_py.common.files import bundled
from darknet_py.network.seeded import make_lively

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
CASES = ROOT / "tests" / "cases"
QR_CFG, QR_WEIGHTS, QR_PICTURE = (bundled(f"qr.{kind}") for kind in ("cfg", "weights", "jpg"))
QR = ["--model", "qr"]

needs_shared = pytest.mark.usefixtures("shared_folder")
needs_darknet = pytest.mark.skipif(
    not Path("/usr/lib/darknet/libdarknet.so").exists(), reason="needs Debian's darknet package"
)
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def cfg_text(*sections, net="width=32 height=32 channels=3"):
    """Sections written on one line each: 'maxpool size=2 stride=2'."""
    lines = []
    for kind, *options in (section.split() for section in (f"net {net}", *sections)):
        lines += [f"[{kind}]", *options, ""]
    return "\n".join(lines)


def conv(filters, size=3, more="", activation="leaky"):
    return f"convolutional filters={filters} size={size} pad=1 activation={activation} {more}"


BN = "batch_normalize=1"
DETECTOR = cfg_text(
    conv(8, more=f"{BN} stride=2"),
    "maxpool size=2 stride=2",
    conv(8, more=BN),
    "shortcut from=-2",
    conv(21, 1, activation="linear"),
    "yolo mask=0,1,2 anchors=6,8,12,10,20,24 classes=2 num=3",
)
CLASSIFIER = cfg_text(
    conv(4, more=BN), "avgpool", "connected output=5 activation=linear", "softmax"
)


def lively(text, dialect="alexeyab", seed=0):
    return make_lively(Darknet.load(text.encode(), None, dialect), seed)


def save_pair(folder, text=DETECTOR, name="net", **options):
    cfg, weights = folder / f"{name}.cfg", folder / f"{name}.weights"
    cfg.write_text(text)
    lively(text, **options).save(weights)
    return cfg, weights


def flags(cfg, weights):
    return ["--cfg", cfg, "--weights", weights]


def picture(width=64, height=48, seed=0):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def write_picture(path, image=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, picture() if image is None else image)[1])
    return path


def write_video(path, frames=20, fps=12):
    """The sample picture, drifting sideways."""
    image = cv2.resize(cv2.imread(str(QR_PICTURE)), (320, 240))
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), fps, (320, 240))
    for number in range(frames):
        writer.write(np.roll(image, number % 20, 1))
    writer.release()
    return path


def encode_video(path, images, times=None, codec="libx264", rate=25, sound=0, **settings):
    """BGR pictures at `times`, in seconds, with `sound` seconds of silence."""
    rotation, muxer = settings.pop("rotation", 0), settings.pop("muxer", {})
    with av.open(str(path), "w", settings.pop("format", None), muxer) as file:
        stream = file.add_stream(codec, rate, **settings)
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if rotation:
            stream.set_display_rotation(rotation)
        audio = file.add_stream("flac", 8000, layout="mono") if sound else None
        for number, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, "bgr24")
            frame.pts = number if times is None else round(times[number] * rate)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
        if audio:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound), "i2"), "s16", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            file.mux([*audio.encode(silence), *audio.encode()])
    return Path(path)


def frame_times(path):
    with av.open(str(path)) as file:
        return [frame.time for frame in file.decode(video=0)]


def read_video(path):
    capture, count = cv2.VideoCapture(str(path)), 0
    while capture.read()[0]:
        count += 1
    return count, capture.get(cv2.CAP_PROP_FPS)


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def same(a, b, pixels=0.01):
    """Assert that two `Detections` hold the same boxes."""
    assert a.class_id.tolist() == b.class_id.tolist()
    np.testing.assert_allclose(a.confidence, b.confidence, atol=1e-4)
    np.testing.assert_allclose(a.xyxy, b.xyxy, atol=pixels, rtol=1e-4)


def shared_pair(name):
    folder = SHARED / "models" / name
    return next(folder.glob("*.cfg")), next(folder.glob("*.weights"))


def reference_cases():
    if not SHARED.is_dir():
        return {}
    sys.dont_write_bytecode, before = True, sys.dont_write_bytecode
    sys.path.append(str(SHARED / "reference"))
    import refcase

    sys.dont_write_bytecode = before
    return {case.name: case for case in refcase.cases()}


def write_weights(case, path):
    """`case.write_weights`, in pieces that fit the CPU's cache: the recordings need 26 GB."""
    header, piece = bytes.fromhex(case.meta["header"]), 1 << 16
    digest = hashlib.sha256(header)
    with open(path, "wb") as file:
        file.write(header)
        for seed, (_, _, count, low, high) in enumerate(case.meta["tensors"]):
            generator = np.random.PCG64(seed)
            for left in range(count, 0, -piece):
                raw = generator.random_raw((min(left, piece) + 1) // 2).view("<u4")[:left]
                raw >>= 8
                values = raw.view("<i4").astype("<f4")
                values *= np.float32(high - low) / np.float32(1 << 24)
                values += np.float32(low)
                digest.update(values)
                file.write(values)
    assert digest.hexdigest() == case.meta["sha256"], "not the weights that Darknet ran"
    return path


def same_bytes(first, second):
    with open(first, "rb") as a, open(second, "rb") as b:
        while piece := a.read(1 << 16):
            if piece != b.read(1 << 16):
                return False
        return not b.read(1)


def command(*args):
    return [sys.executable, "-m", "darknet_py", *map(str, args)]


def run(*args, **options):
    """`dpy` in a process of its own."""
    return python(*command(*args)[1:], **options)


def python(*args, env=None, status=0, **options):
    """Run Python, and assert its exit status."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": 300} | options
    environment = os.environ | (env or {})
    done = subprocess.run([sys.executable, *map(str, args)], text=True, env=environment, **streams)
    assert done.returncode == status, f"exit status {done.returncode}, not {status}\n{done.stderr}"
    return done
