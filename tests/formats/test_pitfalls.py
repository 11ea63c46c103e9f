"""Files as people really have them: each gives the clean result, or one line that says why not."""

import csv
import io
import json
import struct
import warnings
import zipfile
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest
import torch
from support import (
    BN,
    CLASSIFIER,
    DETECTOR,
    QR,
    QR_CFG,
    QR_PICTURE,
    QR_WEIGHTS,
    cfg_text,
    conv,
    flags,
    json_lines,
    picture,
    same,
    save_pair,
    write_picture,
)

from darknet_py import Classifier, Darknet, DarknetError, DarknetWarning, Detector
from darknet_py.media import drawing

SPELLINGS = {
    "crlf": lambda t: t.replace("\n", "\r\n"),
    "cr": lambda t: t.replace("\n", "\r"),
    "bom": lambda t: "\ufeff" + t,
    "spaces": lambda t: t.replace("=", " \t= ").replace(",", " , "),
    "no final newline": lambda t: t.rstrip(),
    "blank lines": lambda t: t + "\n \n\r\n",
}
CFG_SPELLINGS = SPELLINGS | {
    "comments": lambda t: (
        t.replace("=21", "=21 # (2+5)*3, see")
        .replace("leaky", "leaky ; x")
        .replace("[yolo]", "[yolo] # x")
    ),
    "trailing comma": lambda t: t.replace("0,1,2", "0,1,2,").replace("from=-2", "from=-2,"),
    "decimal": lambda t: t.replace("=21", "=21.0"),
    "capital": lambda t: t.replace("[convolutional]", "[Convolutional]"),
    "same key twice": lambda t: t.replace("classes=2", "classes=2\nclasses = 2"),
    "surplus anchors": lambda t: t.replace("20,24", "20,24,99,99"),
    "training": lambda t: (
        t.replace("[net]", "[net]\nbatch=64\nsubdivisions=16\nmosaic=1\nhue=.1")
        + "jitter=.3\niou_loss=ciou\n[dropout]\nprobability=.5\n[cost]\ntype=sse\n"
    ),
}


@pytest.fixture
def check(dpy, pair, tmp_path):
    """Assert that other files give the clean pair's result, in Python and by the command."""
    image = write_picture(tmp_path / "a.png")
    clean = Detector(*pair, engine="torch")(image)
    assert len(clean)

    def call(cfg=None, weights=None, warned=()):
        files = [tmp_path / "other.cfg", tmp_path / "model.darknet"]
        for path, data, original in zip(files, (cfg, weights), pair, strict=True):
            path.write_bytes(data or original.read_bytes())
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", DarknetWarning)
            same(Detector(*files, engine="torch")(image), clean)
        assert sum(w.category is DarknetWarning for w in caught) == bool(warned)
        done = dpy("detect", image, *flags(*files), "--json", "-", "--engine", "torch")
        assert json.loads(done.out) == clean.to_dict()
        assert done.err.count("warning") == bool(warned)
        assert all(word in done.err for word in warned)

    return call


@pytest.mark.parametrize("name", CFG_SPELLINGS)
def test_cfg_spellings(name, check):
    check(CFG_SPELLINGS[name](DETECTOR).encode())


@pytest.mark.parametrize("encoding", ["utf-8", "gbk", "cp1251", "shift_jis"])
def test_comments_in_any_encoding(encoding, check):
    check(f"# модель\x0c x\n{DETECTOR}".replace("=21", "=21 # слой").encode(encoding))


def test_a_key_twice_takes_the_first_and_warns(check):
    check(
        DETECTOR.replace("classes=2", "classes=2\nclasses=7").encode(), warned=["twice", "classes"]
    )


def test_an_unknown_key_warns_with_the_nearest(check):
    check((DETECTOR + "ignore_tresh=1").encode(), warned=["ignore_tresh", "ignore_thresh"])


@pytest.mark.parametrize(
    "header",
    [
        struct.pack("<4i", 0, 1, 0, 7),
        struct.pack("<4i", 0, 2, 5, 7),
        struct.pack("<3iq", 0, 1, 0, 7),
    ],
    ids=["old", "short for its version", "long for its version"],
)
def test_headers(header, check, pair):
    data = header + pair[1].read_bytes()[20:]
    check(weights=data)


def test_a_version_above_1000_transposes_connected(tmp_path):
    cfg, weights = save_pair(tmp_path, CLASSIFIER)
    data = weights.read_bytes()
    matrix = np.frombuffer(data[-80:], np.float32).reshape(5, 4)
    old = struct.pack("<4i", 1001, 0, 0, 0) + data[20:-80] + matrix.T.tobytes()
    np.testing.assert_allclose(*(Classifier(cfg, w)(picture()).output for w in (old, data)))
    Darknet.load(cfg, old).save(tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == data


@pytest.mark.parametrize("name", SPELLINGS)
def test_names_data_and_lists(name, dpy, tmp_path):
    def score(folder, spell):
        write_picture(folder / "images" / "a.png", cv2.imread(str(QR_PICTURE)))
        files = {
            "q.names": "qr code\n",
            "v.txt": "images\\a.png\n",
            "q.data": "classes=1\nvalid=v.txt\nnames=q.names\n",
            "images/a.txt": "0 0.21 0.61 0.19 0.29\n",
        }
        for file, text in files.items():
            (folder / file).write_bytes(spell(text).encode())
        done = dpy("eval", folder / "q.data", *QR, "--json")
        scores = json.loads(done.out)
        assert Path(scores["pictures"][0].pop("source")) == folder / "images" / "a.png"
        return scores

    clean = score(tmp_path / "clean", str)
    assert clean["tp"] == 1
    assert score(tmp_path / "other", SPELLINGS[name]) == clean


def test_a_tree_is_found_from_the_cfg_or_from_here(tmp_path, monkeypatch):
    (tmp_path / "model/data").mkdir(parents=True)
    (tmp_path / "model/data/t.tree").write_text("a -1\r\nb -1\r\nc 0\r\n")
    text = cfg_text("connected output=3", "softmax tree=data\\t.tree")
    (tmp_path / "model/t.cfg").write_text(text)
    assert Darknet.load(tmp_path / "model/t.cfg", None).last.tree.count == 3
    monkeypatch.chdir(tmp_path / "model")
    assert Darknet.load(text.encode(), None).last.tree.count == 3


@pytest.mark.parametrize("kind", ["grey", "rgba", "16-bit", "cmyk", "rotated"])
def test_pictures_as_a_viewer_shows_them(kind, qr, dpy, tmp_path):
    upright = PIL.Image.open(QR_PICTURE).convert("L" if kind in ("grey", "16-bit") else "RGB")
    path = tmp_path / ("фото 写真.JPG" if kind in ("cmyk", "rotated") else "фото 写真.png")
    if kind == "rotated":
        exif = PIL.Image.Exif()
        exif[0x0112] = 6
        upright.transpose(PIL.Image.Transpose.ROTATE_90).save(path, quality=98, exif=exif)
    elif kind == "16-bit":
        PIL.Image.fromarray(np.asarray(upright).astype(np.uint16) * 257).save(path)
    else:
        upright.convert({"grey": "L", "rgba": "RGBA", "cmyk": "CMYK"}[kind]).save(path, quality=98)
    expected = np.sort(qr(upright).xyxy, 0)
    assert len(expected) == 3
    for given in (path, path.read_bytes(), PIL.Image.open(path)):
        np.testing.assert_allclose(np.sort(qr(given).xyxy, 0), expected, atol=4)
    dpy("detect", path, *QR)
    assert PIL.Image.open(next((tmp_path / "predictions").iterdir())).size == upright.size


@pytest.mark.parametrize("suffix", [".png", ".webp"])
def test_black_on_transparent_shows_as_on_white(suffix, qr):
    ink = cv2.imread(str(QR_PICTURE), cv2.IMREAD_GRAYSCALE) < 50
    pixels = np.zeros((*ink.shape, 4), np.uint8)
    pixels[ink, 3] = 255
    PIL.Image.fromarray(pixels).save("a" + suffix, lossless=True)
    expected = qr(np.where(ink, 0, 255).astype(np.uint8))
    assert len(expected)
    same(qr("a" + suffix), expected)


def test_a_download_that_ends_in_zeros_is_refused(pair):
    data = pair[1].read_bytes()
    with pytest.raises(DarknetError, match="layer 4 .* all zeros"):
        Detector(pair[0], data[:2000].ljust(len(data), b"\0"))


def test_a_grey_network_takes_a_colour_picture(tmp_path):
    detector = Detector(*save_pair(tmp_path, DETECTOR.replace("channels=3", "channels=1")))
    same(detector(picture()), detector(cv2.cvtColor(picture(), cv2.COLOR_BGR2GRAY)))


@pytest.mark.parametrize("name", ['a "big", red dog', "собака", "二维码"])
def test_class_names_stay_intact(name, dpy, tmp_path):
    (tmp_path / "x.names").write_text(name, "utf-8")
    done = dpy("detect", QR_PICTURE, *QR, "--names", "x.names", "--json", "-", "--csv", "x.csv")
    assert {row["name"] for row in json_lines(done.out)[0]["detections"]} == {name}
    with open("x.csv", encoding="utf-8", newline="") as file:
        assert {row["name"] for row in csv.DictReader(file)} == {name}


@pytest.mark.filterwarnings("ignore::darknet_py.DarknetWarning")
@pytest.mark.parametrize("names", [("кот", "ток"), ("猫", "犬")])
def test_non_latin_names_are_drawn(names):
    if drawing._font_name(names[0]) is None:
        pytest.skip("needs a system font with these letters")
    first, second = (Detector(QR_CFG, QR_WEIGHTS, [name])(QR_PICTURE).draw() for name in names)
    assert (first != second).any()


def test_a_low_threshold_is_honoured(pair):
    scores = Detector(*pair)(picture(), threshold=0.05, nms=0).confidence
    assert 0.05 < scores.min() < 0.08


@pytest.fixture
def refuses(dpy, pair, tmp_path):
    """Assert that Python and the command both refuse a pair, with all these words."""
    image = write_picture(tmp_path / "a.png")

    def call(*words, cfg=None, weights=None, names=None):
        files = [tmp_path / "bad.cfg", tmp_path / "bad.weights"]
        for path, data, original in zip(files, (cfg, weights), pair, strict=True):
            data = original.read_bytes() if data is None else data
            path.write_bytes(data.encode() if isinstance(data, str) else data)
        with pytest.raises(DarknetError) as caught:
            Detector(*files, names)
        assert "\n" not in str(caught.value)
        more = ["--names", names] if names else []
        dpy.refuses("detect", image, *flags(*files), *more, says=[str(caught.value), *words])
        assert not (tmp_path / "predictions").exists()

    return call


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (-4, "ends inside layer 4"),
        (-2001, "ends inside layer 2"),
        (4, "after layer 4"),
        (64, "too long"),
    ],
)
def test_weights_of_the_wrong_length(change, words, refuses, pair):
    data = pair[1].read_bytes()
    wrong = (data + bytes(64))[: len(data) + change]
    refuses("bad.weights", words, f"expected {len(data)} bytes, found {len(wrong)}", weights=wrong)


def test_weights_for_another_class_count(refuses, tmp_path):
    other = DETECTOR.replace("classes=2", "classes=7").replace("=21", "=36")
    refuses("classes=7", "filters=36", weights=save_pair(tmp_path, other, "seven")[1].read_bytes())


def test_a_backbone(refuses, pair, tmp_path):
    Darknet.load(*pair).save(tmp_path / "x.conv.3", 3)
    refuses("layers 0 to 2", "training", weights=(tmp_path / "x.conv.3").read_bytes())


def archives():
    plain, checkpoint = io.BytesIO(), io.BytesIO()
    with zipfile.ZipFile(plain, "w") as archive:
        archive.writestr("model.weights", "x")
    torch.save({"a": torch.zeros(1)}, checkpoint)
    return {"zip": plain.getvalue(), "PyTorch .pt checkpoint": checkpoint.getvalue()}


IMPOSTORS = archives() | {
    "HTML": b"\n<!DOCTYPE html><html>Sign in</html>",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n",
    "empty": b"",
    "picture": QR_PICTURE.read_bytes(),
    "UTF-32": DETECTOR.encode("utf-32"),
}


@pytest.mark.parametrize("role", ["cfg", "weights"])
@pytest.mark.parametrize("kind", IMPOSTORS)
def test_files_that_are_something_else(kind, role, refuses):
    refuses(f"bad.{role}", kind, **{role: IMPOSTORS[kind]})


def test_cfg_and_weights_swapped(refuses, pair):
    refuses("is Darknet weights", "cfg first", cfg=pair[1].read_bytes(), weights=DETECTOR)
    refuses("is a Darknet cfg", weights=DETECTOR)


@pytest.mark.parametrize(
    ("at", "value", "words"),
    [(-1, np.nan, "layer 4"), (0, np.inf, "layer 0"), (24, -1, "negative variance")],
)
def test_diverged_weights(at, value, words, refuses, pair):
    data = pair[1].read_bytes()
    values = np.frombuffer(data[20:], np.float32).copy()
    values[at] = value
    refuses(words, "diverged", weights=data[:20] + values.tobytes())


def line_of(text):
    return f"bad.cfg:{DETECTOR.splitlines().index(text) + 1}:"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("filters=21", "filters=255", ["filters=21"]),
        ("from=-2", "from=-9", ["before layer 0", "use -3 to 2"]),
        ("from=-2", "from=3", ["use -3 to 2"]),
        ("[maxpool]", "[channel_shuffle]", ["nearest is ["]),
        ("[shortcut]", "[shortcat]", ["[shortcut]"]),
        ("activation=linear", "activation=h_swish", ["h_swish", "silently uses relu"]),
        ("classes=2", "classes={n}", ["classes", "{n}"]),
        ("width=32", "width=", ["width has no value"]),
        ("filters=21", "filters=2e1", ["whole number"]),
        ("mask=0,1,2", "mask=0,1,3", ["0 to 2"]),
    ],
)
def test_wrong_lines(old, new, words, refuses):
    refuses(line_of(old), *words, cfg=DETECTOR.replace(old, new))


@pytest.mark.parametrize("join", ["route layers=-1,0", "shortcut from=0"])
def test_joining_unequal_sizes(join, refuses):
    down = conv(4, more=f"{BN} stride=4")
    text = cfg_text(conv(4), down, "upsample stride=4", join, net="width=30 height=30 channels=3")
    refuses("layer 3", "30x30x4", "32x32x4", "28x28 or 32x32", cfg=text)


def test_a_names_file_of_the_wrong_length(refuses, tmp_path):
    (tmp_path / "x.txt").write_text("a\nb\nc\n")
    refuses("3 names", "2 classes", names="x.txt")


@pytest.mark.parametrize("role", range(3))
def test_missing_files(role, dpy, pair, tmp_path):
    files = [*pair, write_picture(tmp_path / "a.png")]
    files[role] = "absent.png"
    dpy.refuses("detect", files[2], *flags(*files[:2]), says=["not found", tmp_path / "absent.png"])
    with pytest.raises(DarknetError, match="absent.png: not found"):
        Detector(*files[:2])(files[2])


@pytest.mark.parametrize("data", [b"", b"<html>", b"hello", QR_PICTURE.read_bytes()[:100]], ids=len)
def test_unreadable_pictures(data, dpy, tmp_path):
    (tmp_path / "a.jpg").write_bytes(data)
    dpy.refuses("detect", "a.jpg", *QR, says="a.jpg")


def test_each_kind_of_model_points_to_its_command(dpy, tmp_path):
    dpy.refuses("classify", QR_PICTURE, *QR, says="dpy detect")
    dpy.refuses("detect", QR_PICTURE, *flags(*save_pair(tmp_path, CLASSIFIER)), says="dpy classify")
