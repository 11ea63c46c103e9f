"""`dpy eval` and `dpy anchors`."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import QR, QR_PICTURE, SHARED, needs_shared, shared_pair, write_picture

from darknet_py import Detections, Detector, evaluate
from darknet_py.common.files import bundled
from darknet_py.engines.runtime import core
from darknet_py.evaluation.coco import Numbering
from darknet_py.evaluation.dataset import DataSet
from darknet_py.evaluation.report import Definition
from darknet_py.evaluation.scoring import match, summarize
from darknet_py.media.sources import image_files
from tools.make_qr_scenes import write_scenes

COCO = SHARED / "datasets/coco-val128"


@needs_shared
@pytest.mark.parametrize("name", ["yolov4-tiny", "yolo-fastest-1.1"])
def test_scores_are_darknets(name, dpy):
    def numbers(text):
        lines = "\n".join(re.findall(r"(?:class_id =|for conf_thresh|mean average).*", text))
        return np.array(re.findall(r"= (\d+(?:\.\d+)?)", lines), float)

    ours = numbers(dpy("detector", "map", COCO / "coco.data", *shared_pair(name)).out)
    theirs = numbers((SHARED / "models" / name / "darknet-map.txt").read_text())
    assert len(ours) == len(theirs) > 320
    assert abs(ours[-1] - theirs[-1]) <= 0.0005
    assert np.abs(ours - theirs).max() <= 2


@needs_shared
@pytest.mark.parametrize(("precision", "loss"), [("bf16", 0.4), ("int8", 1.0)])
def test_what_a_lower_precision_costs(precision, loss):
    if precision.upper() not in core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        pytest.skip(f"needs a CPU with {precision}")
    images, calibrate = image_files(COCO / "images"), None
    if precision == "int8":
        pytest.importorskip("nncf", reason="needs the int8 extra")
        (calibrate := Path("32.txt")).write_text("\n".join(images[:32]))
    detector = Detector(
        *shared_pair("yolov4-tiny"), precision=precision, calibrate=calibrate, device="cpu"
    )
    assert 100 * evaluate(SHARED / "datasets/coco-val128/coco.data", detector).map >= 44.24 - loss


@needs_shared
def test_qr_finds_codes_in_photographs(dpy, tmp_path):
    write_scenes(tmp_path, 0, 1, COCO / "images")
    assert json.loads(dpy("eval", "qr.data", *QR, "--json").out)["map"] >= 0.9


@pytest.mark.parametrize(
    ("points", "hard", "expected"),
    [(0, False, 1 / 3 + 0.5 / 3), (11, False, (4 + 3 * 0.5) / 11), (0, True, 1 / 3 + 2 / 9)],
)
def test_average_precision_by_hand(points, hard, expected):
    """A hit, a second claim on that truth, a miss and a hit; the third truth is never found."""
    truths = np.float32([[0, 0.1, 0.1, 0.2, 0.2], [0, 0.5, 0.5, 0.2, 0.2], [0, 0.9, 0.9, 0.2, 0.2]])
    xyxy = np.float32([[0, 0, 20, 20], [1, 0, 21, 20], [70, 0, 90, 20], [40, 40, 60, 60]])
    found = Detections(
        xyxy, np.float32([0.9, 0.8, 0.7, 0.2]), np.zeros(4, int), 100, 100, ["a", "b"]
    )
    rules, difficult = Definition(points=points, nms=0), np.float32([[0, 0.8, 0.1, 0.2, 0.2]])
    matches = match(found, truths, difficult if hard else None, rules, None)
    facts = summarize([matches], DataSet(["x"], [truths]), ["a", "b"], rules).to_dict()
    assert facts["classes"][0]["ap"] == pytest.approx(expected)
    assert facts["map"] == pytest.approx(expected / 2)
    assert (facts["tp"], facts["fp"], facts["fn"]) == (1, 2, 2)


def test_labels_in_a_sibling_folder(dpy):
    Path("set/images/val").mkdir(parents=True)
    shutil.copy(QR_PICTURE, "set/images/val/a.jpg")
    dpy.refuses("eval", "set", *QR, says="has a label")
    dpy("detect", "set/images", *QR, "--labels", "set/labels")
    done = dpy("eval", "set", *QR, "--plot", "pr.svg")
    assert "mAP@0.50 = 100.00%" in done.out and "Darknet's mAP" in done.out
    assert Path("pr.svg").stat().st_size > 1000


def test_coco_metrics_and_results(dpy, qr):
    pytest.importorskip("faster_coco_eval", reason="needs the coco extra")
    shutil.copy(QR_PICTURE, "a.jpg")
    boxes = [[x1, y1, x2 - x1, y2 - y1] for x1, y1, x2, y2 in qr("a.jpg").xyxy.clip(0).tolist()]
    truth = {
        "images": [{"id": 9, "file_name": "a.jpg", "width": 768, "height": 576}],
        "categories": [{"id": 2, "name": "other"}, {"id": 5, "name": "qr code"}],
        "annotations": [
            {"id": i, "image_id": 9, "category_id": 5, "bbox": b} for i, b in enumerate(boxes, 1)
        ],
    }
    Path("truth.json").write_text(json.dumps(truth))
    done = dpy("eval", ".", *QR, "--coco", "truth.json", "--coco-results", "found.json", "--json")
    assert json.loads(done.out)["AP"] == pytest.approx(1)
    first = json.loads(Path("found.json").read_text())[0]
    assert (first["image_id"], first["category_id"]) == (9, 5)
    Path("truth.json").write_text("[]")
    dpy.refuses("eval", ".", *QR, "--coco", "truth.json", says="not a COCO")


def coco_job(pair, names, categories):
    """A command that scores set/a.png against these categories."""
    pytest.importorskip("faster_coco_eval", reason="needs the coco extra")
    write_picture(Path("set/a.png"))
    truth = {
        "images": [{"id": 1, "file_name": "a.png", "width": 64, "height": 48}],
        "categories": [{"id": i, "name": name} for i, name in enumerate(categories, 1)],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9]}],
    }
    Path("truth.json").write_text(json.dumps(truth))
    if names:
        Path("net.names").write_text("\n".join(names))
    model = "--cfg", pair[0], "--weights", pair[1], "--engine", "torch"
    return "eval", "set", *model, "--coco", "truth.json", "--coco-results", "found.json"


@pytest.mark.parametrize(
    ("names", "categories"),
    [
        (["tvmonitor", "sofa"], ["couch", "TV"]),
        (["pottedplant", "Aeroplane"], ["airplane", "potted plant"]),
        (["dining_table", "motorcycle"], ["motorbike", "diningtable"]),
        (["Sofa", "couch"], ["couch", "sofa"]),
    ],
)
def test_coco_categories_match_by_name(names, categories, dpy, pair):
    dpy(*coco_job(pair, names, categories))
    found = Detector(*pair, engine="torch")("set/a.png", threshold=0.001)
    given = [row["category_id"] for row in json.loads(Path("found.json").read_text())]
    assert dict(zip(found.class_id.tolist(), given, strict=True)) == {0: 2, 1: 1}


@pytest.mark.parametrize(
    ("names", "categories", "words"),
    [
        (["cat", "dog"], ["puppy", "cat"], ["model's 'dog',", "its 'puppy';"]),
        (None, ["dog", "cat"], ["'0', '1'", "'dog', 'cat'"]),
        (["cat", "dog"], ["Cat", "CAT", "dog"], ["several categories for 'cat'"]),
    ],
)
def test_coco_categories_are_never_matched_by_order(names, categories, words, dpy, pair):
    dpy.refuses(*coco_job(pair, names, categories), says=["truth.json", *words])


def test_coco_results_follow_the_names_without_annotations():
    names = sorted(bundled("coco.names").read_text().splitlines())
    ids = dict(zip(names, Numbering.for_names(names).categories, strict=True))
    assert (ids["person"], ids["aeroplane"], ids["zebra"]) == (1, 5, 24)
    assert list(Numbering.for_names(["car", "person"]).categories) == [1, 2]


def test_anchors_find_the_clusters(dpy, pair, tmp_path):
    sizes = np.repeat([[0.1, 0.2], [0.4, 0.2], [0.5, 0.8]], 30, 0) * np.random.default_rng(
        0
    ).normal(1, 0.01, (90, 2))
    write_picture(tmp_path / "set/a.png").with_suffix(".txt").write_text(
        "".join(f"0 .5 .5 {w} {h}\n" for w, h in sizes)
    )
    done = dpy("anchors", "set", "--count", 3, "--size", 100)
    assert done.out.splitlines()[:3] == ["anchors = 10,20, 40,20, 50,80", "num = 3", "mask = 0,1,2"]
    assert json.loads(dpy("anchors", "set", "--cfg", pair[0], "--json").out)["anchors"][2] == [
        16,
        26,
    ]
    assert dpy("anchors", "set").out == dpy("anchors", "set").out
    dpy.refuses("anchors", "set", "--count", 91, says="90 different")
