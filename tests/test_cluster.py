"""`dpy detect --ray`, on a local cluster."""

import importlib.util
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support import QR, command, json_lines, needs_linux, picture, write_picture, write_video

pytestmark = [
    needs_linux,
    pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the ray extra"),
]


def workers_of(folder):
    """The Ray workers of this test's own job, which run in its folder."""
    for path in Path("/proc").glob("[0-9]*"):
        try:
            if (
                b"(Worker)" in (path / "cmdline").read_bytes()
                and (path / "cwd").resolve() == folder
            ):
                yield int(path.name)
        except OSError:
            continue


def test_results_equal_one_process_even_if_a_worker_is_killed(dpy, tmp_path):
    for seed in range(400):
        write_picture(tmp_path / f"in/{seed:03d}.png", picture(seed=seed))
    write_video(tmp_path / "in/200.avi", 30)
    (tmp_path / "in/300-bad.jpg").write_text("hello")
    line = ["detect", "in", *QR, "--size", 1024, "--threshold", 0.002]
    assert dpy(*line, "--json", "alone.jsonl").status == 1

    output = Path("ray.jsonl")
    with subprocess.Popen(
        command(*line, "--json", output, "--workers", 2, "--ray"), stderr=-1, text=True
    ) as job:
        while job.poll() is None and not (output.exists() and output.stat().st_size):
            time.sleep(0.01)
        os.kill(next(workers_of(tmp_path.resolve())), signal.SIGKILL)
        done_by_then = len(output.read_text().splitlines())
        complaints = job.communicate(timeout=240)[1]
    assert done_by_then < 400
    assert job.returncode == 1 and "300-bad.jpg" in complaints and "Traceback" not in complaints
    assert json_lines(output.read_text()) == json_lines(Path("alone.jsonl").read_text())
    assert "confidence" in output.read_text()
