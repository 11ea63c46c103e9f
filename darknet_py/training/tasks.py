"""What differs between training a detector and a classifier: the batches, the loss, the score."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from darknet_py.common.boxes import Size
from darknet_py.evaluation.classes import score_classes
from darknet_py.evaluation.dataset import Data, DataSet
from darknet_py.evaluation.scoring import score
from darknet_py.inference.classifier import Classifier
from darknet_py.inference.detector import Detector
from darknet_py.inference.model import Model
from darknet_py.network.darknet import Darknet
from darknet_py.training import survey
from darknet_py.training.augment import Augmenter, BoxAugmenter, CropAugmenter
from darknet_py.training.coverage import report_unlearnable
from darknet_py.training.losses import losses_of


class Task:
    metric: ClassVar[str]
    unit: ClassVar[str]  # what a label marks
    augmenter: Augmenter

    def __init__(self, net: Darknet) -> None:
        self.net, self.losses = net, losses_of(net)

    def read(self, data: Data, split: str, names: Sequence[str]) -> DataSet:
        raise NotImplementedError

    def survey(self, dataset: DataSet, sizes: Sequence[Size]) -> Iterator[str]:
        """How well the cfg suits the training pictures, which have these sizes."""
        raise NotImplementedError

    def score(self, model: Model, dataset: DataSet) -> float:
        raise NotImplementedError


class Detection(Task):
    metric, unit = "mAP@0.50", "boxes"

    def __init__(self, net: Darknet) -> None:
        super().__init__(net)
        self.augmenter = BoxAugmenter(net)

    def read(self, data: Data, split: str, names: Sequence[str]) -> DataSet:
        return data.labelled(split, names)

    def survey(self, dataset: DataSet, sizes: Sequence[Size]) -> Iterator[str]:
        report_unlearnable(self.net, dataset.labels, sizes)
        return survey.of_boxes(self.net, dataset.labels, sizes)

    def score(self, model: Model, dataset: DataSet) -> float:
        return score(Detector(model), dataset).map


class Classification(Task):
    metric, unit = "top-1", "pictures"
    augmenter: CropAugmenter

    def __init__(self, net: Darknet) -> None:
        super().__init__(net)
        self.augmenter = CropAugmenter(net)

    def read(self, data: Data, split: str, names: Sequence[str]) -> DataSet:
        return data.classified(split, names)

    def survey(self, dataset: DataSet, sizes: Sequence[Size]) -> Iterator[str]:
        # Darknet's defaults suit photographs, and quietly spoil digits and signs.
        if self.augmenter.flip:
            yield "half the pictures are mirrored; for letters or signs, set flip=0"
        side = max(self.net.size)
        if (zoom := self.augmenter.crops[1] / side) > 1:
            yield f"pictures are zoomed in up to {zoom:.2g} times; max_crop={side} shows them whole"

    def score(self, model: Model, dataset: DataSet) -> float:
        return score_classes(Classifier(model), dataset).top1


def task_of(net: Darknet) -> Task:
    return Detection(net) if net.heads else Classification(net)
