"""Live sources, on a loopback server."""

import subprocess
import time
from http.server import BaseHTTPRequestHandler
from itertools import count, islice
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import (
    QR,
    command,
    encode_video,
    frame_times,
    json_lines,
    needs_linux,
    python,
    read_video,
    write_picture,
    write_video,
)

from darknet_py import DarknetError
from darknet_py.common.redaction import redact, scrub
from darknet_py.media.sources import Sources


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
    done = dpy.refuses("detect", url, *QR, says=["cannot open", "//***@"])
    script = "import sys, darknet_py; list(darknet_py.Detector('qr').stream(sys.argv[1]))"
    assert "hunter2" not in done.out + done.err + python("-c", script, url, status=1).stderr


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
        "https://cam/v?jwt=s3cret&_sid=s3cret#s3cret",
        "https://cam/v?s3cret",
        "https://cam/v?s3cret==",
        "https://cam/v?a=b;s3cret&s3cret",
        "https://cam/v;session=s3cret/x",
        "cam/v?x=s3cret",
    ],
)
def test_redaction(url):
    assert "s3cret" not in redact(url) and "cam/" in redact(url)


def test_redaction_in_doubt_and_in_messages():
    assert redact("http://cam:80/v?pwd=s3@cret") == "http://***"
    assert redact("photos/a=b@2x.jpg") == "photos/a=b@2x.jpg"
    assert scrub("see 'http:/u:p@h/x?a=1': gone") == "see 'http:/***@h/x?a=***': gone"


@pytest.mark.parametrize(
    "line",
    [
        "detect {} --model {}",
        "detect x.jpg --cfg {} --weights {}",
        "detect . --model qr --names {}",
        "detect . --model qr --save {}",
        "detect . --model qr --labels {}",
        "detect . --model qr --device {}",
        "eval {} --model qr",
        "info {}",
        "export --model qr -o {}.onnx",
        "new --names {}",
        "train {} {}",
        "compare --model qr --darknet {}",
        "detector test {} {} {}",
    ],
)
def test_no_command_shows_a_secret(line, dpy, serve, tmp_path):
    write_picture(tmp_path / "x.jpg")
    url = serve(tmp_path).url.replace("//", "//hunter2:hunter2@") + "/absent?k=hunter2"
    is_misuse = "--model {}" in line or any(
        f" {flag} " in line for flag in ("--save", "--labels", "--device", "-o")
    )
    done = dpy(*line.replace("{}", url).split(), status=2 if is_misuse else 1)
    assert "hunter2" not in done.out + done.err
    assert [path.name for path in tmp_path.iterdir()] == ["x.jpg"]


def test_addresses_that_differ_only_in_secrets_stay_apart(serve, tmp_path, dpy):
    write_picture(tmp_path / "www/photo.png").rename("www/photo")
    url = serve(tmp_path / "www").url
    done = dpy(
        "detect",
        *(f"{url}/photo?id=hunter{n}" for n in (2, 3)),
        *QR,
        "--json",
        "j",
        "--save",
        "out",
    )
    assert len({row["source"] for row in json_lines(Path("j").read_text())}) == 2
    assert [path.suffix for path in Path("out").iterdir()] == [".jpg", ".jpg"]
    assert "hunter" not in done.out + Path("j").read_text() + Path(".j.job").read_text()


@pytest.mark.parametrize("name", ["v.mp4", "v.mkv", "v.ts"])
@pytest.mark.parametrize("has_length", [True, False])
def test_a_recording_behind_an_address_saves_whole_and_resumes(name, has_length, serve, dpy):
    noise = np.random.default_rng(0).integers(0, 256, (40, 96, 128, 3), np.uint8)
    data = encode_video(name, noise, options={"crf": "1"}).read_bytes()

    class Plain(BaseHTTPRequestHandler):  # it cannot seek, and an MP4's index comes last
        def do_GET(self):
            self.send_response(200)
            if has_length:
                self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    line = ["detect", serve(Plain).url + "/clip?k=1", *QR, "--json", "j", "--save", "out"]
    dpy(*line)
    whole = Path("j").read_text()
    assert [record["frame"] for record in json_lines(whole)] == list(range(40))
    Path("j").write_text("".join(whole.splitlines(True)[:15]))
    dpy(*line, "--resume")
    (saved,) = Path("out").iterdir()
    assert Path("j").read_text() == whole and read_video(saved)[0] == 40


def test_resuming_never_takes_one_address_for_another(serve, tmp_path, dpy):
    url = serve(write_picture(tmp_path / "www/a.png").parent).url + "/a.png?id="
    dpy("detect", url + "1", *QR, "--json", "j")
    dpy.refuses("detect", url + "2", *QR, "--json", "j", "--resume", says="cannot tell")
    dpy("detect", url + "1", url + "2", *QR, "--json", "j", "--resume")
    assert len(json_lines(Path("j").read_text())) == 2


@pytest.mark.filterwarnings("ignore::darknet_py.DarknetWarning")
def test_a_stream_in_bursts_is_live_until_it_would_begin_again(serve, qr):
    noise = np.random.default_rng(0).integers(0, 256, (15, 96, 128, 3), np.uint8)
    settings = {"rate": 5, "options": {"g": "5", "crf": "1"}, "muxer": {"live": "1"}}
    data = encode_video("v.mkv", noise, **settings).read_bytes()

    class Paced(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            for start in range(0, len(data), size := len(data) // 3 + 1):
                self.wfile.write(data[start : start + size])
                time.sleep(1)

    (series,) = Sources(serve(Paced).url).series()
    assert {frame.is_live for frame in series.frames} == {True}


@needs_linux
def test_a_killed_live_recording_plays_up_to_its_last_seconds(serve):
    line = command("detect", serve(Camera).url, *QR, "--json", "-", "--save", "out")
    with subprocess.Popen(line, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        end = time.monotonic() + 3.5
        while time.monotonic() < end:
            process.stdout.readline()
        process.kill()
    (saved,) = Path("out").iterdir()
    assert frame_times(saved)[-1] > 1.5


def test_an_address_where_a_file_belongs_is_redacted(qr):
    with pytest.raises(DarknetError, match=r"http://\*\*\*@127.0.0.1/a.jpg: is an address"):
        qr("http://admin:s3cret@127.0.0.1/a.jpg")


def test_a_misplaced_address_keeps_a_secret_that_holds_a_space(dpy):
    for address in ("rtsp://user:hush hush@camera/a", "rtsp://camera/a?token=hush hush"):
        assert "hush" not in dpy.refuses("models", address, says="camera/a", status=2).err
