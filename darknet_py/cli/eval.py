import argparse
import sys
from contextlib import redirect_stdout

import darknet_py
from darknet_py.cli import shared
from darknet_py.common import kinds


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", metavar="DATA", help="a .data file (its valid list), a list or a folder"
    )
    shared.add_named(parser)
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
    shared.add(parser, "threshold nms tile json plot")
    parser.add_argument(
        "--coco", metavar="FILE", help="score by COCO's metrics against these annotations"
    )
    parser.add_argument(
        "--coco-results", metavar="FILE", help="write the detections in COCO's format"
    )
    shared.add_model(parser)


def run(args: shared.Args) -> None:
    shared.take_named(args)
    kinds.SCORES.check(args.json, args.data, args.coco, args.cfg, args.weights, args.names)
    given = shared.keywords(
        args, "model weights names iou points threshold nms tile plot coco coco_results"
    )
    with redirect_stdout(sys.stderr):  # NNCF's bars would land among our results
        report = darknet_py.evaluate(args.data, args.cfg, **given, **vars(shared.options(args)))
    shared.report(args, report.to_dict(), report)
