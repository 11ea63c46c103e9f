"""A training run's files. A new run takes a folder that no earlier one has used."""

import io
import json
import os
import pickle
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from darknet_py.common import charts
from darknet_py.common.errors import DarknetError, warn
from darknet_py.common.files import MARK, StrPath, reading, replacing, sweep, write_bytes, writing
from darknet_py.network.darknet import Darknet
from darknet_py.network.storage import array_fault

STATE_FORMAT = 1
State = dict[str, Any]
Texts = Mapping[str, bytes]  # the cfg and names that go with a run's weights, by suffix
STAMP = f"# {MARK} trained the weights beside this file with it.\n".encode()


@dataclass
class History:
    """How far a run has come."""

    fingerprint: str  # of its cfg, data, starting weights and seed
    iteration: int = 0
    losses: list[tuple[int, float]] = field(default_factory=list)
    scores: list[tuple[int, float]] = field(default_factory=list)  # mAP, or top-1
    # The first release saved none of these.
    origin: str | None = None  # a digest of the starting weights
    start: int = 0  # the iteration that it counted on from
    seen: int = 0  # the counter in the checkpoint's weights
    average: float | None = None  # the running loss, of which `losses` keeps only some
    held_out: bool = False  # whether a part of the training pictures is kept for scoring

    def add_loss(self, iteration: int, loss: float, charted: bool) -> float:
        """Returns the running average."""
        if self.average is None:
            self.average = self.losses[-1][1] if self.losses else loss
        self.iteration, self.average = iteration, 0.9 * self.average + 0.1 * loss
        if charted or not self.losses:
            self.losses.append((iteration, self.average))
        return self.average


@dataclass(frozen=True)
class Run:
    """What training has made. A file that it has not is None."""

    cfg: Path  # the one that goes with the weights; the names lie beside it
    folder: Path
    last: Path
    best: Path | None  # by its score on the validation pictures
    final: Path | None
    iteration: int
    losses: list[tuple[int, float]] = field(repr=False)  # by iteration
    scores: list[tuple[int, float]] = field(repr=False)


class RunFiles:
    def __init__(self, folder: Path, stem: str) -> None:
        self.folder, self.stem = folder, stem
        self.state = folder / f"{stem}_last.state"
        self.chart = folder / f"{stem}_chart.png"
        self.sheet = folder / f"{stem}_batch.jpg"
        self._lock = FileLock(folder / f".{stem}.lock")
        self._chart_failed = False

    def weights(self, label: str) -> Path:
        return self.folder / f"{self.stem}_{label}.weights"

    def text(self, suffix: str) -> Path:
        return self.folder / f"{self.stem}{suffix}"

    def _differs(self, suffix: str, data: bytes) -> bool:
        with suppress(FileNotFoundError, NotADirectoryError):
            return _lines(self.text(suffix).read_bytes()) != _lines(data)
        return False

    def is_used(self, texts: Texts) -> bool:
        mine = (path for path in self.folder.glob("*") if path.name.startswith(f"{self.stem}_"))
        has_weights = any(path.suffix in (".weights", ".state") for path in mine)
        return has_weights or any(self._differs(*entry) for entry in texts.items())

    def write_texts(self, texts: Texts, given: StrPath) -> None:
        """A resumed run may have changed. It replaces only its own, and never the `given` cfg."""
        cfg = self.text(".cfg")
        ours = cfg.is_file() and cfg.read_bytes().endswith(STAMP) and not cfg.samefile(given)
        for suffix, data in texts.items():
            path, differs = self.text(suffix), self._differs(suffix, data)
            if differs and not ours:
                warn(f"{path}: is kept, though it differs from what these weights are trained with")
            elif differs or not path.exists():
                write_bytes(path, data.removesuffix(STAMP) + STAMP * (path == cfg))

    def claim(self) -> bool:
        """Take the run for this process, unless a living one has it."""
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire(blocking=False)
            except Timeout:
                return False
        return True

    def release(self) -> None:
        self._lock.release()

    def load(self) -> State:
        try:
            with reading(self.state):
                state: State = torch.load(self.state, "cpu", weights_only=True)
            if state["format"] != STATE_FORMAT:
                raise DarknetError(
                    f"{self.state}: was written by a later release; upgrade to resume"
                )
            return state | {"history": History(**json.loads(state["history"]))}
        except (
            RuntimeError,
            EOFError,
            KeyError,
            TypeError,
            ValueError,
            pickle.UnpicklingError,
        ) as error:
            raise DarknetError(
                f"{self.state}: is damaged; use `restart=True`, from {self.weights('last')}"
            ) from error

    def checkpoint(self, net: Darknet, optimizer: torch.optim.Optimizer, history: History) -> None:
        """The state holds the weights too, so that one rename makes the whole checkpoint."""
        state = {
            "format": STATE_FORMAT,
            "history": json.dumps(asdict(history)),
            "weights": net.state_dict(),
            "optimizer": optimizer.state_dict(),
        }
        buffer = io.BytesIO()  # torch's own writer hides a full disk behind another error
        torch.save(state, buffer)
        with replacing(self.state, durable=True) as stream:
            stream.write(buffer.getbuffer())
        net.save(self.weights("last"))

    def finish(self, net: Darknet) -> None:
        net.save(self.weights("final"))
        with suppress(OSError):
            self.state.unlink()

    def draw(self, history: History, metric: str) -> None:
        try:
            self._draw(history, metric)
        except DarknetError as error:  # Windows cannot replace a file that a viewer has open
            if not self._chart_failed:
                warn(f"{error}; close any viewer of it, and the next checkpoint draws it")
            self._chart_failed = True

    def _draw(self, history: History, metric: str) -> None:
        with charts.chart(self.chart, self.stem, "iteration", "loss") as axes:
            axes.semilogy(*zip(*history.losses, strict=True), linewidth=1)
            if history.scores:
                right = axes.twinx()
                iterations, scores = zip(*history.scores, strict=True)
                right.plot(iterations, [100 * score for score in scores], "o-", color="crimson")
                right.set_ylim(0, 102)
                right.set_ylabel(f"{metric}, %", color="crimson")


def _lines(text: bytes) -> list[bytes]:
    return text.removesuffix(STAMP).rstrip().splitlines()


def is_sound(net: Darknet) -> bool:
    """Whether a file of these weights would load again."""
    arrays = (array for layer in net.layers for array in layer.arrays())
    return not any(array_fault(array.name, array.values.detach(), net.dialect) for array in arrays)


def interrupted_runs(folder: Path, stem: str) -> list[RunFiles]:
    """The runs that have a state, the latest first. A living process may hold one."""
    runs = (RunFiles(place, stem) for place in [folder, *folder.glob("run*/")])
    saved = (run for run in runs if os.path.exists(run.state))
    return sorted(saved, key=lambda run: os.path.getmtime(run.state), reverse=True)


def new_run(folder: Path, stem: str, texts: Texts) -> RunFiles:
    sweep([*folder.glob(".*"), *folder.glob("run*/.*")])
    places = (RunFiles(folder / f"run{n}" if n > 1 else folder, stem) for n in count(1))
    return next(run for run in places if not run.is_used(texts) and run.claim())
