"""A training run's files. A new run takes a folder that no earlier one has used."""

import io
import json
import os
import pickle
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from darknet_py import charts
from darknet_py.errors import DarknetError
from darknet_py.files import reading, replacing, writing
from darknet_py.network import Darknet
from darknet_py.storage import array_fault

STATE_FORMAT = 1


@dataclass
class History:
    """How far a run has come."""

    fingerprint: str  # of its cfg, data, starting weights and seed
    iteration: int = 0
    losses: list[tuple[int, float]] = field(default_factory=list)
    scores: list[tuple[int, float]] = field(default_factory=list)  # mAP


class Run:
    def __init__(self, folder: Path, stem: str) -> None:
        self.folder, self.stem = folder, stem
        self.state = folder / f"{stem}_last.state"
        self._lock = FileLock(folder / f".{stem}.lock")

    def weights(self, label: str) -> Path:
        return self.folder / f"{self.stem}_{label}.weights"

    def is_used(self) -> bool:
        mine = (path for path in self.folder.glob("*") if path.name.startswith(f"{self.stem}_"))
        return any(path.suffix in (".weights", ".state") for path in mine)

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

    def load(self) -> dict[str, Any]:
        try:
            with reading(self.state):
                state: dict[str, Any] = torch.load(self.state, "cpu", weights_only=True)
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
                f"{self.state}: is damaged; use --restart, starting from {self.weights('last')}"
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

    def draw(self, history: History) -> None:
        with charts.chart(
            self.folder / f"{self.stem}_chart.png", self.stem, "iteration", "loss"
        ) as axes:
            axes.semilogy(*zip(*history.losses, strict=True), linewidth=1)
            if history.scores:
                right = axes.twinx()
                iterations, scores = zip(*history.scores, strict=True)
                right.plot(iterations, [100 * score for score in scores], "o-", color="crimson")
                right.set_ylim(0, 102)
                right.set_ylabel("mAP@0.50, %", color="crimson")


def is_sound(net: Darknet) -> bool:
    """Whether a file of these weights would load again."""
    arrays = (array for layer in net.layers for array in layer.arrays())
    return not any(array_fault(array.name, array.values.detach()) for array in arrays)


def choose_run(folder: Path, stem: str, fingerprint: str, resume: bool | None) -> Run:
    """Claim the run to work in. `resume` is True for the latest unfinished run, False for a new
    one, and None for the unfinished run of this same job if there is one."""
    if resume is not False:
        states = [*folder.glob("*_last.state"), *folder.glob("run*/*_last.state")]
        for state in sorted(states, key=os.path.getmtime, reverse=True):
            run = Run(state.parent, stem)
            if state == run.state and run.claim():
                if resume or run.load()["history"].fingerprint == fingerprint:
                    return run
                run.release()
    if resume:
        raise DarknetError(f"{folder}: holds no interrupted run of {stem}; leave out --resume")
    places = (Run(folder / f"run{n}" if n > 1 else folder, stem) for n in count(1))
    return next(run for run in places if not run.is_used() and run.claim())
