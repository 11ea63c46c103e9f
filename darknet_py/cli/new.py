import argparse
import os
from pathlib import Path

from darknet_py import zoo
from darknet_py.cli import shared
from darknet_py.cli.console import say
from darknet_py.common.errors import DarknetError
from darknet_py.common.files import write_bytes
from darknet_py.formats.cfg import Config
from darknet_py.formats.lists import read_names


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--names", required=True, metavar="FILE", help="your class names, one to a line"
    )
    parser.add_argument(
        "--model", metavar="NAME", help=f"the architecture (default: {zoo.DEFAULT})"
    )
    parser.add_argument("--cfg", metavar="FILE", help="or any detector's or classifier's cfg")
    parser.add_argument("-o", "--out", metavar="FILE", help="default: MODEL-NAMES.cfg, here")
    shared.add(parser, "size")
    parser.add_argument("--batch", type=shared.at_least(1), metavar="N", help="default: the base's")
    parser.add_argument(
        "--iterations",
        type=shared.at_least(1),
        metavar="N",
        help="default: 2000 a class, at least 6000",
    )


def run(args: shared.Args) -> None:
    names = read_names(args.names)
    if not names:
        raise DarknetError(f"{args.names}: has no names; write one class to a line")
    base = Config.read(zoo.resolve_cfg(args.model, args.cfg, None, "auto")[0])
    out = args.out or f"{Path(base.source.name).stem}-{Path(args.names).stem}.cfg"
    if os.path.isfile(out):
        raise DarknetError(f"{out}: already exists; remove it, or choose another name with --out")
    from darknet_py.network.darknet import build_network
    from darknet_py.training.template import new_cfg

    config = new_cfg(
        build_network(base, None, "auto", args.size), len(names), args.iterations, args.batch
    )
    write_bytes(out, config.to_bytes())
    say(f"wrote {out}: classes={len(names)}, max_batches={config.net.text('max_batches')}")
