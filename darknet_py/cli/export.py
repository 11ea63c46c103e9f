import argparse
import sys
from contextlib import redirect_stdout

import darknet_py
from darknet_py import zoo
from darknet_py.cli import shared
from darknet_py.cli.console import say
from darknet_py.cli.process import no_collections
from darknet_py.engines.options import MAX_BOXES


def arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_named(parser)
    parser.add_argument(
        "-o",
        "--out",
        required=True,
        metavar="FILE",
        help="ONNX (.onnx), ncnn (.param) or LiteRT (.tflite)",
    )
    parser.add_argument(
        "--raw", action="store_true", help="output the tensors that enter the heads"
    )
    parser.add_argument(
        "--yolov8", action="store_true", help="one tensor, as YOLOv8's readers expect"
    )
    parser.add_argument(
        "--precision", choices=("fp32", "fp16", "int8"), default="fp32", help="default: fp32"
    )
    shared.add(parser, "calibrate")
    parser.add_argument("--batch", type=shared.at_least(1), metavar="N", help="fix the batch size")
    parser.add_argument(
        "--opset", type=shared.at_least(1), metavar="N", help="ONNX's (default: 18)"
    )
    nms = parser.add_argument_group("final detections")
    nms.add_argument("--with-nms", action="store_true", help="apply the threshold and NMS")
    nms.add_argument(
        "--end-to-end", action="store_true", help="from any picture's bytes to its final boxes"
    )
    shared.add(nms, "threshold nms")
    nms.add_argument(
        "--max-boxes",
        type=shared.at_least(1),
        metavar="N",
        help=f"default: {MAX_BOXES} for --with-nms, and no limit for --end-to-end",
    )
    shared.add(parser.add_argument_group(f"model (default: {zoo.DEFAULT})"), shared.MODEL)


def run(args: shared.Args) -> None:
    shared.take_named(args)
    names = "model weights names dialect resize size raw with_nms threshold nms max_boxes"
    names += " yolov8 end_to_end precision calibrate batch opset"
    with no_collections(), redirect_stdout(sys.stderr):  # converters print as they go
        made = darknet_py.export(args.cfg, args.out, **shared.keywords(args, names))
    say(str(made))
