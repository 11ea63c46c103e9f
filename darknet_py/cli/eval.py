import argparse
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from darknet_py import charts, kinds
from darknet_py.cli import shared
from darknet_py.console import table
from darknet_py.dialect import in_command
from darknet_py.errors import UsageError
from darknet_py.files import write_bytes

if TYPE_CHECKING:
    from darknet_py.inference.detector import Detector


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", metavar="DATA", help="a .data file (its valid list), a list or a folder"
    )
    parser.add_argument(
        "--iou", type=shared.fraction, default=0.5, metavar="T", help="overlap for a match (0.5)"
    )
    parser.add_argument(
        "--points",
        type=shared.at_least(0),
        default=0,
        metavar="N",
        help="recall points: 11, 101, or 0 for all (0)",
    )
    shared.add(parser, "threshold nms json plot")
    parser.add_argument(
        "--coco", metavar="FILE", help="score by COCO's metrics against these annotations"
    )
    parser.add_argument(
        "--coco-results", metavar="FILE", help="write the detections in COCO's format"
    )
    shared.add_model(parser)


def run(args: shared.Args) -> None:
    if args.plot and (args.coco or args.coco_results):
        raise UsageError("--plot draws Darknet's curves; leave out --coco and --coco-results")
    from darknet_py.evaluation.dataset import data_file, list_images
    from darknet_py.evaluation.report import Definition
    from darknet_py.evaluation.scoring import evaluate_images
    from darknet_py.inference.detector import Detector

    data = data_file(args.data)
    images = list_images(data or args.data, "valid")
    for kind, output in ((kinds.SCORES, args.json), (kinds.COCO_RESULTS, args.coco_results)):
        named = args.data, args.coco, args.cfg, args.weights, args.names
        kind.check(output, *named, *(data.files() if data else ()))
    if args.plot:
        charts.chart_format(args.plot)
        kinds.CHART.check(args.plot, *images)
    if data and not args.names and (names := data.names()):
        args.names = str(names)
    detector = shared.open_model(Detector, args, dialect=in_command(args.dialect, "map"))
    if data:
        data.check_classes(len(detector.names))
    if args.coco or args.coco_results:
        _coco(args, detector, images)
        return
    report = evaluate_images(
        detector, images, Definition(args.iou, args.points, args.threshold, args.nms), data
    )
    shared.report(args, report.to_dict(), report.as_text())
    if args.plot:
        report.plot(args.plot)


def _coco(args: shared.Args, detector: "Detector", images: Sequence[str]) -> None:
    from darknet_py.evaluation import coco
    from darknet_py.evaluation.scoring import detect_all
    from darknet_py.inference.detector import Request

    truth = coco.Annotations(args.coco, detector.names) if args.coco else None
    numbering = truth.numbering if truth else coco.Numbering.for_names(detector.names)
    results = numbering.results(detect_all(detector, images, Request(coco.FLOOR, args.nms)), images)
    lines = []
    facts: dict[str, object] = {"images": len(images), "detections": len(results)}
    if args.coco_results:
        write_bytes(args.coco_results, json.dumps(results).encode())
        lines.append(f"wrote {len(results)} detections to {args.coco_results}")
    if truth:
        metrics = truth.score(results, images)
        definition = f"{coco.DEFINITION}, scores above {coco.FLOOR:g}, NMS {args.nms:g}"
        rows = [
            [name, "-" if value is None else f"{100 * value:.2f}"]
            for name, value in metrics.items()
        ]
        lines += [*table(["metric", "%"], rows), "", f"{definition}, on {len(images)} images."]
        facts = {**facts, "definition": definition, **metrics}
    shared.report(args, facts, "\n".join(lines))
