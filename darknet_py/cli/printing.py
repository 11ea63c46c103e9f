"""Detections on stdout, as a table or as Darknet's lines."""

import time

from darknet_py.cli.console import say
from darknet_py.common.text import printable, table
from darknet_py.inference.detections import Detections
from darknet_py.jobs.base import Sink
from darknet_py.jobs.darknet_style import demo_lines, picture_lines
from darknet_py.jobs.text import COLUMNS
from darknet_py.media.frames import Frame


class LinesSink(Sink):
    def __init__(self, extended: bool) -> None:
        self.extended, self.since = extended, time.perf_counter()

    def write(self, frame: Frame, found: Detections) -> None:
        now = time.perf_counter()
        elapsed, self.since = now - self.since, now
        if frame.moment is None:
            title = f"{printable(found.source)}: Predicted in {1000 * elapsed:f} milli-seconds."
            say("\n".join([title, *picture_lines(found, self.extended)]))
        else:
            lines = demo_lines(found, self.extended)
            say("\n".join(["Objects:", "", *lines, "", f"FPS:{1 / max(elapsed, 1e-6):.1f}"]))


class TableSink(Sink):
    """A table for each picture, and one line for each frame of a video that has a box."""

    def write(self, frame: Frame, found: Detections) -> None:
        title, names = printable(found.source), [printable(name) for name in found.class_name]
        if found.track_id is not None:
            tracks = zip(names, found.track_id, strict=True)
            names = [name + f" #{track}" * bool(track >= 0) for name, track in tracks]
        if frame.moment:
            scores = zip(names, found.confidence, strict=True)
            if objects := ", ".join(f"{name} {score:.0%}" for name, score in scores):
                say(f"{title} frame {found.frame}: {objects}")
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
