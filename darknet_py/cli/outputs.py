"""The outputs that `dpy detect`'s options ask for."""

import os
from pathlib import Path

from darknet_py.cli.console import say, tell
from darknet_py.cli.printing import TableSink
from darknet_py.cli.shared import Args
from darknet_py.common import kinds
from darknet_py.common.errors import UsageError
from darknet_py.common.text import printable
from darknet_py.inference.detections import Detections
from darknet_py.jobs import pictures, screen
from darknet_py.jobs.base import Sink, file_stem
from darknet_py.jobs.records import Records
from darknet_py.media.frames import Frame
from darknet_py.media.images import SAVED_SUFFIXES
from darknet_py.media.listing import VIDEO_SUFFIXES
from darknet_py.media.reading import IMAGE_SUFFIXES, suffix_of
from darknet_py.media.sources import Sources


def one_file(args: Args, sources: Sources) -> Path | None:
    """The file that --save names, if it does not name a folder."""
    suffix = suffix_of(args.save or "")
    if suffix not in IMAGE_SUFFIXES | VIDEO_SUFFIXES or os.path.isdir(args.save):
        return None
    if len(sources.items) > 1 or "-" in args.sources:
        raise UsageError(f"--save {args.save}: one file takes one source; name a folder")
    if suffix in VIDEO_SUFFIXES:
        from darknet_py.media.recording import FORMATS

        kind, known = kinds.VIDEO, list(FORMATS)
    else:
        kind, known = kinds.SNAPSHOT, list(SAVED_SUFFIXES)
    if suffix not in known:
        raise UsageError(f"--save {args.save}: cannot write {suffix}; use {', '.join(known)}")
    kind.check(args.save, *sources.files())
    return Path(args.save)


def displays(args: Args, single: Path | None) -> list[Sink]:
    windows = [screen.WindowSink(labels=not args.hide_labels)] if args.show else []
    return [*([SameKind(single)] if single else []), *[TableSink()] * args.table, *windows]


def files(args: Args, sources: Sources, records: Records, single: Path | None) -> list[Sink]:
    known = [path for path in (*sources.files(), args.names, args.json, args.csv) if path]
    inputs = pictures.Inputs(known, complete="-" not in args.sources)
    sinks = _annotated(args, inputs, records, single) if args.save else []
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


def _annotated(
    args: Args, inputs: pictures.Inputs, records: Records, single: Path | None
) -> list[Sink]:
    folder = single.parent if single else pictures.output_folder(args.save)
    labels = not args.hide_labels

    def saved(path: Path) -> None:
        if args.table:
            say(f"  saved {printable(str(path))}")
        elif "-" not in (args.json, args.csv):
            say(printable(str(path)))
        else:
            tell(f"saved {path}")

    def video(frame: Frame) -> Path:
        from darknet_py.media.recording import is_live_recording

        fresh = True if frame.is_live else False if frame.number else None
        stem = single.with_suffix("") if single else folder / frame.item.name
        suffix = single.suffix if single else ".detected.mp4"
        while is_live_recording(path := inputs.free(stem, suffix, fresh)):
            inputs.add(path)  # it cannot be made again
        return path

    def picture(frame: Frame, suffix: str) -> Path:
        if single:
            page = f".frame{frame.number:06d}" * frame.is_page
            kinds.SNAPSHOT.check(path := single.with_stem(single.stem + page))
            return path
        return inputs.free(folder / file_stem(frame), f".detected{suffix}")

    return [
        screen.VideoSink(video, saved, records.journal.earlier, labels=labels),
        pictures.PictureSink(picture, saved, labels),
    ]


class SameKind(Sink):
    """Only a source's first frame tells for sure whether it is a picture or a video."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def prepare(self, frame: Frame, found: Detections) -> None:
        if (frame.moment is None) == (suffix_of(self.path) in VIDEO_SUFFIXES):
            kind, suffix = ("video", ".mp4") if frame.moment else ("picture", ".jpg")
            raise UsageError(
                f"--save {self.path}: {frame.source} is a {kind}; name a {suffix} file or a folder"
            )
