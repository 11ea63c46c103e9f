"""Several sources at once, some of them live, on loopback servers."""

import os
import socket
import subprocess
import threading
import time
from collections import defaultdict
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler
from itertools import islice, pairwise
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import QR, cfg_text, command, conv, needs_linux, save_pair, write_picture, write_video

from darknet_py import Classifier, DarknetError
from darknet_py.media import live, rotation
from darknet_py.media.feeds import Turns
from darknet_py.media.frames import Frame, Item, Moment
from darknet_py.media.sources import Sources
from darknet_py.media.video import Video

pytestmark = pytest.mark.filterwarnings("ignore::darknet_py.DarknetWarning")


def jpeg(shade):
    return cv2.imencode(".jpg", np.full((32, 32, 3), shade, np.uint8))[1].tobytes()


class Camera(BaseHTTPRequestHandler):
    """/N is MJPEG of shade N, and /N.jpg one picture. Paths in `held` wait for their event."""

    def do_GET(self):
        self.server.asked.append(self.path)
        if gate := self.server.held.get(self.path):
            gate.wait(30)
        data = jpeg(int(Path(self.path.split("?")[0]).stem))
        self.send_response(200)
        if self.path.endswith(".jpg"):
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)
            return
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(data)}\r\n\r\n"
        while True:
            self.wfile.write(head.encode() + data + b"\r\n")
            time.sleep(0.025)

    def log_message(self, *args):
        pass


@pytest.fixture
def cameras(serve, monkeypatch):
    monkeypatch.setattr(rotation, "PATIENCE_SECONDS", 0.05)

    def start(port=0):
        server = serve(Camera, port)
        server.asked, server.held = [], {}
        return server

    return start


def until(results, enough):
    """The results by source, once they are `enough`."""
    seen, deadline = defaultdict(list), time.monotonic() + 30
    for result in results:
        seen[result.source].append(result)
        if enough(seen):
            return seen
        assert time.monotonic() < deadline
    pytest.fail("the results ended")


def frames(sources, **options):
    for series in Sources(sources, **options).series():
        yield from series.frames


def assert_threads_end(before):
    for thread in set(threading.enumerate()) - before:
        if thread.name == "dpy-feed":
            thread.join(15)
            assert not thread.is_alive()


def test_ready_feeds_take_turns_with_their_newest_frames_and_a_silent_one_is_passed_over():
    turns, silence = Turns(), threading.Event()
    sent = {name: threading.Semaphore(0) for name in "abc"}

    def connection(name):
        while True:
            if name == "b":
                silence.wait()
            yield Frame(Item("camera", 0, name), 0, list)
            sent[name].release()
            time.sleep(0.001)

    for name in "abc":
        turns.add(live.LiveFeed(Item("camera", 0, name), connection(name), list))
    with closing(turns.frames()) as results:
        for turn, name in enumerate("acacac", 1):
            assert all(sent[each].acquire(timeout=30) for each in "ac" * 5)
            frame = next(results)
            assert frame.source == name and frame.number >= 5 * turn - 1
        silence.set()


def test_what_piled_up_while_a_stream_was_probed_is_not_given(monkeypatch):
    monkeypatch.setattr(live, "CATCH_UP_SECONDS", 60)

    def connection():
        for _ in range(10):
            yield Frame(item, 0, list, 0, Moment(0, 60))
            time.sleep(0.002)

    item = Item("camera", 0)
    with closing(iter(live.LiveFeed(item, connection(), connection))) as results:
        assert next(results).number >= 9


def test_cameras_run_while_the_first_is_slow_to_open_and_all_stop(cameras, qr, monkeypatch):
    monkeypatch.setattr("darknet_py.media.video.TIMEOUT_SECONDS", 60)
    server, before = cameras(), set(threading.enumerate())
    gate = server.held["/1"] = threading.Event()
    slow, *others = (f"{server.url}/{n}" for n in (1, 2, 3))
    with closing(qr.stream([slow, *others])) as results:
        assert slow not in until(results, lambda seen: all(each in seen for each in others))
        gate.set()
        until(results, lambda seen: len(seen) == 3)
    assert_threads_end(before)


def test_an_error_stops_the_cameras(cameras, qr):
    before = set(threading.enumerate())
    with pytest.raises(DarknetError, match="absent") as kept:
        until(qr.stream([cameras().url + "/1", "absent.jpg"]), lambda seen: False)
    assert_threads_end(before)
    assert kept.traceback


def test_finite_sources_among_cameras_give_every_wanted_frame_in_order(cameras, tmp_path):
    url, clip = cameras().url, str(write_video(tmp_path / "v.avi", 9))
    finite = [clip, f"{url}/7.jpg", str(write_picture(tmp_path / "a.png"))]
    one, two = f"{url}/1", f"{url}/2"
    with closing(frames([one, *finite[:2], two, finite[2]], stride=3)) as results:
        seen = until(results, lambda s: finite[2] in s and min(len(s[one]), len(s[two])) > 2)
    assert [source for source in seen if source in finite] == finite
    assert [frame.number for frame in seen[clip]] == [0, 3, 6]
    for camera in (one, two):
        assert all(b.number >= a.number + 3 for a, b in pairwise(seen[camera]))
        assert all(frame.moment.utc for frame in seen[camera])


def test_pictures_behind_addresses_keep_their_order_and_few_are_opened_ahead(cameras):
    server = cameras()
    gate = server.held["/0.jpg"] = threading.Event()
    threading.Timer(0.8, gate.set).start()
    addresses = [f"{server.url}/{n}.jpg" for n in range(200)]
    with closing(frames(addresses)) as results:
        assert [frame.source for frame in islice(results, 12)] == addresses[:12]
    assert len(set(server.asked)) <= 12 + rotation.AHEAD


def test_a_recording_that_waited_for_its_turn_is_opened_again(serve, tmp_path, monkeypatch):
    monkeypatch.setattr(rotation, "IDLE_SECONDS", -1)
    opened = []
    monkeypatch.setattr(
        "darknet_py.media.reading.open_video", lambda i: opened.append(i) or Video(i)
    )
    write_video(tmp_path / "v.avi", 3)
    assert len(list(frames(serve(tmp_path).url + "/v.avi"))) == 3 and len(opened) == 2


def test_a_camera_that_is_down_at_the_start_is_reported_and_picked_up(cameras, qr, dpy):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        down, up, errors = f"http://me:hunter2@127.0.0.1:{port}/1.mjpg", cameras().url + "/2", []
        dpy.refuses("detect", down, *QR, says="cannot open")
        results = qr.stream([down, up], on_error=errors.append)
        until(results, lambda seen: errors)
    with closing(results):
        cameras(port)
        seen = until(results, lambda seen: len(seen) == 2)
    (error,) = errors
    assert "cannot open" in str(error) and "hunter2" not in f"{error}{list(seen)}"


@needs_linux
def test_pipes_with_no_end_share_the_model():
    def fill(name):
        with suppress(BrokenPipeError), open(name, "wb", 0) as pipe:
            while not done.is_set():
                pipe.write(jpeg(9) * 100)

    done = threading.Event()
    for name in "ab":
        os.mkfifo(name)
        threading.Thread(target=fill, args=[name], daemon=True).start()
    with closing(frames(["a", "b"])) as results:
        until(results, lambda seen: len(seen) == 2)
        done.set()


@needs_linux
def test_stdin_before_a_camera_holds_nothing_up_and_ctrl_c_ends_both(cameras, tmp_path):
    line = command("detect", "-", cameras().url + "/1", *QR, "--json", "-")
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as dpy:
        (watchdog := threading.Timer(30, dpy.kill)).start()
        assert b"/1" in dpy.stdout.readline()
        dpy.stdin.write(bytes(write_picture(tmp_path / "a.png")) + b"\n")
        assert any(b"a.png" in row for row in dpy.stdout)
        dpy.send_signal(2)
        dpy.stdout.read()
        assert dpy.wait() == 130
        watchdog.cancel()


def test_a_recurrent_network_has_a_state_for_each_camera(cameras, tmp_path):
    text = cfg_text(conv(4), "avgpool", "rnn output=6 hidden=6 activation=leaky", "softmax")
    model, url = Classifier(*save_pair(tmp_path, text)), cameras().url
    shades = {f"{url}/{shade}": shade for shade in (0, 255)}
    with closing(model.stream(list(shades))) as results:
        seen = until(results, lambda seen: all(len(seen[each]) > 2 for each in shades))
    for source, shade in shades.items():
        model.reset()
        for best in seen[source]:
            alone = model(np.full((32, 32, 3), shade, np.uint8))
            np.testing.assert_allclose(best.output, alone.output, atol=1e-6)
