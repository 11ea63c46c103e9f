"""One peer of tools/benchmark.py, in a process of its own, which may have another OpenCV.

    peer.py KIND CFG WEIGHTS WxH PICTURE [FILE]

It loads the model, then answers each line on stdin, a number of seconds, with a median time.
The kinds 'script', 'video' and 'save' are instead whole OpenCV jobs, which run once, and 'server'
is FastAPI around OpenCV, with a port in FILE's place.
"""

import ctypes
import json
import os
import runpy
import statistics
import sys
import threading
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import cv2
import numpy as np

THRESHOLD, NMS = 0.25, 0.45
kind, cfg, weights, sides, picture, *rest = sys.argv[1:]
width, height = map(int, sides.split("x"))


def opencv_model(dnn: Any = cv2.dnn) -> Any:
    model = dnn.DetectionModel(dnn.readNetFromDarknet(cfg, weights))
    model.setInputParams(1 / 255, (width, height), swapRB=True)
    return model


def blob(image: np.ndarray) -> np.ndarray:
    return cv2.dnn.blobFromImage(image, 1 / 255, (width, height), swapRB=True)


def onnx_runtime(image: np.ndarray) -> Callable[[], Any]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    session = onnxruntime.InferenceSession(rest[0], providers=["CPUExecutionProvider"])
    return by_hand(lambda x: session.run(None, {"images": x}), image)


def openvino(image: np.ndarray) -> Callable[[], Any]:
    """Its defaults, but for the precision that follows FILE."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core, precision = openvino.Core(), rest[1]
    model = core.read_model(rest[0])
    if precision == "int8":
        import nncf

        model = nncf.quantize(model, nncf.Dataset([blob(image)]), subset_size=1)
    hint = {"INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32"}
    request = core.compile_model(model, "CPU", hint).create_infer_request()
    return by_hand(lambda x: request.infer(x, True, True).to_tuple(), image)


def by_hand(run: Callable[[np.ndarray], Any], image: np.ndarray) -> Callable[[], Any]:
    """The tight script that an engineer would write around a converted model."""

    def detect() -> Any:
        boxes, scores = (output[0] for output in run(blob(image)))
        rows, classes = np.divmod(np.flatnonzero(scores > THRESHOLD), scores.shape[1])
        rects = np.hstack([boxes[rows, :2] - boxes[rows, 2:] / 2, boxes[rows, 2:]]).tolist()
        return cv2.dnn.NMSBoxesBatched(
            rects, scores[rows, classes].tolist(), classes.tolist(), THRESHOLD, NMS
        )

    return detect


def darknet(image: np.ndarray) -> Callable[[], Any]:
    """The forward pass alone, which flatters it."""
    child = runpy.run_path(str(Path(__file__).parent.parent / "darknet_py/parity/child.py"))
    net, x = child["Network"](ctypes.CDLL(rest[0]), cfg.encode(), weights.encode()), blob(image)
    return lambda: net.predict(x, 1)


def stand_in(image: np.ndarray) -> Callable[[], Any]:
    """What scripts written for darknet.py do with a frame."""
    darknet: Any = import_module("darknet_py.darknet")
    net, names = darknet.load_net_custom(cfg.encode(), weights.encode(), 0, 1), list(range(9999))
    target = darknet.make_image(width, height, 3)

    def detect() -> Any:
        small = cv2.resize(cv2.cvtColor(image, cv2.COLOR_BGR2RGB), (width, height))
        darknet.copy_image_from_bytes(target, small.tobytes())
        return darknet.detect_image(net, names[: int(rest[0])], target, THRESHOLD)

    return detect


def serve(image: np.ndarray) -> None:
    answers = os.fdopen(os.dup(1), "w", 1)
    os.dup2(2, 1)  # Darknet prints
    if kind in ("opencv", "drop-in"):
        model = opencv_model(import_module("darknet_py.dnn") if kind == "drop-in" else cv2.dnn)

        def work() -> Any:
            return model.detect(image, THRESHOLD, NMS)
    else:
        work = {f.__name__: f for f in (onnx_runtime, openvino, darknet, stand_in)}[kind](image)
    work()
    print(0, file=answers)
    for line in sys.stdin:
        times: list[float] = []
        while sum(times) < float(line):
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
        print(statistics.median(times), file=answers)


def script(image: np.ndarray) -> None:
    for class_id, score, box in zip(*opencv_model().detect(image, THRESHOLD, NMS), strict=True):
        print(class_id, score, box)
        cv2.rectangle(image, box, (0, 255, 0), 2)
    cv2.imwrite(rest[0], image)


def video() -> None:
    """Print a line for each frame. 'save' also draws it, and writes it to FILE."""
    model, capture, writer = opencv_model(), cv2.VideoCapture(picture), None
    while (shot := capture.read())[0]:
        image = shot[1]
        found = model.detect(image, THRESHOLD, NMS)
        if kind == "save":
            for class_id, score, box in zip(*found, strict=True):
                cv2.rectangle(image, box, (0, 255, 0), 2)
                text = f"{class_id} {score:.0%}"
                cv2.putText(image, text, box[:2], cv2.FONT_HERSHEY_SIMPLEX, 0.5, (0, 255, 0))
            codec, rate = cv2.VideoWriter.fourcc(*"mp4v"), capture.get(cv2.CAP_PROP_FPS)
            writer = writer or cv2.VideoWriter(rest[0], codec, rate, image.shape[1::-1])
            writer.write(image)
        print(json.dumps([np.asarray(part).tolist() for part in found]), flush=True)
    if writer:
        writer.release()


def server() -> None:
    import fastapi
    import uvicorn

    app, model, lock = fastapi.FastAPI(), opencv_model(), threading.Lock()

    @app.post("/v1/vision/detection")
    def detect(image: fastapi.UploadFile) -> fastapi.Response:
        pixels = cv2.imdecode(np.frombuffer(image.file.read(), np.uint8), cv2.IMREAD_COLOR)
        with lock:
            found = model.detect(pixels, THRESHOLD, NMS)
        return fastapi.Response(json.dumps([np.asarray(part).tolist() for part in found]))

    uvicorn.run(app, port=int(rest[0]), access_log=False)


if kind in ("video", "save", "server"):
    (server if kind == "server" else video)()
else:
    (script if kind == "script" else serve)(np.asarray(cv2.imread(picture)))
