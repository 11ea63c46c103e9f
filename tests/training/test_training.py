"""`dpy new` and `dpy train`."""

import hashlib
import json
import os
import re
import signal
import socket
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    BN,
    SHARED,
    cfg_text,
    command,
    conv,
    lively,
    needs_linux,
    needs_shared,
    python,
    run,
    save_pair,
    shared_pair,
    write_picture,
)

from darknet_py import Darknet
from darknet_py.evaluation.dataset import DataSet
from darknet_py.formats.cfg import Config
from darknet_py.network.summary import summarize
from darknet_py.training import runs, step, trainer
from darknet_py.training.augment import BoxAugmenter
from darknet_py.training.batches import Batches
from darknet_py.training.group import joined

NET = (
    "width=32 height=32 channels=3 batch=8 subdivisions=2 "
    "learning_rate=.01 burn_in=10 max_batches=20"
)
BODY = (
    conv(8, more=f"{BN} stride=2"),
    conv(16, more=f"{BN} stride=2"),
    conv(16, more=f"{BN} stride=2"),
)
HEAD = conv(6, 1, activation="linear"), "yolo anchors=12,12 classes=1 jitter=.1"
TRAIN = ["train", "set/s.data", "t.cfg"]


@pytest.fixture(autouse=True)
def squares(in_scratch_folder, tmp_path):
    """One bright square on each picture."""
    rng = np.random.default_rng(0)
    for number in range(24):
        image, (x, y) = rng.integers(0, 60, (48, 64, 3), np.uint8), rng.integers(0, 28, 2)
        image[y : y + 20, x : x + 24] = 255
        path = write_picture(tmp_path / f"set/{number}.png", image)
        path.with_suffix(".txt").write_text(
            f"0 {(x + 12) / 64} {(y + 10) / 48} {24 / 64} {20 / 48}\n"
        )
    Path("set/all.list").write_text("".join(f"{number}.png\n" for number in range(24)))
    Path("set/s.data").write_text("classes=1\ntrain=all.list\nvalid=all.list\n")
    Path("t.cfg").write_text(cfg_text(*BODY, *HEAD, net=NET))


@pytest.fixture
def no_chart(monkeypatch):
    """Drawing it takes longer than these short runs train."""
    monkeypatch.setattr(runs.RunFiles, "draw", lambda *_: None)


def final(folder="backup"):
    return Path(folder, "t_final.weights").read_bytes()


@pytest.mark.parametrize(
    "head",
    [
        HEAD,
        (HEAD[0], f"{HEAD[1]} iou_loss=ciou iou_normalizer=.07"),
        (HEAD[0], "region anchors=1.5,1.5 classes=1 softmax=1 object_scale=5 jitter=.1"),
        ("connected output=24 activation=linear", "detection side=2 coords=4 sqrt=1 jitter=.1"),
    ],
    ids=["mse", "ciou", "region", "detection"],
)
def test_it_learns_from_nothing(head, dpy):
    Path("t.cfg").write_text(cfg_text(*BODY, *head, net=NET.replace(".01", ".004")))
    dpy(*TRAIN, "--iterations", 300, "--map-every", 150)
    names = {path.name for path in Path("backup").glob("t_*")}
    assert names == {
        "t_last.weights",
        "t_best.weights",
        "t_final.weights",
        "t_chart.png",
        "t_batch.jpg",
    }
    done = dpy("eval", "set", "--cfg", "t.cfg", "--weights", "backup/t_best.weights", "--json")
    assert json.loads(done.out)["map"] > 0.8
    assert Darknet.load("t.cfg", final()).header.seen == 2400


def test_a_new_run_never_replaces_an_earlier_one(dpy):
    for seed in (0, 0, 1):
        dpy(*TRAIN, "--seed", seed)
    assert final() == final("backup/run2") != final("backup/run3")


def interrupt_at(monkeypatch, number, action):
    call = step.Stepper.__call__

    def stepping(self, images, truths, iteration):
        if iteration == number:
            action(self.net)
        return call(self, images, truths, iteration)

    monkeypatch.setattr(step.Stepper, "__call__", stepping)


@pytest.mark.parametrize("more", [[], ["--resume"], ["backup/t_last.weights", "--resume"]])
@pytest.mark.usefixtures("no_chart")
def test_an_interrupted_run_resumes_to_the_same_weights(more, dpy, monkeypatch):
    dpy(*TRAIN, "-o", "whole")
    with monkeypatch.context() as patch:
        interrupt_at(patch, 7, lambda net: signal.raise_signal(signal.SIGINT))
        dpy(*TRAIN, status=130)
    assert "resuming at iteration 8" in dpy(*TRAIN, *more).err
    assert final() == final("whole")


@pytest.mark.usefixtures("no_chart")
def test_an_interrupted_run_is_safe_from_other_jobs(dpy, monkeypatch):
    with monkeypatch.context() as patch:
        interrupt_at(patch, 7, lambda net: signal.raise_signal(signal.SIGINT))
        dpy(*TRAIN, status=130)
    before = {path: path.read_bytes() for path in Path("backup").glob("t_*")}
    dpy(*TRAIN, "backup/t_last.weights", "-o", "other")
    assert final("other")
    dpy(*TRAIN, "backup/t_last.weights")
    assert final("backup/run2")
    dpy.refuses(*TRAIN, "--resume", "--iterations", 5, says="iteration 7")
    assert {path: path.read_bytes() for path in Path("backup").glob("t_*")} == before


def interrupted(dpy, monkeypatch, *line):
    """Stop the job at iteration 7."""
    with monkeypatch.context() as patch:
        interrupt_at(patch, 7, lambda net: signal.raise_signal(signal.SIGINT))
        dpy(*line, status=130)


def put_other_weights(path, iteration):
    net = lively(Path("t.cfg").read_text(), seed=5)
    net.header = replace(net.header, seen=8 * iteration)
    net.save(path)
    return Path(path).read_bytes()


@pytest.mark.parametrize("iteration", [3, 7, 15])
@pytest.mark.parametrize("name", ["backup/t_last.weights", "backup/t_best.weights", "far.weights"])
@pytest.mark.parametrize(
    ("before", "after"), [(["detector"], []), ([], ["--resume"])], ids=["darknet", "resume"]
)
@pytest.mark.usefixtures("no_chart")
def test_a_state_never_overrides_named_weights(before, after, name, iteration, dpy, monkeypatch):
    interrupted(dpy, monkeypatch, *before, *TRAIN)
    named = put_other_weights(name, iteration)
    dpy(*before, *TRAIN, name, *after)
    assert Path(name).read_bytes() == named
    Path("backup").rename("first")
    Path("copy.weights").write_bytes(named)
    dpy(*before, *TRAIN, "copy.weights")
    assert final("first/run2") == final()


@pytest.mark.usefixtures("no_chart")
def test_naming_the_last_checkpoint_resumes_in_place_or_without_its_damaged_state(dpy, monkeypatch):
    line = ["detector", *TRAIN]
    Path("t.cfg").write_text(cfg_text(*BODY, HEAD[0], f"{HEAD[1]} random=1", net=NET))
    dpy(*line)
    Path("backup").rename("whole")
    interrupted(dpy, monkeypatch, *line)
    state = Path("backup/t_last.state").read_bytes()
    Path("backup/t_last.state").write_bytes(state[:99])
    assert "iteration 8" in dpy(*line, "backup/t_last.weights").err and final("backup/run2")
    Path("backup/t_last.state").write_bytes(state)
    dpy(*line, "backup/t_last.weights")
    assert final() == final("whole")


@pytest.mark.usefixtures("no_chart")
def test_resume_takes_the_weights_that_the_run_began_with(dpy, monkeypatch):
    put_other_weights("base.weights", 0)
    interrupted(dpy, monkeypatch, *TRAIN, "base.weights")
    Path("t.cfg").write_text(Path("t.cfg").read_text().replace("=.01", "=.002"))
    assert "resuming at iteration 8" in dpy(*TRAIN, "base.weights", "--resume").err and final()


@pytest.mark.usefixtures("no_chart")
def test_a_resumed_run_keeps_clear_of_newer_weights(dpy, monkeypatch):
    dpy(*TRAIN, "-o", "whole")
    interrupted(dpy, monkeypatch, *TRAIN)
    newer = put_other_weights("backup/t_last.weights", 15)
    assert "resuming at iteration 8" in dpy(*TRAIN).err
    assert Path("backup/t_last.weights").read_bytes() == newer
    assert final("backup/run2") == final("whole") and not list(Path("backup").rglob("*.state"))


def as_first_released(path="backup/t_last.state"):
    state = torch.load(path)
    history = json.loads(state["history"])
    history = {key: history[key] for key in ("fingerprint", "iteration", "losses", "scores")}
    torch.save(state | {"history": json.dumps(history)}, path)


def test_a_jobs_fingerprint_is_that_of_the_first_release(dpy, monkeypatch):
    Path("set/1.txt").write_text("0 .9 .5 .4 .2")  # hashed as written, though it is clipped
    interrupted(dpy, monkeypatch, *TRAIN)
    written = DataSet.read([os.path.abspath(f"set/{n}.png") for n in range(24)], 1)
    job = Config.read("t.cfg").lines, "alexeyab", (32, 32), 0, 20, False
    data = repr((job, written.images)).encode() + np.concatenate(written.labels).tobytes()
    assert hashlib.sha256(data).hexdigest() in torch.load("backup/t_last.state")["history"]


@pytest.mark.parametrize(("points", "old"), [(2000, False), (4, False), (2000, True)])
def test_a_resumed_run_draws_the_same_chart(points, old, dpy, monkeypatch):
    drawn = []
    monkeypatch.setattr(trainer, "CHART_POINTS", points)
    monkeypatch.setattr(
        runs.RunFiles, "draw", lambda _, history, metric: drawn.append(history.losses)
    )
    dpy(*TRAIN, "-o", "whole")
    interrupted(dpy, monkeypatch, *TRAIN)
    if old:
        as_first_released()
    assert "resuming at iteration 8" in dpy(*TRAIN).err
    assert np.array_equal(drawn[0], drawn[-1])


def test_a_chart_that_cannot_be_replaced_does_not_end_training(dpy, monkeypatch):
    rename = os.replace

    def as_on_windows(source, target):
        if str(target).endswith(".png"):
            raise PermissionError(13, "Access is denied")
        rename(source, target)

    monkeypatch.setattr(os, "replace", as_on_windows)
    done = dpy(*TRAIN, "--map-every", 5)
    assert done.err.count("t_chart.png") == 1 and final()


@needs_linux
def test_ctrl_c_saves_when_the_reader_of_the_output_has_died():
    line = command(*TRAIN, "--iterations", 10**6, "--map-every", 0)
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            seen = b""
            while b"it/s" not in seen:
                seen += (piece := process.stdout.read1())
                assert piece, seen
            process.stdout.close()
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()
    assert Darknet.load("t.cfg", "backup/t_last.weights").header.seen > 0


def test_no_message_ends_training_on_a_dead_pipe(dpy, monkeypatch):
    Path("set/1.txt").write_text("0 .5 .5 1.1 .2")
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as dead, monkeypatch.context() as patch:
        patch.setattr("sys.stderr", dead)
        patch.setattr("sys.stdout", dead)
        interrupted(dpy, monkeypatch, *TRAIN, "--map-every", 2)
    assert Darknet.load("t.cfg", "backup/t_last.weights").header.seen == 56


@pytest.mark.usefixtures("no_chart")
def test_darknets_map_without_valid_pictures_scores_the_training_list(dpy):
    line = "detector", *TRAIN, "-map"
    with_valid = re.findall("mAP@.*", dpy(*line).err)
    Path("set/s.data").write_text("train=all.list")
    assert re.findall("mAP@.*", dpy(*line).err) == with_valid != []
    assert Path("backup/run2/t_best.weights").exists()
    assert "mAP" not in dpy("detector", *TRAIN).err


@pytest.mark.parametrize("backup", ["", "/new"])
@pytest.mark.usefixtures("no_chart")
def test_an_escaped_space_is_a_space(backup, dpy):
    Path("set").rename("My Drive")
    Path("My Drive/all.list").write_text("".join(f"My\\ Drive/{n}.png\n" for n in range(24)))
    Path("s.data").write_text(f"train=My\\ Drive\\all.list\nbackup = My\\ Drive{backup}")
    dpy("train", "s.data", "t.cfg")
    assert final(f"My Drive{backup}") and not Path("My").exists()


@pytest.mark.usefixtures("no_chart")
def test_boxes_are_clipped_or_skipped_with_a_count(dpy):
    Path("set/1.txt").write_text("0 .5 .5 1 .25\n0 .0625 .875 .125 .25")
    dpy(*TRAIN, "-o", "tidy")
    anchors = dpy("anchors", "set", "--count", 3).out
    Path("set/1.txt").write_text(
        "0 .5 .5 1.02 .25\n0 .4 .4 0 .1\n0 -.0625 .9375 .375 .375\n0 1.1 .5 .1 .1\n0 .5 .5 .1 -.1"
    )
    done = dpy(*TRAIN)
    assert re.search(r"2 of 28 boxes .* clipped.*1\.txt", done.err)
    assert re.search(r"3 of 28 boxes .* skipped.*1\.txt", done.err)
    assert final() == final("tidy")
    assert dpy("anchors", "set", "--count", 3).out == anchors
    done = dpy("eval", "set", "--cfg", "t.cfg", "--weights", "backup/t_final.weights", "--json")
    assert json.loads(done.out)["classes"][0]["truths"] == 28  # Darknet's map counts them all
    assert "2 of 28 boxes have no size" in done.err


def test_a_set_with_only_empty_boxes_is_refused(dpy):
    for path in Path("set").glob("*.txt"):
        path.write_text("0 .5 .5 0 0")
    dpy.refuses(*TRAIN, says=["no box has a size", "0.txt"])


ORPHAN = "yolo anchors=2,2,12,12 num=2 mask=1 classes=1"


@pytest.mark.parametrize(
    ("head", "said"),
    [
        ((HEAD[0], ORPHAN), ["3 of 26 boxes train as background"]),
        ((HEAD[0], f"{ORPHAN} iou_thresh=.1"), ["2 of 26 boxes train as background"]),
        ((HEAD[0], ORPHAN, "route layers=2", HEAD[0], ORPHAN.replace("mask=1", "mask=0")), []),
        ((HEAD[0], f"{HEAD[1]} max=1"), ["2 of 26 boxes are past the"]),
        (("connected output=6", "detection side=1 coords=4"), ["2 of 26 boxes share a cell"]),
    ],
    ids=["mask", "iou_thresh", "two heads", "max", "cell"],
)
@pytest.mark.usefixtures("no_chart")
def test_the_boxes_that_a_cfg_cannot_learn_are_counted(head, said, dpy):
    Path("set/1.txt").write_text("0 .2 .2 .05 .05\n0 .5 .5 .13 .13\n0 .7 .7 .01 .06")
    Path("t.cfg").write_text(cfg_text(*BODY, *head, net=NET))
    done = dpy(*TRAIN, "--iterations", 1, "--map-every", 0)
    counts = re.findall(r"warning: .*?(\d+ of \d+ boxes \w+ \w+ \w+)", done.err)
    assert counts == [*said, "1 of 26 boxes are under one"]


@pytest.mark.parametrize("key", ["dont_update", "stopbackward"])
@pytest.mark.usefixtures("no_chart")
def test_a_layer_is_held_through_the_iteration_named(key, dpy, monkeypatch):
    Path("t.cfg").write_text(cfg_text(f"{BODY[0]} {key}=3", *BODY[1:], *HEAD, net=NET))
    before = []
    for number in (1, 4, 5):
        interrupt_at(monkeypatch, number, lambda net: before.append(next(net.parameters()).clone()))
    dpy(*TRAIN, "--iterations", 5)
    assert torch.equal(*before[:2]) and not torch.equal(*before[1:])


@pytest.mark.parametrize(
    ("random", "start", "largest"), [(1, 0, (608, 480)), (1, 503, (608, 480)), (2, 0, (864, 672))]
)
def test_random_sizes_begin_with_the_largest(random, start, largest):
    head = f"{HEAD[1]} random={random}"
    net = lively(cfg_text(HEAD[0], head, net="width=416 height=320 channels=3"))
    batches = Batches(net, BoxAugmenter(net), DataSet([], []), 0, range(1), 1, start)
    sizes = [batches.size_at(start + n, 9000) for n in range(1, 2000)]
    assert set(sizes[:10]) == {largest} == {max(sizes)} and sizes[10] != largest


def test_a_batch_of_one_trains_without_batch_norm(dpy):
    Path("t.cfg").write_text(cfg_text(conv(4), *HEAD, net=NET.replace("8 subdivisions=2", "1")))
    dpy(*TRAIN)


def test_a_failed_scoring_loses_no_training(dpy, monkeypatch, tmp_path):
    picture = write_picture(tmp_path / "valid/a.png")
    picture.with_suffix(".txt").write_text("0 .5 .5 .2 .2")
    interrupt_at(monkeypatch, 2, lambda net: picture.unlink())
    dpy.refuses(*TRAIN, "--valid", "valid", says="a.png")
    assert Darknet.load("t.cfg", "backup/t_last.weights").header.seen == 160


def test_a_report_never_replaces_a_list(dpy):
    dpy.refuses("anchors", "set/s.data", "--json", "set/all.list", says="also an input")


@needs_linux
def test_a_killed_run_resumes_from_its_checkpoint(dpy):
    line = [*TRAIN, "--iterations", 200, "--map-every", 20]
    with subprocess.Popen(command(*line), stderr=subprocess.PIPE, text=True) as process:
        next(text for text in process.stderr if "iteration 40" in text)  # just before it saves
        process.kill()
    Darknet.load("t.cfg", "backup/t_last.weights")
    assert "resuming" in dpy(*line).err and final()


def test_nan_stops_it_and_keeps_the_last_good_checkpoint(dpy, monkeypatch):
    monkeypatch.setattr(trainer, "SAVE_EVERY", 5)
    interrupt_at(monkeypatch, 12, lambda net: next(net.parameters()).data.fill_(np.nan))
    dpy.refuses(*TRAIN, "--map-every", 0, says=["iteration 12", "t_last.weights"])
    assert Darknet.load("t.cfg", "backup/t_last.weights").header.seen == 80


def test_base_weights_keep_all_but_their_heads_and_frozen_layers_stay(dpy, tmp_path):
    _, base = save_pair(tmp_path, cfg_text(*BODY, conv(9, 1), "yolo anchors=12,12 classes=4"))
    Path("t.cfg").write_text(
        cfg_text(BODY[0], f"{BODY[1]} stopbackward=1", BODY[2], *HEAD, net=NET)
    )
    assert "with 1 new layers" in dpy(*TRAIN, base).err
    before, after = Darknet.load("net.cfg", base), Darknet.load("t.cfg", final())
    unchanged = [
        all(
            torch.equal(a.values, b.values)
            for a, b in zip(before.layers[i].arrays(), after.layers[i].arrays(), strict=True)
        )
        for i in range(3)
    ]
    assert unchanged == [True, True, False]


@pytest.mark.usefixtures("no_chart")
def test_darknets_form_counts_on_from_seen(dpy):
    line = ["detector", *TRAIN]
    dpy(*line, "-map", "-dont_show")
    dpy.refuses(*line, "backup/t_final.weights", says="-clear")
    dpy(*line, "backup/t_final.weights", "-clear")
    assert final("backup/run2")


def test_every_bad_label_is_named_before_training(dpy):
    Path("set/1.txt").write_text("0 .5 .5 .2 .2\n1 .5 .5 .2 .2\n")
    Path("set/2.txt").write_text("0 12 40 20 20\n\n0,.5,.5,.2,.2\n0 50 50 0 .2\n")
    os.remove("set/3.png")
    done = dpy(*TRAIN, status=1)
    places = [Path(line.split(": ")[1]).name for line in done.err.splitlines()]
    assert places == ["1.txt:2", "2.txt:1", "2.txt:3", "2.txt:4", "3.png"]
    assert not Path("backup").exists()


def test_a_damaged_picture_is_named_before_training(dpy):
    Path("set/5.png").write_text("hello")
    dpy.refuses(*TRAIN, says="5.png")


@pytest.mark.parametrize(
    ("text", "word"),
    [
        (cfg_text(*BODY, *HEAD, net=f"{NET} adam=1"), "adam"),
        (cfg_text(*BODY, HEAD[0], f"{HEAD[1]} stopbackward=1", net=NET), "stopbackward"),
        (cfg_text("avgpool", *BODY, *HEAD, net=NET.replace("batch=8", "batch=2")), "one value"),
        (
            cfg_text(*BODY, *HEAD, net=NET.replace("8 subdivisions=2", "1")),
            "t.cfg:5: [net]: batch=1",
        ),
    ],
    ids=["adam", "frozen", "lone value", "batch of one"],
)
def test_what_cannot_be_trained_is_refused_by_name(text, word, dpy):
    Path("t.cfg").write_text(text)
    dpy.refuses(*TRAIN, says=word)


@pytest.mark.parametrize(
    ("options", "dialect"),
    [
        ("", "alexeyab"),
        ("", "pjreddie"),
        ("mosaic=1", "alexeyab"),
        ("letter_box=1 blur=1 gaussian_noise=3", "alexeyab"),
    ],
)
def test_labels_follow_the_augmented_picture(options, dialect):
    head = "yolo anchors=12,12 classes=1 jitter=.3 resize=1.5 random=1"
    net = lively(
        cfg_text(HEAD[0], head, net=f"width=128 height=96 channels=3 hue=.1 {options}"), dialect
    )
    batches, sizes = (
        Batches(
            net,
            BoxAugmenter(net),
            DataSet.read([f"set/{n}.png" for n in range(24)], 1),
            0,
            range(4),
            1,
        ),
        set(),
    )
    for iteration in range(1, 80, 7):
        images, truths = batches.make(iteration, 1000)
        sizes.add(images.shape)
        for image, rows in zip(images, truths, strict=True):
            bright, labelled = image.min(2) > 150, np.zeros(image.shape[:2], bool)
            for x, y, w, h in rows[:, 1:] * (image.shape[1::-1] * 2):
                labelled[
                    round(y - h / 2) : round(y + h / 2), round(x - w / 2) : round(x + w / 2)
                ] = True
            assert (bright != labelled).mean() < 0.04
    assert len(sizes) > 1


def torchrun(*args, status=0):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    return python(*launch.split(), *args, env={"GLOO_SOCKET_IFNAME": "lo"}, status=status)


@needs_linux
def test_two_processes_refuse_and_warn_once():
    Path("set/1.txt").write_text("0 .5 .5 1.1 .2")
    Path("set/s.data").write_text("train=all.list\nvalid=gone.list")
    done = torchrun("-m", "darknet_py", *TRAIN, "--device", "cpu", status=1)
    assert [done.stderr.count(text) for text in ("clipped", "gone.list: not found")] == [1, 1]


def test_a_process_that_fails_alone_does_not_wait_for_the_others(monkeypatch):
    left = []
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda *args, **more: None)
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 1)
    monkeypatch.setattr(torch.distributed, "destroy_process_group", lambda: left.append(True))
    with pytest.raises(MemoryError), joined("cpu"):
        raise MemoryError
    assert not left
    with joined("cpu"):
        pass
    assert left


@needs_linux
def test_two_processes_end_with_the_weights_of_one(dpy):
    body = f"{BODY[0]} dont_update=5", *BODY[1:]
    Path("t.cfg").write_text(cfg_text(*body, *HEAD, net=NET.replace("=20", "=12")))
    Path("each.py").write_text(
        "import os, darknet_py; from darknet_py.training.step import Stepper\n"
        "Stepper.close = lambda self: self.net.save('rank' + os.environ['RANK'])\n"
        "darknet_py.train('set/s.data', 't.cfg', device='cpu')\n"
    )
    torchrun("each.py")
    assert Path("rank0").read_bytes() == Path("rank1").read_bytes() == final()
    dpy(*TRAIN, "-o", "alone", "--device", "cpu")
    together, alone = (Darknet.load("t.cfg", final(folder)) for folder in ("backup", "alone"))
    for a, b in zip(together.parameters(), alone.parameters(), strict=True):
        torch.testing.assert_close(a, b, atol=1e-3, rtol=0)


@needs_shared
def test_fine_tuning_on_white_cells(dpy):
    folder = SHARED / "datasets/wbc"
    dpy("partial", *shared_pair("yolov4-tiny"), "tiny.conv.29", 29)
    run(
        "train",
        folder / "wbc.data",
        folder / "wbc.cfg",
        "tiny.conv.29",
        "-o",
        "out",
        "--iterations",
        120,
        "--map-every",
        0,
        timeout=900,
    )
    done = dpy(
        "eval",
        folder / "wbc.data",
        "--cfg",
        folder / "wbc.cfg",
        "--weights",
        "out/wbc_final.weights",
        "--json",
    )
    assert json.loads(done.out)["map"] >= 0.9


@pytest.mark.parametrize("model", ["yolov4-tiny", "yolov3", "yolov2", "yolov1"])
def test_new_sets_classes_filters_and_schedule(model, dpy):
    Path("my.names").write_text("a\nb\nc\nd\n")
    dpy("new", "--model", model, "--names", "my.names")
    text = Path(f"{model}-my.cfg").read_text()
    assert summarize(text.encode())["classes"] == 4
    assert {"max_batches=8000", "steps=6400,7200"} <= set(text.splitlines())
    dpy.refuses("new", "--model", model, "--names", "my.names", says="already exists")


def masks_of(path):
    return [section.integers("mask") for section in Config.read(path).layers if "mask" in section]


def test_new_gives_the_smallest_anchor_of_yolov4_tiny_a_head(dpy):
    Path("my.names").write_text("a")
    dpy.refuses(
        "new", "--model", "yolov4-tiny", "--names", "my.names", "--batch", 1, says="batch norm"
    )
    dpy("new", "--model", "yolov4-tiny", "--names", "my.names", "-o", "new.cfg")
    assert masks_of("new.cfg") == [[3, 4, 5], [0, 1, 2]]


@pytest.mark.parametrize(
    ("given", "whole"),
    [
        ([[1, 2, 3], [3, 4, 5]], [[0, 1, 2], [3, 4, 5]]),
        ([[4, 5], [1, 2]], [[3, 4, 5], [0, 1, 2]]),
        ([[2, 3, 4], [1, 2, 3], [0, 1]], [[3, 4, 5], [2, 3, 4], [0, 1]]),
        ([[2]], [[0, 1, 2, 3, 4, 5]]),
        ([[5, 0, 1], [4, 3, 2, 1]], [[5, 0, 1], [4, 3, 2, 1]]),
    ],
)
def test_new_gives_every_anchor_of_any_cfg_a_head(given, whole, dpy):
    sections = [BODY[0]]
    for mask in given:
        head = f"yolo classes=1 num=6 anchors=1,1,2,2,3,3,4,4,5,5,6,6 mask={str(mask)[1:-1]}"
        sections += ["route layers=0", conv(6 * len(mask), 1), head.replace(", ", ",")]
    Path("base.cfg").write_text(cfg_text(*sections))
    Path("my.names").write_text("a\nb")
    dpy("new", "--cfg", "base.cfg", "--names", "my.names", "-o", "new.cfg")
    assert masks_of("new.cfg") == whole
