import argparse
from contextlib import ExitStack, closing

from darknet_py.cli import shared
from darknet_py.cli.detect import SOURCES
from darknet_py.console import Progress, printable, say, table
from darknet_py.errors import UsageError


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help=SOURCES)
    parser.add_argument("--top", type=shared.at_least(1), default=5, metavar="K", help="default: 5")
    shared.add(parser, "json")
    shared.add(parser.add_argument_group("model"), shared.MODEL)
    shared.add(parser.add_argument_group("engine"), shared.ENGINE)


def run(args: shared.Args) -> int:
    if not (args.cfg or args.model):
        raise UsageError("give the classifier's --cfg and --weights")
    from darknet_py.inference.classifier import Classifier
    from darknet_py.media.sources import Sources
    from darknet_py.outputs.job import Failures
    from darknet_py.outputs.lines import LineFile

    sources, failures = Sources(args.sources), Failures()
    shared.check_output(args.json, *sources.files(), args.cfg, args.weights, args.names)
    sources.check_any_exists()
    classifier = shared.open_model(Classifier, args)
    with ExitStack() as stack:
        file = args.json and stack.enter_context(closing(LineFile(args.json)))
        bar = stack.enter_context(Progress(sources.count(), " frames"))
        for best in classifier.stream(sources, args.top, on_error=failures):
            bar.update()
            if file:
                file.write_json(best.to_dict())
                continue
            pairs = zip(best.class_name, best.confidence, strict=True)
            lines = table(["class", "confidence"], [[printable(n), f"{c:.4f}"] for n, c in pairs])
            title = printable(best.source) + (f" frame {best.frame}" if best.frame else "")
            say("\n  ".join([title, *lines]))
    return failures.status
