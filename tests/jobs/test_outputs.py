"""Outputs never destroy or mislead."""

import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from support import (
    CLASSIFIER,
    QR,
    QR_CFG,
    QR_PICTURE,
    QR_WEIGHTS,
    flags,
    json_lines,
    needs_linux,
    picture,
    save_pair,
    write_picture,
    write_video,
)

from darknet_py import Darknet
from darknet_py.common.files import replacing, write_bytes
from darknet_py.jobs.lines import LineFile

ANNOTATIONS = json.dumps({"images": [], "annotations": [], "categories": []}).encode()
DARKNET = f"d.data {QR_CFG} {QR_WEIGHTS}"


@pytest.fixture
def data(tmp_path):
    os.mkdir("d")
    shutil.copy(QR_PICTURE, "d/1.jpg")
    Path("d/1.txt").write_text("0 .2 .6 .2 .3\n0 .5 .5 .1 .1\n")
    Path("d.data").write_text("valid=d\ntrain=d\nresults=.\neval=coco\n")
    write_video(tmp_path / "v.avi", 2)
    save_pair(tmp_path, CLASSIFIER)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("detect d --model qr --json {}", "o.json"),
        ("detect d --model qr --csv {}", "o.json"),
        ("classify d --cfg net.cfg --weights net.weights --json {}", "o.json"),
        ("eval d --model qr --json {}", "o.json"),
        ("eval d --model qr --coco-results {}", "o.json"),
        ("eval d --model qr --plot {}", "o.png"),
        ("eval d --model qr --plot {}", "o.pdf"),
        ("info qr --json {}", "o.json"),
        ("models --json {}", "o.json"),
        ("anchors d --count 2 --json {}", "o.json"),
        ("dump --cfg net.cfg -o {}", "o.npz"),
        ("export --cfg net.cfg --weights net.weights -o {}", "o.onnx"),
        ("partial net.cfg net.weights {} 1", "o.weights"),
        (f"detector test {DARKNET} d/1.jpg -out {{}}", "o.json"),
        (f"detector demo {DARKNET} v.avi -out_filename {{}}", "o.avi"),
        (f"detector demo {DARKNET} v.avi -prefix o", "o_00000001.jpg"),
        (f"detector valid {DARKNET} -out o", "o.json"),
        ("detector calc_anchors d.data -num_of_clusters 2 -width 99 -height 99", "anchors.txt"),
    ],
    ids=lambda text: "-".join(word for word in text.split() if "/" not in word),
)
def test_an_output_replaces_only_its_own_kind(line, name, data, dpy):
    words = line.format(name).split()
    dpy(*words)
    dpy(*words)
    np.savez("theirs.npz", x=1)
    others = [ANNOTATIONS, b'[{"id": 1}]', b'{"source": "camera"}\n', QR_WEIGHTS.read_bytes()]
    others += [Path(path).read_bytes() for path in ("d/1.jpg", "v.avi", "theirs.npz")]
    for other in others:
        Path(name).write_bytes(other)
        assert "is kept" in dpy(*words, status=2).err
        assert Path(name).read_bytes() == other


def test_one_commands_result_is_not_anothers(data, dpy):
    dpy("detect", "d", *QR, "--json", "o")
    dpy.refuses("eval", "d", *QR, "--json", "o", says="is kept", status=2)
    dpy.refuses("detect", "d", *QR, "--csv", "o", says="is kept", status=2)


def test_only_a_label_file_is_overwritten(data, dpy):
    Path("d/1.txt").write_text("my notes")
    dpy.refuses(
        "detect", "d", *QR, "--labels", "d", "--overwrite-labels", says=["1.txt", "is kept"]
    )
    assert Path("d/1.txt").read_text() == "my notes"


@pytest.fixture
def interrupted(dpy, monkeypatch, tmp_path):
    """Run a job on ten pictures, and press Ctrl-C before its sixth line."""
    for seed in range(10):
        write_picture(tmp_path / f"in/{seed}.png", picture(seed=seed))

    def call(*line):
        write, count = LineFile.write_json, iter(range(99))

        def counting(self, record):
            if next(count) == 5:
                raise KeyboardInterrupt
            write(self, record)

        with monkeypatch.context() as patch:
            patch.setattr(LineFile, "write_json", counting)
            dpy(*line, status=128 + signal.SIGINT)

    return call


@pytest.mark.parametrize("job", ["detect --json", "detect --csv", "classify --json"])
def test_repeating_an_interrupted_job_continues_it(job, interrupted, dpy, pair, tmp_path):
    name, option = job.split()
    files = pair if name == "detect" else save_pair(tmp_path, CLASSIFIER)
    line = [name, "in", *flags(*files), option]
    interrupted(*line, "part")
    dpy(*line, "whole")
    Path("in/0.png").write_text("it is done, so it is not read again")
    os.utime("in/0.png", (0, 2e9))
    dpy.refuses(*line, "part", says="has changed")
    os.utime("in/0.png", (0, 0))
    done = dpy(*line, "part")
    assert "resuming after 5" in done.err
    assert Path("part").read_bytes() == Path("whole").read_bytes()
    dpy.refuses(*line, "part", says="0.png")  # a finished job is done anew


def test_a_job_continues_only_as_it_was(interrupted, dpy, pair, tmp_path):
    line = ["detect", "in", *flags(*pair), "--json", "j"]
    interrupted(*line)
    before = Path("j").read_bytes()
    dpy.refuses(*line, "--threshold", 0.5, says=["--threshold", "--restart"])
    dpy.refuses(*line, "--size", 64, "--resume", says="size")
    dpy.refuses(*line, "--save", "out", says="--save")
    dpy.refuses(*line, "in/1.png", says="other sources")
    save_pair(tmp_path, seed=1)
    dpy.refuses(*line, says="other weights")
    assert Path("j").read_bytes() == before
    dpy(*line, "--restart")
    assert Path("j").read_text() == dpy(*line[:-1]).out
    dpy.refuses(*line, "--resume", "--nms", 0.1, says="--nms")


def test_relative_sources_continue_only_from_their_folder(interrupted, dpy, monkeypatch):
    interrupted("detect", "in", *QR, "--json", "j")
    monkeypatch.chdir("in")
    dpy.refuses("detect", ".", *QR, "--json", "../j", says="working folder")


def test_adding_sources_replaces_no_finished_output(dpy, tmp_path):
    first, second = (write_picture(tmp_path / f"{n}/x.png", picture(seed=n)) for n in (1, 2))
    for source in (first, second):
        dpy("detect", source, *QR, "--json", "j", "--save", "out", "--labels", "l", "--resume")
    assert sorted(os.listdir("l")) == ["x.txt", "x~2.txt"]
    assert len({path.read_bytes() for path in Path("out").iterdir()}) == 2


@needs_linux
def test_two_jobs_do_not_share_a_file(dpy):
    running = LineFile("j")
    dpy.refuses("detect", QR_PICTURE, *QR, "--json", "j", says="another job")
    running.close()


@needs_linux
def test_different_inputs_get_different_names(dpy, tmp_path):
    long = "写真" * 41
    names = [
        "x.jpg",
        "X.jpg",
        "x.png",
        "x.jpg.png",
        "v.frame000000.jpg",
        f"{long}1.jpg",
        f"{long}2.jpg",
    ]
    for name in names:
        write_picture(tmp_path / "in" / name)
    write_video(tmp_path / "in/v.avi", 1)
    dpy("detect", "in", *QR, "--save", "out", "--labels", "labels")
    for folder in ("out", "labels"):
        assert len({name.casefold() for name in os.listdir(folder)}) == 8


def test_our_copies_are_no_input_unless_they_are_all_there_is(data, dpy, monkeypatch):
    monkeypatch.chdir("d")
    dpy("detect", ".", "../v.avi", *QR, "--save", "a", "--crops", "b")
    dpy("detect", QR_CFG, QR_WEIGHTS, "1.jpg")
    dpy(
        "detector",
        "demo",
        "../d.data",
        QR_CFG,
        QR_WEIGHTS,
        "../v.avi",
        "-prefix",
        "f",
        "-out_filename",
        "o.mp4",
    )
    assert len(json_lines(dpy("detect", ".", *QR, "--json").out)) == 1
    assert json.loads(dpy("eval", ".", *QR, "--json").out)["images"] == 1
    crops = json_lines(dpy("detect", "b", *QR, "--json").out)
    assert len(crops) == len(list(Path("b").rglob("*.jpg"))) > 3


def test_a_rerun_leaves_no_stale_crops(data, dpy):
    shutil.copy(QR_PICTURE, "other.jpg")
    for source in ("d", "v.avi", "other.jpg"):
        dpy("detect", source, *QR, "--crops", "c")
    for source in ("d", "v.avi"):
        dpy("detect", source, *QR, "--crops", "c", "--threshold", 1)
    assert sorted(path.name for path in Path("c").rglob("*.jpg")) == [
        f"other.crop{n}.jpg" for n in range(3)
    ]


def test_no_item_stops_the_rest(dpy, tmp_path):
    for name in ("a.jpg", "blocked.jpg", "z.jpg"):
        write_picture(tmp_path / "in" / name)
    write_video(tmp_path / "in/blocked-too.avi", 3)
    PIL.Image.new("P", (1, 1)).save("in/spacer.gif")
    PIL.Image.new("RGB", (70_000, 8)).save("in/wide.tif")
    for folder in ("empty", "out/blocked.detected.jpg", "out/blocked-too.detected.mp4"):
        os.makedirs(folder)
    done = dpy("detect", "empty", "absent.txt", "in", *QR, "--save", "out", "--json", status=1)
    assert (done.err.count("dpy: "), len(json_lines(done.out))) == (4, 8)
    saved = sorted(
        path.name.replace(".detected", "") for path in Path("out").iterdir() if path.is_file()
    )
    assert saved == ["a.jpg", "spacer.jpg", "wide.png", "z.jpg"]


@needs_linux
def test_only_abandoned_temporary_files_are_cleared(pair):
    Path(".old.0123abcd.partial").write_text("left by a kill")
    Path(".mine.partial").write_text("not ours")
    with replacing("first") as stream:
        stream.write(b"in use")
        stream.flush()
        write_bytes("second", b"")
        Darknet.load(*pair).save("third")
    assert Path("first").read_bytes() == b"in use"
    assert [path.name for path in Path().glob(".*")] == [".mine.partial"]


def test_different_pictures_get_different_ids(data, dpy):
    os.mkdir("d/more")
    shutil.copy(QR_PICTURE, "d/more/1.jpg")
    dpy("eval", "d", *QR, "--coco-results", "r.json")
    assert {row["image_id"] for row in json.loads(Path("r.json").read_text())} == {"1", "more/1"}
    Path("d.data").write_text("valid=d\n")
    dpy("detector", "valid", *DARKNET.split())
    (results,) = Path("results").iterdir()
    assert {line.split()[0] for line in results.read_text().splitlines()} == {"1", "more/1"}
