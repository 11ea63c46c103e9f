"""The stand-in for darknet.py."""

import ast
import json
from ctypes import byref, c_int
from pathlib import Path

import numpy as np
import pytest
from support import (
    CLASSIFIER,
    SHARED,
    needs_darknet,
    needs_shared,
    picture,
    python,
    save_pair,
    shared_pair,
    write_picture,
)

from darknet_py import Classifier, DarknetError, Detector, darknet
from darknet_py.common.boxes import centres

# A script with a binding of its own, which runs on Debian's library as it does under the runner.
BOUND = """
import sys
from ctypes import *
F = POINTER(c_float)
class BOX(Structure):
    _fields_ = [(name, c_float) for name in "xywh"]
class DETECTION(Structure):
    _fields_ = [("bbox", BOX), ("classes", c_int), ("prob", F), ("rest", c_char * 16)]
class IMAGE(Structure):
    _fields_ = [("w", c_int), ("h", c_int), ("c", c_int), ("data", F)]
lib = CDLL("/usr/lib/darknet/libdarknet.so")
load_net = lib.load_network
load_net.restype = POINTER(c_char)
load_image = lib.load_image_color
load_image.restype = IMAGE
predict_image = lib.network_predict_image
lib.get_network_boxes.restype = POINTER(DETECTION)
lib.get_network_boxes.argtypes = [c_void_p, c_int, c_int, c_float, c_float, F, c_int, c_void_p]
lib.do_nms_obj.argtypes = lib.do_nms_sort.argtypes = [c_void_p, c_int, c_int, c_float]

net, image, count = load_net(b"net.cfg", b"net.weights", 0), load_image(b"in.png", 0, 0), c_int()
predict_image(net, image)
for nms in (lib.do_nms_obj, lib.do_nms_sort):
    dets = lib.get_network_boxes(net, image.w, image.h, 0.3, 0.5, None, 0, byref(count))
    nms(dets, count.value, 2, 0.45)
    rows = [(i, dets[j].prob[i], dets[j].bbox) for j in range(count.value) for i in (0, 1)]
    print([(i, score, (b.x, b.y, b.w, b.h)) for i, score, b in rows if score])
"""
# As the newer darknet.py files bind it: the path in a variable, pointer types, and the C names.
COPY = """
import ctypes as ct
class DETNUMPAIR(ct.Structure):
    _fields_ = [("num", ct.c_int), ("dets", ct.c_void_p)]
PAIRS = ct.POINTER(DETNUMPAIR)
libpath = "libdarknet.so"
lib = ct.CDLL(libpath, ct.RTLD_GLOBAL)
lib.network_predict_batch.restype = PAIRS
opened, unused = lib.load_network, lib.no_such_call
from_array = lib.ndarray_to_image
net, sides = opened(b"net.cfg", b"net.weights", 0), (ct.c_int(), ct.c_int(), ct.c_int())
lib.darknet_network_dimensions(net, *sides)
lib.network_predict_image(net, lib.load_image_color(b"in.png", 0, 0))
lib.free_network(net)
print(*(side.value for side in sides), lib.get_metadata(b"net.data").classes)
from_array(None)
"""
NAMES = ["0", "1"]


@pytest.fixture(autouse=True)
def files(pair):
    """A picture, and a detector on the engine that needs no compiling."""
    write_picture(Path("in.png"), picture(80, 50))
    Path("net.names").write_text("0\n1\n")
    Path("net.data").write_text("classes=2\nnames=net.names\n")
    darknet.configure(engine="torch")
    yield
    darknet.configure()


def filled(bgr):
    image = darknet.make_image(bgr.shape[1], bgr.shape[0], 3)
    darknet.copy_image_from_bytes(image, bgr[:, :, ::-1].tobytes())
    return image


def agree(found, expected, score=1e-4):
    assert expected and [int(row[0]) for row in found] == [int(row[0]) for row in expected]
    for (_, a, box), (_, b, other) in zip(found, expected, strict=True):
        assert float(a) == pytest.approx(float(b), abs=score)
        assert box == pytest.approx(tuple(other), abs=0.02, rel=1e-4)


@needs_darknet
def test_it_matches_pjreddies_library(pair):
    Path("bound.py").write_text(BOUND)
    real = list(map(ast.literal_eval, python("bound.py").stdout.splitlines()))
    ours = python("-m", "darknet_py.darknet", "bound.py").stdout.splitlines()
    for line, expected in zip(ours, real, strict=True):
        agree(ast.literal_eval(line), expected)
    found = darknet.detect(darknet.load_net(*pair), darknet.load_meta(b"net.data"), b"in.png", 0.3)
    agree(found, sorted(real[0], key=lambda row: -row[1]))
    assert tuple(map(type, found[0])) == (bytes, float, tuple)


@needs_shared
def test_it_matches_alexeyabs_recording():
    run = json.loads((SHARED / "models/dronet-car/darknet.json").read_text())["runs"][0]
    assert run["resize"] == "stretch"
    net = darknet.load_net_custom(*shared_pair("dronet-car"))
    image = darknet.load_image(SHARED / run["image"], 0, 0)
    found = darknet.detect_image(net, ["0"], image, run["threshold"], nms=run["nms"])
    rows = reversed(run["detections"])
    agree(
        found, [(0, 100 * row["confidence"], centres(np.array(row["xyxy"]))) for row in rows], 0.011
    )


def test_detect_image_gives_the_detectors_boxes_in_order_of_their_text(pair):
    net, names, colours = darknet.load_network(pair[0], "net.data", pair[1])
    found = darknet.detect_image(net, names, filled(picture(80, 50)), 0.05)
    wanted = Detector(*pair, engine="torch")("in.png", 0.05)
    expected = list(
        zip(wanted.class_id, wanted.confidence * 100, centres(wanted.xyxy), strict=True)
    )

    def by_place(row):
        return float(row[2][0] + 100 * row[2][1]), int(row[0])

    agree(sorted(found, key=by_place), sorted(expected, key=by_place), 0.011)
    texts = [text for _, text, _ in found]
    assert texts == sorted(texts) != sorted(texts, key=float)
    assert names == list(colours) == NAMES


def test_the_steps_and_a_batch_give_what_detect_image_does(pair):
    """load_net is taken for pjreddie's until a ninth argument shows that it is not."""
    net, count, images = darknet.load_net(*pair), c_int(), [picture(32, 32, i) for i in (0, 1)]

    def finished(dets, num):
        darknet.do_nms_sort(dets, num, 2, 0.45)
        found = darknet.decode_detection(darknet.remove_negatives(dets, NAMES, num))
        return sorted(found, key=lambda row: row[1])

    wide = filled(picture(80, 50))
    expected = darknet.detect_image(net, NAMES, wide, 0.3)
    darknet.predict_image(net, wide)
    dets = darknet.get_network_boxes(net, 80, 50, 0.3, 0.5, None, 0, byref(count), 0)
    agree(finished(dets, count.value), expected)

    planes = np.stack(images)[..., ::-1].transpose(0, 3, 1, 2).astype("f4", "C") / 255
    batch = darknet.IMAGE(640, 480, 3, planes.ctypes.data_as(darknet.POINTER(darknet.c_float)))
    pairs = darknet.network_predict_batch(net, batch, 2, 32, 32, 0.3, 0.5, None, 0, 0)
    for result, image in zip(pairs, images, strict=True):
        expected = darknet.detect_image(net, NAMES, filled(image), 0.3)
        agree(finished(result.dets, result.num), expected)


def test_classify_letterboxes_and_ranks_every_class(tmp_path):
    pair = save_pair(tmp_path, CLASSIFIER, "kinds")
    Path("kinds.list").write_text("0\n1\n2\n3\n4\n")
    Path("kinds.data").write_text("classes=5\nlabels=kinds.list\n")
    net, image = darknet.load_net(*pair), darknet.load_image(b"in.png", 0, 0)
    names, scores = zip(*darknet.classify(net, darknet.load_meta("kinds.data"), image), strict=True)
    wanted = Classifier(*pair, dialect="pjreddie-cpu", engine="torch")("in.png")
    assert list(map(int, names)) == wanted.class_id.tolist()
    np.testing.assert_allclose(scores, wanted.confidence, atol=1e-5)
    np.testing.assert_allclose(darknet.predict_image(net, image)[:5], wanted.output, atol=1e-5)


def test_printing_and_drawing(capsys):
    found, canvas = [("cat", "97.5", (20.4, 30.0, 10.0, 8.0))], np.zeros((60, 60, 3), np.uint8)
    darknet.print_detections(found, True)
    assert capsys.readouterr().out == (
        "\nObjects:\ncat: 97.5%    (left_x: 20   top_y:  30   width:   10   height:  8)\n"
    )
    assert darknet.draw_boxes(found, canvas, {"cat": (1, 2, 3)}) is canvas
    assert canvas[34, 15].tolist() == [1, 2, 3] and not canvas[30, 20].any()


def test_the_runner_comes_before_a_darknet_py_beside_the_script():
    Path("darknet.py").write_text("raise OSError('no libdarknet.so')")
    Path("old.py").write_text(
        "import sys\nfrom darknet import *\n"
        "net = load_net(b'net.cfg', sys.argv[2].encode(), 0)\n"
        "print(len(detect(net, load_meta(b'net.data'), b'in.png', 0.3)) > 0, c_int(1).value)\n"
        "print('torch' in sys.modules)\n"
    )
    command = "-m", "darknet_py.darknet", "old.py", "--dialect"  # the script's own flag
    assert python(*command, "net.weights").stdout.startswith("True 1\n")
    (line,) = python(*command, "absent.weights", status=1).stderr.splitlines()
    assert "absent.weights" in line
    pytest.importorskip("openvino", reason="only OpenVINO's models are cached")
    assert python(*command, "net.weights").stdout == "True 1\nFalse\n"


def test_the_runner_stands_in_for_a_clone_named_darknet():
    Path("above.py").write_text(
        "from darknet import darknet\nfrom darknet.darknet import load_net\n"
        "print(load_net is darknet.load_net)\n"
    )
    assert python("-m", "darknet_py.darknet", "above.py").stdout == "True\n"


def test_the_runner_takes_a_copy_of_the_newer_bindings():
    Path("copied.py").write_text(COPY)
    done = python("-m", "darknet_py.darknet", "copied.py", status=1)
    assert done.stdout == "32 32 3 2\n"
    (line,) = done.stderr.splitlines()
    assert "ndarray_to_image" in line


def test_alexeyabs_older_calls_take_metadata(pair):
    net, meta = darknet.load_net_custom(*pair), darknet.load_meta(b"net.data")
    image = darknet.load_image(b"in.png", 0, 0)
    wanted = Detector(*pair, engine="torch")("in.png", 0.3)
    expected = list(zip(wanted.class_id, wanted.confidence, centres(wanted.xyxy), strict=True))
    agree(darknet.detect(net, meta, b"in.png", 0.3), expected)
    found = darknet.detect_image(net, meta, image, thresh=0.3, debug=False)
    agree(found, expected)
    assert tuple(map(type, found[0])) == (bytes, float, tuple)
    assert darknet.lib.network_width(net) == 32


def test_bad_input_is_refused(pair):
    net, image = darknet.load_net_custom(*pair), darknet.make_image(8, 8, 3)
    request = 8, 8, 0.5, 0.5, None, 0
    Path("many.data").write_text("classes=3\nnames=net.names\n")
    for says, call, *args in [
        ("before get_network_boxes", darknet.get_network_boxes, net, *request, None),
        ("takes 192 bytes", darknet.copy_image_from_bytes, image, b"short"),
        ("whole numbers", darknet.make_image, 0, 8, 3),
        ("not an IMAGE", darknet.detect_image, net, NAMES, picture()),
        ("no C floats", darknet.detect_image, net, NAMES, darknet.IMAGE(8, 8, 3)),
        ("takes 3 channels", darknet.detect_image, net, NAMES, darknet.make_image(8, 8, 1)),
        ("there are 3 names", darknet.detect_image, net, [*NAMES, "2"], image),
        ("from 0 to 1", darknet.detect_image, net, NAMES, image, 25),
        ("not a network", darknet.network_width, None),
        ("6144 are needed", darknet.network_predict_batch, net, image, 2, *request, 0),
        ("has 2 names", darknet.load_meta, "many.data"),
        ("path of the weights", darknet.load_net, pair[0], None),
        ("is a detector", darknet.classify, net, darknet.load_meta("net.data"), image),
    ]:
        with pytest.raises(DarknetError, match=says):
            call(*args)
