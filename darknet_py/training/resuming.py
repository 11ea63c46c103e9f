"""Which interrupted run a job continues. Named weights always count for more than a .state."""

import copy
import os
from dataclasses import dataclass
from pathlib import Path

import torch

from darknet_py.common.errors import DarknetError, warn
from darknet_py.common.files import StrPath, writing
from darknet_py.network.darknet import Darknet, load_network
from darknet_py.network.storage import stored
from darknet_py.training.runs import History, RunFiles, State, Texts, interrupted_runs, new_run


@dataclass(frozen=True)
class Claimant:
    net: Darknet
    batch: int
    history: History  # as it would begin
    weights: StrPath | None
    folder: Path
    stem: str
    texts: Texts

    def claim(self, resume: bool | None, in_place: bool) -> tuple[RunFiles, State | None]:
        """Take the run to work in, with its state if it has one. `resume` is True for the latest
        unfinished run, False for a new one, and None for the unfinished run of this same job if
        there is one. `in_place` allows Darknet's way: to name a run's last checkpoint."""
        runs = [] if resume is False else interrupted_runs(self.folder, self.stem)
        named = RunFiles(Path(self.weights or "").parent, self.stem)
        if in_place and self._names_last(named) and named.state.exists():
            runs.insert(0, named)
        found = False
        for run in runs:
            if run.claim():
                found = True
                if state := self._continued(run, resume, in_place):
                    return self._clear_of_others(run, state), state
                run.release()
        if resume and not found:
            raise DarknetError(
                f"{self.folder}: holds no interrupted run of {self.stem}; leave out `resume=True`"
            )
        if resume:
            warn(
                f"{self.weights}: is not known as the start or the checkpoint of an interrupted "
                "run, so a new run starts from it; name no weights to resume the latest one"
            )
        return new_run(self.folder, self.stem, self.texts), None

    def _names_last(self, run: RunFiles) -> bool:
        last = os.path.realpath(run.weights("last"))
        return self.weights is not None and os.path.realpath(self.weights) == last

    def _continued(self, run: RunFiles, resume: bool | None, in_place: bool) -> State | None:
        if self._names_last(run):
            try:
                state = run.load()
            except DarknetError:  # the named weights are still a sound start
                return None
            return state if (resume or in_place) and self._is_of(state, self.net) else None
        state = run.load()
        ours, theirs = self.history, state["history"]
        same_start = self.weights is None or theirs.origin == ours.origin
        return state if theirs.fingerprint == ours.fingerprint or (resume and same_start) else None

    def _seen(self, state: State) -> int:
        history: History = state["history"]
        return history.seen or history.iteration * self.batch

    def _is_of(self, state: State, net: Darknet) -> bool:
        """Whether `net` was read from the weights that were saved with `state`."""
        saved = copy.deepcopy(net)
        try:
            saved.load_state_dict(state["weights"])
        except RuntimeError:
            return False
        return net.header.seen == self._seen(state) and all(
            torch.equal(a.values, b.values)
            for one, other in zip(net.layers, saved.layers, strict=True)
            for a, b in zip(stored(one), stored(other), strict=True)
        )

    def _clear_of_others(self, run: RunFiles, state: State) -> RunFiles:
        """The run moves to a new folder if its checkpoint would replace weights put there since."""
        net, path = self.net, run.weights("last")
        try:
            last = load_network(net.config, path, net.dialect, net.size)
        except DarknetError:  # missing, damaged or for other layers: nothing to train on from
            return run
        # A kill between the two writes of a checkpoint leaves the weights one behind.
        if last.header.seen < self._seen(state) or self._is_of(state, last):
            return run
        moved = new_run(self.folder, self.stem, self.texts)
        with writing(moved.state):
            os.replace(run.state, moved.state)
        run.release()
        warn(f"{path}: is not the interrupted run's own, so it is kept; name it to start from it")
        return moved
