"""Training steps against Darknet's, and the rules that only AlexeyAB's fork has."""

import numpy as np
import pytest
import torch
from support import ROOT, cfg_text, conv, lively, needs_darknet, python, save_pair

from darknet_py import Darknet
from darknet_py.formats.cfg import Config
from darknet_py.parity.libdarknet import Library
from darknet_py.training.group import Group
from darknet_py.training.losses import losses_of
from darknet_py.training.schedule import Schedule
from darknet_py.training.step import Stepper

NET = (
    "width=24 height=16 channels=3 batch=4 subdivisions=2 "
    "learning_rate=.002 decay=.01 max_batches=9"
)
TRUNK = conv(6, more="stride=2"), "maxpool size=2 stride=2", conv(5, more="learning_rate=2")
YOLO = "yolo anchors=3,4,8,6,14,11 num=3 classes=3 ignore_thresh=.3"
REGION = "region anchors=1,1,3,2 num=2 classes=3 thresh=.3 object_scale=5 coord_scale=2"
DETECTION = "detection side=2 num=2 classes=3 coords=4 noobject_scale=.5 coord_scale=5"
HEADS = {
    "yolo": [
        conv(16, 3, activation="linear"),  # at size 1, Darknet overwrites the route's gradient
        f"{YOLO} mask=1,2",
        "route layers=2",
        conv(8, 1, activation="linear"),
        f"{YOLO} mask=0",
    ],
    "yolo with truth_thresh": [conv(24, 1, activation="linear"), f"{YOLO} truth_thresh=.4"],
    "region": [conv(16, 1, activation="linear"), f"{REGION} softmax=1 bias_match=1 rescore=1"],
    "region with sigmoids": [conv(16, 1, activation="linear"), REGION],
    "detection": ["connected output=52 activation=linear", f"{DETECTION} sqrt=1 rescore=1"],
    "detection with softmax": ["connected output=52 activation=linear", f"{DETECTION} softmax=1"],
}


def darknet_truths(truths, head):
    if head.kind != "detection":
        rows = np.zeros((len(truths), 90 if head.kind == "yolo" else 30, 5), np.float32)
        rows[:, : truths.shape[1]] = np.roll(truths, -1, 2)
        return rows
    cells = np.zeros((len(truths), 2, 2, 8), np.float32)
    for image, rows in enumerate(truths):
        for class_id, x, y, w, h in rows[rows[:, 3] > 0][::-1]:
            cells[image, int(2 * y), int(2 * x)] = [
                1,
                *np.eye(3)[int(class_id)],
                2 * x % 1,
                2 * y % 1,
                w,
                h,
            ]
    return cells


@needs_darknet
@pytest.mark.parametrize("name", HEADS)
def test_two_steps_move_the_weights_as_darknet_does(name, tmp_path):
    cfg, weights = save_pair(tmp_path, cfg_text(*TRUNK, *HEADS[name], net=NET), dialect="pjreddie")
    net, rng = Darknet.load(cfg, weights), np.random.default_rng(1)
    x = rng.random((8, 3, 16, 24), np.float32)
    truths = np.dstack([rng.integers(3, size=(8, 6)), rng.uniform(0.1, 0.7, (8, 6, 4))]).astype(
        np.float32
    )
    truths[:, 1, 1:] = truths[:, 0, 1:] + 0.002  # two objects in one slot
    truths[2], truths[3, 3:] = 0, 0
    stepper = Stepper(net, Schedule(net.config.net), Group(torch.device("cpu")), losses_of(net))
    for steps in (1, 2):  # the second adds momentum
        np.save("x.npy", x[: 4 * steps].reshape(4 * steps, -1))
        np.save("y.npy", darknet_truths(truths[: 4 * steps], net.heads[-1]).reshape(4 * steps, -1))
        python(
            ROOT / "tests/training/darknet_step.py",
            Library.find().path,
            cfg,
            weights,
            "theirs",
            "x.npy",
            "y.npy",
        )
        stepper(*(torch.from_numpy(part[4 * steps - 4 : 4 * steps]) for part in (x, truths)), steps)
        net.save("ours")
        start, ours, theirs = (
            np.fromfile(path, np.float32, offset=20) for path in (weights, "ours", "theirs")
        )
        assert np.abs(ours - theirs).max() <= 1e-3 * np.abs(theirs - start).max()


def yolo_delta(options, *truths):
    """The delta, as (anchor, entry, row, column), of a 2x2 head whose input is all zeros."""
    head = f"yolo anchors=8,8,10,10 num=2 classes=2 {options}"
    net = lively(cfg_text(head, net="width=2 height=2 channels=14"))
    x, rows = torch.zeros(1, 14, 2, 2), torch.tensor([truths])
    return losses_of(net)[0](x, rows, (32, 32), 0).reshape(2, 7, 2, 2).numpy()


TRUTH = [1, 0.3, 0.2, 0.22, 0.22]


def test_alexeyab_scales_and_accumulates_box_errors():
    once = yolo_delta("iou_normalizer=.5", TRUTH)[0, :4, 0, 0]
    errors = np.array([0.1, -0.1, np.log(0.22 * 4), np.log(0.22 * 4)])
    np.testing.assert_allclose(once, 0.5 * (2 - 0.22**2) * errors, 1e-5)
    np.testing.assert_allclose(
        yolo_delta("iou_normalizer=.5", TRUTH, TRUTH)[0, :4, 0, 0], 2 * once, 1e-5
    )


def test_iou_thresh_adds_near_anchors():
    assert yolo_delta("ignore_thresh=1", TRUTH)[:, 4, 0, 0].tolist() == [0.5, -0.5]
    assert yolo_delta("ignore_thresh=1 iou_thresh=.3", TRUTH)[:, 4, 0, 0].tolist() == [0.5, 0.5]


def test_class_weights_and_smoothing():
    np.testing.assert_allclose(
        yolo_delta("label_smooth_eps=.2", TRUTH)[0, 5:, 0, 0], [-0.4, 0.4], 1e-6
    )
    assert yolo_delta("counters_per_class=30,10 cls_normalizer=2", TRUTH)[0, 4:, 0, 0].tolist() == [
        1.5,
        -0.5,
        3,
    ]


@pytest.mark.parametrize("kind", ["iou", "giou", "diou", "ciou"])
def test_iou_losses_push_toward_the_truth(kind):
    truth = [1, 0.33, 0.17, 0.22, 0.22]
    assert np.sign(yolo_delta(f"iou_loss={kind}", truth)[0, :2, 0, 0]).tolist() == [1, -1]
    assert np.abs(
        yolo_delta(f"iou_loss={kind} max_delta=.01", truth)[0, :4]
    ).max() == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("options", "n", "factor"),
    [
        ("burn_in=10", 5, 0.5**4),
        ("", 50, 1),
        ("policy=steps steps=10,50,60 scales=.5,.1,.1", 50, 0.05),
        ("policy=step step=20 scale=.5", 50, 0.25),
        ("policy=exp gamma=.9", 2, 0.81),
        ("policy=poly power=2", 50, 0.25),
        ("policy=sigmoid gamma=1 step=50", 50, 0.5),
        ("policy=sgdr sgdr_cycle=20 learning_rate_min=0", 40, 0.5),
    ],
)
def test_rate_policies(options, n, factor):
    net = Config.read(
        cfg_text("empty", net=f"learning_rate=2 max_batches=100 {options}").encode()
    ).net
    assert Schedule(net).rate(n) == pytest.approx(2 * factor)


def test_another_length_of_run_moves_the_schedule():
    options = "learning_rate=1 burn_in=1000 max_batches=6000 policy=steps steps=4800 scales=.1"
    schedule = Schedule(Config.read(cfg_text("empty", net=options).encode()).net, 60)
    assert [schedule.rate(n) for n in (5, 10, 47, 48)] == pytest.approx([0.5**4, 1, 1, 0.1])
