"""From a data set and a model to a folder that needs nothing else; and classifiers."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import BN, cfg_text, conv, json_lines, lively, needs_darknet, picture, write_picture

import darknet_py
from darknet_py import Darknet, zoo
from darknet_py.formats.cfg import Config
from darknet_py.media import resize
from darknet_py.training import runs, template, trainer
from darknet_py.training.augment import CropAugmenter

BASE = cfg_text(
    conv(8, more=f"{BN} stride=4"),
    conv(20, 1, activation="linear"),
    "yolo mask=1,2 anchors=4,4,12,12,20,20 classes=5 num=3",
    net="width=32 height=32 channels=3 batch=1 max_batches=900000",
)
SHORT = "--iterations", 2, "--batch", 4
ROW = np.array([[0, 0.5, 0.5, 1, 1]], np.float32)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.setattr(runs.RunFiles, "draw", lambda *_: None)
    for number in range(20):
        path = write_picture(tmp_path / f"set/{number}.png", picture(seed=number))
        path.with_suffix(".txt").write_text("0 .5 .5 .4 .4\n" + "1 .2 .2 .05 .1\n" * (number < 15))
    Path("set/classes.txt").write_text("cat\nмышь\n", "utf-8")
    Path("base.cfg").write_text(BASE)
    lively(BASE).save("base.weights")


def test_one_command_fits_the_cfg_and_the_weights_alone_then_run(dpy):
    err = dpy("train", "set", "base.cfg", "base.weights", "--size", "64x32", *SHORT).err
    config = Config.read("backup/base.cfg")
    keys = "width", "height", "batch", "max_batches"
    assert [config.net.integer(key, 0) for key in keys] == [64, 32, 4, 2]
    assert (config.layers[1].text("filters"), config.layers[2].text("mask")) == ("21", "0,1,2")
    assert Path("base.cfg").read_text() == BASE
    assert "seeded one holds out 4 pictures" in err and "no picture is in both splits" in err
    (cats,) = (line.split() for line in err.splitlines() if line.startswith("cat"))
    assert cats == ["cat", "16", "4"]
    (mice,) = (line.split() for line in err.splitlines() if line.startswith("мышь"))
    assert f"{mice[1]} of {16 + int(mice[1])} boxes are too small" in err and "anchor fit" in err
    assert cv2.imread("backup/base_batch.jpg").shape == (2 * 164, 2 * 324, 3)
    weights = "backup/base_final.weights"
    out = dpy("detect", "set/0.png", "--weights", weights, "--threshold", 0, "--json").out
    assert {row["name"] for row in json_lines(out)[0]["detections"]} == {"cat", "мышь"}
    assert (
        json.loads(dpy("eval", "set", weights, "--split", "held-out", "--json").out)["images"] == 4
    )


def test_a_named_model_gets_the_sets_classes_and_a_schedule(dpy, monkeypatch):
    monkeypatch.setattr(template, "LEAST_ITERATIONS", 1)
    monkeypatch.setattr(template, "ITERATIONS_PER_CLASS", 1)
    Path("set/classes.txt").unlink()
    run = darknet_py.train("set", "qr", size=64, batch=2, map_every=0)
    assert (run.iteration, run.best, run.cfg) == (2, None, Path("backup/qr.cfg"))
    assert list(darknet_py.Detector(run.cfg, run.final, engine="torch").names) == ["0", "1"]
    assert zoo.with_cfg(None, run.final) == (run.cfg, run.final)


def test_a_cfg_of_the_sets_classes_keeps_its_schedule_masks_and_order(dpy):
    own = BASE.replace("classes=5", "classes=2").replace("filters=20", "filters=14")
    Path("base.cfg").write_text(own.replace("900000", "3"))
    Path("base.names").write_text("Мышь\ncat\n", "utf-8")
    err = dpy("train", "set", "base.cfg", "--batch", 2, "--map-every", 0).err
    assert ["cat", "20"] in map(str.split, err.splitlines())
    assert Path("backup/base.names").read_text("utf-8") == "Мышь\ncat\n"
    assert "mask=1,2\n" in Path("backup/base.cfg").read_text()
    assert Darknet.load("backup/base.cfg", "backup/base_final.weights").header.seen == 6


def test_a_run_never_replaces_another_cfg(dpy):
    dpy("train", "set", "base.cfg", *SHORT, "-o", ".")
    assert Path("base.cfg").read_text() == BASE and Path("run2/base_final.weights").exists()


def test_a_renamed_copy_in_the_validation_split_is_found(dpy):
    Path("other").mkdir()
    for suffix in ("png", "txt"):
        shutil.copy(f"set/3.{suffix}", f"other/x.{suffix}")
    err = dpy("train", "set", "base.cfg", *SHORT, "--valid", "other").err
    assert "1 of 1 validation pictures are in both splits" in err and "3.png" in err


def test_a_run_that_began_with_all_pictures_goes_on_with_them(dpy, monkeypatch):
    line = "train", "set", "base.cfg", "--iterations", 3, "--batch", 4
    dpy(*line, "--map-every", 0, "-o", "whole")
    with monkeypatch.context() as patch:
        patch.setattr(trainer, "should_stop", lambda: True)
        dpy(*line, "--map-every", 0)
    assert "holds out" not in dpy(*line).err
    assert Path("backup/base_final.weights").read_bytes() == (
        Path("whole/base_final.weights").read_bytes()
    )


def test_a_score_that_was_cut_off_is_made_up(monkeypatch):
    def job():
        return darknet_py.train("set", "base.cfg", iterations=4, batch=4, map_every=2)

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(trainer.Trainer, "_score", lambda self: 1 / 0)
        job()
    assert [iteration for iteration, _ in job().scores] == [2, 4]


def cropper(keys):
    text = cfg_text(conv(2), "avgpool", "softmax", net=f"width=24 height=24 channels=3 {keys}")
    return CropAugmenter(Darknet.load(text.encode(), None))


def test_a_crop_without_chance_is_what_prediction_sees():
    image, wanted = picture(8, 8), np.empty((24, 24, 3), np.float32)
    resize.fit(image, wanted, "crop")
    crop, _ = cropper("flip=0 max_crop=24").sample(
        lambda: (image, ROW), (24, 24), False, np.random.default_rng(0)
    )
    np.testing.assert_allclose(crop[:-1, :, ::-1], 255 * wanted[:-1], atol=4)


@pytest.mark.parametrize(
    ("keys", "changes"),
    [("flip=1", 2), ("max_crop=48", 20), ("angle=20", 20), ("aspect=1.5", 20), ("hue=.2", 15)],
)
def test_each_key_varies_a_crop(keys, changes):
    augmenter, image = (
        cropper(" ".join({k.split("=")[0]: k for k in ("flip=0", "max_crop=24", keys)}.values())),
        picture(24, 24),
    )
    crops = (
        augmenter.sample(lambda: (image, ROW), (24, 24), False, np.random.default_rng(seed))[0]
        for seed in range(30)
    )
    assert len({crop.tobytes() for crop in crops}) >= changes


@pytest.fixture
def letters(tmp_path):
    rng = np.random.default_rng(0)
    for letter in "LOX":
        for number in range(20):
            image = rng.integers(0, 60, (20, 20, 3), np.uint8)
            place = (rng.integers(2, 7, 2) + [0, 11]).tolist()
            cv2.putText(image, letter, place, cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255,) * 3)
            write_picture(tmp_path / f"letters/{letter}/{number}_{letter}.png", image)
    net = "width=20 height=20 channels=3 batch=16 learning_rate=.05 flip=0 max_crop=20"
    layers = conv(8, more=BN), "maxpool size=2 stride=2", conv(16, more=BN), "avgpool"
    text = cfg_text(*layers, "connected output=7 activation=linear", "softmax", "cost", net=net)
    Path("c.cfg").write_text(text)
    lively(text).save("c.weights")


def test_a_classifier_learns_from_folders_and_other_classes_weights(letters, dpy):
    err = dpy("train", "letters", "c.cfg", "c.weights", "--iterations", 150).err
    assert "with 1 new layers" in err and "top-1 100.00%" in err
    found = dpy("classify", "letters/O/0_O.png", "--weights", "backup/c_final.weights", "--json")
    assert json_lines(found.out)[0]["classes"][0]["name"] == "O"


@needs_darknet
def test_darknets_classifier_train_gives_weights_that_darknet_runs_alike(letters, dpy):
    text = Path("c.cfg").read_text().replace("output=7", "output=3")
    Path("c.cfg").write_text(text.replace("batch=16", "batch=16\nmax_batches=150"))
    Path("all.list").write_text("\n".join(map(str, Path("letters").glob("*/*"))))
    Path("labels.list").write_text("L\nO\nX\n")
    Path("c.data").write_text("classes=3\ntrain=all.list\nvalid=all.list\nlabels=labels.list\n")
    err = dpy("classifier", "train", "c.data", "c.cfg", "-topk", "--dialect", "pjreddie").err
    assert "iteration 150: top-1 100.00%" in err
    assert not Path("backup/c.cfg").exists()
    dpy("compare", "--cfg", "c.cfg", "--weights", "backup/c_final.weights")


def test_a_gaussian_head_gets_the_bounds_that_it_lacks(dpy):
    text = BASE.replace("[yolo]", "[Gaussian_yolo]\niou_normalizer=.07")
    Path("base.cfg").write_text(text.replace("filters=20", "filters=28"))
    dpy("train", "set", "base.cfg", *SHORT, "--map-every", 0)
    head = Config.read("backup/base.cfg").layers[2]
    assert (head.text("uc_normalizer"), head.text("max_delta")) == ("0.07", "2")


def test_a_data_files_names_do_not_renumber_a_runs_classes(dpy):
    darknet_py.train("set", "base.cfg", iterations=1, batch=2, map_every=0)
    Path("obj.names").write_text("мышь\ncat\n", "utf-8")
    Path("obj.data").write_text("classes=2\nvalid=set\nnames=obj.names\n")
    report = darknet_py.evaluate("obj.data", "backup/base_final.weights", engine="torch")
    assert [(row.name, row.truths) for row in report.classes] == [("cat", 15), ("мышь", 20)]


def test_a_score_says_when_its_pictures_may_have_been_learned(dpy):
    lively(BASE).save("base_best.weights")
    line = "base_best.weights", "--engine", "torch", "--report", "r.html"
    assert "--split held-out" in dpy("eval", "set", *line).err
    assert "set (all)" in Path("r.html").read_text("utf-8")
    assert "holds none out" not in dpy("eval", "set", *line, "--split", "held-out").err
    Path("my.data").write_text("train=set\nvalid=set\n")
    assert "holds none out" in dpy("eval", "my.data", *line, "--split", "held-out").err
    assert "held-out" not in dpy("eval", Path("set").rename("val"), *line).err


def test_a_batch_that_leaves_one_picture_to_a_pass_is_warned_of(dpy):
    line = "train", "set", "base.cfg", "--iterations", 1, "--map-every", 0, "--batch"
    assert "one picture" in dpy(*line, 5).err
    assert "one picture" not in dpy(*line, 3).err


@pytest.mark.parametrize("name", ["", "names: x", "names=3"])
def test_names_that_would_not_be_read_back_are_refused_before_the_run(dpy, name):
    Path("data.yaml").write_text(f"train: set\nnames: [cat, '{name}']")
    dpy.refuses("train", "data.yaml", "base.cfg", *SHORT, says=f"class named {name!r}")


def test_arguments_that_cannot_be_honoured_are_refused(dpy):
    line = "train", "set", "base.cfg", *SHORT, "--valid", "set", "--map-every", 0
    dpy.refuses(*line, says="leave out", status=2)
    Path("base.weights").rename("moved_best.weights")
    dpy.refuses("eval", "set", "moved_best.weights", says="no moved.cfg beside it", status=2)
