import argparse

from darknet_py import kinds, zoo
from darknet_py.cli import shared
from darknet_py.errors import DarknetError


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cfg", metavar="CFG", help="a cfg, or a model's name")
    parser.add_argument("weights", metavar="WEIGHTS", nargs="?", help="weights to check against it")
    shared.add(parser, "dialect size json")


def run(args: shared.Args) -> None:
    kinds.SUMMARY.check(args.json, args.cfg, args.weights)
    from darknet_py.summary import as_text, summarize

    model = args.cfg if args.cfg in zoo.MODELS else None
    cfg, dialect = zoo.resolve_cfg(model, None if model else args.cfg, args.weights, args.dialect)
    facts = summarize(cfg, args.weights, dialect, args.size)
    shared.report(args, facts, as_text(facts))
    if facts["weights"] and facts["weights"]["problem"]:
        raise DarknetError(facts["weights"]["problem"])
