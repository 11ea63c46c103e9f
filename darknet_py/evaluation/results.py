"""The result files of `detector valid`: Pascal VOC's, or COCO's."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from darknet_py.common import kinds
from darknet_py.common.files import replacing
from darknet_py.evaluation.coco import Numbering
from darknet_py.evaluation.dataset import Data
from darknet_py.evaluation.piles import Piles
from darknet_py.evaluation.scoring import detect_all
from darknet_py.formats.dialect import named
from darknet_py.inference.detections import Detections
from darknet_py.inference.detector import Detector
from darknet_py.inference.request import Request
from darknet_py.media.naming import Unique, distinct_stems


def write_valid_results(data: Data, detector: Detector, stem: str | None) -> int:
    """Returns the number of pictures."""
    images, folder, dialect = (
        data.images("valid"),
        data.folder("results"),
        named(detector.spec.dialect),
    )
    classes, kind = data.checked(len(detector.names)), "voc"
    if data.file:
        data.file.refuse_map()
        kind = data.file.options.choice("eval", kind, ("voc", "coco"))
    request = Request(dialect.valid_threshold, dialect.valid_nms, nms_in_pixels=True)
    found = detect_all(detector, images, request, data.reader)
    if kind == "coco":
        kinds.COCO_RESULTS.check(path := folder / f"{stem or 'coco_results'}.json")
        for _ in Numbering.standard(classes).write(found, images, path):
            pass
    else:
        _write_voc(found, images, detector.names, folder / (stem or "comp4_det_test_"))
    return len(images)


def _write_voc(
    detections: Iterable[Detections], paths: Sequence[str], names: Sequence[str], stem: Path
) -> None:
    """A file for each class, with corners counted from 1."""
    unique, ids = Unique(), dict(zip(paths, distinct_stems(paths), strict=True))
    safe = (unique(i, re.sub(r"[/\\\x00]", "_", name)) for i, name in enumerate(names))
    files = [f"{stem}{name}.txt" for name in safe]
    for path in files:
        kinds.VOC_RESULTS.check(path)
    with Piles() as piles:  # there may be more classes than files that can be open
        for found in detections:
            corners = (found.xyxy + 1).clip(1, [found.width, found.height] * 2)
            for class_id, score, box in zip(found.class_id, found.confidence, corners, strict=True):
                line = " ".join([ids[found.source], *(f"{value:f}" for value in (score, *box))])
                piles.add(files[class_id], f"{line}\n".encode(errors="surrogateescape"))
        for path in files:
            with replacing(path) as stream:
                stream.writelines(piles.pieces(path))
