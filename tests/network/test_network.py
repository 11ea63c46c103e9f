"""The module, its dialect, and the shipped architectures."""

import struct
import weakref

import pytest
import torch
from support import BN, DETECTOR, ROOT, cfg_text, conv, lively, save_pair

from darknet_py import Darknet, DarknetError, DarknetWarning, zoo
from darknet_py.network.summary import summarize
from tools import make_cfgs


def test_yolov3_has_darknets_layout():
    facts = summarize(ROOT / "cfgs/yolov3.cfg")
    assert (len(facts["layers"]), facts["heads"], facts["boxes"]) == (107, [82, 94, 106], 10_647)
    assert facts["bflops"] == pytest.approx(65.88, abs=0.01)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("yolov1", 789312988),
        ("yolov2", 203934260),
        ("yolov3", 248007048),
        ("yolov3-spp", 252209544),
        ("yolov3-tiny", 35434956),
        ("yolov4-tiny", 24251276),
    ],
)
def test_shipped_cfgs_fit_the_official_files(name, size):
    assert size - 4 * summarize(zoo.MODELS[name].cfg())["parameters"] in (16, 20)


def test_shipped_cfgs_are_the_generators():
    for name, text in make_cfgs.files().items():
        assert (ROOT / "cfgs" / name).read_text() == text


def test_outputs_are_freed_once_nothing_needs_them():
    net, made, alive = lively(cfg_text(*[conv(2)] * 6, "shortcut from=1")), [], []

    def note(layer, inputs, output):
        made.append(weakref.ref(output))
        alive.append([index for index, reference in enumerate(made) if reference() is not None])

    for layer in net.layers:
        layer.register_forward_hook(note)
    with torch.no_grad():
        net(torch.rand(1, 3, 32, 32))
    assert alive[5] == [1, 4, 5]


def test_it_is_an_ordinary_module(pair):
    net = Darknet.load(pair[0].read_bytes(), pair[1].read_bytes(), size=(48, 16))
    boxes, scores = net(torch.rand(2, 3, 16, 48))
    assert not net.training
    assert (boxes.shape, scores.shape) == ((2, 144, 4), (2, 144, 2))
    (boxes.sum() + scores.sum()).backward()
    assert all(parameter.grad is not None for parameter in net.parameters())
    with pytest.raises(DarknetError, match=r"\(N, 3, 16, 48\)"):
        net(torch.rand(16, 48, 3))


@pytest.mark.parametrize(
    ("sections", "trained_by", "version", "expected"),
    [
        ([conv(2)], "alexeyab", (0, 2, 0), "pjreddie"),
        ([conv(2)], "alexeyab", (0, 2, 5), "alexeyab"),
        ([conv(2, activation="mish")], "alexeyab", (0, 2, 0), "alexeyab"),
        ([conv(2, more="dilation=2")], "alexeyab", (0, 2, 0), "alexeyab"),
        ([conv(2), "l2norm"], "pjreddie", (0, 2, 5), "pjreddie"),
        ([conv(2), conv(2, more="stride=2"), "shortcut from=0"], "pjreddie", (0, 2, 5), "pjreddie"),
        ([conv(2), "batchnorm"], "pjreddie", (0, 2, 5), "pjreddie"),
        ([conv(2), "batchnorm"], "alexeyab", (0, 2, 0), "alexeyab"),
    ],
)
def test_auto_dialect(sections, trained_by, version, expected, tmp_path):
    cfg, weights = save_pair(tmp_path, cfg_text(*sections), dialect=trained_by)
    data = struct.pack("<3i", *version) + weights.read_bytes()[12:]
    assert Darknet.load(cfg, data).dialect.name == expected


def test_a_fork_ignores_the_others_keys_with_a_warning():
    with pytest.warns(DarknetWarning, match="only alexeyab reads scale_x_y"):
        net = lively(DETECTOR + "scale_x_y=2\n", "pjreddie")
    assert net.heads[0].scale_x_y == 1


def test_a_backbone_loads_only_when_asked(pair, tmp_path):
    whole = Darknet.load(*pair)
    whole.save(tmp_path / "backbone", 3)
    net = Darknet.load(pair[0], tmp_path / "backbone", backbone=True)
    assert net.untrained == {3, 4, 5}
    assert torch.equal(net.layers[2].block.filters.weight, whole.layers[2].block.filters.weight)


@pytest.mark.parametrize(
    ("option", "values"), [("dontload=1", 0), ("dontloadscales=1", 112), ("numload=1", 31)]
)
def test_skipped_arrays_take_no_bytes(option, values, tmp_path):
    with pytest.warns(DarknetWarning, match="untrained"):
        cfg, weights = save_pair(
            tmp_path, cfg_text(conv(4, more=f"{BN} {option}")), dialect="pjreddie"
        )
        net = Darknet.load(cfg, weights)
    assert weights.stat().st_size == 20 + 4 * values
    assert net(torch.rand(1, 3, 32, 32)).isfinite().all()
