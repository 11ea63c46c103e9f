"""What the server answers."""

import io
import json
import re
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import requests
from support import (
    CLASSIFIER,
    QR,
    QR_CFG,
    QR_PICTURE,
    QR_WEIGHTS,
    cfg_text,
    command,
    conv,
    flags,
    needs_linux,
    picture,
    save_pair,
)

from darknet_py import Classifier, Detector

PHOTO = QR_PICTURE.read_bytes()
CORNERS = ["x_min", "y_min", "x_max", "y_max"]


def post(url, image=PHOTO, **fields):
    return requests.post(url, files={"image": ("photo.jpg", image)}, data=fields, timeout=60)


def png(image):
    return cv2.imencode(".png", image)[1].tobytes()


@pytest.mark.parametrize(
    ("module", "client"),
    [("deepstack.core", "DeepstackObject"), ("codeprojectai.core", "CodeProjectAIObject")],
)
def test_the_public_clients_get_the_commands_boxes(module, client, serve, dpy):
    make = getattr(pytest.importorskip(module, reason=f"needs {module}"), client)
    expected = json.loads(dpy("detect", QR_PICTURE, *QR, "--json").out)["detections"]
    port = int(serve().rpartition(":")[2])
    for name in ("", "qr"):
        found = make("127.0.0.1", port, min_confidence=0.25, custom_model=name).detect(PHOTO)
        assert len(found) == len(expected) == 3
        for row, box in zip(found, expected, strict=True):
            assert (row["label"], row["confidence"]) == (box["name"], box["confidence"])
            assert [row[key] for key in CORNERS] == list(map(round, box["xyxy"]))


def test_frigate_gets_the_best_twenty_and_others_all(serve, pair):
    detector, image = Detector(*pair), picture()
    url = serve({"net": detector}, threshold=0.01) + "/v1/vision/detection"
    expected = detector(image, 0.01)
    assert len(expected) > 20 and expected.xyxy.min() < 0
    for fields, count in [({"api_key": ""}, 20), ({"min_confidence": "0,01"}, len(expected))]:
        rows = post(url, png(image), **fields).json()["predictions"]
        assert [row["confidence"] for row in rows] == pytest.approx(
            sorted(expected.confidence, reverse=True)[:count], abs=1e-6
        )
        corners = np.array([[row[key] for key in CORNERS] for row in rows])
        assert corners.dtype.kind == "i" and corners.min() >= 0 and (corners <= [64, 48] * 2).all()
    middle = float(np.median(expected.confidence)) + 1e-5
    assert post(url, png(image), min_confidence=middle).json()["count"] == len(
        detector(image, middle)
    )


def test_native_routes_give_the_librarys_results(serve, qr, tmp_path):
    classifier = Classifier(*save_pair(tmp_path, CLASSIFIER))
    url, named = serve({"kinds": classifier, "qr": qr}), {"source": "photo.jpg"}
    assert post(f"{url}/v1/models/qr").json() == qr(PHOTO).to_dict() | named
    bare = requests.post(f"{url}/v1/models/qr?threshold=0.002&nms=0", PHOTO).json()
    assert bare == qr(PHOTO, 0.002, 0).to_dict() and len(bare["detections"]) > 3
    assert post(f"{url}/v1/models/kinds?top=2").json() == classifier(PHOTO, 2).to_dict() | named
    drawn = post(f"{url}/v1/models/qr?annotated=true").content
    assert drawn == cv2.imencode(".jpg", qr(PHOTO).draw(PHOTO))[1].tobytes()

    assert post(f"{url}/v1/vision/detection").json()["count"] == 3
    assert requests.post(f"{url}/v1/vision/custom/list").json()["models"] == ["qr"]
    assert [m["kind"] for m in requests.get(f"{url}/v1/models").json()] == [
        "classifier",
        "detector",
    ]
    assert "classifier" in post(f"{url}/v1/vision/custom/kinds").json()["error"]
    assert "/v1/vision/custom/{name}" in requests.get(f"{url}/openapi.json").json()["paths"]
    assert "https://" not in requests.get(f"{url}/docs").text
    metrics = requests.get(f"{url}/metrics").text
    assert 'dpy_requests_total{route="/v1/models/{name}",status="200"} 4.0' in metrics
    assert 'dpy_inference_seconds_count{model="qr"} 4.0' in metrics


def test_a_threshold_counts_wherever_it_is_sent(serve):
    url = serve()
    for route, name, rows in [
        ("vision/detection", "min_confidence", "predictions"),
        ("models/qr", "threshold", "detections"),
    ]:
        for sent in [
            {"data": PHOTO, "params": {name: 1}},
            {"files": {"image": PHOTO}, "data": {name: 1}},
            {"files": {"image": PHOTO, name: "1"}},
        ]:
            assert requests.post(f"{url}/v1/{route}", **sent).json()[rows] == []


def test_clients_side_by_side_get_their_own_boxes(serve, qr):
    url, photo = serve() + "/v1/models/qr", cv2.imread(str(QR_PICTURE))
    images = [np.roll(photo, 9 * shift, 1) for shift in range(24)]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda image: post(url, png(image)).json(), images))
    for image, answer in zip(images, answers, strict=True):
        found = [row["xyxy"] for row in answer["detections"]]
        np.testing.assert_allclose(found, qr(image).xyxy, atol=0.01)


def test_a_recurrent_model_remembers_no_request(serve, tmp_path):
    text = cfg_text(conv(4), "avgpool", "lstm output=5", "softmax")
    url = serve({"net": Classifier(*save_pair(tmp_path, text))}) + "/v1/models/net"
    assert len({post(url).text for _ in range(8)}) == 1


@pytest.mark.parametrize(
    ("route", "image", "fields", "status", "says"),
    [
        ("vision/detection", PHOTO[:5000], {}, 400, "cut short"),
        ("vision/detection", b"<html>", {}, 400, "an HTML page"),
        ("vision/detection", b"", {}, 400, "no picture"),
        ("vision/detection", PHOTO, {"min_confidence": "45"}, 400, "from 0 to 1"),
        ("vision/detection", PHOTO, {"min_confidence": "nan"}, 400, "from 0 to 1"),
        ("vision/custom/other", PHOTO, {}, 404, "there are: qr"),
        ("vision/face", PHOTO, {}, 404, "Not Found"),
        ("models/qr?threshold=2", PHOTO, {}, 400, "threshold"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_refusal_has_the_protocols_form(route, image, fields, status, says, serve):
    answer = post(f"{serve()}/v1/{route}", image, **fields)
    assert (answer.status_code, answer.json()["success"]) == (status, False)
    assert says in answer.json()["error"]


def test_a_request_names_no_path(serve):
    url, path = serve() + "/v1/models/qr", str(QR_PICTURE)
    for sent in [
        {"files": {"image": (None, path)}},
        {"files": {"image": (path, io.BytesIO())}},
        {"data": {"image": path}},
        {"data": path},
    ]:
        assert requests.post(url, **sent).status_code == 400


def test_the_command_checks_its_address_and_names_first(dpy, monkeypatch):
    monkeypatch.setenv("DPY_API_KEY", "")
    dpy.refuses("serve", "--host", "0.0.0.0", says="set DPY_API_KEY", status=2)
    dpy.refuses("serve", *QR, "--weights", "a", "--cfg", "b", says="after it", status=2)
    dpy.refuses("serve", *QR, *QR, says="--as NAME", status=2)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        twice = "--size", 160, "--size", 192, "--port", taken.getsockname()[1]
        dpy.refuses("serve", *QR, *twice, says="one --size belongs to no model", status=2)
        dpy.refuses("serve", "--port", taken.getsockname()[1], says="another --host or --port")


@needs_linux
def test_the_command_finishes_a_request_after_sigterm(tmp_path, monkeypatch):
    monkeypatch.setenv("DPY_API_KEY", "sesame")
    kinds = flags(*save_pair(tmp_path, CLASSIFIER))
    line = command("serve", "--port", 0, *QR, *kinds, *flags(QR_CFG, QR_WEIGHTS), "--as", "codes")
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as server:
        try:
            banner = next(line for line in server.stderr if line.startswith("serving"))
            port = int(
                re.fullmatch(r"serving qr, net, codes at http://127.0.0.1:(\d+)\n", banner)[1]
            )
            with socket.create_connection(("127.0.0.1", port), 60) as client:
                client.sendall(
                    b"POST /v1/models/codes HTTP/1.1\r\nHost: a\r\nX-API-Key: sesame\r\n"
                    b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(PHOTO)
                )
                assert b"100 Continue" in client.recv(1000)
                server.send_signal(signal.SIGTERM)
                with pytest.raises(requests.ConnectionError):
                    while True:
                        requests.get(f"http://127.0.0.1:{port}/health?api_key=sesame")
                client.sendall(PHOTO)
                answer = client.makefile("rb").read().partition(b"\r\n\r\n")[2]
            assert len(json.loads(answer)["detections"]) == 3
            assert (server.wait(60), server.stderr.read()) == (0, "")
        finally:
            server.kill()


def test_the_page_shows_boxes_and_keeps_names_as_text(serve):
    playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    name = "<img src=x onerror=alert(1)>"
    detector = Detector(QR_CFG, QR_WEIGHTS, [name])
    url, found, asked = serve({"<b>?": detector}, key="sesame"), detector(PHOTO), []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium)
        page = browser.new_page(http_credentials={"username": "", "password": "sesame"})
        page.on("request", lambda request: asked.append(request.url))
        page.goto(url)
        page.wait_for_selector("option", state="attached")
        page.set_input_files("#file", {"name": name, "mimeType": "image/jpeg", "buffer": PHOTO})
        page.wait_for_selector(".box")
        assert page.inner_text("#status") == f"{name}: 3 found"
        assert page.inner_text("li").startswith(name) and page.locator("img").count() == 1
        image, best = page.locator("img").bounding_box(), page.locator(".box").last.bounding_box()
        scale = found.width / image["width"]
        corner = [(best[axis] - image[axis]) * scale for axis in "xy"]
        assert corner == pytest.approx(found.xyxy[0, :2].tolist(), abs=1)
        page.fill("#threshold", "1")
        assert page.locator(".box").count() == 0
    assert all(address.removeprefix("blob:").startswith((url, "data:")) for address in asked)
