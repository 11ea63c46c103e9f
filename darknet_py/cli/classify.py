import argparse
from contextlib import closing

from darknet_py.cli import shared
from darknet_py.cli.console import say
from darknet_py.cli.detect import SOURCES
from darknet_py.common import kinds
from darknet_py.common.errors import UsageError
from darknet_py.common.progress import Task
from darknet_py.common.text import printable, table


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help=SOURCES)
    parser.add_argument("--top", type=shared.at_least(1), default=5, metavar="K", help="default: 5")
    shared.add(parser, "stride json resume restart")
    shared.add(parser.add_argument_group("model"), shared.MODEL)
    shared.add(parser.add_argument_group("engine"), shared.ENGINE)


def run(args: shared.Args) -> int:
    if not (args.cfg or args.weights or args.model):
        raise UsageError("give the classifier's --cfg and --weights")
    resume = shared.resume(args)
    from darknet_py.inference.classifier import Classifier
    from darknet_py.jobs.job import Failures
    from darknet_py.jobs.records import Records
    from darknet_py.media.sources import Sources

    sources, failures = Sources(args.sources, stride=args.stride), Failures()
    kinds.CLASSES.check(args.json, *sources.files(), args.cfg, args.weights, args.names)
    sources.check_usable()
    classifier = shared.open_model(Classifier, args)
    records = Records(
        args.json,
        None,
        classifier.model,
        {
            "`top`": args.top,
            "`precision`": args.precision,
            "`stride`": args.stride if args.stride > 1 else None,
        },
        sources,
        resume,
    )
    total, journal = sources.count(), records.journal
    results = journal.rest(
        sources,
        lambda series: classifier.process(series, args.top, failures),
        classifier.spec.stateful,
    )
    with closing(records), Task("classifying", total, " frames", journal.done.total()) as bar:
        for frame, best in results:
            bar.step()
            if args.json:
                records.write(frame, best)
                continue
            pairs = zip(best.class_name, best.confidence, strict=True)
            lines = table(["class", "confidence"], [[printable(n), f"{c:.4f}"] for n, c in pairs])
            title = printable(best.source) + (f" frame {best.frame}" if best.frame else "")
            say("\n  ".join([title, *lines]))
    records.finish()
    return failures.status
