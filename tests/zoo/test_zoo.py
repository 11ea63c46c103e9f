"""Named models, downloaded from a loopback server."""

import hashlib
import json
import os
import shutil
import ssl
import subprocess
import sys
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from support import QR_CFG, QR_PICTURE, QR_WEIGHTS, ROOT, SHARED, needs_linux, needs_shared, python

from darknet_py import DarknetError, zoo
from darknet_py.zoo.downloads import Remote

DATA = QR_WEIGHTS.read_bytes()
REMOTE = Remote("qr.weights", hashlib.sha256(DATA).hexdigest(), ())


class Unreliable(BaseHTTPRequestHandler):
    def do_GET(self):
        kind = self.path.split("/")[1]
        body = {"page": b"<html>home</html>", "cut": DATA[:5000]}.get(kind, DATA)
        self.send_response(404 if kind == "gone" else 200)
        self.send_header("Content-Length", str(len(DATA if kind == "cut" else body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


def test_mirrors_are_tried_in_turn(serve, home):
    url = serve(Unreliable).url
    bad = replace(REMOTE, mirrors=tuple(f"{url}/{kind}" for kind in ("gone", "page", "cut")))
    with pytest.raises(DarknetError, match="HTTP 404.*wrong checksum.*cut short.*put it at"):
        bad.fetch()
    assert not list((home / "models").iterdir())
    assert replace(bad, mirrors=(*bad.mirrors, f"{url}/good")).fetch().read_bytes() == DATA


@needs_linux
def test_a_download_has_ordinary_permissions(serve, home):
    before = os.umask(0o027)
    try:
        path = replace(REMOTE, mirrors=(f"{serve(Unreliable).url}/good",)).fetch()
    finally:
        os.umask(before)
    assert path.stat().st_mode & 0o777 == 0o640


def test_a_busy_mirror_is_asked_again_a_few_times(serve, home, monkeypatch):
    asked = []

    class Busy(Unreliable):
        def do_GET(self):
            asked.append(self.path)
            return super().do_GET() if len(asked) > 6 else self.send_error(503)

    monkeypatch.setattr("time.sleep", lambda seconds: None)
    remote = replace(REMOTE, mirrors=(serve(Busy).url,))
    with pytest.raises(DarknetError, match="HTTP 503"):
        remote.fetch()
    assert len(asked) == 4
    assert remote.fetch().read_bytes() == DATA


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_a_tls_error_is_called_by_its_name(home, monkeypatch):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=test -addext"
    subprocess.run([*make.split(), "subjectAltName=IP:127.0.0.1"], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert", "key")
    with HTTPServer(("127.0.0.1", 0), Unreliable) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        remote = replace(REMOTE, mirrors=(f"https://127.0.0.1:{server.server_port}",))
        try:
            with pytest.raises(DarknetError, match="TLS error.*certificate.*REQUESTS_CA_BUNDLE"):
                remote.fetch()
            monkeypatch.setenv("REQUESTS_CA_BUNDLE", "cert")
            assert remote.fetch().read_bytes() == DATA
        finally:
            server.shutdown()


@pytest.mark.parametrize("start", ["http://", "https://", "htp://", ""])
def test_a_mirrors_secrets_are_in_no_message(start, serve, home, monkeypatch):
    host = serve(Unreliable).url.removeprefix("http://")
    query = "?token=hush3" if start else ""
    monkeypatch.setenv("DPY_MIRROR", f"{start}hush1:hush2@{host}/gone{query}")
    with pytest.raises(DarknetError, match=f"{host}/gone/qr.weights") as caught:
        REMOTE.fetch()
    assert "hush" not in str(caught.value)


def test_a_mirrors_query_follows_the_files_name(serve, home, monkeypatch):
    monkeypatch.setenv("DPY_MIRROR", f"{serve(QR_WEIGHTS.parent).url}/?sig=a/b")
    assert REMOTE.fetch().read_bytes() == DATA


def test_pjreddies_files_come_from_both_of_his_hosts():
    for name, path in (("yolov3-spp", "yolov3-spp"), ("yolov1", "yolov1/yolov1")):
        first = zoo.MODELS[name].remote_weights().urls()[0]
        assert first == f"https://data.pjreddie.com/files/{path}.weights"


def test_offline_it_says_which_file_goes_where(dpy, serve, home, monkeypatch, tmp_path):
    server = serve(tmp_path)
    server.shutdown()
    server.server_close()
    monkeypatch.setenv("DPY_MIRROR", server.url)
    dpy.refuses("detect", QR_PICTURE, says=["no connection", home / "models" / "yolov3.weights"])


def test_a_file_put_there_is_checked_and_never_replaced(home):
    (home / "models").mkdir(parents=True)
    REMOTE.path.write_bytes(DATA)
    assert REMOTE.fetch() == REMOTE.path
    REMOTE.path.write_bytes(b"my own")
    with pytest.raises(DarknetError, match="not the official"):
        REMOTE.fetch()
    assert REMOTE.path.read_bytes() == b"my own"


def test_a_cfg_downloads_with_its_weights(dpy, serve, home, monkeypatch, tmp_path):
    shutil.copy(QR_CFG, "far.cfg")
    shutil.copy(QR_WEIGHTS, "far.weights")
    digest = hashlib.sha256(QR_CFG.read_bytes()).hexdigest()
    monkeypatch.setitem(
        zoo.MODELS, "far", zoo.NamedModel("far", "alexeyab", 1, REMOTE.sha256, (), digest, "qr")
    )
    monkeypatch.setenv("DPY_MIRROR", serve(tmp_path).url)
    assert dpy("detect", QR_PICTURE, "--model", "far").out.count("qr code") == 3
    states = {row["name"]: row["weights"] for row in json.loads(dpy("models", "--json").out)}
    assert [states[name] for name in ("far", "qr", "yolov3")] == [
        "downloaded",
        "included",
        "not downloaded",
    ]


def test_an_unknown_name_gets_the_nearest(dpy):
    dpy.refuses("detect", QR_PICTURE, "--model", "yolo4-tiny", says="yolov4-tiny")


@needs_shared
def test_checksums_are_the_published_ones():
    table = (SHARED / "model-zoo.md").read_text().splitlines()
    for model in zoo.MODELS.values():
        if model.sha256:
            assert model.sha256 in next(
                line for line in table if line.startswith(f"| {model.name} ")
            )
        if model.cfg_sha256:
            cfg = SHARED / "cfgs/alexeyab" / f"{model.name}.cfg"
            assert hashlib.sha256(cfg.read_bytes()).hexdigest() == model.cfg_sha256


@needs_shared
def test_the_installed_package_downloads_and_finds_the_dog(serve, home, tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", "site"]
    subprocess.run([*pip, "--no-build-isolation", ROOT], check=True)
    environment = {
        "PYTHONPATH": str(tmp_path / "site"),
        "DPY_MIRROR": serve(SHARED / "models/yolov4-tiny").url,
    }
    assert (
        str(tmp_path)
        in python("-c", "import darknet_py as d; print(d.__file__)", env=environment).stdout
    )
    done = python(
        Path("site/bin/dpy"),
        "detect",
        SHARED / "images/dog.jpg",
        "--model",
        "yolov4-tiny",
        env=environment,
    )
    assert {"dog", "bicycle", "truck"} <= set(done.stdout.split()), done.stderr


class Stalling(Unreliable):
    def do_GET(self):
        time.sleep(20)


def test_a_later_download_clears_a_killed_one(serve, home):
    stalled = replace(REMOTE, mirrors=(serve(Stalling).url,))
    code = f"from darknet_py.zoo.downloads import Remote; {stalled!r}.fetch()"
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        while process.poll() is None and not list(home.glob("models/*.partial*")):
            time.sleep(0.02)
        time.sleep(1.2)  # an empty one is spared for a second
        process.kill()
    assert list(home.glob("models/*.partial*"))
    assert replace(REMOTE, mirrors=(serve(Unreliable).url,)).fetch().read_bytes() == DATA
    assert not list(home.glob("models/*.partial*"))
