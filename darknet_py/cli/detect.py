import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from darknet_py.cli import shared
from darknet_py.cli.shared import Args
from darknet_py.console import printable, say, tell
from darknet_py.errors import DarknetError, UsageError

if TYPE_CHECKING:
    from darknet_py.media.sources import Sources
    from darknet_py.outputs.base import Sink
    from darknet_py.outputs.resume import Journal

DEFAULT_FOLDER = "predictions"
SOURCES = (
    "pictures, videos, folders, globs, .txt lists, a camera number, a URL, or - for paths on stdin"
)


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help=SOURCES)
    shared.add(parser, "threshold nms")
    parser.add_argument("--classes", metavar="A,B", action="append", help="keep only these classes")
    out = parser.add_argument_group(f"outputs (default: --table --save {DEFAULT_FOLDER})")
    out.add_argument("--table", action="store_true", help="print a table")
    out.add_argument("--save", metavar="DIR", help="write annotated pictures and videos")
    out.add_argument("--show", action="store_true", help="show them in a window")
    shared.add(out, "json")
    out.add_argument("--csv", metavar="FILE", help="write CSV (- for stdout)")
    out.add_argument("--labels", metavar="DIR", help="write Darknet label files")
    out.add_argument("--overwrite-labels", action="store_true", help="replace existing ones")
    out.add_argument("--crops", metavar="DIR", help="write each object's pixels")
    jobs = parser.add_argument_group("long jobs")
    jobs.add_argument("--resume", action="store_true", help="skip what the --json file already has")
    jobs.add_argument(
        "--ray", nargs="?", const="local", metavar="ADDRESS", help="run on a Ray cluster"
    )
    jobs.add_argument(
        "--workers", type=shared.at_least(1), metavar="N", help="Ray workers (default: all)"
    )
    shared.add_model(parser)


def run(args: Args) -> int:
    _check(args)
    from darknet_py.inference.detector import Detector
    from darknet_py.media.sources import Sources
    from darknet_py.outputs.job import Failures, deliver, preparer
    from darknet_py.outputs.resume import Journal

    sources = Sources(args.sources, [folder for folder in (args.save, args.crops) if folder])
    for output in (args.json, args.csv):
        shared.check_output(output, *sources.files(), args.cfg, args.weights, args.names)
    sources.check_any_exists()
    if args.ray:
        from darknet_py.cluster import detect_on_ray, for_driver

        options = shared.options(args)  # the workers', who announce the model themselves
        files = args.cfg, args.weights, args.names
        detector = Detector(*files, model=args.model, **vars(for_driver(options)))
    else:
        detector = shared.open_model(Detector, args)
    classes = args.classes and [
        name.strip()
        for text in args.classes
        for name in ([text] if text in detector.names else text.split(","))
    ]
    request = detector.request(
        args.threshold, args.nms, classes, keep_image=bool(args.save or args.show or args.crops)
    )

    if args.resume and detector.spec.stateful:
        raise DarknetError("a recurrent network's state is not saved, so its job cannot resume")
    total, journal = sources.count(), Journal(args.json if args.resume else None, detector.names)
    if args.resume and args.csv not in (None, "-"):
        journal.trim_csv(args.csv)
    sinks, failures = _sinks(args, sources, journal), Failures()
    sources.items = journal.unfinished(sources.items)
    if args.ray:
        results = journal.unseen(
            detect_on_ray(
                args.ray, args.workers, detector, options, sources.items, request, failures
            )
        )
    else:
        results = detector.process(
            journal.remaining(sources.runs()), request, failures, preparer(sinks)
        )
    deliver(results, sinks, total, journal.done.total())
    return failures.status


def _check(args: Args) -> None:
    if not any((args.table, args.save, args.show, args.json, args.csv, args.labels, args.crops)):
        args.table, args.save = True, None if args.ray else DEFAULT_FOLDER
    if [args.table, args.json == "-", args.csv == "-"].count(True) > 1:
        raise UsageError("only one of --table, --json and --csv can go to stdout")
    if (
        args.json
        and args.json != "-"
        and args.csv
        and Path(args.json).resolve() == Path(args.csv).resolve()
    ):
        raise UsageError("--json and --csv need different files")
    if args.resume and args.json in (None, "-"):
        raise UsageError("--resume needs the --json FILE of the job to continue")
    if args.ray and (args.save or args.show or args.crops):
        raise UsageError(
            "with --ray the pictures stay on the workers; use --json, --csv or --labels"
        )
    if args.workers and not args.ray:
        raise UsageError("--workers applies only with --ray; --threads limits one machine")
    if args.overwrite_labels and not args.labels:
        raise UsageError("--overwrite-labels needs --labels DIR")


def _sinks(args: Args, sources: "Sources", journal: "Journal") -> list["Sink"]:
    from darknet_py.outputs import pictures, screen, text
    from darknet_py.outputs.base import file_stem

    known = [path for path in (*sources.files(), args.names, args.json, args.csv) if path]
    inputs = pictures.Inputs(known, complete="-" not in args.sources)

    def saved(path: Path) -> None:
        if args.table:
            say(f"  saved {printable(str(path))}")
        elif "-" not in (args.json, args.csv):
            say(printable(str(path)))
        else:
            tell(f"saved {path}")

    sinks: list[Sink] = [text.TableSink()] if args.table else []
    if args.show:
        sinks.append(screen.WindowSink())
    if args.save:
        sinks += [
            screen.VideoSink(
                lambda f: inputs.free(Path(args.save, f.name), ".detected.mp4", f.is_live),
                saved,
                journal.earlier,
            ),
            pictures.PictureSink(args.save, inputs, saved),
        ]
    if args.crops:
        sinks.append(pictures.CropSink(args.crops, inputs))
    if args.labels:
        sinks.append(
            pictures.LabelSink(
                lambda f: Path(args.labels, file_stem(f) + ".txt"), inputs, args.overwrite_labels
            )
        )
    if args.csv:
        sinks.append(text.CsvSink(args.csv, args.resume))
    if args.json:  # last, because --resume takes its lines as proof that a frame is done
        sinks.append(text.JsonSink(args.json, args.resume))
    return sinks
