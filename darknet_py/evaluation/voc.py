"""Pascal VOC's result files, as `detector valid` writes them."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath

from darknet_py.files import write_bytes
from darknet_py.inference.detections import Detections


def write_results(detections: Iterable[Detections], names: Sequence[str], stem: Path) -> None:
    """A file for each class, with corners counted from 1."""
    lines: dict[str, list[str]] = {name: [] for name in names}
    for found in detections:
        corners = (found.xyxy + 1).clip(1, [found.width, found.height] * 2)
        for name, score, box in zip(found.class_name, found.confidence, corners, strict=True):
            numbers = " ".join(f"{value:f}" for value in (score, *box))
            lines[name].append(f"{PurePath(found.source).stem} {numbers}\n")
    for name, rows in lines.items():
        safe = re.sub(r"[/\\\x00]", "_", name)
        write_bytes(f"{stem}{safe}.txt", "".join(rows).encode(errors="surrogateescape"))
