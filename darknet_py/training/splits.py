"""The pictures that a run learns from, and those that it is scored on."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from darknet_py.common.progress import announce
from darknet_py.evaluation.dataset import Data, DataSet
from darknet_py.training import survey
from darknet_py.training.batches import Checked, check_images
from darknet_py.training.plan import Plan
from darknet_py.training.tasks import Task


class Splits:
    def __init__(self, plan: Plan, task: Task, data: Data, names: Sequence[str]) -> None:
        self._task, self._names, self._checked = task, names, dict[str, Checked]()
        self.written = task.read(data, "train", names)
        self.train = self._whole = self.written.clipped()
        self.valid: DataSet | None = None
        if plan.map_every == 0:
            return
        if plan.valid or "valid" in data:
            source = Data(plan.valid, plan.reader) if plan.valid else data
            self.valid = task.read(source, "valid", names)
            self.valid.report_unmatchable()
        elif not plan.as_darknet and (parts := self.written.held_out()):
            labels = dict(zip(self._whole.images, self._whole.labels, strict=True))
            self.train = replace(parts[0], labels=[labels[path] for path in parts[0].images])
            self.valid = parts[1]
        elif plan.map_every or plan.map_epochs:
            self.valid = self.written  # as in Darknet
            announce("no valid pictures are named, so the score is that of the training pictures")

    @property
    def holds_out(self) -> bool:
        return self.train is not self._whole

    def hold_nothing_out(self) -> None:
        if self.holds_out:
            self.train, self.valid = self._whole, None

    def check(self, workers: int) -> int:
        """Decode every picture. Returns the largest one's bytes."""
        images = [*self.written.images, *(self.valid.images if self.valid else ())]
        self._checked = check_images(images, workers, self.written.reader)
        return 3 * max(math.prod(each.size) for each in self._checked.values())

    def describe(self) -> Iterator[str]:
        """Once, after `check`."""
        train, valid, checked, self._checked = self.train, self.valid, self._checked, {}
        splits = {"train": train} | ({"valid": valid} if valid else {})
        yield from survey.by_class(self._names, self._task.unit, splits)
        yield from self._task.survey(train, [checked[path].size for path in train.images])
        if valid and valid is not self.written:
            yield from survey.report_leaks(train, valid, {k: v.digest for k, v in checked.items()})
        if valid and self.holds_out:
            yield (
                f"the set has no validation split, so a seeded one holds out {len(valid.images)} "
                "pictures; `map_every=0` trains on all"
            )
