import argparse
import os

from darknet_py import zoo
from darknet_py.cli import shared
from darknet_py.common import kinds
from darknet_py.common.files import home
from darknet_py.common.text import table


def arguments(parser: argparse.ArgumentParser) -> None:
    shared.add(parser, "json")


def run(args: shared.Args) -> None:
    kinds.MODELS.check(args.json)
    facts = []
    for model in zoo.MODELS.values():
        remote = model.remote_weights()
        state = (
            "included"
            if not remote
            else "downloaded"
            if os.path.exists(remote.path)
            else "not downloaded"
        )
        facts.append(
            {
                "name": model.name,
                "classes": model.classes,
                "dialect": model.dialect,
                "megabytes": model.megabytes,
                "weights": state,
            }
        )
    rows = [[str(value) for value in row.values()] for row in facts]
    lines = table(["name", "classes", "dialect", "MB", "weights"], rows, left=(0, 1, 2, 4))
    footer = f"The default is {zoo.DEFAULT}. Downloads go to {home() / 'models'}."
    shared.report(args, facts, "\n".join([*lines, "", footer]))
