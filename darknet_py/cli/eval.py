import argparse
import os
import sys
from contextlib import redirect_stdout

import darknet_py
from darknet_py.cli import shared
from darknet_py.common import kinds
from darknet_py.common.errors import UsageError
from darknet_py.engines.options import NMS, THRESHOLD


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a data set: its file, a list or a folder")
    shared.add_named(parser)
    parser.add_argument(
        "--split", default="valid", help="valid (the default), test, train, held-out or all"
    )
    parser.add_argument(
        "--report", metavar="FILE", help="write an .html page with charts and the worst pictures"
    )
    shared.add(parser, "json")
    # These have no default here, so that a classifier can refuse them.
    group = parser.add_argument_group("for a detector")
    for name, words in {
        "iou": "overlap for a match (0.5)",
        "threshold": f"least score for the counts and errors ({THRESHOLD})",
        "nms": f"most overlap ({NMS}; 0 for no NMS)",
    }.items():
        group.add_argument(f"--{name}", type=shared.fraction, metavar="T", help=words)
    group.add_argument(
        "--points",
        type=shared.at_least(0),
        metavar="N",
        help="recall points: 11, 101, or 0 for all (0)",
    )
    shared.add(group, "tile plot")
    group.add_argument(
        "--coco", metavar="FILE", help="score by COCO's metrics against these annotations"
    )
    group.add_argument(
        "--coco-results", metavar="FILE", help="write the detections in COCO's format"
    )
    shared.add_model(parser)


def run(args: shared.Args) -> None:
    shared.take_named(args)
    kinds.SCORES.check(args.json, args.data, args.coco, args.cfg, args.weights, args.names)
    outputs = list(filter(None, (args.json, args.report, args.plot, args.coco_results)))
    if len(set(map(os.path.realpath, outputs))) < len(outputs):
        raise UsageError("two outputs have the same name; give each its own")
    given = shared.keywords(
        args,
        "model weights names split iou points threshold nms tile plot report coco coco_results",
    )
    with redirect_stdout(sys.stderr):  # NNCF's bars would land among our results
        report = darknet_py.evaluate(args.data, args.cfg, **given, **vars(shared.options(args)))
    shared.report(args, report.to_dict(lazy=True), report)
