"""Tracks, times, strides, summaries and single files, through the command."""

import csv
import json
import os
import shutil
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import QR, QR_PICTURE, frame_times, json_lines, write_picture, write_video

from darknet_py.common import kinds
from darknet_py.jobs.records import Records
from darknet_py.jobs.text import COLUMNS
from darknet_py.media.frames import Moment
from darknet_py.media.recording import Recording


@pytest.fixture
def video(tmp_path):
    return write_video(tmp_path / "v.avi", 20, fps=10).name


def table_of(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_csv_has_new_columns_only_when_asked(video, dpy):
    dpy("detect", video, *QR, "--stride", 5, "--csv", "o.csv", "--json", "o.json")
    assert list(table_of("o.csv")[0]) == COLUMNS
    assert [line["time"] for line in json_lines(Path("o.json").read_text())] == [0, 0.5, 1, 1.5]
    dpy("detect", video, *QR, "--csv", "o.csv", "--json", "o.json", "--csv-time", "--track")
    last, line = table_of("o.csv")[-1], json_lines(Path("o.json").read_text())[-1]
    assert list(last) == [*COLUMNS, "time", "utc", "track_id"]
    assert (last["time"], last["utc"]) == ("1.9", "")
    assert int(last["track_id"]) == line["detections"][-1]["track_id"]


@pytest.mark.parametrize("stride", [1, 2])
def test_a_continued_job_is_the_whole_one(video, dpy, monkeypatch, stride):
    shutil.copy(video, "w.avi")

    def job(to, *more, status=0):
        outputs = ["--json", f"{to}.json", "--csv", f"{to}.csv", "--crops", to, "--save", to]
        options = ["--track", "--stride", stride, *more]
        return dpy("detect", video, "w.avi", *QR, *outputs, *options, status=status)

    whole, write = job("a"), Records.write

    def interrupted(self, frame, found):
        if (frame.source, frame.number) == ("w.avi", 12):
            raise KeyboardInterrupt
        write(self, frame, found)

    with monkeypatch.context() as patch:
        patch.setattr(Records, "write", interrupted)
        assert f"{32 // stride} frames, 0 empty" in job("b", status=130).err
    assert "other --tile" in job("b", "--tile", status=1).err
    assert job("b").err.splitlines()[-3:] == whole.err.splitlines()[-3:]
    for suffix in (".json", ".csv"):
        assert Path("b" + suffix).read_text() == Path("a" + suffix).read_text()
    names = [sorted(path.name for path in Path(to).rglob("*")) for to in "ab"]
    assert names[0] == names[1]
    assert any(name.startswith("w.frame000018.track4.crop") for name in names[1])
    expected = np.arange(0, 20, stride) / 10
    np.testing.assert_allclose(frame_times("b/w.detected.mp4"), expected, atol=1e-3)


def test_an_option_that_the_note_lacks_was_not_in_use(video, dpy):
    dpy("detect", video, *QR, "--json", "o")
    note = json.loads(Path(".o.job").read_text())
    del note["settings"]["`stride`"]
    Path(".o.job").write_text(json.dumps(note))
    dpy.refuses("detect", video, *QR, "--json", "o", "--resume", "--stride", 2, says="--stride")
    dpy("detect", video, *QR, "--json", "o", "--resume")


def test_a_summary_takes_the_place_of_empty_frames(video, dpy, tmp_path):
    shutil.copy(QR_PICTURE, "a.jpg")
    write_picture(tmp_path / "b.png", np.zeros((64, 64, 3), np.uint8))
    Path("c.jpg").write_text("broken")
    out = dpy("detect", "a.jpg", "b.png", "c.jpg", *QR, "--table", status=1).out
    assert out.endswith(
        "2 pictures, 1 empty, 1 failed: 3 boxes\n  class    boxes\n  qr code      3\n"
    )
    assert "failed" not in dpy("detect", "a.jpg", *QR, "--table").out
    out = dpy("detect", video, *QR, "--table", "--threshold", 1).out
    assert out == "20 frames, 20 empty, 0 failed: 0 boxes\n"
    done = dpy("detect", video, *QR, "--track", "--json")
    assert len(json_lines(done.out)) == 20
    assert done.err.endswith(
        "3 distinct objects\n  class    boxes  objects\n  qr code     60        3\n"
    )


def test_save_writes_the_one_file_that_it_names(video, dpy):
    shutil.copy(QR_PICTURE, "a.jpg")
    for name in ("out/r.jpg", "r.png", "r.png", "r.webp", "r.webp"):
        assert dpy("detect", "a.jpg", *QR, "--save", name).out == name + "\n"
        assert cv2.imread(name).shape == cv2.imread("a.jpg").shape
    labelled = cv2.imread("r.png")
    dpy("detect", "a.jpg", *QR, "--save", "r.png", "--hide-labels")
    changed = [(each != cv2.imread("a.jpg")).sum() for each in (cv2.imread("r.png"), labelled)]
    assert 0 < changed[0] < changed[1]
    for name in ("o.mp4", "o.mp4", "o.mkv"):
        dpy("detect", video, *QR, "--save", name, "--stride", 4)
        assert len(frame_times(name)) == 5
    shutil.copy("a.jpg", "mine.jpg")
    for sources, name, says, status in [
        (["a.jpg"], "mine.jpg", "is kept", 2),
        (["a.jpg"], "a.jpg", "is also an input", 1),
        (["a.jpg", "mine.jpg"], "x.jpg", "one file takes one source", 2),
        (["a.jpg"], "x.mp4", "is a picture", 2),
        ([video], "x.jpg", "is a video", 2),
        ([video], "x.webm", "cannot write .webm", 2),
    ]:
        dpy.refuses("detect", *sources, *QR, "--save", name, says=says, status=status)
    assert not list(Path().glob("x.*"))
    assert Path("mine.jpg").read_bytes() == Path("a.jpg").read_bytes() == QR_PICTURE.read_bytes()
    dpy("detect", "a.jpg", *QR, "--save", "folder.jpg/")
    assert os.listdir("folder.jpg") == ["a.detected.jpg"]


@pytest.mark.filterwarnings("ignore:No encoder or the muxer")
@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".ts"])
def test_every_kind_of_saved_video_is_known_again_and_a_live_one_is_kept(video, dpy, suffix):
    image, path = np.zeros((32, 32, 3), np.uint8), Path("o" + suffix)
    moment = Moment(Fraction(0), Fraction(1, 10), is_live=True)
    with closing(Recording(path, image, moment)) as recording:
        recording.add(image, moment)
    before = path.read_bytes()
    assert dpy("detect", video, *QR, "--save", path, "--stride", 20).out == f"o~2{suffix}\n"
    assert path.read_bytes() == before
    assert kinds.VIDEO.holds(f"o~2{suffix}")


def test_numbered_pictures_are_tracked_in_their_order(dpy, tmp_path):
    for number in (8, 9, 10):
        write_picture(tmp_path / f"f/{number}.png")
    lines = json_lines(dpy("detect", "f", *QR, "--track", "--json").out)
    assert [Path(line["source"]).stem for line in lines] == ["8", "9", "10"]
