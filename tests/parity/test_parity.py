"""`dpy info`, `dpy compare` and `dpy dump`."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import (
    CASES,
    DETECTOR,
    QR,
    QR_PICTURE,
    ROOT,
    cfg_text,
    conv,
    flags,
    lively,
    needs_darknet,
)

from darknet_py.parity import defects


def test_info(dpy, pair):
    facts = json.loads(dpy("info", pair[0], "--json").out)
    assert facts["expected_bytes"] == pair[1].stat().st_size
    assert facts["layers"][0]["output"] == {"width": 16, "height": 16, "channels": 8}
    assert "alexeyab: the weights have a 0.2.5 header" in dpy("info", *pair).out
    pair[1].write_bytes(pair[1].read_bytes()[:-8])
    done = dpy.refuses("info", *pair, says="ends inside layer 4")
    assert "shortcut" in done.out


@needs_darknet
def test_yolov3_matches_debians_darknet(dpy):
    model = "--cfg", ROOT / "cfgs/yolov3.cfg", "--size", "160x128"
    done = dpy("compare", *model, QR_PICTURE, "--layers", "82,94,106", "--json")
    rows = json.loads(done.out)["layers"]
    assert [(r["index"], r["head"], r["match"]) for r in rows] == [
        (i, True, True) for i in (82, 94, 106)
    ]


@needs_darknet
def test_yolov2_matches_debians_darknet(dpy):
    done = dpy("compare", "--cfg", ROOT / "cfgs/yolov2.cfg", "--size", "160x128", "--plot", "e.png")
    assert "32 layers agree" in done.out
    assert Path("e.png").read_bytes().startswith(b"\x89PNG")


@needs_darknet
def test_darknets_dump_equals_ours(dpy, pair):
    pair[0].write_bytes(DETECTOR.replace("leaky", "leaky # x").replace("\n", "\r\n").encode())
    dpy("dump", *flags(*pair), QR_PICTURE, "--darknet", "-o", "theirs.npz")
    dpy("dump", *flags(*pair), QR_PICTURE, "--dialect", "pjreddie-cpu", "-o", "ours.npz")
    assert "6 layers agree" in dpy("compare", "ours.npz", "theirs.npz").out


@needs_darknet
def test_known_defects_and_crashes_are_named(dpy):
    Path("a.cfg").write_text(cfg_text(conv(4), conv(4, 1, "stride=2")))
    done = dpy("compare", "--cfg", "a.cfg", status=1)
    assert "layer 1 " in done.out and "ignores its stride" in done.out
    Path("a.cfg").write_text(cfg_text(conv(4), "batchnorm"))
    dpy.refuses("compare", "--cfg", "a.cfg", says=["Darknet stopped", "[batchnorm]"])
    dpy.refuses("compare", *QR, says="is for alexeyab")


def test_alexeyabs_defects_are_told_from_other_differences():
    net = lively(cfg_text(conv(2, activation="relu6"), "maxpool size=5 stride=1"))
    ours = np.ones((2, 32, 32))
    left, right = ours.copy(), ours.copy()
    left[:, :, 1:8] = right[:, :, 20] = 0
    assert "relu6" in defects.divergence(net.layers[0], "alexeyab", ours, 0 * ours)
    assert "AVX" in defects.divergence(net.layers[1], "alexeyab", ours, left)
    assert not any(defects.divergence(layer, "alexeyab", ours, right) for layer in net.layers)


def test_one_altered_weight_is_traced_to_its_layer(dpy, pair):
    dpy("dump", *flags(*pair), "-o", "good.npz")
    data = bytearray(pair[1].read_bytes())
    data[2000:2004] = np.float32(0.5).tobytes()
    Path("altered").write_bytes(data)
    dpy("dump", *flags(pair[0], "altered"), "-o", "bad.npz")
    dpy("compare", *flags(*pair), "good.npz")
    for good in (["good.npz"], flags(*pair)):
        done = dpy("compare", *good, "bad.npz", status=1)
        assert "layer 2 [convolutional] is the first" in done.out


def test_a_port_needs_only_the_layers_it_has(dpy):
    dpy("dump", "--cfg", CASES / "alexeyab-yolo.cfg", "-o", "ours.npz")
    with np.load("ours.npz") as ours:
        np.savez("port.npz", layer_2=ours["layer_002"].ravel())
        np.savez("nan.npz", layer_2=ours["layer_002"] * np.nan)
        np.savez("other.npz", layer_2=ours["layer_002"], input=ours["input"] / 2)
    np.savez("unrelated.npz", layer_99=np.zeros(3))
    assert "1 layers agree" in dpy("compare", "ours.npz", "port.npz").out
    assert (
        json.loads(dpy("compare", "nan.npz", "ours.npz", "--json", status=1).out)[
            "first_divergence"
        ]
        == 2
    )
    dpy.refuses("compare", "ours.npz", "port.npz", "--layers", "2,5", says="layer 5")
    dpy.refuses("compare", "ours.npz", "other.npz", says="different inputs")
    dpy.refuses("compare", "ours.npz", "unrelated.npz", says="nothing is proved")


@pytest.mark.parametrize("words", [["x.npz", "x.npz"], [*QR, "--darknet", "x.npz"]])
def test_a_wrong_dump_or_library_is_refused(words, dpy):
    Path("x.npz").write_text("hello")
    dpy.refuses("compare", *words, says="x.npz")
