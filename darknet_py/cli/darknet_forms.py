"""Darknet's own command lines, with `dpy` in place of `darknet`."""

import re
from typing import Any

from darknet_py.cli import shared
from darknet_py.console import say
from darknet_py.errors import UsageError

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
    **dict.fromkeys("dont_show ext_output save_labels letter_box map clear nogpu".split(), SWITCH),
}
TEST = "thresh hier dont_show ext_output save_labels out letter_box"
# For each form: its arguments ('?' marks an optional one), Darknet's flags, and our own options.
RUN = f"dialect size {shared.ENGINE}"
FORMS = {
    "detect": ("cfg weights source?", TEST, f"names {RUN}"),
    "detector test": ("data cfg weights source?", TEST, RUN),
    "detector demo": (
        "data cfg weights source?",
        "c thresh hier out_filename prefix dont_show ext_output letter_box",
        RUN,
    ),
    "detector map": ("data cfg weights", "points iou_thresh thresh dont_show letter_box", RUN),
    "detector valid": ("data cfg weights", "out dont_show", RUN),
    "detector train": (
        "data cfg weights?",
        "map mAP_epochs clear gpus dont_show",
        "dialect seed device threads",
    ),
    "detector calc_anchors": ("data", "num_of_clusters width height dont_show", "seed"),
    "classifier predict": ("data cfg weights source?", "t dont_show", RUN),
    "partial": ("cfg weights out layers", "", "dialect"),
}


def run(argv: list[str]) -> int:
    form = next((form for form in FORMS if form.split() == argv[: len(form.split())]), None)
    if form is None:
        known = ", ".join(f"'{form}'" for form in FORMS if form.startswith(argv[0] + " "))
        if argv[1:2] in (["-h"], ["--help"]):
            say(f"usage: dpy {known}; each has its own --help")
            return 0
        raise UsageError(f"'{' '.join(argv[:2])}' is not supported; there are {known}")
    positionals, flags, options = FORMS[form]
    flags += " i nogpu"
    parser = shared.Parser(prog=f"dpy {form}", description=f"As 'darknet {form}'.")
    for name in positionals.split():
        optional: dict[str, Any] = {"nargs": "?"} if name.endswith("?") else {}
        parser.add_argument(name.rstrip("?"), metavar=name.rstrip("?").upper(), **optional)
    for flag in flags.split():
        parser.add_argument(f"-{flag}", **FLAGS[flag])
    shared.add(parser.add_argument_group("options of dpy"), options)

    rest = argv[len(form.split()) :]
    for word in rest:  # argparse would read -show_imgs or -clear as a shorter flag
        if re.fullmatch(r"-[A-Za-z]\w*", word) and word[1:] not in ("h", *flags.split()):
            supported = " ".join(f"-{flag}" for flag in flags.split())
            raise UsageError(f"{word} is not supported in '{form}', which takes {supported}")
    args = parser.parse_intermixed_args(rest)
    if args.nogpu or args.i is not None:
        args.device = "cpu" if args.nogpu or args.i < 0 else f"cuda:{args.i}"

    from darknet_py.cli import darknet_actions

    return int(getattr(darknet_actions, form.split()[-1])(args) or 0)
