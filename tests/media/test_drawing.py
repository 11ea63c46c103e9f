"""Colours, labels, and the outputs that draw several sources in turn."""

from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import frame_times, picture

from darknet_py import DarknetError, Detections
from darknet_py.jobs import screen
from darknet_py.media import drawing
from darknet_py.media.frames import Frame, Item, Moment

GREY = np.full((480, 640, 3), 128, np.uint8)


def draw(boxes, names=("car",), **options):
    count = len(boxes)
    classes, scores = np.arange(count) % len(names), np.full(count, 0.93)
    return drawing.annotate(GREY, np.array(boxes, float), classes, scores, names, **options)


def test_neighbours_and_class_0_look_different():
    colours = np.float32([[drawing.colour(number) for number in range(300)]]) / 255
    lab = cv2.cvtColor(colours, cv2.COLOR_BGR2Lab)[0]
    apart = np.linalg.norm(lab[:, None] - lab, axis=2)  # 2.3 is just noticeable
    assert min(np.diag(apart, step).min() for step in range(1, 7)) > 25
    assert apart[0, 1:80].min() > 50 and apart[np.triu_indices(80, 1)].min() > 7


def test_text_is_legible_on_every_colour():
    for number in range(drawing.COLOURS):
        light = (drawing._shades(number)[[0, -1]] / 255) ** 2.2 @ [0.0722, 0.7152, 0.2126] + 0.05
        assert light.max() / light.min() > 3.4  # WCAG's contrast ratio


def test_labels_in_a_crowd_do_not_cover_each_other(monkeypatch):
    places, claim = [], drawing._Room.claim
    monkeypatch.setattr(drawing._Room, "claim", lambda *a: places.append(claim(*a)) or places[-1])
    draw([[200 + step, 200 + step, 400, 300] for step in range(40)])
    covered = np.zeros(GREY.shape[:2], int)
    for place in filter(None, places):
        covered[place] += 1
    assert covered.max() == 1 and len(list(filter(None, places))) >= 10


def test_track_ids_are_drawn_from_lettering_that_recurs():
    box = [[50, 50, 60, 60]]
    assert "".join(drawing._words("car", 0, 7, 0.93)).split() == ["car", "#7", "93%"]
    assert np.array_equal(draw(box, track_ids=np.array([-1])), draw(box))
    assert not np.array_equal(draw(box, track_ids=np.array([1234567890])), draw(box))
    misses = drawing._lettering.cache_info().misses
    draw(box, track_ids=np.array([975]))
    assert drawing._lettering.cache_info().misses == misses


FOUND = Detections(
    np.float32([[9, 30, 40, 40]]), np.float32([0.9]), np.array([0]), 64, 48, ["a"], image=picture()
)


def in_turn(*sources):
    """Five frames of each; only the first source comes to an end."""
    for number in range(5):
        for source in sources:
            is_last = (source, number) == (sources[0], 4)
            moment = Moment(Fraction(number, 5), Fraction(1, 5), source != sources[0], is_last)
            yield Frame(Item("file", source, source), number, picture, 0, moment)
        yield Frame(Item("file", "still", "still"), 0, picture)


def test_each_source_has_its_own_recording_and_fails_alone():
    Path("bad.mp4").mkdir()
    saved, failures = [], 0
    sink = screen.VideoSink(lambda frame: Path(f"{frame.source}.mp4"), saved.append)
    for frame in in_turn("file", "one", "bad", "two"):
        try:
            sink.write(frame, FOUND)
        except DarknetError:
            failures += 1
    assert (saved, failures) == ([Path("file.mp4")], 1)
    sink.close()
    assert [(p.stem, len(frame_times(p))) for p in saved] == [("file", 5), ("one", 5), ("two", 5)]


@pytest.mark.parametrize("labels", [True, False])
def test_each_moving_source_has_its_own_window(labels, monkeypatch):
    shown, titles, destroyed = {}, {}, []
    monkeypatch.setenv("DISPLAY", ":0")
    for name, stand_in in {
        "namedWindow": lambda *_: None,
        "setWindowTitle": titles.__setitem__,
        "imshow": shown.__setitem__,
        "waitKey": lambda _: 32,
        "getWindowProperty": lambda name, _: name not in destroyed,
        "destroyWindow": destroyed.append,
    }.items():
        monkeypatch.setattr(screen.cv2, name, stand_in)
    sink = screen.WindowSink(labels=labels)
    for frame in in_turn("file", "门\udcff", "窗\0"):
        sink.write(frame, FOUND)
    assert len(shown) == 4 and all(map(str.isascii, shown)) and destroyed == ["dpy: file"]
    assert list(titles.values()) == ["dpy: 门\\udcff", "dpy: 窗\\x00"]
    assert np.array_equal(shown["dpy"], FOUND.draw(labels=labels))
