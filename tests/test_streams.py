"""Live sources, on a loopback server."""

import time
from http.server import BaseHTTPRequestHandler
from itertools import count, islice

import cv2
import numpy as np
import pytest
from support import QR, python, write_video

from darknet_py import DarknetError
from darknet_py.redaction import redact


class Camera(BaseHTTPRequestHandler):
    """MJPEG at 100 frames a second. Each frame shows its number, as 16 stripes."""

    numbers, sent = count(), 0

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        while not getattr(self.server, "down", False):
            Camera.sent = number = next(Camera.numbers)
            stripes = (255 * (number >> np.arange(16) & 1)).astype(np.uint8).repeat(8)
            data = cv2.imencode(".jpg", np.tile(stripes, (64, 1)))[1].tobytes()
            head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(data)}\r\n\r\n"
            self.wfile.write(head.encode() + data + b"\r\n")
            time.sleep(0.01)

    def log_message(self, *args):
        pass


def number_of(image):
    return int((image[32, 4::8, 0] > 127) @ (1 << np.arange(16)))


@pytest.mark.filterwarnings("ignore::darknet_py.DarknetWarning")
def test_a_live_source_gives_the_newest_frame_and_reconnects(qr, serve):
    server = serve(Camera)
    results = qr.stream(server.url.replace("//", "//admin:hunter2@") + "/cam")
    assert "hunter2" not in next(results).source
    for _ in range(3):  # a slow consumer: 40 frames go by for each that it takes
        goal = Camera.sent + 40
        while Camera.sent < goal:
            time.sleep(0.01)
        assert number_of(next(results).image) > goal - 20

    server.down = True
    server.shutdown()
    server.server_close()
    time.sleep(0.5)
    before = Camera.sent
    serve(Camera, server.server_port)
    assert max(number_of(found.image) for found in islice(results, 3)) > before
    results.close()


def test_a_recording_behind_a_url_gives_every_frame_and_ends(qr, serve, tmp_path):
    write_video(tmp_path / "v.avi", 9)
    assert [found.frame for found in qr.stream(serve(tmp_path).url + "/v.avi")] == list(range(9))


def test_a_failing_stream_leaks_no_password(serve, tmp_path, dpy):
    url = serve(tmp_path).url.replace("//", "//admin:hunter2@") + "/absent?token=hunter2"
    done = dpy("detect", url, *QR)
    done.refused("cannot open", "//***@")
    script = "import sys, darknet_py; list(darknet_py.Detector('qr').stream(sys.argv[1]))"
    assert "hunter2" not in done.out + done.err + python("-c", script, url).stderr


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://admin:s3cret@cam/1",
        "rtsp://admin:a@s3cret/x#@cam/1",
        "rtsp://s3cret@cam/1",
        "rtsp://me@corp.com:s3cret@cam/1",
        "admin:s3cret@cam/1",
        "http://cam/video?usr=a&p=s3cret",
        "http://cam/video.cgi?user=admin&pwd=s3cret&size=2",
        "http://cam/video.cgi?loginuse=admin&loginpas=s3cret",
        "rtsp://cam/user=admin_password=s3cret_channel=1",
        "https://cam/live.m3u8?access_token=s3cret",
    ],
)
def test_redaction(url):
    assert "s3cret" not in redact(url) and "cam/" in redact(url)


def test_an_address_where_a_file_belongs_is_redacted(qr):
    with pytest.raises(DarknetError, match=r"http://\*\*\*@127.0.0.1/a.jpg: is an address"):
        qr("http://admin:s3cret@127.0.0.1/a.jpg")
