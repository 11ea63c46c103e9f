"""Darknet's `-mjpeg_port` and `-json_port`."""

import http.client
import json
import re
import socket
import time
from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import QR_CFG, QR_WEIGHTS, cfg_text, conv, needs_linux, write_picture, write_video

from darknet_py import Detections
from darknet_py.cli import darknet_actions
from darknet_py.jobs import ports

HOST = "127.0.0.1"
REQUEST = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"
DEMO = ["detector", "demo", "qr.data", QR_CFG, QR_WEIGHTS, "in.avi", "-dont_show"]
TRAIN = ["detector", "train", "qr.data", "t.cfg"]
PART = rb"--mjpegstream\r\nContent-Type: image/jpeg\r\nContent-Length: (\d+)\r\n\r\n"


@pytest.fixture(autouse=True)
def data(in_scratch_folder):
    write_video("in.avi", 3)
    Path("qr.names").write_text("qr code\n")
    Path("qr.data").write_text("classes=1\nnames=qr.names\ntrain=list.txt\n")


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def listen(stack):
    def start(kind):
        port = kind(HOST, 0)
        stack.callback(port.close)
        return port

    return start


@pytest.fixture
def connect(stack, monkeypatch):
    """A viewer that the port has accepted, as a file."""
    monkeypatch.setattr(ports, "PARTING_SECONDS", 30)  # a busy machine must not cut a test short

    def start(port, request=REQUEST):
        monkeypatch.setattr(ports, "REQUEST_SECONDS", 30 if b"\r\n\r\n" in request else 0.05)
        with socket.create_connection(port.server_address, 30) as client:
            client.sendall(request)
            viewer = stack.enter_context(client.makefile("rb"))
        viewer.status = int(viewer.readline().split()[1])
        viewer.headers = http.client.parse_headers(viewer)
        return viewer

    return start


@pytest.fixture
def viewers(connect, monkeypatch):
    """One for each port that a command opens, by flag. Any number becomes a free one."""
    found, listen = {}, ports.Port.__init__

    def watched(port, host, number):
        listen(port, host, 0)
        found[port.flag] = connect(port)
        found[port.flag].address = port.server_address[0]

    monkeypatch.setattr(ports.Port, "__init__", watched)
    return found


def boxes(count=1, name="cat"):
    xyxy = np.tile(np.float32([0, 0, 50, 20]), (count, 1))
    return Detections(xyxy, np.float32([0.5] * count), np.zeros(count, int), 100, 100, [name])


def noise(level):
    """Far more than a socket holds."""
    image = np.random.default_rng(0).integers(0, 256, (500, 500, 3), np.uint8)
    image[:64, :64] = level
    return image


def pictures(viewer):
    while head := b"".join(viewer.readline() for _ in range(4)):
        data = viewer.read(int(re.fullmatch(PART, head)[1]))
        yield cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)


def test_demo_serves_both_ports_on_loopback(dpy, viewers, monkeypatch):
    monkeypatch.setattr(ports, "SEND_BUFFER", 1 << 20)  # nothing reads until the job has ended
    done = dpy(*DEMO, "-mjpeg_port", 1, "-json_port", 2, "--engine", "torch")
    assert done.err.count("this machine only") == 2 and "warning" not in done.err
    assert {viewer.address for viewer in viewers.values()} == {HOST}
    records = json.load(viewers["-json_port"])
    assert [record["frame_id"] for record in records] == [1, 2, 3]
    assert sum(len(record["objects"]) for record in records) == done.out.count("qr code") > 0
    video = viewers["-mjpeg_port"]
    assert video.headers["Content-Type"] == "multipart/x-mixed-replace; boundary=mjpegstream"
    assert {image.shape for image in pictures(video)} == {(240, 320, 3)}


@needs_linux  # where all of 127.* is this machine
def test_train_serves_its_chart_from_the_first_iteration(dpy, viewers, monkeypatch):
    write_picture(Path("a.png")).with_suffix(".txt").write_text("0 .5 .5 .4 .4\n")
    Path("list.txt").write_text("a.png\n")
    layers = conv(6, 1, "stride=8", "linear"), "yolo anchors=12,12 classes=1"
    net = "width=32 height=32 channels=3 batch=1 max_batches=3"
    Path("t.cfg").write_text(cfg_text(*layers, net=net))
    shown, show = [], ports.MjpegPort.show
    monkeypatch.setattr(ports.MjpegPort, "show", lambda *args: shown.append(show(*args)))
    dpy(*TRAIN, "-mjpeg_port", 1, "--host", "127.0.0.2")
    *_, last = pictures(viewers["-mjpeg_port"])
    assert cv2.PSNR(last, cv2.imread("backup/t_chart.png")) > 30
    assert len(shown) == 2 and viewers["-mjpeg_port"].address == "127.0.0.2"


def test_under_torchrun_only_the_leader_listens(dpy, viewers, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setattr(darknet_actions, "_train", lambda *args: 0)
    dpy(*TRAIN, "-mjpeg_port", 1)
    assert not viewers


@pytest.mark.parametrize("line", [[*DEMO, "-json_port"], [*TRAIN, "-mjpeg_port"]])
def test_a_bad_port_is_told_before_the_model_is_read(line, dpy):
    Path("qr.data").unlink()
    with socket.create_server((HOST, 0)) as busy:
        number = busy.getsockname()[1]
        dpy.refuses(*line, number, says=[f"{line[-1]} {number}", "choose another port"])
    dpy.refuses(*line, 65536, says="not a port", status=2)
    dpy.refuses(*line, -1, says="not found")  # Darknet's "none"


@pytest.mark.parametrize("sent", [REQUEST, b"", b"hello\n", b"GET / HTTP/1.0\r\n\r\n"])
def test_any_client_gets_alexeyabs_text_with_names_escaped(sent, listen, connect):
    port = listen(ports.JsonPort)
    port.write(None, boxes())
    viewer = connect(port, sent)
    port.write(None, boxes(name='a"\\\té'))
    port.write(None, boxes(0))
    port.close()
    assert viewer.read().decode() == (
        '[\n{\n "frame_id":2, \n "objects": [ \n  {"class_id":0, "name":"a\\"\\\\\\té", '
        '"relative_coordinates":{"center_x":0.250000, "center_y":0.100000, "width":0.500000, '
        '"height":0.200000}, "confidence":0.500000}\n ] \n}, \n'
        '{\n "frame_id":3, \n "objects": [ \n\n ] \n}\n]'
    )
    # A browser that connected before it sent its request must find no body.
    assert viewer.headers["Content-Length"] == (None if sent == REQUEST else "0")


def test_other_sites_cannot_read_it(listen, connect):
    port = listen(ports.JsonPort)
    for host in (b"site.example:80", b"localhost.site.example", b"127.0.0.1.example", b"[", b""):
        viewer = connect(port, REQUEST.replace(b"localhost", host))
        assert viewer.status == 403 and viewer.read().startswith(b"open this as")
    for host in (b"LOCALHOST:9000", b"127.0.0.1:1", b"[::1]:1"):
        viewer = connect(port, REQUEST.replace(b"localhost", host))
        assert viewer.status == 200 and "Access-Control-Allow-Origin" not in viewer.headers
        assert viewer.headers["X-Content-Type-Options"] == "nosniff"  # or it would run as a script
    port.is_private = False
    assert connect(port, REQUEST.replace(b"localhost", b"camera.example")).status == 200


@needs_linux
def test_a_stalled_reader_loses_only_whole_records(listen, connect):
    port, found = listen(ports.JsonPort), boxes(20)
    viewer = connect(port)
    for _ in range(1000):
        port.write(None, found)
    port.close()
    numbers = [record["frame_id"] for record in json.load(viewer)]
    assert numbers == sorted(set(numbers)) and numbers[-1] == 1000 and len(numbers) < 500


def test_a_slow_viewer_gets_the_newest_picture_and_only_those_are_drawn(listen, connect):
    port, drawn = listen(ports.MjpegPort), []

    def show(level):
        port.show(lambda: drawn.append(level) or noise(level), 100)

    show(0)
    both = connect(port), connect(port)
    assert all(viewer.peek(1) for viewer in both)
    for level in range(1, 201):
        show(level)
    for stream in map(pictures, both):
        assert [next(stream)[0, 0, 0] for _ in range(2)] == [0, 200]
    assert drawn == [0, 200]


def test_a_stalled_viewer_does_not_hold_the_end(listen, connect, monkeypatch):
    port = listen(ports.MjpegPort)
    port.show(lambda: np.tile(noise(0), (3, 3, 1)), 100)
    viewer = connect(port)
    assert viewer.peek(1)
    monkeypatch.setattr(ports, "PARTING_SECONDS", 0)
    port.close()
    assert not viewer.read().endswith(b"\xff\xd9")


def test_viewers_are_limited_and_one_that_left_frees_its_place(listen, connect):
    port = listen(ports.MjpegPort)
    port.show(lambda: np.zeros((8, 8, 3), np.uint8), 40)
    seated = [connect(port) for _ in range(ports.MOST_VIEWERS)]
    assert {viewer.status for viewer in seated} == {200} and connect(port, b"").status == 503
    seated[0].close()
    deadline = time.monotonic() + 30
    while connect(port, b"").status != 200:
        assert time.monotonic() < deadline
        time.sleep(0.05)
