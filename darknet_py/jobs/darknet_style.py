"""The lines and files that Darknet's own commands write, which people's scripts parse."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from darknet_py.common import kinds
from darknet_py.common.files import StrPath, sweep
from darknet_py.common.text import printable
from darknet_py.inference.detections import Detections
from darknet_py.jobs.base import Sink
from darknet_py.jobs.lines import LineFile
from darknet_py.jobs.pictures import Inputs
from darknet_py.media.frames import Frame
from darknet_py.media.images import write_image

JSON_FLOOR = 0.005


def _round(value: float) -> float:
    """C's round(): a half goes away from zero, and -0 keeps the sign that printf shows."""
    return math.copysign(math.floor(abs(value) + 0.5), value)


def _place(x1: float, y1: float, x2: float, y2: float) -> str:
    left, top, w, h = map(_round, (x1, y1, x2 - x1, y2 - y1))
    return f"\t(left_x: {left:4.0f}   top_y: {top:4.0f}   width: {w:4.0f}   height: {h:4.0f})"


def _boxes(found: Detections) -> Iterator[tuple[list[float], list[tuple[str, float]]]]:
    """Each box from the left, with its best class and then the others by number."""
    unique, box_of = np.unique(found.xyxy, axis=0, return_inverse=True)
    for number, box in enumerate(unique.tolist()):
        best, *others = np.flatnonzero(box_of.ravel() == number)
        rows = [best, *sorted(others, key=lambda row: found.class_id[row])]
        yield (
            box,
            [(printable(found.names[found.class_id[r]]), found.confidence[r] * 100) for r in rows],
        )


def picture_lines(found: Detections, extended: bool) -> list[str]:
    """As draw_detections_v3() prints them."""
    return [
        f"{name}: {percent:.0f}%{_place(*box) if extended else ''}"
        for box, classes in _boxes(found)
        for name, percent in classes
    ]


def demo_lines(found: Detections, extended: bool) -> list[str]:
    """As draw_detections_cv_v3() prints them: a line for each box, its corner clipped."""
    lines = []
    for (x1, y1, x2, y2), classes in _boxes(found):
        left, top = max(int(x1), 0), max(int(y1), 0)
        size = min(x2 - x1, found.width), min(y2 - y1, found.height)
        place = _place(left, top, left + size[0], top + size[1]) if extended else ""
        lines.append(", ".join(f"{name}: {percent:.0f}% " for name, percent in classes) + place)
    return lines


def _objects(found: Detections) -> list[dict[str, Any]]:
    found = found[found.confidence > JSON_FLOOR]
    keys = "center_x", "center_y", "width", "height"
    return [
        {
            "class_id": row["class_id"],
            "name": row["name"],
            "relative_coordinates": dict(zip(keys, box, strict=True)),
            "confidence": row["confidence"],
        }
        for row, box in zip(
            found.to_dict()["detections"],
            found.xywhn.astype(float).round(6).tolist(),
            strict=True,
        )
    ]


def stream_record(frame_id: int, found: Detections) -> str:
    """With the spacing and decimals of detection_to_json(): a stream's readers cut it by those."""
    lines = []
    for row in _objects(found):
        name = json.dumps(row["name"], ensure_ascii=False)
        box = ", ".join(f'"{key}":{value:f}' for key, value in row["relative_coordinates"].items())
        lines.append(
            f'  {{"class_id":{row["class_id"]}, "name":{name}, '
            f'"relative_coordinates":{{{box}}}, "confidence":{row["confidence"]:f}}}'
        )
    objects = ", \n".join(lines)
    return f'{{\n "frame_id":{frame_id}, \n "objects": [ \n{objects}\n ] \n}}'


class ResultSink(Sink):
    """`-out result.json`: one array, closed also when the job is interrupted."""

    def __init__(self, path: StrPath) -> None:
        self.file, self.count = LineFile(path), 0

    def write(self, frame: Frame, found: Detections) -> None:
        record = {"frame_id": self.count + 1, "filename": found.source, "objects": _objects(found)}
        self.file.write((",\n" if self.count else "[\n") + json.dumps(record, ensure_ascii=False))
        self.count += 1

    def close(self) -> None:
        self.file.write("\n]\n" if self.count else "[]\n")
        self.file.close()


class SnapshotSink(Sink):
    """predictions.jpg, replaced for each picture, or numbered pictures with `-prefix`."""

    def __init__(self, stem: str, inputs: Inputs, numbered: bool = False) -> None:
        self.stem, self.inputs, self.numbered = stem, inputs, numbered

    def needs_image(self, frame: Frame) -> bool:
        return True

    def write(self, frame: Frame, found: Detections) -> None:
        self.inputs.add(frame.source)
        stem = f"{self.stem}_{frame.number + 1:08d}" if self.numbered else self.stem
        path = self.inputs.free(Path(stem), ".jpg")
        if self.numbered:
            kinds.SNAPSHOT.check(path)
        if not frame.number:
            sweep(path.parent.glob(".*"))
        write_image(path, found.draw(), marked=True)
