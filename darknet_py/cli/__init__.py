"""The `dpy` command. Each subcommand is a module with `arguments(parser)` and `run(args)`,
which imports what it needs only when it runs."""

import importlib
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import pairwise

from darknet_py.cli import darknet_forms, shared
from darknet_py.cli.process import guarded, whole_process
from darknet_py.common.version import __version__

PAIR = "--cfg my.cfg --weights my.weights"
COMMANDS = {  # what each does, and an example
    "detect": ("find objects in pictures, folders, videos and streams", f"photo.jpg {PAIR}"),
    "classify": ("rank the classes of pictures", f"photo.jpg {PAIR} --top 3"),
    "serve": ("answer HTTP requests, as DeepStack does", f"{PAIR} --port 32168"),
    "info": ("list a cfg's layers, and check weights against it", "my.cfg my.weights"),
    "compare": ("compare every layer with Darknet's, or two dumps", f"photo.jpg {PAIR}"),
    "dump": ("write every layer's output to an .npz file", f"photo.jpg {PAIR} -o ours.npz"),
    "export": ("write a model for ONNX, ncnn or LiteRT", "my.cfg my.weights -o my.onnx"),
    "bench": ("time a model on this machine", f"{PAIR} --precision fp32"),
    "eval": ("score a model on labelled pictures", "my.data my.cfg my.weights"),
    "anchors": ("compute anchors from labels", "my.data --cfg my.cfg"),
    "new": ("write a cfg for your own classes", "--model yolov4-tiny --names my.names"),
    "train": ("train or fine-tune a detector", "my.data my.cfg yolov4-tiny"),
    "models": ("list the named models", "--json"),
}
DARKNET_COMMANDS = {
    "detector": ("Darknet's test, demo, map, valid, calc_anchors and train", ""),
    "classifier": ("Darknet's predict, train and valid", ""),
    "partial": ("Darknet's partial: save the first layers' weights", ""),
}


def main(argv: Sequence[str] | None = None) -> int:
    with whole_process() if argv is None else nullcontext():
        return guarded(lambda: _dispatch(list(sys.argv[1:] if argv is None else argv)))


def _dispatch(argv: list[str]) -> int:
    argv = darknet_forms.flags_last(argv)
    name = argv[0] if argv else ""
    has_bare_cfg = any(
        word.lower().endswith(".cfg") and not word.startswith("--") and not before.startswith("--")
        for before, word in pairwise(argv)
    )
    if name in DARKNET_COMMANDS or (name == "detect" and has_bare_cfg):
        return darknet_forms.run(argv)

    parser = shared.Parser(
        "detect photo.jpg",
        prog="dpy",
        description="Run Darknet models from their .cfg and .weights files.",
    )
    parser.add_argument("--version", action="version", version=f"dpy {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    parsers = {
        command: commands.add_parser(
            command,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            example=f"{command} {example}",
        )
        for command, (summary, example) in (COMMANDS | DARKNET_COMMANDS).items()
    }
    if name not in COMMANDS:
        parser.parse_args(argv or ["--help"])  # exits
    module = importlib.import_module(f"{__name__}.{name}")
    module.arguments(parsers[name])
    if name != "models":
        shared.add(parsers[name], "plugin")
    args = parsers[name].parse_intermixed_args(argv[1:])
    shared.load_plugins(getattr(args, "plugin", ()))
    return int(module.run(args) or 0)
