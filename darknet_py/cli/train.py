import argparse

from darknet_py import zoo
from darknet_py.cli import shared
from darknet_py.cli.process import keep_freed_memory
from darknet_py.errors import UsageError


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", metavar="DATA", help="a .data file, or a list or folder of pictures"
    )
    parser.add_argument("cfg", metavar="CFG")
    parser.add_argument(
        "weights",
        metavar="WEIGHTS",
        nargs="?",
        help="a backbone, full weights, or a model's name (default: none)",
    )
    parser.add_argument(
        "--valid", metavar="DATA", help="pictures for mAP (default: the .data file's)"
    )
    parser.add_argument(
        "-o", "--out", metavar="DIR", help="default: the .data file's backup folder"
    )
    parser.add_argument(
        "--iterations", type=shared.at_least(1), metavar="N", help="default: max_batches"
    )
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
    shared.add(parser, "seed dialect size device threads")


def run(args: shared.Args) -> None:
    if args.resume and args.restart:
        raise UsageError("give --resume or --restart, not both")
    options = shared.options(args)
    keep_freed_memory()
    from darknet_py.training.trainer import Plan, train

    weights = zoo.MODELS[args.weights].weights() if args.weights in zoo.MODELS else args.weights
    train(
        Plan(
            *(args.data, args.cfg, weights, args.valid, args.out, args.seed, args.iterations),
            map_every=args.map_every,
            resume=args.resume or (False if args.restart else None),
            options=options,
        )
    )
