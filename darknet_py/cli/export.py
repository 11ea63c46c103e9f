import argparse

from darknet_py import kinds, zoo
from darknet_py.cli import shared
from darknet_py.console import say, tell
from darknet_py.errors import DarknetError, UsageError
from darknet_py.options import NMS, THRESHOLD

BOXES = 300


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--out", required=True, metavar="FILE.onnx", help="where to write")
    parser.add_argument(
        "--raw", action="store_true", help="output the tensors that enter the heads"
    )
    nms = parser.add_argument_group("final detections")
    nms.add_argument("--with-nms", action="store_true", help="apply the threshold and NMS")
    shared.add(nms, "threshold nms")
    nms.add_argument(
        "--max-boxes", type=shared.at_least(1), default=BOXES, metavar="N", help=f"default: {BOXES}"
    )
    shared.add(parser.add_argument_group(f"model (default: {zoo.DEFAULT})"), shared.MODEL)


def run(args: shared.Args) -> None:
    if args.raw and args.with_nms:
        raise UsageError("give --raw or --with-nms, not both")
    if not args.with_nms and (args.threshold, args.nms, args.max_boxes) != (THRESHOLD, NMS, BOXES):
        raise UsageError("--threshold, --nms and --max-boxes apply only with --with-nms")
    if not args.out.lower().endswith(".onnx"):
        raise UsageError(f"{args.out}: an ONNX file's name ends in .onnx")
    kinds.ONNX.check(args.out, args.cfg, args.weights, args.names)
    files = zoo.resolve(args.model, args.cfg, args.weights, args.dialect)
    from darknet_py.engines import onnx_export
    from darknet_py.engines.graph import describe
    from darknet_py.formats.source import Source
    from darknet_py.inference.names import named_in, names_and_file
    from darknet_py.network import Darknet

    net = Darknet.load(files.cfg, files.weights, files.dialect, args.size)
    if not net.heads and (args.raw or args.with_nms):
        raise DarknetError(
            f"{net.config.source.name}: has no detection head; leave out --raw and --with-nms"
        )
    spec = describe(net)
    resize = spec.resize_for(args.resize)
    names, names_file = names_and_file(
        args.names or files.names, net.config, spec.classes, Source.of(files.weights)
    )
    tell(f"{net.config.source.name}: dialect {spec.dialect}, resize {resize}{named_in(names_file)}")
    if args.with_nms:
        module: onnx_export.Plain = onnx_export.WithNms(
            net, args.threshold, args.nms, args.max_boxes
        )
    else:
        module = onnx_export.Raw(net) if args.raw else onnx_export.Plain(net)
    error = onnx_export.export(module, args.out, names, resize)
    say(
        f"wrote {args.out}: images (batch, {spec.channels}, {spec.height}, {spec.width}) -> "
        f"{', '.join(module.names)}; in ONNX Runtime it is within {error:.1e} of the module"
    )
