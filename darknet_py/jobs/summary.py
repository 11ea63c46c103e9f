"""What a job found, in all."""

from collections import Counter, defaultdict

from darknet_py.common.text import printable, table
from darknet_py.inference.detections import Detections
from darknet_py.jobs.base import Sink
from darknet_py.media.frames import Frame


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{('es' if noun == 'box' else 's') * (count != 1)}"


class Summary(Sink):
    def __init__(self, tracked: bool) -> None:
        self.tracked, self.pictures, self.frames, self.empty = tracked, 0, 0, 0
        self._boxes: Counter[str] = Counter()
        self._votes: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))

    def write(self, frame: Frame, found: Detections) -> None:
        self.add(found)

    def add(self, found: Detections) -> None:
        self.pictures += found.time is None
        self.frames += found.time is not None
        self.empty += not len(found)
        names = [found.names[i] for i in found.class_id.tolist()]
        self._boxes.update(names)
        if found.track_id is not None:
            rows = zip(found.track_id.tolist(), names, found.confidence.tolist(), strict=True)
            for track, name, score in rows:
                if track >= 0:
                    self._votes[track][name] += score

    def lines(self, failures: int) -> list[str]:
        """An object counts once, for the class that has the most of its scores."""
        objects = Counter(max(votes, key=votes.__getitem__) for votes in self._votes.values())
        counts = {"picture": self.pictures, "frame": self.frames}
        read = " and ".join(_counted(count, noun) for noun, count in counts.items() if count)
        title = f"{read or '0 pictures'}, {self.empty} empty, {failures} failed: "
        title += _counted(self._boxes.total(), "box")
        title += f", {_counted(objects.total(), 'distinct object')}" * self.tracked
        rows = [
            [printable(name), str(count), *[str(objects[name])] * self.tracked]
            for name, count in self._boxes.most_common()
        ]
        header = ["class", "boxes", *["objects"] * self.tracked]
        return [title, *("  " + line for line in (table(header, rows) if rows else ()))]
