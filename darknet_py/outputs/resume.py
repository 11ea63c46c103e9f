"""Continue a job from its JSON Lines file, which is written last and so is its journal."""

import csv
import io
import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from darknet_py.errors import DarknetError
from darknet_py.files import StrPath, reading, writing
from darknet_py.inference.detections import Detections
from darknet_py.media.sources import Item, Run, frames_of
from darknet_py.outputs.base import Results, Sink
from darknet_py.outputs.text import COLUMNS


class Journal:
    def __init__(self, path: StrPath | None) -> None:
        """With no path, nothing is done yet."""
        self.done: Counter[str] = Counter()  # frames, by source
        self._unmet: Counter[str] = Counter()
        self.rows = 0  # detections in all
        self._last = ""
        self._records: list[bytes] = []  # of the last source
        if path is None or not os.path.exists(path):
            return
        end = 0
        with reading(path), open(path, "rb") as stream:
            for number, line in enumerate(stream, 1):
                if not line.endswith(b"\n") and b'{"source"'.startswith(line[:9]):
                    break  # cut by a power failure
                try:
                    record: dict[str, Any] = json.loads(line)
                    self.done[record["source"]] += 1
                    self.rows += len(record["detections"])
                except (ValueError, KeyError, TypeError) as error:
                    raise DarknetError(
                        f"{path}:{number}: is not a line of 'dpy detect --json', so the job "
                        "cannot resume from this file"
                    ) from error
                if record["source"] != self._last:
                    self._last, self._records = record["source"], []
                self._records.append(line)
                end += len(line)
        with writing(path):
            os.truncate(path, end)
        self._unmet.update(self.done)

    def trim_csv(self, path: StrPath) -> None:
        """Drop the rows of a frame that was cut off before the journal had it."""
        if not os.path.exists(path) and not self.rows:
            return
        with reading(path), open(path, "rb") as stream:
            lines = (line.decode(errors="replace") for line in iter(stream.readline, b""))
            reader = csv.reader(lines)
            try:
                header = next(reader, COLUMNS)
                rows = sum(1 for _ in zip(range(self.rows), reader, strict=False))
            except csv.Error:
                header, rows = [], 0
            end = stream.seek(0, io.SEEK_CUR)
        if header != COLUMNS or rows < self.rows:
            raise DarknetError(f"{path}: was not written with this JSON file; resume without --csv")
        with writing(path):
            os.truncate(path, end)

    def unfinished(self, items: Iterable[Item]) -> list[Item]:
        """A video before the last one in the journal is complete, and need not be decoded."""
        over = self.done.keys() - {self._last}
        return [item for item in items if item.kind != "video" or item.target not in over]

    def _is_new(self, source: str) -> bool:
        """Asked once for each frame, in order; a source may be listed more than once."""
        if self._unmet[source] > 0:
            self._unmet[source] -= 1
            return False
        return True

    def remaining(self, runs: Iterable[Run]) -> Iterator[Run]:
        for run in runs:
            new = (frame for frame in run.frames if frame.is_live or self._is_new(frame.source))
            yield replace(run, frames=new) if self.done else run

    def undone(self, items: Iterable[Item]) -> list[Item]:
        """For workers elsewhere, which take a video whole; `unseen` then drops its done frames."""
        return [item for item in items if item.kind != "image" or self._is_new(item.target)]

    def unseen(self, results: Results) -> Results:
        with closing(results):
            yield from (
                pair for pair in results if pair[0].fps is None or self._is_new(pair[0].source)
            )

    def replay(self, items: Iterable[Item], names: Sequence[str], sink: Sink) -> None:
        """Draw the done part of the last video again, since a video cannot be appended to."""
        item = next((i for i in items if i.kind == "video" and i.target == self._last), None)
        for line, frame in zip(self._records, frames_of(item) if item else (), strict=False):
            found = Detections.from_dict(json.loads(line), names)
            sink.write(frame, replace(found, image=frame.load()))
