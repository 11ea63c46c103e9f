"""`dpy new` and `dpy train`."""

import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    BN,
    CLASSIFIER,
    SHARED,
    cfg_text,
    command,
    conv,
    lively,
    needs_linux,
    needs_shared,
    python,
    save_pair,
    shared_pair,
    write_picture,
)

from darknet_py import Darknet
from darknet_py.evaluation.dataset import DataSet
from darknet_py.summary import summarize
from darknet_py.training import step, trainer
from darknet_py.training.batches import Batches

NET = (
    "width=32 height=32 channels=3 batch=8 subdivisions=2 "
    "learning_rate=.01 burn_in=10 max_batches=20"
)
BODY = (
    conv(8, more=f"{BN} stride=2"),
    conv(16, more=f"{BN} stride=2"),
    conv(16, more=f"{BN} stride=2"),
)
HEAD = conv(6, 1, activation="linear"), "yolo anchors=12,12 classes=1 jitter=.1"
TRAIN = ["train", "set/s.data", "t.cfg"]


@pytest.fixture(autouse=True)
def squares(in_scratch_folder, tmp_path):
    """One bright square on each picture."""
    rng = np.random.default_rng(0)
    for number in range(24):
        image, (x, y) = rng.integers(0, 60, (48, 64, 3), np.uint8), rng.integers(0, 28, 2)
        image[y : y + 20, x : x + 24] = 255
        path = write_picture(tmp_path / f"set/{number}.png", image)
        path.with_suffix(".txt").write_text(
            f"0 {(x + 12) / 64} {(y + 10) / 48} {24 / 64} {20 / 48}\n"
        )
    Path("set/all.list").write_text("".join(f"{number}.png\n" for number in range(24)))
    Path("set/s.data").write_text("classes=1\ntrain=all.list\nvalid=all.list\n")
    Path("t.cfg").write_text(cfg_text(*BODY, *HEAD, net=NET))


def final(folder="backup"):
    return Path(folder, "t_final.weights").read_bytes()


@pytest.mark.parametrize(
    "head",
    [
        HEAD,
        (HEAD[0], f"{HEAD[1]} iou_loss=ciou iou_normalizer=.07"),
        (HEAD[0], "region anchors=1.5,1.5 classes=1 softmax=1 object_scale=5 jitter=.1"),
        ("connected output=24 activation=linear", "detection side=2 coords=4 sqrt=1 jitter=.1"),
    ],
    ids=["mse", "ciou", "region", "detection"],
)
def test_it_learns_from_nothing(head, dpy):
    Path("t.cfg").write_text(cfg_text(*BODY, *head, net=NET.replace(".01", ".004")))
    assert dpy(*TRAIN, "--iterations", 300, "--map-every", 150).status == 0
    names = {path.name for path in Path("backup").glob("t_*")}
    assert names == {"t_last.weights", "t_best.weights", "t_final.weights", "t_chart.png"}
    done = dpy("eval", "set", "--cfg", "t.cfg", "--weights", "backup/t_best.weights", "--json")
    assert json.loads(done.out)["map"] > 0.8
    assert Darknet.load("t.cfg", final()).header.seen == 2400


def test_a_new_run_never_replaces_an_earlier_one(dpy):
    for seed in (0, 0, 1):
        assert dpy(*TRAIN, "--seed", seed).status == 0
    assert final() == final("backup/run2") != final("backup/run3")


def interrupt_at(monkeypatch, number, action):
    call = step.Stepper.__call__

    def stepping(self, images, truths, iteration):
        if iteration == number:
            action(self.net)
        return call(self, images, truths, iteration)

    monkeypatch.setattr(step.Stepper, "__call__", stepping)


@pytest.mark.parametrize("more", [[], ["--resume"], ["backup/t_last.weights", "--resume"]])
def test_an_interrupted_run_resumes_to_the_same_weights(more, dpy, monkeypatch):
    dpy(*TRAIN, "-o", "whole")
    with monkeypatch.context() as patch:
        interrupt_at(patch, 7, lambda net: signal.raise_signal(signal.SIGINT))
        assert dpy(*TRAIN).status == 130
    assert "resuming at iteration 8" in dpy(*TRAIN, *more).err
    assert final() == final("whole")


def test_an_interrupted_run_is_safe_from_other_jobs(dpy, monkeypatch):
    with monkeypatch.context() as patch:
        interrupt_at(patch, 7, lambda net: signal.raise_signal(signal.SIGINT))
        dpy(*TRAIN)
    before = {path: path.read_bytes() for path in Path("backup").glob("t_*")}
    assert dpy(*TRAIN, "backup/t_last.weights", "-o", "other").status == 0 and final("other")
    assert dpy(*TRAIN, "backup/t_last.weights").status == 0 and final("backup/run2")
    dpy(*TRAIN, "--resume", "--iterations", 5).refused("iteration 7")
    assert {path: path.read_bytes() for path in Path("backup").glob("t_*")} == before


def test_a_failed_scoring_loses_no_training(dpy, monkeypatch, tmp_path):
    picture = write_picture(tmp_path / "valid/a.png")
    picture.with_suffix(".txt").write_text("0 .5 .5 .2 .2")
    interrupt_at(monkeypatch, 2, lambda net: picture.unlink())
    dpy(*TRAIN, "--valid", "valid").refused("a.png")
    assert Darknet.load("t.cfg", "backup/t_last.weights").header.seen == 160


def test_a_report_never_replaces_a_list(dpy):
    dpy("anchors", "set/s.data", "--json", "set/all.list").refused("also an input")


@needs_linux
def test_a_killed_run_resumes_from_its_checkpoint(dpy):
    line = [*TRAIN, "--iterations", 200, "--map-every", 20]
    with subprocess.Popen(command(*line), stderr=subprocess.PIPE, text=True) as process:
        next(text for text in process.stderr if "iteration 40" in text)  # just before it saves
        process.kill()
    Darknet.load("t.cfg", "backup/t_last.weights")
    assert "resuming" in dpy(*line).err and final()


def test_nan_stops_it_and_keeps_the_last_good_checkpoint(dpy, monkeypatch):
    monkeypatch.setattr(trainer, "SAVE_EVERY", 5)
    interrupt_at(monkeypatch, 12, lambda net: next(net.parameters()).data.fill_(np.nan))
    dpy(*TRAIN, "--map-every", 0).refused("iteration 12", "t_last.weights")
    assert Darknet.load("t.cfg", "backup/t_last.weights").header.seen == 80


def test_base_weights_keep_all_but_their_heads_and_frozen_layers_stay(dpy, tmp_path):
    _, base = save_pair(tmp_path, cfg_text(*BODY, conv(9, 1), "yolo anchors=12,12 classes=4"))
    Path("t.cfg").write_text(
        cfg_text(BODY[0], f"{BODY[1]} stopbackward=1", BODY[2], *HEAD, net=NET)
    )
    assert "with 1 new layers" in dpy(*TRAIN, base).err
    before, after = Darknet.load("net.cfg", base), Darknet.load("t.cfg", final())
    unchanged = [
        all(
            torch.equal(a.values, b.values)
            for a, b in zip(before.layers[i].arrays(), after.layers[i].arrays(), strict=True)
        )
        for i in range(3)
    ]
    assert unchanged == [True, True, False]


def test_darknets_form_counts_on_from_seen(dpy):
    line = ["detector", *TRAIN]
    assert dpy(*line, "-map", "-dont_show").status == 0
    dpy(*line, "backup/t_final.weights").refused("-clear")
    assert dpy(*line, "backup/t_final.weights", "-clear").status == 0 and final("backup/run2")


def test_every_bad_label_is_named_before_training(dpy):
    Path("set/1.txt").write_text("0 .5 .5 .2 .2\n1 .5 .5 .2 .2\n")
    Path("set/2.txt").write_text("0 12 40 20 20\n\n0,.5,.5,.2,.2\n0 .5 .5 0 .2\n")
    os.remove("set/3.png")
    done = dpy(*TRAIN)
    places = [Path(line.split(": ")[1]).name for line in done.err.splitlines()]
    assert (done.status, places) == (1, ["1.txt:2", "2.txt:1", "2.txt:3", "2.txt:4", "3.png"])
    assert not Path("backup").exists()


def test_a_damaged_picture_is_named_before_training(dpy):
    Path("set/5.png").write_text("hello")
    dpy(*TRAIN).refused("5.png")


@pytest.mark.parametrize(
    ("text", "word"),
    [
        (cfg_text(conv(10, 1), "Gaussian_yolo anchors=9,9 classes=1", net=NET), "[gaussian_yolo]"),
        (CLASSIFIER, "[softmax]"),
        (cfg_text(*BODY, *HEAD, net=f"{NET} adam=1"), "adam"),
        (cfg_text(*BODY, HEAD[0], f"{HEAD[1]} stopbackward=1", net=NET), "stopbackward"),
        (cfg_text("avgpool", *BODY, *HEAD, net=NET.replace("batch=8", "batch=2")), "one value"),
    ],
    ids=["gaussian", "classifier", "adam", "frozen", "lone value"],
)
def test_what_cannot_be_trained_is_refused_by_name(text, word, dpy):
    Path("t.cfg").write_text(text)
    dpy(*TRAIN).refused(word)


@pytest.mark.parametrize(
    ("options", "dialect"),
    [
        ("", "alexeyab"),
        ("", "pjreddie"),
        ("mosaic=1", "alexeyab"),
        ("letter_box=1 blur=1 gaussian_noise=3", "alexeyab"),
    ],
)
def test_labels_follow_the_augmented_picture(options, dialect):
    head = "yolo anchors=12,12 classes=1 jitter=.3 resize=1.5 random=1"
    net = lively(
        cfg_text(HEAD[0], head, net=f"width=128 height=96 channels=3 hue=.1 {options}"), dialect
    )
    batches, sizes = (
        Batches(net, DataSet.read([f"set/{n}.png" for n in range(24)], 1), 0, range(4), 1),
        set(),
    )
    for iteration in range(1, 80, 7):
        images, truths = batches.make(iteration, 1000)
        sizes.add(images.shape)
        for image, rows in zip(images, truths, strict=True):
            bright, labelled = image.min(2) > 150, np.zeros(image.shape[:2], bool)
            for x, y, w, h in rows[:, 1:] * (image.shape[1::-1] * 2):
                labelled[
                    round(y - h / 2) : round(y + h / 2), round(x - w / 2) : round(x + w / 2)
                ] = True
            assert (bright != labelled).mean() < 0.04
    assert len(sizes) > 1


@needs_linux
def test_two_processes_end_with_the_weights_of_one(dpy):
    Path("t.cfg").write_text(cfg_text(*BODY, *HEAD, net=NET.replace("=20", "=12")))
    Path("each.py").write_text(
        "import os; from darknet_py.training.trainer import Options, Plan, train\n"
        "net = train(Plan('set/s.data', 't.cfg', options=Options(device='cpu')))\n"
        "net.save('rank' + os.environ['RANK'])\n"
    )
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    done = python(*launch.split(), "each.py", env={"GLOO_SOCKET_IFNAME": "lo"})
    assert done.returncode == 0, done.stderr
    assert Path("rank0").read_bytes() == Path("rank1").read_bytes() == final()
    dpy(*TRAIN, "-o", "alone", "--device", "cpu")
    together, alone = (Darknet.load("t.cfg", final(folder)) for folder in ("backup", "alone"))
    for a, b in zip(together.parameters(), alone.parameters(), strict=True):
        torch.testing.assert_close(a, b, atol=1e-3, rtol=0)


@needs_shared
def test_fine_tuning_on_white_cells(dpy):
    folder = SHARED / "datasets/wbc"
    dpy("partial", *shared_pair("yolov4-tiny"), "tiny.conv.29", 29)
    assert (
        python(
            *command("train", folder / "wbc.data", folder / "wbc.cfg", "tiny.conv.29", "-o", "out")[
                1:
            ],
            timeout=900,
        ).returncode
        == 0
    )
    done = dpy(
        "eval",
        folder / "wbc.data",
        "--cfg",
        folder / "wbc.cfg",
        "--weights",
        "out/wbc_final.weights",
        "--json",
    )
    assert json.loads(done.out)["map"] >= 0.9


@pytest.mark.parametrize("model", ["yolov4-tiny", "yolov3", "yolov2", "yolov1"])
def test_new_sets_classes_filters_and_schedule(model, dpy):
    Path("my.names").write_text("a\nb\nc\nd\n")
    assert dpy("new", "--model", model, "--names", "my.names").status == 0
    text = Path(f"{model}-my.cfg").read_text()
    assert summarize(text.encode())["classes"] == 4
    assert {"max_batches=8000", "steps=6400,7200"} <= set(text.splitlines())
    dpy("new", "--model", model, "--names", "my.names").refused("already exists")
