"""COCO's result format, and its metrics by faster-coco-eval."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from darknet_py.common.errors import DarknetError, first_line
from darknet_py.common.files import StrPath, bundled, reading
from darknet_py.common.installs import needs_extra
from darknet_py.common.text import table
from darknet_py.formats.lists import read_names
from darknet_py.formats.names import category_ids, plain_name
from darknet_py.inference.detections import Detections
from darknet_py.media.naming import distinct_stems

# COCO numbers its 80 categories from 1 to 90.
CATEGORY_IDS = sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83})
METRICS = (
    "AP AP50 AP75 AP_small AP_medium AP_large AR1 AR10 AR100 AR_small AR_medium AR_large".split()
)
FLOOR = 0.001
DEFINITION = "COCO's metrics: IoU from 0.50 to 0.95, 101 recall points, 100 detections an image"


@dataclass(frozen=True)
class Numbering:
    """COCO's numbers for our classes and pictures."""

    categories: Sequence[int]
    images: dict[str, Any] | None = None  # by file name; otherwise the number in the name

    @classmethod
    def standard(cls, classes: int) -> "Numbering":
        return cls(CATEGORY_IDS if classes == len(CATEGORY_IDS) else range(1, classes + 1))

    @classmethod
    def for_names(cls, names: Sequence[str]) -> "Numbering":
        """Without annotations: a model of COCO's classes gets COCO's numbers, in whatever order."""
        stock = read_names(bundled("coco.names"))
        shared = {*map(plain_name, names)} & {*map(plain_name, stock)}
        if len(names) == len(stock) and 2 * len(shared) > len(stock):
            return cls(category_ids(names, list(zip(stock, CATEGORY_IDS, strict=True)), "COCO"))
        return cls.standard(len(names))

    def image_ids(self, paths: Sequence[str]) -> dict[str, Any]:
        """Pictures whose names would give one id are told apart by their paths."""
        ids = {path: self._image_id(path) for path in paths}
        owners: dict[Any, str] = {}
        for path, number in ids.items():
            if os.path.abspath(other := owners.setdefault(number, path)) != os.path.abspath(path):
                if self.images is None:
                    return dict(zip(paths, distinct_stems(paths), strict=True))
                raise DarknetError(
                    f"{other} and {path} are one picture in the COCO annotations; give only one"
                )
        return ids

    def _image_id(self, path: str) -> Any:
        if self.images is None:
            match = re.search(r"(?:^|_)([0-9]{1,18})$", PurePath(path).stem)
            return int(match[1]) if match else PurePath(path).stem
        parts = Path(path).absolute().parts
        for start in range(len(parts)):  # the longest ending that the annotations name
            if (ending := "/".join(parts[start:])) in self.images:
                return self.images[ending]
        raise DarknetError(f"{path}: is not in the COCO annotations; give only pictures that are")

    def results(
        self, detections: Iterable[Detections], paths: Sequence[str]
    ) -> list[dict[str, Any]]:
        results, ids = [], self.image_ids(paths)  # a missing one fails before the long part
        for found in detections:
            image_id = ids[found.source]
            boxes = found.xyxy.astype(float).clip(0, [found.width, found.height] * 2)
            boxes[:, 2:] -= boxes[:, :2]
            scores = found.confidence.astype(float).round(6).tolist()
            results += [
                {
                    "image_id": image_id,
                    "category_id": self.categories[i],
                    "bbox": box,
                    "score": score,
                }
                for i, box, score in zip(
                    found.class_id, boxes.round(3).tolist(), scores, strict=True
                )
            ]
        return results


class Annotations:
    def __init__(self, path: StrPath, names: Sequence[str]) -> None:
        with needs_extra("coco", "scoring against COCO annotations"):
            import faster_coco_eval
        self._library = faster_coco_eval
        try:
            with reading(path):
                content = json.loads(Path(path).read_bytes())
            categories = [(str(entry["name"]), entry["id"]) for entry in content["categories"]]
            images = {i["file_name"].replace("\\", "/"): i["id"] for i in content["images"]}
            for annotation in content["annotations"]:
                _, _, width, height = annotation["bbox"]
                annotation.setdefault("area", width * height)
                annotation.setdefault("iscrowd", 0)
            self._truth = faster_coco_eval.COCO(content)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DarknetError(
                f"{path}: is not a COCO instances file ({first_line(error)})"
            ) from error
        self.numbering = Numbering(category_ids(names, categories, path), images)

    def score(
        self, results: list[dict[str, Any]], images: Sequence[str]
    ) -> dict[str, float | None]:
        """The metrics over `images`. One with nothing to measure is None."""
        if not results:
            return dict.fromkeys(METRICS, 0.0)
        found = self._truth.loadRes([dict(result) for result in results])
        scorer = self._library.COCOeval_faster(
            self._truth, found, "bbox", print_function=lambda *_: None
        )
        scorer.params.imgIds = list(self.numbering.image_ids(images).values())
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
        values = (float(value) if value >= 0 else None for value in scorer.stats)
        return dict(zip(METRICS, values, strict=False))


@dataclass(frozen=True)
class CocoReport:
    images: int
    detections: int
    nms: float
    metrics: dict[str, float | None]  # none without annotations
    results: StrPath | None  # where the detections were written

    @property
    def map(self) -> float | None:
        return self.metrics.get("AP")

    @property
    def definition(self) -> str:
        return f"{DEFINITION}, scores above {FLOOR:g}, NMS {self.nms:g}"

    def to_dict(self) -> dict[str, Any]:
        scores = {"definition": self.definition, **self.metrics} if self.metrics else {}
        return {"images": self.images, "detections": self.detections, **scores}

    def __str__(self) -> str:
        lines = [f"wrote {self.detections} detections to {self.results}"] if self.results else []
        if rows := [
            [name, "-" if v is None else f"{100 * v:.2f}"] for name, v in self.metrics.items()
        ]:
            lines += [
                *table(["metric", "%"], rows),
                "",
                f"{self.definition}, on {self.images} images.",
            ]
        return "\n".join(lines)
