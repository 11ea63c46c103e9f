"""The boxes found in one picture."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from darknet_py.common import boxes
from darknet_py.common.errors import DarknetError
from darknet_py.common.installs import needs_extra
from darknet_py.media.images import as_image
from darknet_py.media.pixels import Image

if TYPE_CHECKING:
    import supervision


@dataclass(frozen=True, eq=False)
class Detections:
    """Aligned arrays, best first. A box that passes for two classes appears twice."""

    xyxy: NDArray[np.float32]  # (N, 4), in the picture's pixels, not clipped to it
    confidence: NDArray[np.float32]
    class_id: NDArray[np.int64]
    width: int
    height: int
    names: Sequence[str] = field(repr=False)  # of all the model's classes
    source: str = ""
    frame: int = 0
    image: Image | None = field(default=None, repr=False)  # BGR; only streams keep it

    def __post_init__(self) -> None:
        if not self.xyxy.shape == (len(self.confidence), 4) == (len(self.class_id), 4):
            raise DarknetError("xyxy, confidence and class_id must be (N, 4), (N,) and (N,)")

    def __len__(self) -> int:
        return len(self.confidence)

    def __getitem__(self, index: Any) -> "Detections":
        """The detections that a number, slice, index array or mask picks."""
        rows = np.atleast_1d(np.arange(len(self))[index])
        return replace(
            self,
            xyxy=self.xyxy[rows],
            confidence=self.confidence[rows],
            class_id=self.class_id[rows],
        )

    @property
    def class_name(self) -> NDArray[np.str_]:
        return np.array([self.names[i] for i in self.class_id], np.str_)

    @property
    def xywhn(self) -> NDArray[np.float32]:
        """Centre and size as fractions of the picture, as in Darknet's label files."""
        return np.asarray(boxes.centres(self.xyxy) / ([self.width, self.height] * 2), np.float32)

    def to_dict(self) -> dict[str, Any]:
        """One line of `dpy detect --json`."""
        rows = zip(
            self.class_id.tolist(),
            self.confidence.astype(float).round(6).tolist(),
            self.xyxy.astype(float).round(3).tolist(),
            strict=True,
        )
        return {
            "source": self.source,
            "frame": self.frame,
            "width": self.width,
            "height": self.height,
            "detections": [
                {"class_id": i, "name": self.names[i], "confidence": confidence, "xyxy": xyxy}
                for i, confidence, xyxy in rows
            ],
        }

    @classmethod
    def from_dict(cls, record: dict[str, Any], names: Sequence[str]) -> "Detections":
        rows = record["detections"]
        return cls(
            np.array([row["xyxy"] for row in rows], np.float32).reshape(-1, 4),
            np.array([row["confidence"] for row in rows], np.float32),
            np.array([row["class_id"] for row in rows], np.int64),
            *(record["width"], record["height"], names, record["source"], record["frame"]),
        )

    def draw(self, image: Any = None, *, labels: bool = True) -> Image:
        """A BGR copy of the picture with the boxes and their labels on it."""
        from darknet_py.media.drawing import annotate

        picture = next((p for p in (image, self.image, self.source or None) if p is not None), None)
        if picture is None:
            raise DarknetError("these detections do not hold their picture; pass it to draw()")
        return annotate(
            as_image(picture), self.xyxy, self.class_id, self.confidence, self.names, labels=labels
        )

    def to_supervision(self) -> "supervision.Detections":
        with needs_extra("supervision", "to_supervision()"):
            import supervision

        return supervision.Detections(
            xyxy=self.xyxy.copy(),
            confidence=self.confidence.copy(),
            class_id=self.class_id.copy(),
            data={"class_name": self.class_name},
        )
