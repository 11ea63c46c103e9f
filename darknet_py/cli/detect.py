import argparse
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from darknet_py.cli import shared
from darknet_py.cli.console import say, tell
from darknet_py.cli.process import keep_freed_memory
from darknet_py.cli.ray import LOCAL, connected
from darknet_py.cli.shared import Args
from darknet_py.common import kinds
from darknet_py.common.errors import UsageError
from darknet_py.common.redaction import redact
from darknet_py.common.text import printable

if TYPE_CHECKING:
    from darknet_py.jobs.base import Sink
    from darknet_py.jobs.records import Records
    from darknet_py.media.frames import Frame
    from darknet_py.media.sources import Sources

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
    shared.add(jobs, "resume restart")
    jobs.add_argument(
        "--ray", nargs="?", const=LOCAL, metavar="ADDRESS", help="run on a Ray cluster"
    )
    jobs.add_argument(
        "--workers", type=shared.at_least(1), metavar="N", help="Ray workers (default: all)"
    )
    shared.add_model(parser)


def run(args: Args) -> int:
    _check(args)
    resume = shared.resume(args)
    from darknet_py.inference.detector import Detector
    from darknet_py.jobs.job import Failures, Job
    from darknet_py.jobs.records import Records
    from darknet_py.media.frames import BULK
    from darknet_py.media.opencv import cv2
    from darknet_py.media.sources import Sources

    sources = Sources(args.sources)
    for kind, output in ((kinds.DETECTIONS, args.json), (kinds.TABLE, args.csv)):
        kind.check(output, *sources.files(), args.cfg, args.weights, args.names)
    sources.check_usable()
    options = shared.options(args)
    if args.ray:
        from darknet_py.inference.model import export_in
        from darknet_py.jobs.cluster import detect_on_ray, for_driver

        is_export = export_in(args.model, args.cfg, args.weights) is not None
        files = args.cfg, args.weights, args.names  # the workers announce the model themselves
        detector = Detector(
            *files, model=args.model, progress=False, **vars(for_driver(options, is_export))
        )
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

    keep_freed_memory(all_of_it=False)
    if len(sources.items) >= BULK:  # pictures run side by side, and more threads would only spin
        cv2.setNumThreads(0)
    places = {f"`{name}`": getattr(args, name) for name in ("csv", "save", "crops", "labels")}
    settings = {
        "`precision`": options.precision,
        "`threshold`": args.threshold,
        "`nms`": args.nms,
        "`classes`": None if request.classes is None else request.classes.nonzero()[0].tolist(),
        **{flag: None if place in (None, "-") else Path(place) for flag, place in places.items()},
    }
    records = Records(args.json, args.csv, detector.model, settings, sources, resume)
    total, journal, failures = sources.count(), records.journal, Failures()
    job = Job(_displays(args), _files(args, sources, records), [records], failures)
    with connected(args.ray) if args.ray else nullcontext():
        if args.ray:
            items, setup = (
                journal.unfinished(sources.items),
                partial(shared.load_plugins, args.plugin),
            )
            results = journal.unseen(
                detect_on_ray(args.workers, detector, options, items, request, failures, setup)
            )
        else:
            work = partial(detector.process, request=request, on_error=failures, then=job.prepare)
            results = journal.rest(sources, work, detector.spec.stateful)
        finished = job.deliver(results, total, journal.done.total())
    if finished:
        records.finish()
    return failures.status


def _check(args: Args) -> None:
    for source in args.sources:  # before the default model is downloaded for nothing
        if source.lower().endswith(".onnx") and not (args.model or args.cfg):
            raise UsageError(f"{redact(source)}: is a model; give it as --model")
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
    if args.ray and (args.save or args.show or args.crops):
        raise UsageError(
            "with --ray the pictures stay on the workers; use --json, --csv or --labels"
        )
    if args.workers and not args.ray:
        raise UsageError("--workers applies only with --ray; --threads limits one machine")
    if args.overwrite_labels and not args.labels:
        raise UsageError("--overwrite-labels needs --labels DIR")


def _displays(args: Args) -> list["Sink"]:
    from darknet_py.cli.printing import TableSink
    from darknet_py.jobs import screen

    return [TableSink()] * args.table + ([screen.WindowSink()] if args.show else [])


def _files(args: Args, sources: "Sources", records: "Records") -> list["Sink"]:
    from darknet_py.jobs import pictures, screen
    from darknet_py.jobs.base import file_stem

    known = [path for path in (*sources.files(), args.names, args.json, args.csv) if path]
    inputs = pictures.Inputs(known, complete="-" not in args.sources)

    def saved(path: Path) -> None:
        if args.table:
            say(f"  saved {printable(str(path))}")
        elif "-" not in (args.json, args.csv):
            say(printable(str(path)))
        else:
            tell(f"saved {path}")

    def video(frame: "Frame") -> Path:
        fresh = True if frame.is_live else False if frame.number else None
        return inputs.free(Path(args.save, frame.item.name), ".detected.mp4", fresh)

    sinks: list[Sink] = []
    if args.save:
        sinks += [
            screen.VideoSink(video, saved, records.journal.earlier),
            pictures.PictureSink(pictures.output_folder(args.save), inputs, saved),
        ]
    if args.crops:
        done = records.journal.frames_done
        sinks.append(pictures.CropSink(pictures.output_folder(args.crops), inputs, done))
    if args.labels:
        folder = pictures.output_folder(args.labels)
        sinks.append(
            pictures.LabelSink(
                lambda f: folder / f"{file_stem(f)}.txt", inputs, args.overwrite_labels
            )
        )
    return sinks
