"""Score a detector or a classifier on a data set."""

import copy
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from darknet_py import zoo
from darknet_py.common import charts, kinds
from darknet_py.common.errors import DarknetError, UsageError
from darknet_py.common.files import StrPath, replacing
from darknet_py.common.progress import Listener, Stop, watched
from darknet_py.evaluation import page
from darknet_py.evaluation.classes import ClassReport, score_classes
from darknet_py.evaluation.coco import CocoReport, score_by_coco
from darknet_py.evaluation.dataset import HELD_OUT, Data
from darknet_py.evaluation.report import Definition, Report
from darknet_py.evaluation.scoring import score
from darknet_py.formats.cfg import Config
from darknet_py.formats.dialect import in_command
from darknet_py.formats.lists import read_names
from darknet_py.formats.names import Names, class_names, renumbers
from darknet_py.formats.source import FileLike
from darknet_py.inference.classifier import Classifier
from darknet_py.inference.detector import Detector
from darknet_py.inference.model import ModelOptions, export_in, open_model
from darknet_py.inference.request import Tile, tile_size

SPLITS = ("valid", "test", "train", HELD_OUT, "all")


def evaluate(
    data: StrPath | Data,
    detector: Detector | Classifier | FileLike | None = None,
    *,
    weights: FileLike | None = None,
    names: Names | None = None,
    split: str = "valid",
    iou: float | None = None,
    points: int | None = None,
    threshold: float | None = None,
    nms: float | None = None,
    tile: Tile = None,
    plot: StrPath | None = None,
    report: StrPath | None = None,
    coco: StrPath | None = None,
    coco_results: StrPath | None = None,
    progress: Listener = None,
    stop: Stop = None,
    **options: Unpack[ModelOptions],
) -> Report | ClassReport | CocoReport:
    """A detector's mAP as Darknet measures it, or with `coco` COCO's metrics; a classifier's top-1
    and top-5. `detector` may also be a model's name, or a cfg with its `weights`."""
    if split not in SPLITS:
        raise UsageError(f"`split` must be one of {', '.join(SPLITS)}, not {split!r}")
    if drawn := (coco or coco_results) and _given(plot=plot, report=report):
        raise UsageError(f"`{min(drawn)}` shows Darknet's mAP; leave out `coco` and `coco_results`")
    charts.check_path(plot)
    data = data if isinstance(data, Data) else Data(data)
    rules = Definition(**(asked := _given(iou=iou, points=points, threshold=threshold, nms=nms)))
    asked |= _given(tile=tile or None, plot=plot, coco=coco, coco_results=coco_results)
    kinds.COCO_RESULTS.check(coco_results, coco, *data.files())
    page.check_path(report, *data.files())
    with watched(progress, stop), ExitStack() as stack:
        out = stack.enter_context(replacing(report)) if report else None  # fail before the work
        if split != HELD_OUT:  # which would read every label twice
            data.images(split)  # a wrong set should not wait for the model
        part = data.scored_as(split)
        model = _opened(data, detector, weights, names, options)
        scores: Report | ClassReport
        if isinstance(model, Classifier):
            if asked:
                flags = ", ".join(f"`{name}`" for name in asked)
                raise UsageError(f"{model.model.label}: is a classifier; leave out {flags}")
            dataset = data.classified(split, model.names)
            scores = score_classes(model, dataset)
        else:
            rules = replace(rules, tile=tile_size(tile, model.spec))
            if coco or coco_results:
                return score_by_coco(model, data.images(split), rules, coco, coco_results)
            dataset = data.labelled(split, model.names)
            dataset.report_unmatchable()
            scores = score(model, dataset, rules)
        if out:
            page.write(out, scores, dataset.reader, model.model.label, f"{data.source} ({part})")
    if plot and isinstance(scores, Report):
        scores.plot(plot)
    return scores


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _likely(
    data: Data, cfg: FileLike | None, weights: FileLike | None, options: ModelOptions
) -> Path | None:
    """A .data file's names are the model's, as in Darknet, unless its own number them otherwise."""
    name = options.get("model")
    if data.names is None or export_in(name, cfg, weights):
        return None
    with suppress(DarknetError):  # opening the model reports what matters
        files, theirs = zoo.resolve(name, cfg, weights), read_names(data.names)
        if renumbers(class_names(files.names, Config.read(files.cfg), len(theirs)), theirs):
            return None
    return data.names


def _opened(
    data: Data,
    given: Detector | Classifier | FileLike | None,
    weights: FileLike | None,
    names: Names | None,
    options: ModelOptions,
) -> Detector | Classifier:
    """The model, with the data set's names if it has only numbers."""
    if not isinstance(given, Detector | Classifier):
        options["dialect"] = in_command(options.get("dialect", "auto"), "map")
        model = open_model(given, weights, names, _likely(data, given, weights, options), **options)
        given = Detector(model) if model.spec.is_detector else Classifier(model)
    elif weights or names or options:
        kind = type(given).__name__
        raise UsageError(f"a {kind} has its own weights, names and options; give none with it")
    if list(given.names) == [str(number) for number in range(len(given.names))]:
        own = data.class_names(classifier=not given.is_detector)
        # Folders named 0, 1, 10, 2 are still the classes of those numbers.
        if own and len(own) == len(given.names) and set(own) != set(given.names):
            given = copy.copy(given)
            given.names = own
    return given
