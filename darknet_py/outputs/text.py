"""Results as lines of text: a table, JSON Lines and CSV."""

import csv
import io
import os
from collections.abc import Iterable
from typing import Any

from darknet_py.console import printable, say, table
from darknet_py.files import StrPath
from darknet_py.inference.detections import Detections
from darknet_py.media.frames import Frame
from darknet_py.outputs.base import Sink
from darknet_py.outputs.lines import LineFile

COLUMNS = ["source", "frame", "class_id", "name", "confidence", "x1", "y1", "x2", "y2"]


def spreadsheet_text(text: str) -> str:
    """Keep a spreadsheet from running a cell as a formula."""
    return (
        "'" + text
        if text.lstrip().startswith(("=", "+", "-", "@")) or text[:1] in ("\t", "\r")
        else text
    )


def csv_lines(rows: Iterable[Iterable[Any]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    return buffer.getvalue()


class CsvSink(Sink):
    def __init__(self, path: StrPath, append: bool = False) -> None:
        self.header = [] if append and os.path.isfile(path) and os.path.getsize(path) else [COLUMNS]
        self.file = LineFile(path, append)

    def write(self, frame: Frame, found: Detections) -> None:
        start = spreadsheet_text(found.source), found.frame
        rows = [
            [
                *start,
                row["class_id"],
                spreadsheet_text(row["name"]),
                row["confidence"],
                *row["xyxy"],
            ]
            for row in found.to_dict()["detections"]
        ]
        self.file.write(csv_lines([*self.header, *rows]))
        self.header = []

    def close(self) -> None:
        self.file.close()


class TableSink(Sink):
    """A table for each picture, and one line for each frame of a video."""

    def write(self, frame: Frame, found: Detections) -> None:
        title, names = printable(found.source), [printable(name) for name in found.class_name]
        if frame.moment:
            objects = (
                f"{name} {score:.0%}" for name, score in zip(names, found.confidence, strict=True)
            )
            say(f"{title} frame {found.frame}: {', '.join(objects) or 'nothing'}")
            return
        title += f" page {found.frame}" * frame.is_page
        count = f"{len(found)} object{'s' * (len(found) != 1)}"
        lines = [f"{title} ({found.width}x{found.height}): {count}"]
        rows = [
            [name, f"{score:.1%}", *(str(round(value)) for value in box)]
            for name, score, box in zip(names, found.confidence, found.xyxy.tolist(), strict=True)
        ]
        if rows:
            lines += ["  " + line for line in table(["class", "confidence", *COLUMNS[5:]], rows)]
        say("\n".join(lines))
