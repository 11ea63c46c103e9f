"""Darknet's own command lines."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import (
    CLASSIFIER,
    QR_CFG,
    QR_PICTURE,
    QR_WEIGHTS,
    SHARED,
    needs_shared,
    read_video,
    run,
    save_pair,
    shared_pair,
    write_video,
)

from darknet_py import Classifier, Darknet, Detections
from darknet_py.jobs import darknet_style

QR_FILES = ["qr.data", QR_CFG, QR_WEIGHTS]


@pytest.fixture(autouse=True)
def data(in_scratch_folder):
    shutil.copy(QR_PICTURE, "photo_0042.jpg")
    Path("qr.names").write_text("qr code\n")
    Path("list.txt").write_text("photo_0042.jpg\n")
    Path("qr.data").write_text("classes=1\nnames=qr.names\nvalid=list.txt\ntrain=list.txt\n")


@needs_shared
@pytest.mark.parametrize("more", [[], ["-letter_box"]])
def test_ext_output_is_darknets(more, dpy):
    folder = SHARED / "models/yolov4-tiny"
    recorded = json.loads((folder / "darknet.json").read_text())["runs"][len(more)]
    names, expected = (folder / "coco.names").read_text().splitlines(), []
    for row in sorted(recorded["detections"], key=lambda row: row["xyxy"][0]):
        x1, y1, x2, y2 = row["xyxy"]
        place = (
            f"left_x: {x1:4.0f}   top_y: {y1:4.0f}   width: {x2 - x1:4.0f}   height: {y2 - y1:4.0f}"
        )
        expected.append(f"{names[row['class_id']]}: {100 * row['confidence']:.0f}%\t({place})")
    files = (
        SHARED / "datasets/coco-val128/coco.data",
        *shared_pair("yolov4-tiny"),
        SHARED / recorded["image"],
    )
    assert (
        dpy("detector", "test", *files, "-ext_output", "-dont_show", *more).out.splitlines()[1:]
        == expected
    )


def test_a_box_lists_its_best_class_first():
    xyxy = np.float32([[50, 0, 60, 9], [-0.2, 2.5, 9, 9], [50, 0, 60, 9], [50, 0, 60, 9]])
    found = Detections(
        xyxy, np.float32([0.9, 0.8, 0.7, 0.6]), np.array([1, 0, 2, 0]), 99, 99, "abc"
    )
    assert darknet_style.picture_lines(found, False) == ["a: 80%", "b: 90%", "a: 60%", "c: 70%"]
    assert "left_x:   -0   top_y:    3" in darknet_style.picture_lines(found, True)[0]


def test_test_reads_stdin_and_writes_darknets_files(qr):
    done = run(
        "detector",
        "test",
        *QR_FILES,
        "-out",
        "result.json",
        "-save_labels",
        input="photo_0042.jpg\n" * 2,
    )
    assert done.stdout.count("qr code: ") == 6
    first, second = json.loads(Path("result.json").read_text())
    assert (first["frame_id"], second["frame_id"], first["filename"]) == (1, 2, "photo_0042.jpg")
    box = list(first["objects"][0]["relative_coordinates"].values())
    np.testing.assert_allclose(box, qr(QR_PICTURE).xywhn[0], atol=1e-5)
    assert np.loadtxt("photo_0042.txt").shape == (3, 5) and Path("predictions.jpg").exists()


def test_detect_never_replaces_its_input(dpy):
    shutil.copy(QR_PICTURE, "predictions.jpg")
    assert (
        dpy("detect", QR_CFG, QR_WEIGHTS, "predictions.jpg", "-thresh", 0.3).out.count("qr code")
        == 3
    )
    assert Path("predictions.jpg").read_bytes() == QR_PICTURE.read_bytes()


def test_dont_show_classes_are_hidden(dpy):
    Path("qr.names").write_text("dont_show qr\n")
    assert "%" not in dpy("detector", "test", *QR_FILES, QR_PICTURE).out


def test_demo(dpy, tmp_path):
    done = dpy(
        "detector",
        "demo",
        *QR_FILES,
        write_video(tmp_path / "v.avi", 5),
        "-out_filename",
        "o.avi",
        "-prefix",
        "f",
    )
    assert done.out.count("Objects:") == 5
    assert read_video("o.avi") == (5, 12) and Path("f_00000005.jpg").exists()


def test_map_valid_and_calc_anchors(dpy):
    dpy("detector", "test", *QR_FILES, "photo_0042.jpg", "-save_labels")
    assert (
        "(mAP@0.75) = 1.000000, or 100.00 %"
        in dpy("detector", "map", *QR_FILES, "-iou_thresh", 0.75).out
    )
    dpy("detector", "valid", *QR_FILES)
    assert Path("results/comp4_det_test_qr code.txt").read_text().startswith("photo_0042 ")
    Path("qr.data").write_text(Path("qr.data").read_text() + "eval=coco\n")
    dpy("detector", "valid", *QR_FILES)
    assert json.loads(Path("results/coco_results.json").read_text())[0]["image_id"] == 42
    done = dpy(
        "detector", "calc_anchors", "qr.data", "-num_of_clusters", 2, "-width", 320, "-height", 320
    )
    assert f"anchors = {Path('anchors.txt').read_text()}" in done.out


def test_classifier_predict(dpy, tmp_path):
    files = save_pair(tmp_path, CLASSIFIER)
    Path("c.list").write_text("\n".join("abcdefgh"))
    Path("c.data").write_text("classes=5\nlabels=c.list\ntop=2\n")
    best = Classifier(*files, list("abcde"))(QR_PICTURE, 2)
    expected = [
        f"{name}: {score:f}" for name, score in zip(best.class_name, best.confidence, strict=True)
    ]
    assert dpy("classifier", "predict", "c.data", *files, QR_PICTURE).out.splitlines() == expected


def test_partial(dpy, pair):
    dpy("partial", *pair, "net.conv.3", 3)
    assert pair[1].read_bytes().startswith(Path("net.conv.3").read_bytes())
    assert Darknet.load(pair[0], "net.conv.3", backbone=True).untrained == {3, 4, 5}
    dpy.refuses("partial", pair[0], "net.conv.3", "more", 5, says="layer 4")
    dpy.refuses("partial", *pair, pair[1], 3, says="also an input")


@pytest.mark.parametrize(
    "words", [["train", "-json_port", "8070"], ["train", "-letter_box"], ["test", "-clear"]]
)
def test_an_unsupported_flag_is_refused_by_name(words, dpy):
    dpy.refuses(
        "detector", words[0], *QR_FILES, *words[1:], says=[words[1], "not supported"], status=2
    )


def test_flags_may_come_first_and_swapped_files_are_named(dpy):
    dpy("-nogpu", "detect", "-thresh", 0.4, QR_CFG, QR_WEIGHTS, QR_PICTURE)
    dpy.refuses("detect", QR_WEIGHTS, QR_CFG, QR_PICTURE, says="cfg first")


@pytest.mark.parametrize(
    "line",
    [
        "-dont_show detector -thresh 0.3 test {} photo_0042.jpg",
        "-i 0 detector test {} photo_0042.jpg -show",
        "detector -gpus 0,1 test {} -show_imgs photo_0042.jpg",
    ],
)
def test_flags_stand_anywhere_and_a_gpu_is_not_needed(line, dpy, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = dpy(*(part for word in line.split() for part in (QR_FILES if word == "{}" else [word])))
    assert done.out.count("qr code: ") == 3
    assert ("runs on the CPU" in done.err) == ("0 d" in line or "gpus" in line)


def test_the_prompt_comes_before_each_read():
    done = run(
        "detector",
        "test",
        *QR_FILES,
        input="photo_0042.jpg\nabsent.jpg\nphoto_0042.jpg\n",
        status=1,
    )
    parts = done.stdout.split("Enter Image Path: ")
    assert [part.count("qr code: ") for part in parts] == [0, 3, 0, 3, 0]


def test_pictures_are_read_as_darknet_reads_them(dpy):
    image = cv2.imread(str(QR_PICTURE))
    alpha = np.zeros(image.shape[:2], np.uint8)
    alpha[0] = 255
    cv2.imwrite("mask.png", np.dstack([image, alpha]))
    Path("cut.jpg").write_bytes(QR_PICTURE.read_bytes()[:-300])
    for name in ("mask.png", "cut.jpg"):
        done = dpy("detector", "test", *QR_FILES, name, "-save_labels")
        assert done.out.count("qr code: ") == 3
    Path("list.txt").write_text("mask.png\ncut.jpg\n")
    assert "or 100.00 %" in dpy("detector", "map", *QR_FILES, "-ext_output").out
