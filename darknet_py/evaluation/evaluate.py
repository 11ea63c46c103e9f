"""Score a detector on a data set."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

from darknet_py.common import charts, kinds
from darknet_py.common.errors import UsageError
from darknet_py.common.files import StrPath, write_bytes
from darknet_py.common.progress import Listener, Stop, watched
from darknet_py.engines.options import NMS, THRESHOLD
from darknet_py.evaluation import coco as coco_format
from darknet_py.evaluation.dataset import Data
from darknet_py.evaluation.report import Definition, Report
from darknet_py.evaluation.scoring import detect_all, score
from darknet_py.formats.dialect import in_command
from darknet_py.formats.names import Names
from darknet_py.formats.source import FileLike
from darknet_py.inference.detector import Detector
from darknet_py.inference.model import ModelOptions
from darknet_py.inference.request import Request, Tile, tile_size


def evaluate(
    data: StrPath | Data,
    detector: Detector | FileLike | None = None,
    *,
    weights: FileLike | None = None,
    names: Names | None = None,
    iou: float = 0.5,
    points: int = 0,
    threshold: float = THRESHOLD,
    nms: float = NMS,
    tile: Tile = None,
    plot: StrPath | None = None,
    coco: StrPath | None = None,
    coco_results: StrPath | None = None,
    progress: Listener = None,
    stop: Stop = None,
    **options: Unpack[ModelOptions],
) -> Report | coco_format.CocoReport:
    """Darknet's mAP on a .data file's valid list, a list or a folder; with `coco`, COCO's metrics.
    `detector` may also be a model's name, or a cfg with its `weights`."""
    if plot and (coco or coco_results):
        raise UsageError("`plot` draws Darknet's curves; leave out `coco` and `coco_results`")
    data, rules = (
        data if isinstance(data, Data) else Data(data),
        Definition(iou, points, threshold, nms),
    )
    kinds.COCO_RESULTS.check(coco_results, coco, *data.files())
    charts.check_path(plot)
    with watched(progress, stop):
        images = data.images("valid")
        if not isinstance(detector, Detector):
            options["dialect"] = in_command(options.get("dialect", "auto"), "map")
            detector = Detector(detector, weights, names or data.names, **options)
        elif weights or names or options:
            raise UsageError("a Detector has its own weights, names and options; give none with it")
        data.checked(len(detector.names))
        rules = replace(rules, tile=tile_size(tile, detector.spec))
        if coco or coco_results:
            return _by_coco(detector, images, rules, coco, coco_results)
        dataset = data.labelled("valid", detector.names)
        dataset.report_unmatchable()
        report = score(detector, dataset, rules)
    if plot:
        report.plot(plot)
    return report


def _by_coco(
    detector: Detector,
    images: Sequence[str],
    rules: Definition,
    annotations: StrPath | None,
    out: StrPath | None,
) -> coco_format.CocoReport:
    truth = coco_format.Annotations(annotations, detector.names) if annotations else None
    numbering = truth.numbering if truth else coco_format.Numbering.for_names(detector.names)
    results = numbering.results(
        detect_all(detector, images, Request(coco_format.FLOOR, rules.nms, tile=rules.tile)), images
    )
    if out:
        write_bytes(out, json.dumps(results).encode())
    metrics = truth.score(results, images) if truth else {}
    return coco_format.CocoReport(len(images), len(results), rules.nms, metrics, out)
