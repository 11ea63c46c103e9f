"""Results as lines of text: a table, JSON Lines and CSV."""

import csv
import io
import os
from collections.abc import Iterable, Sequence
from typing import Any

from darknet_py.common.files import StrPath
from darknet_py.inference.detections import Detections
from darknet_py.jobs.base import Sink
from darknet_py.jobs.lines import LineFile
from darknet_py.media.frames import Frame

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
    def __init__(self, path: StrPath, append: bool = False, extra: Sequence[str] = ()) -> None:
        """`extra` are keys of the JSON, for further columns."""
        begun = append and os.path.isfile(path) and os.path.getsize(path)
        self.header = [] if begun else [[*COLUMNS, *extra]]
        self.file, self.extra = LineFile(path, append), extra

    def write(self, frame: Frame, found: Detections) -> None:
        start, record = (spreadsheet_text(found.source), found.frame), found.to_dict()
        rows = [
            [
                *start,
                row["class_id"],
                spreadsheet_text(row["name"]),
                row["confidence"],
                *row["xyxy"],
                *(row.get(key, record.get(key)) for key in self.extra),
            ]
            for row in record["detections"]
        ]
        self.file.write(csv_lines([*self.header, *rows]))
        self.header = []

    def close(self) -> None:
        self.file.close()
