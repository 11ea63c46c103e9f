"""Darknet's own command lines, with `dpy` in place of `darknet`."""

import argparse
import re
from typing import Any

from darknet_py.cli import shared
from darknet_py.cli.console import say, tell
from darknet_py.common.errors import UsageError, warn


def _port(text: str) -> int:
    """0 for none, which Darknet also writes as -1."""
    if not text.removeprefix("-").isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text} is not a port from 1 to 65535")
    return max(int(text), 0)


SWITCH: dict[str, Any] = {"action": "store_true"}
FLAGS: dict[str, dict[str, Any]] = {
    "thresh": {"type": shared.fraction},
    "hier": {"type": shared.fraction},
    "iou_thresh": {"type": shared.fraction, "default": 0.5},
    "points": {"type": shared.at_least(0), "default": 0},
    "out": {},
    "out_filename": {},
    "prefix": {},
    "c": {"type": shared.at_least(0), "default": 0},
    "t": {"type": shared.at_least(0), "default": 0},
    "i": {"type": int},
    "gpus": {},
    "mAP_epochs": {"type": shared.at_least(1), "default": 4},
    "num_of_clusters": {"type": shared.at_least(1), "default": 5},
    "width": {"type": shared.at_least(1), "required": True},
    "height": {"type": shared.at_least(1), "required": True},
    **dict.fromkeys(
        "dont_show ext_output save_labels letter_box map topk clear nogpu".split(), SWITCH
    ),
    "show": SWITCH,
    "show_imgs": SWITCH,
    "dontdraw_bbox": SWITCH,
    "benchmark_layers": SWITCH,
    "mjpeg_port": {"type": _port, "metavar": "PORT"},
    "json_port": {"type": _port, "metavar": "PORT"},
}
# Every form takes these. In one that does not list it, a flag that only shows something is idle.
DEVICE = "i gpus nogpu".split()
ONLY_SHOW = "dont_show ext_output show show_imgs dontdraw_bbox benchmark_layers mjpeg_port".split()
TEST = "thresh hier dont_show ext_output save_labels out letter_box"
# For each form: its arguments ('?' marks an optional one), Darknet's flags, and our own options.
RUN = f"dialect size {shared.ENGINE}"
FORMS = {
    "detect": ("cfg weights source?", TEST, f"names {RUN}"),
    "detector test": ("data cfg weights source?", TEST, RUN),
    "detector demo": (
        "data cfg weights source?",
        "c thresh hier out_filename prefix dont_show ext_output letter_box mjpeg_port json_port",
        f"{RUN} host",
    ),
    "detector map": ("data cfg weights", "points iou_thresh thresh dont_show letter_box", RUN),
    "detector valid": ("data cfg weights", "out dont_show", RUN),
    "detector train": (
        "data cfg weights?",
        "map mAP_epochs clear dont_show mjpeg_port",
        "dialect seed device threads host",
    ),
    "detector calc_anchors": ("data", "num_of_clusters width height dont_show", "seed"),
    "classifier predict": ("data cfg weights source?", "t dont_show", RUN),
    "classifier train": (
        "data cfg weights?",
        "topk clear dont_show mjpeg_port",
        "dialect seed device threads host",
    ),
    "classifier valid": ("data cfg weights", "dont_show", RUN),
    "partial": ("cfg weights out layers", "", "dialect"),
}
EXAMPLES = {"data": "my.data", "cfg": "my.cfg", "weights": "my.weights", "weights?": "my.conv.29"}
EXAMPLES |= {"source?": "photo.jpg", "out": "my.conv.29", "layers": "29"}
COMMANDS = {form.split()[0] for form in FORMS}


def flags_last(argv: list[str]) -> list[str]:
    """Darknet takes its flags anywhere, also before and between the command's words."""
    words, flags, rest = list[str](), list[str](), list(argv)
    while rest and len(words) < 2:
        word = rest.pop(0)
        if word[:1] == "-" and word[1:] in FLAGS:
            count = FLAGS[word[1:]] is not SWITCH
            flags, rest = [*flags, word, *rest[:count]], rest[count:]
        else:
            words.append(word)
    return [*words, *rest, *flags] if words and words[0] in COMMANDS and flags else argv


def _device(args: shared.Args) -> str | None:
    """A Darknet built without CUDA ignores the GPU that a line names."""
    if args.nogpu or (args.i is not None and args.i < 0):
        return "cpu"
    if args.gpus is None and args.i is None:
        return None
    from darknet_py.inference.opening import pick_device

    if pick_device("auto") == "cpu":
        tell("dpy: there is no GPU to use, so this runs on the CPU")
        return "cpu"
    return f"cuda:{args.i if args.gpus is None else args.gpus.split(',')[0]}"


def run(argv: list[str]) -> int:
    form = next((form for form in FORMS if form.split() == argv[: len(form.split())]), None)
    if form is None:
        known = ", ".join(f"'{form}'" for form in FORMS if form.startswith(argv[0] + " "))
        first = known.split("'")[1]
        if argv[1:2] in (["-h"], ["--help"]):
            say(f"usage: dpy {known}; each has its own --help\n\nexample:\n  dpy {first} --help")
            return 0
        raise UsageError(f"'{' '.join(argv[:2])}' is not supported; there are {known}")
    positionals, flags, options = FORMS[form]
    example = " ".join(EXAMPLES[name] for name in positionals.split())
    example = example.replace("photo.jpg", "street.mp4") if "demo" in form else example
    example += " -width 416 -height 416" * ("width" in flags)
    idle = [flag for flag in ONLY_SHOW if flag not in flags.split()]
    flags = " ".join([flags, *DEVICE])
    parser = shared.Parser(
        f"{form} {example}", prog=f"dpy {form}", description=f"As 'darknet {form}'."
    )
    for name in positionals.split():
        optional: dict[str, Any] = {"nargs": "?"} if name.endswith("?") else {}
        parser.add_argument(name.rstrip("?"), metavar=name.rstrip("?").upper(), **optional)
    for flag in flags.split():
        parser.add_argument(f"-{flag}", **FLAGS[flag])
    for flag in idle:
        parser.add_argument(f"-{flag}", **FLAGS[flag], help=argparse.SUPPRESS)
    shared.add(parser.add_argument_group("options of dpy"), f"{options} plugin")

    rest = argv[len(form.split()) :]
    for word in rest:  # argparse would read -show_imgs or -clear as a shorter flag
        if re.fullmatch(r"-[A-Za-z]\w*", word) and word[1:] not in ("h", *flags.split(), *idle):
            supported = " ".join(f"-{flag}" for flag in flags.split())
            raise UsageError(f"{word} is not supported in '{form}', which takes {supported}")
    args = parser.parse_intermixed_args(rest)
    if ignored := [f"-{flag}" for flag in idle if getattr(args, flag) and flag != "dont_show"]:
        warn(f"'{form}' shows nothing more with {' '.join(ignored)}")
    if device := _device(args):
        args.device = device

    from darknet_py.cli import darknet_actions

    shared.load_plugins(args.plugin)
    args.command, args.action = form.split()[0], form.split()[-1]
    return int(getattr(darknet_actions, args.action)(args) or 0)
