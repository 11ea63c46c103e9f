"""Continue a job from its JSON Lines file, which is written last and so is its journal."""

import csv
import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

from darknet_py.errors import DarknetError
from darknet_py.files import StrPath, reading, writing
from darknet_py.inference.detections import Detections
from darknet_py.media.sources import Frame, Item, Run, frames_of
from darknet_py.media.video import count_frames
from darknet_py.outputs.base import Results
from darknet_py.outputs.text import COLUMNS


class Journal:
    def __init__(self, path: StrPath | None, names: Sequence[str]) -> None:
        """With no path, nothing is done yet."""
        self.path, self.names = path, names
        self.done: Counter[str] = Counter()  # frames, by the source's absolute path
        self.rows = 0  # detections in all
        end = 0
        for found, length in self._records():
            end += length
            self.done[os.path.abspath(found.source)] += 1
            self.rows += len(found)
        self._unmet = self.done.copy()
        if path is not None and os.path.exists(path):
            with writing(path):
                os.truncate(path, end)

    def _records(self) -> Iterator[tuple[Detections, int]]:
        """Each whole line, and its length."""
        if self.path is None or not os.path.exists(self.path):
            return
        with reading(self.path), open(self.path, "rb") as stream:
            for number, line in enumerate(stream, 1):
                if not line.endswith(b"\n") and b'{"source"'.startswith(line[:9]):
                    return  # cut by a power failure
                try:
                    record = json.loads(line)
                    found = Detections.from_dict(record, self.names)
                    ours = found.class_name.tolist() == [
                        row["name"] for row in record["detections"]
                    ]
                except (ValueError, LookupError, TypeError):
                    ours = False
                if not ours:
                    raise DarknetError(
                        f"{self.path}:{number}: was not written by 'dpy detect --json' with these "
                        "classes, so the job cannot resume from this file"
                    )
                yield found, len(line)

    def trim_csv(self, path: StrPath) -> None:
        """Drop the rows of a frame that was cut off before the journal had it."""
        if not os.path.exists(path) and not self.rows:
            return
        with reading(path), open(path, "rb") as stream:
            reader = csv.reader(line.decode(errors="replace") for line in stream)
            try:
                header = next(reader, COLUMNS)
                rows = sum(1 for _ in zip(range(self.rows), reader, strict=False))
            except csv.Error:
                header, rows = [], 0
            end = stream.tell()
        if header != COLUMNS or rows < self.rows:
            raise DarknetError(f"{path}: was not written with this JSON file; resume without --csv")
        with writing(path):
            os.truncate(path, end)

    def _skips(self, source: str, frames: int = 1) -> bool:
        """Whether the source's next frames are done. A source may be listed more than once."""
        key = os.path.abspath(source)
        if not 0 < frames <= self._unmet[key]:
            return False
        self._unmet[key] -= frames
        return True

    def unfinished(self, items: Iterable[Item]) -> list[Item]:
        """The items less the done pictures and videos, which need not even be decoded."""

        def is_done(item: Item) -> bool:
            if item.kind == "video":
                return self._skips(item.target, count_frames(item.target))
            return item.kind == "image" and self._skips(item.target)

        return [item for item in items if not (self.done and is_done(item))]

    def _is_new(self, frame: Frame) -> bool:
        return not self.done or frame.is_live or not self._skips(frame.source)

    def remaining(self, runs: Iterable[Run]) -> Iterator[Run]:
        return (replace(run, frames=filter(self._is_new, run.frames)) for run in runs)

    def unseen(self, results: Results) -> Results:
        """For workers elsewhere, which take a video whole."""
        with closing(results):
            yield from (pair for pair in results if self._is_new(pair[0]))

    def earlier(self, first: Frame) -> Iterator[Detections]:
        """The done frames before this one, to draw again: a video cannot be appended to."""
        if first.is_live or not first.number:
            return
        key = os.path.abspath(first.source)
        records = (found for found, _ in self._records() if os.path.abspath(found.source) == key)
        frames = frames_of(Item("video", first.source))
        for _, found, frame in zip(range(first.number), records, frames, strict=False):
            yield replace(found, image=frame.load())
