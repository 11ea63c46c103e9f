"""The other ONNX forms and options, and what the files say about themselves."""

import ast
import json
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from support import BN, CASES, CLASSIFIER, DETECTOR, cfg_text, conv, flags, lively, save_pair

from darknet_py import Darknet, DarknetError, export
from darknet_py.engines.spec import Spec
from darknet_py.network.graph import describe
from darknet_py.network.seeded import seeded_input


def exported(net, **options):
    """The model, its metadata, and its outputs and the module's for one input."""
    export(net, "m.onnx", **options)
    model = onnx.load("m.onnx")
    onnx.checker.check_model(model, full_check=True)
    x = np.concatenate(
        [seeded_input(net.input_shape, 7 + i) for i in range(options.get("batch", 3))]
    )
    with torch.no_grad():
        wanted = [y.numpy() for y in net(torch.from_numpy(x))]
    found = onnxruntime.InferenceSession("m.onnx").run(None, {"images": x})
    return model, {entry.key: entry.value for entry in model.metadata_props}, found, wanted


def test_yolov8_has_its_layout_and_metadata():
    net = Darknet.load(DETECTOR.encode(), lively(DETECTOR).to_bytes(), size=(48, 32))
    _, facts, (found,), (boxes, scores) = exported(net, yolov8=True, names=["it's", "é"])
    assert found.shape == (3, 6, 288)
    np.testing.assert_allclose(found[:, :4].transpose(0, 2, 1), boxes * [48, 32, 48, 32], 1e-4)
    np.testing.assert_allclose(found[:, 4:].transpose(0, 2, 1), scores, atol=1e-5)
    assert ast.literal_eval(facts["names"]) == {0: "it's", 1: "é"}
    assert (facts["task"], facts["imgsz"], facts["stride"]) == ("detect", "[32, 48]", "16")
    ours = json.loads(facts["darknet_py"])
    assert Spec.from_dict(ours["spec"]).layers == describe(net).layers
    assert (ours["format"], ours["form"], ours["names"]) == (1, "yolov8", ["it's", "é"])
    onnx.utils.extract_model("m.onnx", "cut.onnx", ["images"], [ours["tensors"]["scores"]])


def test_raw_outputs_can_be_decoded_from_the_metadata():
    net = lively(DETECTOR.replace("mask=0,1,2", "mask=2,0,1") + "scale_x_y=1.2\n")
    model, facts, (raw,), (boxes, _) = exported(net, raw=True)
    (head,) = json.loads(facts["heads"])
    assert (head["output"], head["new_coords"]) == (model.graph.output[0].name, False)
    assert head["anchors"] == [head["all_anchors"][i] for i in head["mask"]]
    rows = raw.transpose(0, 2, 3, 1).reshape(3, 8, 8, head["num"], 5 + head["classes"])
    cell, scale = np.indices((8, 8))[::-1].transpose(1, 2, 0)[:, :, None], head["scale_x_y"]
    xy = (scale / (1 + np.exp(-rows[..., :2])) - (scale - 1) / 2 + cell) / 8
    wh = np.exp(rows[..., 2:4]) * head["anchors"] / 32
    np.testing.assert_allclose(np.concatenate([xy, wh], -1).reshape(3, -1, 4), boxes, 1e-4, 1e-5)


def test_a_fixed_batch_in_the_lowest_opset():
    first = conv(8, more=f"{BN} stride=2", activation="mish")
    net = lively(
        cfg_text(
            first,
            "upsample stride=2",
            conv(7, 1, activation="linear"),
            "yolo mask=0 anchors=6,8 classes=2 num=1",
        )
    )
    model, _, found, wanted = exported(net, batch=1, opset=11)
    assert [entry.version for entry in model.opset_import] == [11]
    for value in (*model.graph.input, *model.graph.output):
        assert value.type.tensor_type.shape.dim[0].dim_value == 1
    for one, other in zip(found, wanted, strict=True):
        np.testing.assert_allclose(one, other, 1e-4, 1e-5)


def test_fp16_halves_the_weights_and_says_how_far_it_is(dpy, pair):
    said = dpy("export", *flags(*pair), "--precision", "fp16", "-o", "m.onnx").out
    assert 1e-5 < float(re.search(r"within (\S+) of", said)[1]) < 1e-2
    graph = onnx.load("m.onnx").graph
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    types |= {
        v.name: v.type.tensor_type.elem_type
        for v in (*graph.input, *graph.output, *graph.value_info)
    }
    weights = {types[node.input[1]] for node in graph.node if node.op_type == "Conv"}
    (exp,) = (node.input[0] for node in graph.node if node.op_type == "Exp")
    assert weights == {onnx.TensorProto.FLOAT16}
    assert {types[name] for name in ("images", "boxes", "scores", exp)} == {onnx.TensorProto.FLOAT}


def test_with_nms_keeps_to_tensorrts_topk():
    net = Darknet.load(DETECTOR.encode(), lively(DETECTOR).to_bytes(), size=(160, 160))
    model, _, found, _ = exported(net, with_nms=True, batch=2, max_boxes=5000, opset=13)
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    (top,) = (node for node in model.graph.node if node.op_type == "TopK")
    assert onnx.numpy_helper.to_array(constants[top.input[1]]) < 3840
    assert found[0].shape == (2, 5000, 4) and (found[3] > 300).all()


def test_a_tree_names_its_gate():
    path = CASES / "alexeyab-tree.cfg"
    model, facts, *_ = exported(
        Darknet.load(path, np.load(path.with_suffix(".npz"))["weights"].tobytes())
    )
    tensors = json.loads(facts["darknet_py"])["tensors"]
    assert len(tensors) == len(model.graph.output) + 2
    assert set(tensors.values()) - {name for n in model.graph.node for name in n.output} == {
        "images"
    }
    assert str(CASES).encode() not in Path("m.onnx").read_bytes()


@pytest.mark.parametrize(
    ("text", "words", "says", "status"),
    [
        (DETECTOR, "--precision int8 --calibrate .", ".tflite", 2),
        (DETECTOR, "--opset 10", "--opset must be from 11 to 18", 2),
        (DETECTOR, "--opset 19", "--opset must be from 11 to 18", 2),
        (DETECTOR, "--end-to-end --batch 2", "leave out --batch", 2),
        (DETECTOR, "--end-to-end --yolov8", "not both", 2),
        (DETECTOR, "--yolov8 --max-boxes 9", "only to final detections", 2),
        (DETECTOR.replace("channels=3", "channels=4"), "--end-to-end", "takes 4 channels", 1),
        (CLASSIFIER, "--yolov8", "no detection head", 1),
        (CLASSIFIER, "--end-to-end --threshold 0.5", "no detection head", 1),
    ],
    ids=range(9),
)
def test_refusals(text, words, says, status, dpy, tmp_path):
    files = flags(*save_pair(tmp_path, text))
    dpy.refuses("export", *files, *words.split(), "-o", "m.onnx", says=says, status=status)
    assert not Path("m.onnx").exists()


def test_weights_too_large_for_fp16_are_refused():
    net = lively(DETECTOR)
    next(net.parameters()).data *= 1e9
    with pytest.raises(DarknetError, match="16 bits"):
        export(net, "m.onnx", precision="fp16")
