import argparse

import darknet_py
from darknet_py import zoo
from darknet_py.cli import shared
from darknet_py.cli.console import say
from darknet_py.engines.options import MAX_BOXES


def arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_named(parser)
    parser.add_argument("-o", "--out", required=True, metavar="FILE.onnx", help="where to write")
    parser.add_argument(
        "--raw", action="store_true", help="output the tensors that enter the heads"
    )
    nms = parser.add_argument_group("final detections")
    nms.add_argument("--with-nms", action="store_true", help="apply the threshold and NMS")
    shared.add(nms, "threshold nms")
    nms.add_argument(
        "--max-boxes",
        type=shared.at_least(1),
        default=MAX_BOXES,
        metavar="N",
        help=f"default: {MAX_BOXES}",
    )
    shared.add(parser.add_argument_group(f"model (default: {zoo.DEFAULT})"), shared.MODEL)


def run(args: shared.Args) -> None:
    shared.take_named(args)
    names = "model weights names dialect resize size raw with_nms threshold nms max_boxes"
    say(str(darknet_py.export(args.cfg, args.out, **shared.keywords(args, names))))
