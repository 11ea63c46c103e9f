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


def test_its_arrays_may_be_zeros_or_one_number(tmp_path):
    @darknet_py.layer("gains")
    class Gains(darknet_py.Layer):
        def __init__(self, site):
            super().__init__(site)
            self.gain = nn.Parameter(torch.tensor(self.section.number("start", 0)))

        def arrays(self):
            return [darknet_py.Array("weight", self.gain)]

    cfg = cfg_text(conv(2), "gains start=0", "gains start=7").encode()
    net = Darknet.load(cfg, Darknet.load(cfg, None).to_bytes())
    assert [layer.gain.item() for layer in net.layers[1:]] == [0, 7]


def test_statistics_outside_the_file_keep_their_values(labelled, tmp_path):
    @darknet_py.layer("norms")
    class Norms(darknet_py.Layer):
        def __init__(self, site):
            super().__init__(site)
            self.saved, self.unsaved = nn.BatchNorm2d(2), nn.BatchNorm2d(2)

        def arrays(self):
            names = "running_mean", "running_var"
            return [darknet_py.Array(name, getattr(self.saved, name)) for name in names]

        def forward(self, x):
            seen.append([bool(norm.running_mean.any()) for norm in (self.saved, self.unsaved)])
            return self.saved(x) + self.unsaved(x)

    seen = []
    darknet_py.train("set", *save_pair(tmp_path, cfg_text(conv(2), "norms", *HEAD, net=NET)), 2)
    assert seen[-1] == [True, False]


def test_a_layer_may_view_and_overwrite_its_input(tmp_path):
    @darknet_py.layer("double")
    class Double(darknet_py.Layer):
        def forward(self, x):
            return x.view(x.shape[0], -1).mul_(2).view(x.shape)

    files = save_pair(tmp_path, cfg_text(conv(2), "double", *HEAD, net=NET))
    outputs = darknet_py.dump(files[0], weights=files[1]).outputs
    assert (outputs[1] == 2 * outputs[0]).all()
    same(*(Detector(*files, engine=name)(picture(), 0.05) for name in ("torch", "openvino")))


def test_an_undeclared_shape_is_one_line():
    @darknet_py.layer("half")
    class Half(darknet_py.Layer):
        def forward(self, x):
            return x[:, :, ::2, ::2]

    net = Darknet.load(cfg_text(conv(2), "half", *HEAD, net=NET).encode(), None)
    with pytest.raises(DarknetError, match=r"\[half\].*16x16x2.*32x32x2.*self.shape"):
        net(torch.rand(1, 3, 32, 32))


@pytest.mark.parametrize("decorator", ["layer", "activation"])
def test_a_decorator_needs_its_name(decorator):
    with pytest.raises(DarknetError, match="needs the name"):
        getattr(darknet_py, decorator)(darknet_py.Layer)
