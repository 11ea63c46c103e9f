import argparse

from darknet_py import zoo
from darknet_py.cli import shared
from darknet_py.cli.console import as_flags
from darknet_py.common import kinds
from darknet_py.common.text import table
from darknet_py.engines.options import CHOICES


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", nargs="?", metavar="IMAGE", help="default: a 768x576 sample")
    parser.add_argument(
        "--seconds", type=shared.at_least(1), default=4, metavar="S", help="for each row (4)"
    )
    parser.add_argument("--engine", choices=CHOICES["engine"][1:], help="default: each")
    parser.add_argument("--precision", choices=CHOICES["precision"], help="default: each")
    shared.add(parser, "device calibrate threads batch json")
    shared.add(parser.add_argument_group(f"model (default: {zoo.DEFAULT})"), shared.MODEL)


def run(args: shared.Args) -> None:
    kinds.TIMINGS.check(args.json, args.cfg, args.weights, args.names, args.image)
    named = args.model, args.cfg, args.weights
    base = shared.options(args, engine="auto", precision="fp32", calibrate=None)
    from darknet_py.inference.timing import survey

    rows = survey(
        named, base, args.engine, args.precision, args.calibrate, args.image, args.seconds
    )
    cells = [
        [row["engine"], row["device"], row["precision"]]
        + (
            [f"{row['latency_ms']:.2f}", f"{row['images_per_second']:.1f}", ""]
            if "latency_ms" in row
            else ["", "", as_flags(row["skipped"])]
        )
        for row in rows
    ]
    header = ["engine", "device", "precision", "latency ms", "images/s", ""]
    shared.report(args, rows, "\n".join(table(header, cells, left=(0, 1, 2, 5))))
