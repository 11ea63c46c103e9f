import argparse

from darknet_py import charts, kinds
from darknet_py.cli import shared
from darknet_py.cli.dump import add_subject, open_subject
from darknet_py.errors import DarknetError, UsageError


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="*",
        metavar="FILE",
        help="a picture (default: seeded noise), a dump to take Darknet's place, or two dumps",
    )
    parser.add_argument("--darknet", metavar="LIB", help="libdarknet.so (default: Debian's)")
    parser.add_argument(
        "--tolerance", type=shared.fraction, default=1e-4, metavar="T", help="default: 1e-4"
    )
    shared.add(parser, "json plot")
    add_subject(parser)


def run(args: shared.Args) -> int:
    dumps = [file for file in args.files if file.lower().endswith(".npz")]
    images = [file for file in args.files if file not in dumps]
    alone = len(dumps) == 2 and not (images or args.cfg or args.model or args.weights)
    if len(images) > 1 or (len(dumps) > 1 and not alone) or (dumps and args.darknet):
        raise UsageError("compare a model with Darknet or with one dump, or two dumps alone")
    kinds.COMPARISON.check(args.json, *args.files, args.cfg, args.weights)
    if args.plot:
        charts.chart_format(args.plot)
        kinds.CHART.check(args.plot, *args.files)
    from darknet_py.parity.dumps import Dump
    from darknet_py.parity.report import Comparison

    if alone:
        comparison = Comparison.of(
            Dump.load(dumps[0]), Dump.load(dumps[1]), args.layers, args.tolerance
        )
    elif dumps:
        dump = Dump.load(dumps[0])
        if (dump.input is None) != bool(images):
            raise DarknetError(
                f"{dumps[0]}: give the picture only if the dump has no 'input' array"
            )
        subject = open_subject(args, next(iter(images), None), None, dump)
        comparison = Comparison.of(subject.ours(), dump, args.layers, args.tolerance)
    else:
        from darknet_py.parity.libdarknet import Library

        library = Library.find(args.darknet)
        comparison = open_subject(args, next(iter(images), None), library).compare(
            library, args.layers, args.tolerance
        )
    shared.report(args, comparison.to_dict(), comparison.as_text())
    if args.plot:
        comparison.plot(args.plot)
    return int(comparison.first_divergence is not None)
