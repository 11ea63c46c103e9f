"""Sections and activations of the user's own."""

import re
from pathlib import Path

import pytest
import torch
from support import (
    BN,
    ROOT,
    cfg_text,
    conv,
    flags,
    json_lines,
    picture,
    same,
    save_pair,
    write_picture,
)
from torch import nn

import darknet_py
from darknet_py import Darknet, DarknetError, Detector
from darknet_py.network.plugins import load_plugin

(EXAMPLE,) = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/extending.md").read_text())
HEAD = conv(6, 1, activation="linear"), "yolo anchors=12,12 classes=1"
NET = "width=32 height=32 channels=3 batch=2 learning_rate=.01"
TEXT = cfg_text(conv(8, 3, f"{BN} stride=4", "h_swish"), "se reduction=2", *HEAD, net=NET)


@pytest.fixture
def labelled(tmp_path):
    write_picture(tmp_path / "set/a.png").with_suffix(".txt").write_text("0 .5 .5 .4 .4")


def test_the_documented_layer_loads_runs_trains_and_exports(labelled, tmp_path, home, dpy):
    Path("mine.py").write_text(EXAMPLE)
    load_plugin("mine.py")
    files = save_pair(tmp_path, TEXT)
    assert files[1].stat().st_size == 20 + 4 * (8 * 31 + (4 * 9 + 8 * 5) + 6 * 9)
    before = Detector(*files, engine="openvino")(picture(), 0.05)
    same(before, Detector(*files, engine="torch")(picture(), 0.05))
    trained = darknet_py.train("set", *files, iterations=2).final
    old, new = (Darknet.load(files[0], weights).layers[1] for weights in (files[1], trained))
    assert not torch.equal(old.excite.weight, new.excite.weight)
    assert darknet_py.export(files[0], "m.onnx", weights=trained).error < 1e-4

    seen = [before.to_dict()["detections"]]
    for edit in (("sigmoid", "tanh"), ("F.hardswish", "F.relu")):
        Path("mine.py").write_text(EXAMPLE.replace(*edit))
        done = dpy(
            "detect", "set", *flags(*files), "--plugin", "mine.py", "--threshold", 0.05, "--json"
        )
        found = json_lines(done.out)[0]["detections"]
        assert found not in seen
        seen.append(found)


def test_a_parameter_outside_the_file_keeps_its_value(labelled, tmp_path):
    @darknet_py.layer("seven")
    class Seven(darknet_py.Layer):
        def __init__(self, site):
            super().__init__(site)
            self.gain = nn.Parameter(torch.tensor(7.0))

        def forward(self, x):
            gains.append(self.gain.item())
            return x * self.gain / 7

    gains = []
    darknet_py.train("set", *save_pair(tmp_path, cfg_text(conv(2), "seven", *HEAD, net=NET)), 3)
    assert set(gains) == {7}


def test_class_attributes_join_the_built_in_behaviour():
    @darknet_py.layer("total")
    class Total(darknet_py.Layer):
        takes_vector = True

    text = cfg_text(conv(2), "maxpool stride=2", "route layers=0,1", "total")
    assert Darknet.load(text.encode(), None).last.shape == (2 * (32 * 32 + 16 * 16), 1, 1)


def test_darknets_own_cannot_be_replaced():
    for kind in ("maxpool", "conv", "NET"):
        with pytest.raises(DarknetError, match="another name"):
            darknet_py.layer(kind)(type("Mine", (darknet_py.Layer,), {}))
    with pytest.raises(DarknetError, match="another name"):
        darknet_py.activation("leaky")


def test_a_broken_plugin_is_one_line(dpy):
    Path("bad.py").write_text("import os\nos.nothing\n")
    assert dpy("info", "qr", "--plugin", "bad.py", status=1).err.startswith("dpy: bad.py:2: Attr")
    assert "not found" in dpy("info", "qr", "--plugin", "absent.py", status=1).err
