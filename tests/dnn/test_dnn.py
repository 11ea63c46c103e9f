"""The stand-in for cv2.dnn."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from support import (
    BN,
    CLASSIFIER,
    QR_CFG,
    QR_PICTURE,
    QR_WEIGHTS,
    SHARED,
    cfg_text,
    conv,
    needs_shared,
    picture,
    python,
    save_pair,
    shared_pair,
)

from darknet_py import dnn


def blob(*images, size=(32, 32)):
    return dnn.blobFromImages(images, 1 / 255, size, swapRB=True)


@needs_shared
@pytest.mark.parametrize(("name", "side"), [("yolov4-tiny", 416), ("yolo-fastest-1.1", 320)])
def test_it_matches_opencv_4(name, side):
    recorded = np.load(SHARED / "models" / name / "opencv-4.14.npz")
    image, net = (
        cv2.imread(str(SHARED / "images/dog.png")),
        dnn.readNetFromDarknet(*shared_pair(name)),
    )
    names = net.getUnconnectedOutLayersNames()
    assert list(names) == recorded["output_names"].tolist()
    net.setInput(blob(image, size=(side, side)))
    for number, output in enumerate(net.forward(names)):
        np.testing.assert_allclose(output, recorded[f"output_{number}"], atol=1e-3, rtol=0)
    model = dnn.DetectionModel(net)
    model.setInputParams(1 / 255, (side, side), swapRB=True)
    for frame in (image, cv2.UMat(image)):
        class_ids, scores, boxes = model.detect(frame, 0.25, 0.45)
        assert (class_ids.tolist(), boxes.tolist()) == (
            recorded["class_ids"].tolist(),
            recorded["boxes"].tolist(),
        )
        np.testing.assert_allclose(scores, recorded["scores"], atol=1e-4)


def test_layer_names_are_opencvs(pair):
    net = dnn.readNetFromDarknet(*pair)
    names = "conv_0 bn_0 leaky_1 pool_1 conv_2 bn_2 leaky_3 shortcut_3 conv_4 permute_5 yolo_5"
    assert net.getLayerNames() == tuple(names.split())
    assert net.getUnconnectedOutLayers().tolist() == [11]
    assert net.getLayer(net.getLayerId("yolo_5")).type == "Region"


def test_every_way_to_read(pair):
    cfg, weights = map(str, pair)
    buffers = [np.fromfile(path, np.uint8) for path in pair]
    nets = [
        dnn.readNet(cfg, weights),
        dnn.readNet(weights, cfg, "darknet"),
        dnn.readNet(model=weights, config=cfg),
        dnn.readNet("darknet", *buffers[::-1]),
        dnn.readNetFromDarknet(*buffers),
        dnn.readNetFromDarknet(bufferCfg=buffers[0].tobytes(), bufferModel=buffers[1].tobytes()),
    ]
    pair[1].unlink()  # as with OpenCV, the file is no longer needed
    for net in nets:
        net.setPreferableBackend(dnn.DNN_BACKEND_OPENCV)
        net.setPreferableTarget(dnn.DNN_TARGET_CPU)
        net.setInput(blob(picture()))
    assert all(np.array_equal(net.forward(), nets[0].forward("yolo_5")) for net in nets)


def test_shapes_follow_the_blob_and_scores_are_floored(pair):
    net = dnn.readNet(*pair)
    net.setInput(blob(picture(), picture(seed=1), size=(64, 32)))
    pooled, rows = net.forward(["pool_1", "yolo_5"])
    assert (pooled.shape, rows.shape) == ((2, 8, 8, 16), (2, 384, 7))
    scores = rows[..., 5:]
    assert (scores == 0).any() and scores[scores > 0].min() > 0.2
    assert (scores <= rows[..., 4:5]).all()


def test_opencvs_own_defaults_apply(tmp_path):
    text = cfg_text(f"convolutional filters=2 size=1 {BN}", "maxpool", conv(2, 1))
    net = dnn.readNet(*save_pair(tmp_path, text))
    net.setInput(blob(picture()))
    assert net.forward().shape == (1, 2, 16, 16)


def test_classification_model(tmp_path):
    model = dnn.ClassificationModel(*save_pair(tmp_path, CLASSIFIER)).setInputScale(1 / 255)
    (output,) = model.predict(picture())
    assert output.shape == (1, 5) and model.classify(picture()) == (output.argmax(), output.max())


def test_nothing_found_and_errors_look_like_opencvs():
    model = dnn.DetectionModel(QR_CFG, QR_WEIGHTS).setInputScale(1 / 255)
    assert model.detect(np.zeros((99, 99, 3), np.uint8), 0.5, 0.4) == ((), (), ())
    for wrong in (lambda: model.detect(None), lambda: dnn.readNet("absent.cfg", "absent.weights")):
        with pytest.raises(cv2.error):
            wrong()


def test_an_unedited_script_runs_after_install():
    Path("old.py").write_text(
        "import sys, cv2\n"
        "model = cv2.dnn_DetectionModel(cv2.dnn.readNetFromDarknet(*sys.argv[1:3]))\n"
        "model.setInputParams(size=(320, 320), scale=1 / 255, swapRB=True)\n"
        "print(len(model.detect(cv2.imread(sys.argv[3]), 0.5, 0.4)[2]))\n"
    )
    assert python("-m", "darknet_py.dnn", "old.py", QR_CFG, QR_WEIGHTS, QR_PICTURE).stdout == "3\n"


def test_the_net_is_an_opencv_net_with_its_types_and_counts(pair, tmp_path):
    """The values are OpenCV 4.14's for these cfgs."""
    net, shape = dnn.readNet(*pair), (2, 3, 64, 32)
    assert isinstance(net, cv2.dnn.Net) and isinstance(net, dnn.Net | cv2.dnn_Net)
    types = "BatchNorm Convolution Eltwise Permute Pooling ReLU Region __NetInputLayer__"
    assert net.getLayerTypes() == tuple(types.split())
    assert net.getLayersCount("Convolution") == 3
    assert net.getFLOPS(shape) == net.getFLOPS(netInputShapes=[shape]) == 1952000
    assert net.getFLOPS(1, shape) == net.getFLOPS(layerId=1, netInputShape=shape) == 450560
    assert dnn.readNet(*save_pair(tmp_path, CLASSIFIER)).getFLOPS(shape) == 966832
    with pytest.raises(cv2.error, match="shaped"):
        net.getFLOPS((3, 32, 32))


def test_inputs_can_be_named(pair):
    net = dnn.readNet(*pair)
    net.setInput(blob(picture()), "data")
    expected = net.forward()
    net.setInputsNames(["frame"])
    net.setInput(blob(picture()), "frame")
    assert np.array_equal(net.forward(), expected)
    assert net.getLayer(0).outputNameToIndex("frame") == 0
    with pytest.raises(cv2.error, match="no input 'data'"):
        net.setInput(blob(picture()), "data")


def test_opencv_4s_constants():
    assert (dnn.DNN_BACKEND_HALIDE, dnn.DNN_LAYOUT_NCHW, dnn.DNN_LAYOUT_PLANAR) == (1, 2, 6)
    Path("old.py").write_text(
        "import cv2\nprint(cv2.dnn.DNN_BACKEND_HALIDE, cv2.dnn.DNN_LAYOUT_NHWC)"
    )
    assert python("-m", "darknet_py.dnn", "old.py").stdout == "1 4\n"
