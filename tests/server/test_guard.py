"""Who may ask, and how much."""

import http.client
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from support import QR_PICTURE

from darknet_py import Detector
from darknet_py.common import limits

PHOTO = QR_PICTURE.read_bytes()
ROUTE = "/v1/vision/detection"
pytestmark = pytest.mark.timeout(120)  # some wait in a loop


def status(url, **options):
    return requests.post(url + ROUTE, files={"image": PHOTO}, timeout=60, **options).status_code


def begin(url, length, body=b""):
    """A request of which only the start is sent."""
    client = http.client.HTTPConnection(url.removeprefix("http://"), timeout=20)
    client.request("POST", ROUTE, body, {"Content-Length": str(length)})
    return client


def wait_until(url, in_hand):
    while f"dpy_in_hand {in_hand}.0" not in requests.get(f"{url}/metrics").text:
        time.sleep(0.01)


def test_a_key_guards_every_route_but_health(serve):
    url = serve(key="sésame")
    for route in ["/", "/docs", "/openapi.json", "/metrics", "/v1/models", "/health/", "/none"]:
        assert requests.get(url + route).status_code == 401
    assert requests.get(f"{url}/health").json() == {"status": "ok"}
    for key, expected in [("sésame", 200), ("sésam", 401), ("", 401)]:
        assert status(url, data={"api_key": key}) == expected
        assert status(url, auth=(b"any", key.encode())) == expected
        assert status(url, headers={"Authorization": f"Bearer {key}".strip().encode()}) == expected
        assert status(url, headers={"X-API-Key": key.encode(), "Host": "nvr.lan"}) == expected
        proxy = "someone", "the proxy's own password"
        assert status(url, auth=proxy, data={"api_key": key}) == expected
        assert status(url, auth=proxy, headers={"X-API-Key": key.encode()}) == expected
        listing = requests.post(f"{url}/v1/vision/custom/list", {"api_key": key})
        assert listing.status_code == expected


def test_pages_of_other_origins_are_refused(serve):
    url = serve()
    for headers, expected in [
        ({"Origin": url}, 200),
        ({"Host": "localhost:1"}, 200),
        ({"Origin": "https://example.com"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 403),
        ({"Host": "localhost.example.com", "Origin": "http://localhost.example.com"}, 403),
    ]:
        assert status(url, headers=headers) == expected, headers


def test_too_large_a_body_is_refused_before_it_is_sent(serve, monkeypatch):
    url = serve()
    assert begin(url, limits.UPLOAD_BYTES + 1).getresponse().status == 413
    monkeypatch.setattr(limits, "UPLOAD_BYTES", len(PHOTO))
    assert requests.post(url + ROUTE, iter([PHOTO])).status_code == 200
    assert requests.post(url + ROUTE, iter([PHOTO, b"0"])).status_code == 413


def test_too_many_pixels_are_refused_before_they_are_decoded(serve):
    url = serve() + ROUTE
    assert requests.post(url, b"P5 8193 8192 255 ").status_code == 413
    assert "cut short" in requests.post(url, b"P5 8192 8192 255 ").text


def test_uploads_share_one_budget_and_give_it_back(serve, monkeypatch):
    monkeypatch.setattr(limits, "UPLOADS_BYTES", 2 * len(PHOTO))
    url = serve()
    slow = begin(url, len(PHOTO) + 1, PHOTO)
    while status(url) != 503:
        pass
    slow.close()
    while status(url) != 200:
        pass


def test_stalled_and_broken_clients_are_let_go(serve, monkeypatch):
    monkeypatch.setattr(limits, "UPLOAD_SECONDS", 0.3)
    url = serve()
    assert begin(url, 100, b"half").getresponse().status == 408
    with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), 20) as silent:
        assert silent.recv(1) == b""
    monkeypatch.undo()
    for kind in ("multipart/form-data", "multipart/form-data; boundary=b"):
        answer = requests.post(url + ROUTE, PHOTO, headers={"Content-Type": kind})
        assert (answer.status_code, answer.json()["success"]) == (400, False)


def test_a_full_queue_refuses_and_drops_those_who_left(serve, monkeypatch):
    detector, go, ran = Detector("qr", threads=1), threading.Event(), []
    infer = detector.infer
    monkeypatch.setattr(detector, "infer", lambda *a: (ran.append(1), go.wait(60), infer(*a))[2])
    url = serve({"qr": detector}, queue=1)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(status, url)
        wait_until(url, 1)
        impatient = begin(url, len(PHOTO), PHOTO)
        wait_until(url, 2)
        assert begin(url, len(PHOTO)).getresponse().status == 503
        impatient.close()
        wait_until(url, 1)
        go.set()
        assert first.result() == status(url) == 200
    assert len(ran) == 2


def test_without_the_extra_it_says_what_to_install(dpy, monkeypatch):
    monkeypatch.delitem(sys.modules, "darknet_py.server", raising=False)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    dpy.refuses("serve", says="the 'serve' extra")
