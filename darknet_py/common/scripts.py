"""Run a script that cannot be edited, as `python SCRIPT ARGS` would, under a stand-in."""

import argparse
import os
import runpy
import sys
from collections.abc import Callable

from darknet_py.common.errors import DarknetError


def run_as_main(path: str) -> None:
    runpy.run_path(path, run_name="__main__")


def run_script(
    parser: argparse.ArgumentParser,
    install: Callable[..., None],
    execute: Callable[[str], None] = run_as_main,
) -> None:
    """The parser's options stand before the script, and go to `install` as keywords."""
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="SCRIPT [ARGS]")
    options = vars(parser.parse_args())
    command = options.pop("command")
    if not command or not os.path.exists(command[0]):
        sys.exit(f"usage: {parser.prog} [OPTIONS] SCRIPT.py [ARGS], with a script that exists")
    sys.argv = command
    sys.path[0] = os.path.dirname(os.path.abspath(command[0]))
    try:
        install(**options)
        execute(command[0])
    except DarknetError as error:
        if os.environ.get("DPY_DEBUG"):
            raise
        sys.exit(f"{type(error).__name__}: {error}")
