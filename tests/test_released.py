"""Files that the first release (commit 9d5740b) wrote still open. Never regenerate them.

released/ holds four generated pictures of a square, a cfg, and what that code made of them:

    dpy train t.data t.cfg --device cpu    # to the end: uninterrupted.weights
    dpy train t.data t.cfg --device cpu    # with Ctrl-C in iteration 7: backup/
    dpy dump MODEL set/0.png -o dump.npz
    dpy detect set/0.png set/1.png MODEL --threshold 0.001 --json found.jsonl
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support import ROOT, flags, json_lines

from darknet_py import Darknet

MODEL = flags("t.cfg", "backup/t_last.weights")
DETECT = [*MODEL, "--threshold", 0.001, "--json"]


@pytest.fixture(autouse=True)
def released(in_scratch_folder):
    shutil.copytree(ROOT / "tests" / "released", ".", dirs_exist_ok=True)


@pytest.mark.parametrize(
    "line",
    [
        ["train", "t.data", "t.cfg", "--resume"],
        ["train", "t.data", "t.cfg", "backup/t_last.weights", "--resume"],
    ],
    ids=["latest", "named"],
)
def test_a_state_resumes_to_the_weights_of_an_uninterrupted_run(line, dpy):
    assert "resuming at iteration 8" in dpy(*line, "--device", "cpu").err
    ours, theirs = (
        Darknet.load("t.cfg", path) for path in ("backup/t_final.weights", "uninterrupted.weights")
    )
    assert ours.header.seen == theirs.header.seen == 40
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-4, rtol=0)


def test_a_dump_agrees_in_every_layer(dpy):
    dpy("dump", *MODEL, "set/0.png", "-o", "today.npz")
    for other in (MODEL, ["today.npz"]):
        rows = json.loads(dpy("compare", *other, "dump.npz", "--json").out)["layers"]
        assert [(row["index"], row["match"]) for row in rows] == [(i, True) for i in range(4)]
    dpy("compare", *flags("t.cfg", "uninterrupted.weights"), "dump.npz", status=1)


def test_json_lines_resume(dpy):
    before = Path("found.jsonl").read_text()
    pictures = [f"set/{number}.png" for number in range(4)]
    today = json_lines(dpy("detect", *pictures, *DETECT).out)
    Path("set/0.png").write_text("it is done, so it is not read again")
    dpy("detect", *pictures, *DETECT, "found.jsonl", "--resume")
    after = Path("found.jsonl").read_text()
    assert after.startswith(before) and json_lines(after)[2:] == today[2:]

    for old, new in zip(json_lines(before), today[:2], strict=True):
        assert old.keys() <= new.keys() and len(old["detections"]) == 4
        for a, b in zip(old["detections"], new["detections"], strict=True):
            assert (a["class_id"], a["name"]) == (b["class_id"], b["name"])
            np.testing.assert_allclose(a["confidence"], b["confidence"], atol=1e-4)
            np.testing.assert_allclose(a["xyxy"], b["xyxy"], atol=0.01)
