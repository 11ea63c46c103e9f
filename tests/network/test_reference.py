"""Darknet's recorded runs and trained models in ../shared."""

import json

import numpy as np
import pytest
import torch
from support import (
    ROOT,
    SHARED,
    needs_shared,
    reference_cases,
    same_bytes,
    shared_pair,
    write_weights,
)

from darknet_py import Classifier, Darknet, Detector
from darknet_py.common.measure import SCORE_SCALE, worst_error
from darknet_py.engines.options import Options
from darknet_py.formats.cfg import Config
from darknet_py.formats.source import Source
from darknet_py.inference.opening import open_engine
from darknet_py.network.seeded import seeded_input

pytestmark = [needs_shared, pytest.mark.filterwarnings("ignore::darknet_py.DarknetWarning")]
ABSENT = ["absent"]  # pytest would skip a test with no cases, even in CI
CASES = reference_cases()
MODELS = sorted(path.name for path in (SHARED / "models").glob("*")) or ABSENT
FAMILIES = """
    pjreddie-yolov1-tiny pjreddie-yolov2 pjreddie-yolov3 pjreddie-yolov3-spp alexeyab-yolov4
    alexeyab-yolov4-csp alexeyab-yolov7-tiny alexeyab-yolo9000 alexeyab-Gaussian_yolov3_BDD
    alexeyab-enet-coco pjreddie-resnet18 pjreddie-resnext50 pjreddie-densenet201
    pjreddie-darknet9000 pjreddie-alexnet pjreddie-go
""".split()
UNRECORDED = """
    resnet50 resnet101 resnet152 resnext152-32x4d rnn rnn.train gru lstm.train crnn.train
    darknet53_448_xnor tiny-yolo_xnor yolov3-tiny_xnor yolov1-xyolo.test yolov4-tiny_contrastive
""".split()


def test_every_recording_is_here():
    assert len(CASES) == 154


@pytest.mark.parametrize("name", CASES or ABSENT)
@torch.no_grad()
def test_layers_boxes_and_saved_bytes(name, tmp_path):
    case = CASES[name]
    weights = write_weights(case, tmp_path / "w.weights")
    net = Darknet.load(case.cfg, weights, case.meta["dialect"], case.meta["size"])
    inputs = [torch.from_numpy(x) for x in case.inputs()]
    outputs = [net.layer_outputs(x) for x in inputs][-1]
    assert max(case.errors([output.numpy() for output in outputs])) <= 1e-4
    assert [output.shape[1:] for output in outputs] == [layer.shape for layer in net.layers]

    if expected := case.meta.get("boxes"):
        net.reset()
        boxes, scores = (part[0].numpy() for part in [net(x) for x in inputs][-1])
        for *box, class_id, score in expected:
            gaps = np.abs(boxes - box) / (np.abs(box) + 1)
            assert np.maximum(gaps.max(1), np.abs(scores[:, int(class_id)] - score)).min() <= 1e-4
        if not any("tree" in head.section for head in net.heads):
            best = np.sort(scores.ravel())[::-1][: len(expected)]
            np.testing.assert_allclose(best, [row[5] for row in expected], 1e-4, 1e-4)

    net.save(tmp_path / "again.weights")
    assert same_bytes(tmp_path / "again.weights", weights)


@pytest.mark.parametrize(
    "name", [f"alexeyab/{name}" for name in UNRECORDED] + ["pjreddie/yolo9000"]
)
@torch.no_grad()
def test_stock_cfgs_that_darknet_cannot_run(name):
    net = Darknet.load(SHARED / "cfgs" / f"{name}.cfg", None)
    outputs = net.layer_outputs(torch.from_numpy(seeded_input(net.input_shape)))
    assert [output.shape[1:] for output in outputs] == [layer.shape for layer in net.layers]
    assert all(output.isfinite().all() for output in outputs)


@pytest.mark.parametrize(
    "name", [n for n, c in CASES.items() if "corner" in n and c.meta["steps"] == 1] + FAMILIES
)
def test_openvino_equals_torch(name, tmp_path, home):
    case = CASES[name]
    weights = Source.of(write_weights(case, tmp_path / "w.weights"))
    results = []
    for engine in ("openvino", "torch"):
        options = Options(case.meta["dialect"], size=case.meta["size"], engine=engine, device="cpu")
        with open_engine(Config.read(case.cfg), weights, options).pool(False).lane() as lane:
            lane.put(case.inputs()[0].transpose(0, 2, 3, 1))
            results.append([output.copy() for output in lane.run(1).values()])
    for found, expected in zip(*results, strict=True):
        assert worst_error(found, expected, SCORE_SCALE) <= 1e-4


@pytest.mark.parametrize("engine", ["openvino", "torch"])
@pytest.mark.parametrize("name", MODELS)
def test_trained_models(name, engine):
    recorded = json.loads((SHARED / "models" / name / "darknet.json").read_text())
    for run in recorded["runs"]:
        options = {"engine": engine, "resize": run["resize"], "dialect": recorded["dialect"]}
        if "output" in run:
            best = Classifier(*shared_pair(name), **options)(SHARED / run["image"])
            np.testing.assert_allclose(best.output, run["output"], atol=1e-4)
            continue
        found = Detector(*shared_pair(name), **options)(
            SHARED / run["image"], run["threshold"], run["nms"]
        )
        rows = run["detections"]
        assert found.class_id.tolist() == [row["class_id"] for row in rows]
        np.testing.assert_allclose(found.confidence, [row["confidence"] for row in rows], atol=1e-3)
        np.testing.assert_allclose(
            found.xyxy, np.reshape([r["xyxy"] for r in rows], (-1, 4)), atol=0.1
        )


@pytest.mark.parametrize("name", MODELS)
def test_trained_models_save_unchanged(name, tmp_path):
    cfg, weights = shared_pair(name)
    Darknet.load(cfg, weights).save(tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == weights.read_bytes()


@pytest.mark.parametrize("path", sorted((ROOT / "cfgs").glob("yolo*.cfg")), ids=lambda p: p.stem)
def test_our_cfgs_equal_the_originals(path):
    def content(file):
        # A cfg's batch suits training here, and yolov3 runs at 416.
        free = {"batch", "subdivisions"} | ({"width", "height"} if path.stem == "yolov3" else set())
        return [
            (
                s.name,
                {
                    k: e.value if e.value[0].isalpha() else s.numbers(k)
                    for k, e in s.entries.items()
                    if k not in free
                },
            )
            for s in Config.read(file).sections
        ]

    fork = "alexeyab" if "v4" in path.stem else "pjreddie"
    assert content(path) == content(SHARED / "cfgs" / fork / path.name)


def test_coco_names():
    theirs = (SHARED / "models/yolov4-tiny/coco.names").read_text().split()
    assert (ROOT / "cfgs/coco.names").read_text().split() == theirs
