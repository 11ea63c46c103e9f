import argparse

import darknet_py
from darknet_py.cli import shared
from darknet_py.cli.dump import SUBJECT, add_subject
from darknet_py.common import kinds
from darknet_py.common.errors import UsageError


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
    if len(images) > 1 or (len(dumps) > 1 and not alone):
        raise UsageError("compare a model with Darknet or with one dump, or two dumps alone")
    kinds.COMPARISON.check(args.json, *args.files, args.cfg, args.weights)
    comparison = darknet_py.compare(
        *(dumps if alone else [args.cfg, *dumps]),
        image=next(iter(images), None),
        **shared.keywords(args, f"{SUBJECT} darknet tolerance plot"),
    )
    shared.report(args, comparison.to_dict(), comparison)
    return int(not comparison.agrees)
