import argparse

from darknet_py import zoo
from darknet_py.cli import shared
from darknet_py.common import kinds
from darknet_py.common.errors import DarknetError, UsageError


def arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_named(parser, "weights to check against it")
    shared.add(parser, "model cfg weights dialect size json")


def run(args: shared.Args) -> None:
    shared.take_named(args)
    if not (args.cfg or args.model):
        raise UsageError("name a cfg or a model; see 'dpy info --help'")
    kinds.SUMMARY.check(args.json, args.cfg, args.weights)
    from darknet_py.network.summary import as_text, summarize

    cfg, dialect = zoo.resolve_cfg(args.model, args.cfg, args.weights, args.dialect)
    facts = summarize(cfg, args.weights, dialect, args.size)
    shared.report(args, facts, as_text(facts))
    if facts["weights"] and facts["weights"]["problem"]:
        raise DarknetError(facts["weights"]["problem"])
