"""Time darknet_py against its peers, all in one run. Linux only.

    python tools/benchmark.py yolov3 yolov4-tiny my.cfg,my.weights other.cfg@608

A model is a name or CFG[,WEIGHTS], then optionally @SIZE. Without weights, seeded ones are used,
since speed does not depend on their values. OpenCV 4 is installed into .peers/ on first use.
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from darknet_py import Darknet, DarknetError, Detector, export, zoo
from darknet_py.cli.console import say
from darknet_py.common import charts
from darknet_py.common.files import bundled
from darknet_py.common.pipeline import ordered_map
from darknet_py.common.text import table
from darknet_py.engines.options import checked_size
from darknet_py.formats.cfg import Config
from darknet_py.inference.timing import median_seconds
from darknet_py.media.images import read_image, write_image
from darknet_py.network.seeded import make_lively
from darknet_py.parity.libdarknet import Library, plain_cfg

TOOLS = Path(__file__).resolve().parent
BASELINE = "OpenCV 4"
Timer = Callable[[float], float]  # seconds to spend, to a median time


def opencv_4() -> str:
    """The interpreter of an environment that has OpenCV 4."""
    folder = TOOLS.parent / ".peers" / "opencv4"
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = ["install", "--quiet", "opencv-python-headless>=4.14,<5"]
        install += ["fastapi", "python-multipart", "uvicorn"]
        subprocess.run([folder / "bin/pip", *install], check=True)
        (folder / "ready").touch()
    return str(folder / "bin/python")


@dataclass
class Subject:
    """A model as plain files that every peer can read."""

    name: str
    cfg: Path
    weights: Path
    size: str

    @classmethod
    def prepare(cls, text: str, folder: Path) -> "Subject":
        files, _, size = text.partition("@")
        cfg, _, weights = files.partition(",")
        net = Darknet.load(
            zoo.MODELS[cfg].cfg() if cfg in zoo.MODELS else cfg,
            weights or None,
            size=checked_size(size or None),
        )
        if not weights:
            with torch.no_grad():  # no boxes, rather than the thousands that noise would give
                for head in make_lively(net).heads:
                    bias = net.layers[head.sources[0]].arrays()[0].values
                    bias.view(head.num, -1)[:, 4] -= 30
        sides = "{}x{}".format(*net.size)
        subject = cls(
            f"{Path(cfg).name.removesuffix('.cfg')} {sides}",
            folder / "m.cfg",
            folder / "m.weights",
            sides,
        )
        subject.cfg.write_bytes(plain_cfg(net))
        net.save(subject.weights)
        return subject

    def peer(self, python: str, kind: str, *more: object) -> list[str]:
        return list(
            map(str, [python, TOOLS / "peer.py", kind, self.cfg, self.weights, self.size, *more])
        )

    def dpy(self, *more: object, command: str = "detect") -> list[str]:
        files = ["--cfg", self.cfg, "--weights", self.weights, "--device", "cpu"]
        return list(map(str, [sys.executable, "-m", "darknet_py", command, *more, *files]))


def start_peer(command: Sequence[str], stack: ExitStack) -> Timer | None:
    """A timer for the peer, or None if it cannot load this model."""
    process = subprocess.Popen(
        command,
        1,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )
    stack.enter_context(process)
    stack.callback(process.kill)
    questions, answers = process.stdin, process.stdout
    assert questions and answers

    def timer(seconds: float) -> float:
        print(seconds, file=questions)
        return float(answers.readline())

    return timer if answers.readline() else None


def contestants(
    subject: Subject, args: argparse.Namespace, stack: ExitStack
) -> Iterator[tuple[str, Timer | None]]:
    image = read_image(args.image)
    yield BASELINE, start_peer(subject.peer(opencv_4(), "opencv", args.image), stack)
    for precision in args.precisions.split(","):
        with suppress(DarknetError):  # the CPU lacks it
            samples = args.image if precision == "int8" else None
            detector = Detector(
                subject.cfg, subject.weights, device="cpu", precision=precision, calibrate=samples
            )
            yield f"dpy {precision}", partial(median_seconds, partial(detector, image))
    yield "dpy drop-in", start_peer(subject.peer(sys.executable, "drop-in", args.image), stack)
    if args.quick:
        return
    exported = subject.cfg.with_suffix(".onnx")
    export(subject.cfg, exported, weights=subject.weights)
    yield (
        "ONNX Runtime",
        start_peer(subject.peer(sys.executable, "onnxruntime", args.image, exported), stack),
    )
    for path in [None, *args.darknet]:
        with suppress(DarknetError):  # it is not installed, or would misread this cfg
            library = Library.find(path)
            library.check_reads(Config.read(subject.cfg))
            command = subject.peer(sys.executable, "darknet", args.image, library.path)
            yield (
                f"Darknet ({library.dialect.fork if path else 'Debian'})",
                start_peer(command, stack),
            )


def latencies(subject: Subject, args: argparse.Namespace) -> dict[str, tuple[float, float]]:
    """Each contestant's time and its speed-up. Rounds are interleaved, because machines drift."""
    with ExitStack() as stack:
        timers = {name: timer for name, timer in contestants(subject, args, stack) if timer}
        rounds: dict[str, list[float]] = {name: [] for name in timers}
        for name in list(timers) * args.rounds:
            time.sleep(0.2)  # for the last one's threads to stop spinning
            rounds[name].append(timers[name](0.7))
    times = {name: statistics.median(values) for name, values in rounds.items()}
    return {
        name: (seconds, times.get(BASELINE, math.nan) / seconds) for name, seconds in times.items()
    }


def whole_process(command: Sequence[str]) -> tuple[float, float]:
    """Wall seconds, and peak megabytes by GNU time: a child of ours would count our memory."""
    start = time.perf_counter()
    done = subprocess.run(
        ["/usr/bin/time", "-f", "%M", *command], capture_output=True, text=True, check=True
    )
    return time.perf_counter() - start, int(done.stderr.split()[-1]) * 1024 / 1e6


def lines_a_second(command: Sequence[str]) -> float:
    """The rate of a job's JSON lines after its first, which leaves out start-up."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        times = [time.perf_counter() for _ in process.stdout or ()]
    return math.nan if process.returncode else (len(times) - 1) / (times[-1] - times[0])


def bare_rate(subject: Subject, many: bool) -> float:
    """Forward passes a second, with no decoding, resizing, NMS or output."""
    engine = Detector(subject.cfg, subject.weights, device="cpu").engine

    def forward(_: int) -> None:
        with engine.pool(many).lane() as lane:
            lane.run(1)

    workers = engine.workers(many) if many else 1
    return 100 / median_seconds(lambda: list(ordered_map(forward, range(100), workers)), 3)


def jobs(subject: Subject, args: argparse.Namespace) -> Iterator[str]:
    folder = subject.cfg.parent
    if args.startup:
        commands = (
            subject.dpy(args.image, "--save", folder),
            subject.peer(opencv_4(), "script", args.image, folder / "o.jpg"),
        )
        runs = [[whole_process(command) for command in commands] for _ in range(args.rounds + 1)]
        for at, name in enumerate(("dpy detect", "OpenCV 4 script")):
            seconds, megabytes = map(
                statistics.median, zip(*(run[at] for run in runs[1:]), strict=True)
            )
            yield f"one picture, whole process, {name}: {seconds:.2f} s, {megabytes:.0f} MB"
    if args.folder:
        write_image(folder / "many/0.jpg", read_image(args.image))
        for number in range(1, args.folder):
            os.link(folder / "many/0.jpg", folder / f"many/{number}.jpg")
        command = subject.dpy(folder / "many", "--json", "-")
        rate = lines_a_second(command)
        yield (
            f"{args.folder} JPEGs: {rate:.1f}/s in {whole_process(command)[1]:.0f} MB; bare "
            f"forward passes: {bare_rate(subject, False):.1f}/s one at a time, "
            f"{bare_rate(subject, True):.1f}/s side by side"
        )
    if args.video:
        yield from video_jobs(subject, args.video, args.rounds)


def video_jobs(subject: Subject, video: str, rounds: int) -> Iterator[str]:
    folder, plain = subject.cfg.parent, subject.dpy(video, "--json", "-")
    commands = {
        "dpy": plain,
        "OpenCV 4 loop": subject.peer(opencv_4(), "video", video),
        "dpy --track": [*plain, "--track"],
        "dpy --save": [*plain, "--save", str(folder / "saved")],
        "OpenCV 4 loop to mp4v": subject.peer(opencv_4(), "save", video, folder / "o.mp4"),
    }
    runs = [{name: lines_a_second(line) for name, line in commands.items()} for _ in range(rounds)]
    rate = {name: statistics.median(run[name] for run in runs) for name in commands}
    for ours, other in (
        ("dpy", "OpenCV 4 loop"),
        ("dpy --track", "dpy"),
        ("dpy --save", "OpenCV 4 loop to mp4v"),
    ):
        yield (
            f"video, {ours}: {rate[ours]:.1f} frames/s; {other}: {rate[other]:.1f}; "
            f"{rate[ours] / rate[other]:.2f}x"
        )


def draw(path: str, results: dict[str, dict[str, tuple[float, float]]]) -> None:
    names = [BASELINE, "ONNX Runtime", "dpy fp32", "dpy bf16", "dpy int8"]
    colours = ["0.7", "0.45", "#1f77b4", "#6baed6", "#b3d7ee"]
    with charts.chart(path, "From a decoded frame to boxes", "", "speed, OpenCV 4 = 1") as axes:
        for at, (name, colour) in enumerate(zip(names, colours, strict=True)):
            speeds = [row.get(name, (0, 0))[1] for row in results.values()]
            places = [model + (at - 2) * 0.17 for model in range(len(results))]
            axes.bar_label(
                axes.bar(places, speeds, 0.16, label=name, color=colour), fmt="%.1f", size=8
            )
        axes.set_xticks(range(len(results)), list(results))
        axes.margins(y=0.18)
        axes.legend(ncols=5, loc="upper center", fontsize=9)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--image", default=bundled("qr.jpg"))
    parser.add_argument("--precisions", default="fp32,bf16,int8")
    parser.add_argument(
        "--darknet", action="append", default=[], metavar="LIB", help="also time this"
    )
    parser.add_argument("--quick", action="store_true", help="OpenCV 4 is the only peer")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--startup", action="store_true", help="also time whole processes")
    parser.add_argument("--folder", type=int, metavar="N", help="also time a folder of N JPEGs")
    parser.add_argument("--video", metavar="FILE", help="also time detecting, tracking and saving")
    parser.add_argument("--chart", metavar="FILE")
    args = parser.parse_args()

    results = {}
    for text in args.models:
        with tempfile.TemporaryDirectory() as folder:
            subject = Subject.prepare(text, Path(folder))
            results[subject.name] = latencies(subject, args)
            for line in jobs(subject, args):
                say(f"{subject.name}: {line}")
    rows = []
    for name in dict.fromkeys(name for row in results.values() for name in row):
        timed = [row.get(name) for row in results.values()]
        cells = [f"{1000 * cell[0]:.1f} ({cell[1]:.2f}x)" if cell else "-" for cell in timed]
        mean = statistics.geometric_mean(cell[1] for cell in timed if cell)
        rows.append([name, *cells, f"{mean:.2f}x"])
    say("\n".join(table(["ms an image", *results, "geometric mean"], rows)))
    if args.chart:
        draw(args.chart, results)


if __name__ == "__main__":
    main()
