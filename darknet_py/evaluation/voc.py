"""Pascal VOC's result files, as `detector valid` writes them."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from darknet_py import kinds
from darknet_py.files import write_bytes
from darknet_py.inference.detections import Detections
from darknet_py.media.naming import Unique, distinct_stems


def write_results(
    detections: Iterable[Detections], paths: Sequence[str], names: Sequence[str], stem: Path
) -> None:
    """A file for each class, with corners counted from 1."""
    unique, ids = Unique(), dict(zip(paths, distinct_stems(paths), strict=True))
    safe = (unique(i, re.sub(r"[/\\\x00]", "_", name)) for i, name in enumerate(names))
    files: dict[str, list[str]] = {f"{stem}{name}.txt": [] for name in safe}
    for path in files:
        kinds.VOC_RESULTS.check(path)
    lines = list(files.values())
    for found in detections:
        corners = (found.xyxy + 1).clip(1, [found.width, found.height] * 2)
        for class_id, score, box in zip(found.class_id, found.confidence, corners, strict=True):
            numbers = " ".join(f"{value:f}" for value in (score, *box))
            lines[class_id].append(f"{ids[found.source]} {numbers}\n")
    for path, rows in files.items():
        write_bytes(path, "".join(rows).encode(errors="surrogateescape"))
