"""The training loop."""

import copy
import hashlib
import math
import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from darknet_py import loading
from darknet_py.console import Progress, tell
from darknet_py.engines.torch_engine import TorchEngine
from darknet_py.errors import DarknetError
from darknet_py.evaluation.dataset import DataSet, data_file, list_images
from darknet_py.evaluation.scoring import evaluate
from darknet_py.files import StrPath
from darknet_py.formats.cfg import Config
from darknet_py.formats.source import Source
from darknet_py.inference.detector import Detector
from darknet_py.inference.names import class_names
from darknet_py.layers.heads import AnchorHead
from darknet_py.network import Darknet
from darknet_py.options import Options, usable_cores
from darknet_py.training.batches import Batches, check_images
from darknet_py.training.group import Group, joined
from darknet_py.training.interrupts import deferred_stop
from darknet_py.training.runs import History, Run, choose_run, is_sound
from darknet_py.training.schedule import Schedule
from darknet_py.training.step import Stepper
from darknet_py.training.support import check_passes, check_trainable

SAVE_EVERY = 100  # iterations, as in Darknet
SAVE_SECONDS = 300  # or sooner, if iterations are slow
CHART_POINTS = 2000


@dataclass(frozen=True)
class Plan:
    data: StrPath  # a .data file, or a list or folder of training pictures
    cfg: StrPath
    weights: StrPath | None = None
    valid: StrPath | None = None  # default: the .data file's
    out: StrPath | None = None  # default: the .data file's backup folder
    seed: int = 0
    iterations: int | None = None  # default: the cfg's max_batches
    map_every: int | None = None  # iterations; 0 for never
    map_epochs: float | None = None  # the same, in passes over the data
    resume: bool | None = None  # see choose_run
    count_from_seen: bool = False  # go on from the weights' own counter, as Darknet does
    options: Options = Options()


def train(plan: Plan) -> Darknet:
    """Train, and return the final network. Ctrl-C saves a checkpoint and is raised again."""
    with ExitStack() as stack:
        return Trainer(plan, stack.enter_context(joined(plan.options.device)), stack).run()


class Trainer:
    def __init__(self, plan: Plan, group: Group, stack: ExitStack) -> None:
        self.plan, self.group, options = plan, group, plan.options
        if options.threads:
            torch.set_num_threads(options.threads)
        self.workers = min(options.threads or usable_cores(), 12)
        config = Config.read(plan.cfg)
        self.net = net = loading.load(
            config, plan.weights, options.dialect, options.size, backbone=True, seed=plan.seed
        )
        if group.leads:
            config.report(net.config.notes())
        check_trainable(net, config)
        if net.input_shape.c not in (1, 3):
            raise config.net.error("training takes pictures; set channels to 1 or 3", "channels")
        self.schedule = schedule = Schedule(net.config.net, plan.iterations)
        if schedule.batch % group.size:
            raise config.net.error(
                f"batch={schedule.batch} does not divide among {group.size} processes", "batch"
            )
        check_passes(net, schedule.batch // group.size, schedule.mini_batch)
        _calm_new_heads(net)

        folder, images = self._read_data(config)
        largest = group.by_leader(lambda: check_images(images, self.workers))
        share = schedule.batch // group.size
        slots = range(group.rank * share, (group.rank + 1) * share)
        self.batches = Batches(net, self.dataset, plan.seed, slots, largest)
        self.stepper = stack.enter_context(closing(Stepper(net, schedule, group)))

        self.history = History(self._fingerprint(config), self._first_iteration())
        self.run_files = Run(folder, Path(plan.cfg).stem)
        self._restore(group.by_leader(lambda: self._claim(stack)))

    def _read_data(self, config: Config) -> tuple[Path, Sequence[str]]:
        """Read the labels. Returns the output folder, and every picture that will be read."""
        plan, data = self.plan, data_file(self.plan.data)
        classes = max(head.classes for head in self.net.heads)
        if data:
            data.check_classes(classes)
        self.names = class_names(data.names() if data else None, config, classes)
        self.dataset = DataSet.read(
            list_images(data or plan.data, "train"), min(h.classes for h in self.net.heads)
        )
        valid = plan.valid or (data if data and "valid" in data.options else None)
        self.valid = None
        if valid and plan.map_every != 0:
            self.valid = DataSet.read(list_images(valid, "valid"), classes)
        backup = data.path("backup") if data and "backup" in data.options else "backup"
        return Path(plan.out or backup), [
            *self.dataset.images,
            *(self.valid.images if self.valid else ()),
        ]

    def _fingerprint(self, config: Config) -> str:
        plan = self.plan
        job = (
            config.lines,
            self.net.dialect.name,
            self.net.size,
            plan.seed,
            self.schedule.iterations,
            plan.count_from_seen,
        )
        digest = hashlib.sha256(
            repr((job, list(map(os.path.abspath, self.dataset.images)))).encode()
        )
        for rows in self.dataset.labels:
            digest.update(rows.tobytes())
        if plan.weights is not None:
            with Source.of(plan.weights).open() as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
        return digest.hexdigest()

    def _first_iteration(self) -> int:
        if not self.plan.count_from_seen or self.net.untrained:
            return 0
        done = self.net.header.seen // self.schedule.batch
        if done >= self.schedule.iterations:
            raise DarknetError(
                f"{self.plan.weights}: has had {done} iterations, and max_batches is "
                f"{self.schedule.iterations}; add -clear to count from 0"
            )
        return done

    def _claim(self, stack: ExitStack) -> dict[str, Any] | None:
        """Take a run folder, and return its saved state if it has one."""
        plan, stem = self.plan, self.run_files.stem
        own = Run(Path(plan.weights or "").parent, stem)
        # Darknet's way to resume is to name the last checkpoint. Otherwise that starts a new run.
        in_place = (plan.count_from_seen or plan.resume) and plan.out is None
        named = plan.weights is not None and Path(plan.weights) == own.weights("last")
        if in_place and named and own.state.exists() and own.claim():
            self.run_files = own
        else:
            self.run_files = choose_run(
                self.run_files.folder, stem, self.history.fingerprint, plan.resume
            )
        stack.callback(self.run_files.release)
        return self.run_files.load() if self.run_files.state.exists() else None

    def _restore(self, state: dict[str, Any] | None) -> None:
        if state is None:
            return
        try:
            self.net.load_state_dict(state["weights"])
            saved = state["optimizer"] | {
                "param_groups": self.stepper.optimizer.state_dict()["param_groups"]
            }
            self.stepper.optimizer.load_state_dict(saved)
        except (RuntimeError, ValueError) as error:
            raise DarknetError(
                f"{self.run_files.state}: belongs to a cfg with other layers; use --restart"
            ) from error
        self.history = state["history"]
        if self.history.iteration > self.schedule.iterations:
            raise DarknetError(
                f"{self.run_files.state}: is at iteration {self.history.iteration}, past the "
                f"{self.schedule.iterations} asked for; ask for more, or use --restart"
            )

    def run(self) -> Darknet:
        schedule, history, group = self.schedule, self.history, self.group
        first, last = history.iteration + 1, schedule.iterations
        every = self._map_interval()
        self._tell(
            f"{self.run_files.stem}: dialect {self.net.dialect.name}, "
            f"{len(self.dataset.images)} pictures, "
            f"batch {schedule.batch} on {group.size} x {group.device.type}; "
            + (f"resuming at iteration {first}" if first > 1 else self._start())
            + f"; writing to {self.run_files.folder}"
        )
        saved_at, average = time.monotonic(), None
        with (
            torch.random.fork_rng(devices=[]),
            deferred_stop() as stop,
            closing(self.batches.stream(first, last, max(self.workers, 2))) as batches,
            Progress(last, " it", initial=first - 1, disable=not group.leads) as bar,
        ):
            for iteration, (images, truths) in enumerate(batches, first):
                torch.manual_seed(hash((self.plan.seed, iteration, group.rank)))  # for dropout
                x = torch.from_numpy(images).to(group.device).permute(0, 3, 1, 2).float().div_(255)
                own_loss = self.stepper(x, torch.from_numpy(truths).to(group.device), iteration)
                overdue = time.monotonic() - saved_at > SAVE_SECONDS
                loss, stopping, due = group.total(own_loss, stop.is_set(), overdue)
                if not math.isfinite(loss):
                    raise self._diverged(iteration)
                average = loss if average is None else 0.9 * average + 0.1 * loss
                history.iteration = iteration
                if iteration % max(1, last // CHART_POINTS) == 0 or not history.losses:
                    history.losses.append((iteration, average))
                bar.update(note=f"loss {average:.3f}, rate {schedule.rate(iteration):.2g}")
                scoring = (
                    bool(every) and not stopping and (iteration % every == 0 or iteration == last)
                )
                if scoring or stopping or due or iteration % SAVE_EVERY == 0 or iteration == last:
                    group.share_statistics(self.net)
                    group.by_leader(partial(self._save, scoring))
                    saved_at = time.monotonic()
                if stopping:
                    change = " without --restart" * (self.plan.resume is False)
                    self._tell(f"saved iteration {iteration}; the same command{change} resumes")
                    raise KeyboardInterrupt
        self._stamp()
        group.by_leader(lambda: self.run_files.finish(self.net))
        self._tell(f"saved {self.run_files.weights('final')}")
        return self.net

    def _start(self) -> str:
        if self.plan.weights is None:
            return "from nothing"
        fresh = sum(bool(self.net.layers[index].arrays()) for index in self.net.untrained)
        return f"from {self.plan.weights}" + (f" with {fresh} new layers" if fresh else "")

    def _map_interval(self) -> int:
        plan = self.plan
        if self.valid is None:
            return 0
        if plan.map_epochs is not None:
            return max(
                SAVE_EVERY, int(plan.map_epochs * len(self.dataset.images) / self.schedule.batch)
            )
        return plan.map_every or SAVE_EVERY * max(1, self.schedule.iterations // (20 * SAVE_EVERY))

    def _stamp(self) -> None:
        self.net.header = replace(
            self.net.dialect.header, seen=self.history.iteration * self.schedule.batch
        )

    def _save(self, scoring: bool) -> None:
        history, files = self.history, self.run_files
        if not is_sound(self.net):
            raise self._diverged(history.iteration)
        self._stamp()
        files.checkpoint(self.net, self.stepper.optimizer, history)  # first, since scoring can fail
        if scoring and self.valid:
            options = Options(batch=min(self.schedule.mini_batch, 8))  # known to fit in memory
            engine = TorchEngine(copy.deepcopy(self.net), options, str(self.group.device))
            detector = Detector.on_engine(engine, self.net.config, self.names, options)
            score = evaluate(detector, self.valid).map
            best = all(score >= earlier for _, earlier in history.scores)
            history.scores.append((history.iteration, score))
            if best:
                self.net.save(files.weights("best"))
            tell(
                f"iteration {history.iteration}: mAP@0.50 {100 * score:.2f}%"
                + ", the best so far" * best
            )
            files.checkpoint(self.net, self.stepper.optimizer, history)
        files.draw(history)

    def _diverged(self, iteration: int) -> DarknetError:
        last = self.run_files.weights("last")
        kept = (
            f"the last good checkpoint is {last}"
            if last.exists()
            else "there was no checkpoint yet"
        )
        return DarknetError(
            f"training diverged to NaN or infinity at iteration {iteration}; {kept}; "
            "lower learning_rate or raise burn_in" + ", and add --resume" * last.exists()
        )

    def _tell(self, text: str) -> None:
        if self.group.leads:
            tell(text)


@torch.no_grad()
def _calm_new_heads(net: Darknet) -> None:
    """Start new heads at their anchors and at 'no object'. From Darknet's wild boxes and 0.5
    everywhere, a short run spends most of its time calming down."""
    for head in net.heads:
        before = net.layers[head.sources[0]]
        if isinstance(head, AnchorHead) and before.index in net.untrained:
            for name, values, _ in before.arrays():
                if name == "bias":
                    values.view(head.num, -1)[:, 4] = -4
                elif name == "weight":
                    values.mul_(0.1)
