"""What `dpy eval` says besides the mAP: thresholds, sizes, errors, the page, and classifiers."""

import json
import re
import shutil
import subprocess
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from support import (
    CLASSIFIER,
    QR,
    QR_CFG,
    QR_PICTURE,
    QR_WEIGHTS,
    flags,
    needs_darknet,
    picture,
    save_pair,
    write_picture,
)

from darknet_py import Classifier, DarknetError, Detections, Detector, evaluate
from darknet_py.common import boxes
from darknet_py.evaluation import page, piles
from darknet_py.evaluation.classes import score_classes
from darknet_py.evaluation.coco import Annotations, Numbering
from darknet_py.evaluation.dataset import DataSet
from darknet_py.evaluation.report import Definition
from darknet_py.evaluation.scoring import match, score, summarize

NAMES = ["<script>alert(1)</script>", '"a\' onload="x $x$ {{7*7}}', "猫 кот"]
TORCH = ["--engine", "torch"]


def detections(rows, source="a.png", names=NAMES):
    """Rows of class, score and corners, in a picture of 400x200."""
    rows = np.float32(rows).reshape(-1, 6)
    return Detections(rows[:, 2:], rows[:, 1], rows[:, 0].astype(int), 400, 200, names, source)


def scored(pictures, hard=None, **rules):
    """Each picture is its labels, as class and corners, and its detections."""
    rules, rows = Definition(nms=0, **rules), [np.float32(truths) for truths, _ in pictures]
    labels = [
        np.hstack([r[:, :1], boxes.centres(r[:, 1:]) / np.float32([400, 200] * 2)]) for r in rows
    ]
    matches = (match(p[1], t, hard, rules, None) for p, t in zip(pictures, labels, strict=True))
    return summarize(matches, DataSet([p[1].source for p in pictures], labels), NAMES, rules)


def scene(source="a.png"):
    """A large object is found twice, a medium one misnamed, and a small one found too faintly."""
    truths = [[0, 0, 0, 100, 100], [1, 200, 0, 250, 50], [2, 300, 100, 320, 120]]
    found = [
        [0, 0.9, 0, 0, 100, 100],
        [2, 0.8, 200, 0, 250, 50],
        [0, 0.7, 0, 0, 100, 90],
        [0, 0.6, 200, 0, 250, 50],
        [2, 0.1, 300, 100, 320, 120],
    ]
    return truths, detections(found, source)


def crowd(count, each=60):
    """Pictures of four objects, with boxes scattered about them."""
    rng = np.random.default_rng(0)
    for number in range(count):
        low = rng.uniform(0, 90, (4, 2))
        truths = np.hstack([rng.integers(0, 3, (4, 1)), low, low + rng.uniform(10, 110, (4, 2))])
        near = truths[rng.integers(0, 4, each)]
        rows = [
            near[:, :1],
            rng.uniform(0.1, 1, (each, 1)) ** 2,
            near[:, 1:] + rng.uniform(-5, 5, (each, 4)),
        ]
        yield truths, detections(np.hstack(rows), f"{number}.png")


def test_errors_are_told_apart():
    report = scored([([[0, 0, 0, 9, 9]], detections([], "b.png")), scene()])
    facts = report.to_dict()
    errors = facts["pictures"][1]["errors"]
    assert [e["kind"] for e in errors] == ["wrong_class", "false_alarm", "false_alarm", "miss"]
    assert errors[0]["truth"] == {"class_id": 1, "name": NAMES[1], "xyxy": [200, 0, 250, 50]}
    assert (errors[0]["prediction"]["class_id"], errors[0]["prediction"]["confidence"]) == (2, 0.8)
    assert errors[3]["prediction"] is None
    assert re.search(r"\na\.png +1 +2 +1\nb\.png +1 +0 +0\n", str(report))
    sizes = {name: (size["truths"], size["ap"]) for name, size in facts["sizes"].items()}
    assert sizes == {"small": (2, 0.5), "medium": (1, 0), "large": (1, 1)}
    difficult = np.float32([[0, 0.5625, 0.125, 0.125, 0.25]])
    assert scored([scene()], difficult).pictures[0].counts()["false_alarm"] == 1


def test_the_best_threshold_gives_the_stated_f1():
    pictures = list(crowd(5, 6))
    facts = scored(pictures).to_dict()
    others = [scored(pictures, threshold=t).to_dict() for t in np.arange(0.01, 1, 0.07)]
    for pick in [lambda f: f, *(lambda f, i=i: f["classes"][i] for i in range(3))]:
        again = scored(pictures, threshold=float(f"{pick(facts)['best_threshold']:.3f}")).to_dict()
        assert pick(again)["f1"] == pick(facts)["best_f1"] >= max(pick(f)["f1"] for f in others)
    best = [row["best_threshold"] for row in scored([scene()]).to_dict()["classes"]]
    assert best == [0.8, None, 0.052]  # the middle of the gap between right and wrong


def test_results_go_to_disk_and_come_back_the_same(monkeypatch):
    pictures = list(crowd(12))
    expected = scored(pictures).to_dict()
    monkeypatch.setattr(piles, "HELD_BYTES", 1000)
    assert scored(pictures).to_dict() == expected
    tracemalloc.start()
    try:
        with piles.Piles() as held:
            for number in range(500):
                held.add(number % 3, bytes(4000))
        found = (found for _, found in crowd(60, 100))
        for _ in Numbering.standard(3).write(found, [f"{i}.png" for i in range(60)], "out.json"):
            pass
        assert tracemalloc.get_traced_memory()[1] < 500_000
    finally:
        tracemalloc.stop()
    assert len(json.loads(Path("out.json").read_text())) == 6000


def test_coco_metrics_by_category_are_those_of_the_whole():
    library = pytest.importorskip("faster_coco_eval", reason="needs the coco extra")
    pictures = list(crowd(6, 300))
    labels = [(i, row) for i, (truths, _) in enumerate(pictures) for row in truths.tolist()]
    truth = {
        "images": [{"id": i, "file_name": f"{i}.png"} for i in range(6)],
        "categories": [{"id": i, "name": name} for i, name in enumerate([*NAMES, "more", "none"])],
        "annotations": [
            {"id": n, "image_id": i, "category_id": 3 if n == 1 else int(c), "iscrowd": 0}
            | {"bbox": [x, y, x2 - x, y2 - y], "area": (x2 - x) * (y2 - y)}
            for n, (i, (c, x, y, x2, y2)) in enumerate(labels, 1)
        ],
    }
    Path("truth.json").write_text(json.dumps(truth))
    ours, paths = Annotations("truth.json", NAMES), [found.source for _, found in pictures]
    metrics, _ = ours.score(ours.numbering.write((p[1] for p in pictures), paths, "r.json"), paths)
    whole = library.COCO(truth)
    scorer = library.COCOeval_faster(whole, whole.loadRes("r.json"), "bbox")
    scorer.run()
    assert [-1 if v is None else v for v in metrics.values()] == pytest.approx(scorer.stats[:12])


def test_the_page_in_a_browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    source, asked = "<img src=x>\"'$x$ 写真\udcff.png", []
    with open("r.html", "wb") as out:
        page.write(out, scored([scene(source)]), lambda _: picture(400, 200), "<b>", "</title><b>")
    with playwright.sync_playwright() as driver:
        tab = driver.chromium.launch(executable_path=chromium).new_page()
        tab.set_viewport_size({"width": 360, "height": 700})
        tab.on("request", lambda request: asked.append(request.url.split(":")[0]))
        tab.goto(Path("r.html").absolute().as_uri())
        assert set(asked) <= {"file", "data"} and asked.count("file") == 1
        assert not tab.locator("script, img, [onload], h1 b").count()
        assert tab.locator("#classes tbody th").all_text_contents() == [f"{n}" for n in NAMES]
        assert tab.inner_text("figcaption b") == source.replace("\udcff", "\\udcff")
        cells = [cell.strip() or "0" for cell in tab.locator(".matrix td").all_text_contents()]
        assert "".join(cells) == "0200" + "0100" + "0001" + "1000"  # background comes first
        assert tab.evaluate("document.documentElement.scrollWidth") <= 360
        frame, miss = (tab.locator(s).bounding_box() for s in (".truth svg", ".truth .miss rect"))
        centre = miss["x"] + miss["width"] / 2 - frame["x"]
        assert centre / frame["width"] == pytest.approx(310 / 400, abs=0.01)
        assert tab.locator(".prediction .false_alarm rect:visible").count() == 2
        tab.uncheck("#false_alarm")
        assert not tab.locator(".prediction .false_alarm rect:visible").count()


@pytest.fixture
def labelled():
    Path("set").mkdir()
    shutil.copy(QR_PICTURE, "set/a.jpg")
    Path("set/a.txt").write_text("0 .05 .05 .02 .02\n")


def test_a_report_replaces_only_a_report(labelled, dpy):
    for _ in range(2):
        done = dpy("eval", "set", *QR, "--report", "r.html", "--tile", 512, "--json")
    assert json.loads(done.out)["pictures"][0]["errors"][-1]["kind"] == "miss"
    assert "data:image/jpeg" in Path("r.html").read_text("utf-8")
    Path("mine.html").write_text("<!doctype html><p>darknet_py report")
    Path("folder.html").mkdir()
    for more, says, status in [
        (["mine.html"], "is kept", 2),
        (["r.pdf"], ".html", 2),
        (["folder.html"], "cannot write", 1),
        (["r.html", "--json", "./r.html"], "is kept", 2),
        (["new.html", "--json", "./new.html"], "same name", 2),
        (["r.html", "--coco-results", "c.json"], "leave out", 2),
    ]:  # each before the model, which is not there
        dpy.refuses(
            "eval", "set", "no.cfg", "no.weights", "--report", *more, says=says, status=status
        )


def test_a_split_and_whose_names_are_used(labelled, dpy):
    Path("set.names").write_text("code\n")
    Path("my.data").write_text("train = set\nnames = set.names\n")
    assert "\ncode " in dpy("eval", "my.data", *QR, "--split", "train").out
    dpy.refuses("eval", "my.data", *QR, "--split", "test", says="no test split")
    dpy.refuses("eval", "my.data", *QR, "--split", "val", says="held-out", status=2)
    nameless = Detector(QR_CFG, QR_WEIGHTS, ["0"])
    assert evaluate("my.data", nameless, split="train").classes[0].name == "code"
    assert nameless.names == ["0"]


def test_a_data_file_of_fewer_classes_is_matched_by_name(labelled, dpy, pair):
    Path("net.names").write_text("cat\ndog\n")
    Path("set.txt").write_text("dog\n")
    Path("my.data").write_text("classes = 1\nvalid = set\nnames = set.txt\n")
    (row,) = json.loads(dpy("eval", "my.data", *pair, *TORCH, "--json").out)["classes"]
    assert (row["class_id"], row["name"], row["truths"]) == (1, "dog", 1)


def test_only_the_classes_that_a_set_names_are_scored(pair):
    detector, path = Detector(*pair, engine="torch"), str(write_picture(Path("a.png")))
    found = detector(path, 0.005, classes=1)[0]
    labels = [np.hstack([[[1]], found.xywhn], dtype=np.float32)]
    whole = score(detector, DataSet([path], labels), Definition(threshold=0.005))
    some = score(detector, DataSet([path], labels, classes=[1]), Definition(threshold=0.005))
    assert (whole.map, some.map, [s.class_id for s in some.classes]) == (0.5, 1, [1])
    assert "the 1 of the model's 2 classes" in str(some)
    assert set(some.pictures[0].pairs["prediction"]) == {1}


@pytest.fixture
def sorter(tmp_path):
    """A classifier of eight classes, with a folder of two pictures for each."""
    text = CLASSIFIER.replace("output=5", "output=8").replace("[avgpool]", "[maxpool]\nstride=8")
    kinds = [f"kind{i}" for i in range(8)]
    sizes = [(90, 41), (37, 64)]
    paths = [
        write_picture(Path("set", kinds[i // 2], f"{i}.png"), picture(*sizes[i % 2], i))
        for i in range(16)
    ]
    Path("valid.list").write_text("".join(f"{path}\n" for path in paths))
    Path("labels.list").write_text("\n".join(kinds) + "\n")
    Path("shown.list").write_text("\n".join("76543210"))
    Path("my.data").write_text(
        "classes=8\nvalid=valid.list\nlabels=labels.list\nnames=shown.list\ntop=3\n"
    )
    return save_pair(tmp_path, text), list(map(str, paths))


def test_a_classifiers_accuracy(sorter):
    classifier = Classifier(*sorter[0], engine="torch")
    paths = sorter[1][:4]
    truths = [
        best.class_id[rank] for best, rank in zip(classifier(paths, 8), (0, 1, 4, 5), strict=True)
    ]
    labels = [np.float32([[truth, 0.5, 0.5, 1, 1]]) for truth in truths]
    facts = score_classes(classifier, DataSet(paths, labels)).to_dict()
    assert (facts["top1"], facts["top5"]) == (0.25, 0.75)
    assert [len(p["errors"]) for p in facts["pictures"]] == [0, 1, 1, 1]
    assert sum(row["images"] * (row["top5"] or 0) for row in facts["classes"]) == pytest.approx(3)
    assert {row["top1"] for row in facts["classes"] if not row["images"]} == {None}


def test_eval_takes_a_classifier(sorter, dpy):
    line = "eval", "set", *flags(*sorter[0]), *TORCH
    for _ in range(2):
        done = dpy(*line, "--split", "all", "--json", "s.json", "--report", "r.html")
    classifier = Classifier(*sorter[0], engine="torch")
    report = evaluate("set", classifier, split="all")
    assert json.loads(Path("s.json").read_text()) == report.to_dict()
    assert done.out == f"{report}\n" and "\nkind7 " in done.out
    assert Path("r.html").read_text("utf-8").count("<img") == round(16 * (1 - report.top1))
    dpy.refuses(*line, "--split", "all", "--iou", 0.5, "--tile", says="--iou, --tile", status=2)
    with pytest.raises(DarknetError, match="`threshold`"):
        evaluate("set", classifier, split="all", threshold=0)


def test_classifier_valid_prints_alexeyabs_lines(sorter, dpy):
    lines = dpy("classifier", "valid", "my.data", *sorter[0], *TORCH).out.splitlines()
    ranked = Classifier(*sorter[0], engine="torch")(sorter[1], 3)
    hits = np.mean([best.class_id == i // 2 for i, best in enumerate(ranked)], 0)
    assert lines[:2] == [" TOP calculation...", ""] and len(lines) == 18
    assert lines[-1] == f"15: top 1: {hits[0]:f}, top 3: {hits.sum():f}"


@needs_darknet
def test_classifier_valid_is_pjreddies(sorter, dpy):
    line, number = ["classifier", "valid", "my.data", *sorter[0]], r"\d\.\d{6}"
    theirs = subprocess.run(["darknet", *line], capture_output=True, text=True, check=True).stdout
    ours = dpy(*line, *TORCH, "--dialect", "pjreddie-cpu").out
    assert re.sub(number, "", ours) == re.sub(number, "", theirs)
    numbers = (np.float32(re.findall(number, text)) for text in (ours, theirs))
    np.testing.assert_allclose(*numbers, atol=2e-5)
