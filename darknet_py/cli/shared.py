"""Options that several commands share, so that they are spelled alike."""

import argparse
import json
from collections.abc import Callable
from dataclasses import fields
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from darknet_py import zoo
from darknet_py.console import say, tell
from darknet_py.errors import DarknetError, UsageError
from darknet_py.files import write_bytes
from darknet_py.options import CHOICES, NMS, THRESHOLD, Options, checked_size
from darknet_py.outputs.lines import encode, to_stdout
from darknet_py.redaction import redact

if TYPE_CHECKING:
    from darknet_py.inference.model import Model

M = TypeVar("M", bound="Model")
Args = argparse.Namespace
Target = argparse.ArgumentParser | argparse._ArgumentGroup


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        words = " ".join(map(redact, message.split(" ")))
        raise UsageError(f"{words}; see '{self.prog} --help'")


def fraction(text: str) -> float:
    if not 0 <= (value := float(text)) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not from 0 to 1")
    return value


def at_least(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if not least <= (value := int(text)) < 1 << 32:
            raise argparse.ArgumentTypeError(f"{text} is not from {least} to {(1 << 32) - 1}")
        return value

    return integer


def size(text: str) -> tuple[int, int] | None:
    try:
        return checked_size(text)
    except DarknetError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


OPTIONS: dict[str, dict[str, Any]] = {
    "model": {"metavar": "NAME", "help": "a named model; 'dpy models' lists them"},
    "cfg": {"metavar": "FILE", "help": "your own model's cfg"},
    "weights": {"metavar": "FILE", "help": "its weights"},
    "names": {"metavar": "FILE", "help": "class names (default: the .names file beside the cfg)"},
    "dialect": {"choices": CHOICES["dialect"], "default": "auto", "help": "the fork to follow"},
    "resize": {"choices": CHOICES["resize"], "default": "auto", "help": "how pictures are fitted"},
    "size": {"type": size, "metavar": "WxH", "help": "input size (default: the cfg's)"},
    "engine": {
        "choices": CHOICES["engine"],
        "default": "auto",
        "help": "default: openvino on a CPU",
    },
    "device": {"default": "auto", "help": "auto, cpu, cuda, cuda:N or mps"},
    "precision": {"choices": CHOICES["precision"], "default": "fp32", "help": "default: fp32"},
    "calibrate": {"metavar": "DIR", "help": "sample pictures, for int8"},
    "threads": {"type": at_least(1), "metavar": "N", "help": "default: every core"},
    "batch": {"type": at_least(1), "metavar": "N", "help": "default: 1 on a CPU, 32 on a GPU"},
    "threshold": {
        "type": fraction,
        "default": THRESHOLD,
        "metavar": "T",
        "help": "least score (%(default)s)",
    },
    "nms": {
        "type": fraction,
        "default": NMS,
        "metavar": "T",
        "help": "most overlap (%(default)s; 0 for no NMS)",
    },
    "seed": {"type": at_least(0), "default": 0, "metavar": "N", "help": "default: 0"},
    "json": {
        "metavar": "FILE",
        "nargs": "?",
        "const": "-",
        "help": "write JSON (to stdout if FILE is - or left out)",
    },
    "resume": {"action": "store_true", "help": "skip what the --json file already has"},
    "restart": {"action": "store_true", "help": "begin anew, even if this job was interrupted"},
    "plot": {"metavar": "FILE", "help": "write a chart (.png, .svg or .pdf)"},
}
MODEL = "model cfg weights names dialect resize size"
ENGINE = "engine device precision calibrate threads batch"


def add(parser: Target, names: str) -> None:
    for name in names.split():
        parser.add_argument(f"--{name}", **OPTIONS[name])


def add_model(parser: argparse.ArgumentParser) -> None:
    add(parser.add_argument_group(f"model (default: {zoo.DEFAULT})"), MODEL)
    add(parser.add_argument_group("engine"), ENGINE)


def options(args: Args, **changes: Any) -> Options:
    given = {f.name: getattr(args, f.name) for f in fields(Options) if hasattr(args, f.name)}
    try:
        return Options(**given | changes)
    except DarknetError as error:
        raise UsageError(str(error)) from error


def open_model(kind: type[M], args: Args, **changes: Any) -> M:
    """The model that the options name, announced on stderr."""
    model = kind(
        args.cfg, args.weights, args.names, model=args.model, **vars(options(args, **changes))
    )
    tell(model.describe())
    return model


def resume(args: Args) -> bool | None:
    if args.resume and args.restart:
        raise UsageError("give --resume or --restart, not both")
    if args.resume and args.json in (None, "-"):
        raise UsageError("--resume needs the --json FILE of the job to continue")
    return True if args.resume else False if args.restart else None


def report(args: Args, facts: Any, text: str) -> None:
    """Print the text, or write the facts where --json says."""
    if args.json != "-":
        say(text)
    if args.json:
        data = encode(json.dumps(facts, ensure_ascii=False, indent=1) + "\n")
        if args.json == "-":
            to_stdout(data)
        else:
            write_bytes(args.json, data)
