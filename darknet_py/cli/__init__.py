"""The `dpy` command. Each subcommand is a module with `arguments(parser)` and `run(args)`,
which imports what it needs only when it runs."""

import importlib
import sys
from collections.abc import Sequence
from itertools import pairwise

from darknet_py import __version__
from darknet_py.cli import darknet_forms
from darknet_py.cli.process import guarded
from darknet_py.cli.shared import Parser

COMMANDS = {
    "detect": "find objects in pictures, folders, videos and streams",
    "classify": "rank the classes of pictures",
    "info": "list a cfg's layers, and check weights against it",
    "compare": "compare every layer with Darknet's, or two dumps",
    "dump": "write every layer's output to an .npz file",
    "export": "write a model as ONNX",
    "bench": "time a model on this machine",
    "eval": "score a detector on labelled pictures",
    "anchors": "compute anchors from labels",
    "new": "write a cfg for your own classes",
    "train": "train or fine-tune a detector",
    "models": "list the named models",
}
DARKNET_COMMANDS = {
    "detector": "Darknet's test, demo, map, valid, calc_anchors and train",
    "classifier": "Darknet's predict",
    "partial": "Darknet's partial: save the first layers' weights",
}


def main(argv: Sequence[str] | None = None) -> int:
    return guarded(lambda: _dispatch(list(sys.argv[1:] if argv is None else argv)))


def _dispatch(argv: list[str]) -> int:
    argv = darknet_forms.flags_last(argv)
    name = argv[0] if argv else ""
    has_bare_cfg = any(
        word.lower().endswith(".cfg") and not word.startswith("--") and before != "--cfg"
        for before, word in pairwise(argv)
    )
    if name in DARKNET_COMMANDS or (name == "detect" and has_bare_cfg):
        return darknet_forms.run(argv)

    parser = Parser(
        prog="dpy", description="Run Darknet models from their .cfg and .weights files."
    )
    parser.add_argument("--version", action="version", version=f"dpy {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    parsers = {
        command: commands.add_parser(command, help=summary, description=summary.capitalize() + ".")
        for command, summary in (COMMANDS | DARKNET_COMMANDS).items()
    }
    if name not in COMMANDS:
        parser.parse_args(argv or ["--help"])  # exits
    module = importlib.import_module(f"{__name__}.{name}")
    module.arguments(parsers[name])
    return int(module.run(parsers[name].parse_intermixed_args(argv[1:])) or 0)
