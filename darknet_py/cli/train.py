import argparse

import darknet_py
from darknet_py.cli import shared
from darknet_py.cli.interrupts import run_training


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", metavar="DATA", help="an exported data set, a .data file, a list or a folder"
    )
    shared.add_named(parser, "a backbone, full weights, or a model's name (default: none)")
    parser.add_argument(
        "--valid", metavar="DATA", help="pictures to score (default: the set's, or a seeded part)"
    )
    parser.add_argument(
        "-o", "--out", metavar="DIR", help="default: the .data file's backup folder"
    )
    parser.add_argument(
        "--iterations",
        type=shared.at_least(1),
        metavar="N",
        help="default: max_batches, or for new classes 2000 each and at least 6000",
    )
    parser.add_argument("--batch", type=shared.at_least(1), metavar="N", help="default: the cfg's")
    parser.add_argument(
        "--map-every",
        type=shared.at_least(0),
        metavar="N",
        help="iterations between scores; 0 for none",
    )
    parser.add_argument(
        "--resume",
        action="store_true",
        help="continue the latest unfinished run, even with a changed cfg",
    )
    parser.add_argument(
        "--restart", action="store_true", help="start anew, even if this job was interrupted"
    )
    shared.add(parser, "model cfg weights seed dialect size device threads")
    parser.add_argument(
        "--precision", choices=("fp32", "bf16"), default="fp32", help="default: fp32"
    )


def run(args: shared.Args) -> int:
    shared.take_named(args)
    shared.options(args)  # a wrong one is wrong usage
    names = "cfg weights model valid out iterations batch map_every resume restart seed"
    given = shared.keywords(args, f"{names} dialect size device precision threads")
    return run_training(lambda: darknet_py.train(args.data, **given))
