import argparse

import darknet_py
from darknet_py.cli import shared
from darknet_py.cli.console import say

SUBJECT = "model weights layers dialect resize size seed"


def layer_numbers(text: str) -> list[int]:
    return sorted({shared.at_least(0)(number) for number in text.split(",")})


def add_subject(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--layers", type=layer_numbers, default=[], metavar="82,94", help="default: all"
    )
    group = parser.add_argument_group("model (without --weights, seeded ones are made)")
    shared.add(group, "model cfg weights dialect resize size seed")


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", nargs="?", metavar="IMAGE", help="default: seeded noise")
    parser.add_argument("-o", "--out", required=True, metavar="FILE.npz", help="where to write")
    parser.add_argument(
        "--darknet",
        nargs="?",
        const=True,
        metavar="LIB",
        help="dump this libdarknet's outputs (default: Debian's) instead of ours",
    )
    add_subject(parser)


def run(args: shared.Args) -> None:
    made = darknet_py.dump(args.cfg, args.out, **shared.keywords(args, f"{SUBJECT} image darknet"))
    say(f"wrote {len(made.outputs)} layers to {args.out}")
