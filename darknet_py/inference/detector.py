"""Find objects in pictures, videos and streams."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, overload

import numpy as np

from darknet_py.common import boxes
from darknet_py.common.errors import DarknetError, nearest
from darknet_py.engines.options import NMS, THRESHOLD, checked_fraction
from darknet_py.inference import nms as suppression
from darknet_py.inference.detections import Detections
from darknet_py.inference.runner import ErrorHandler, Loaded, Runner
from darknet_py.media import resize
from darknet_py.media.frames import Frame, Series
from darknet_py.media.images import Picture
from darknet_py.media.reading import picture_frame
from darknet_py.media.sources import Sources, picture_series

Classes = Iterable[str | int] | str | int | None


@dataclass(frozen=True)
class Request:
    """Which boxes a caller wants."""

    threshold: float = THRESHOLD
    nms: float = NMS
    classes: np.ndarray | None = None  # a mask over the class numbers
    keep_image: bool = False
    nms_in_pixels: bool = False  # as in `detector valid`; it changes the centre distance


class Detector(Runner):
    """`Detector("yolov3")` or `Detector(cfg, weights)`. Threads may share one."""

    is_detector = True

    @overload
    def __call__(
        self, image: Picture, threshold: float = ..., nms: float = ..., classes: Classes = ...
    ) -> Detections: ...

    @overload
    def __call__(
        self,
        image: list[Any] | tuple[Any, ...],
        threshold: float = ...,
        nms: float = ...,
        classes: Classes = ...,
    ) -> list[Detections]: ...

    def __call__(
        self, image: Any, threshold: float = THRESHOLD, nms: float = NMS, classes: Classes = None
    ) -> Detections | list[Detections]:
        """Detect in a path, a BGR array, a PIL image, encoded bytes, or a list of those."""
        request = self.request(threshold, nms, classes)
        if isinstance(image, list | tuple):
            return [found for _, found in self.process([picture_series(image)], request)]
        frame = picture_frame(image)
        return self.infer(request, [(frame, frame.load())], False)[0]

    def stream(
        self,
        source: Any,
        threshold: float = THRESHOLD,
        nms: float = NMS,
        classes: Classes = None,
        *,
        on_error: ErrorHandler | None = None,
    ) -> Iterator[Detections]:
        """Detect lazily, in order, in files, folders, globs, lists, videos, cameras or streams.

        Each result has its `source`, `frame` and `image`. An unreadable item raises, unless
        `on_error` is given to take the error instead.
        """
        request = self.request(threshold, nms, classes, keep_image=True)
        return (found for _, found in self.process(Sources(source).series(), request, on_error))

    def request(
        self, threshold: float, nms: float, classes: Classes = None, **more: bool
    ) -> Request:
        threshold, nms = checked_fraction("threshold", threshold), checked_fraction("nms", nms)
        return Request(threshold, nms, self._class_mask(classes), **more)

    def process(
        self,
        series: Iterable[Series],
        request: Request,
        on_error: ErrorHandler | None = None,
        then: Callable[[Frame, Detections], Any] = lambda frame, found: found,
    ) -> Generator[tuple[Frame, Any], None, None]:
        """Each frame with what `then` makes of its detections, on a worker thread."""

        def infer(loaded: Loaded, many: bool) -> list[Any]:
            pairs = zip(loaded, self.infer(request, loaded, many), strict=True)
            return [then(frame, found) for (frame, _), found in pairs]

        return self._stream(series, infer, on_error)

    def _class_mask(self, classes: Classes) -> np.ndarray | None:
        if classes is None:
            return None
        mask = np.zeros(len(self.names), bool)
        for item in map(str, [classes] if isinstance(classes, str | int | np.integer) else classes):
            if item in self.names:
                mask |= [name == item for name in self.names]
            elif item.isdecimal() and int(item) < len(mask):
                mask[int(item)] = True
            else:
                hint = nearest(item, self.names)
                raise DarknetError(f"the model has no class {item!r}; the nearest is {hint!r}")
        return mask

    def infer(self, request: Request, loaded: Loaded, many: bool) -> list[Detections]:
        """One batch, on this thread."""
        with self.engine.pool(many).lane() as lane:
            lane.fill([image for _, image in loaded], self.resize)
            all_boxes, all_scores, gate = itemgetter("boxes", "scores", "gate")(
                lane.run(len(loaded))
            )
            # On a GPU this still runs there, so only the survivors are copied back.
            item, row = lane.arrays.where(gate > request.threshold)
            scores = all_scores[item, row]
            at, class_id = lane.arrays.where(scores > request.threshold)
            item = item[at]
            picked = item, all_boxes[item, row[at]], scores[at, class_id], class_id
            item, *fields = map(lane.fetch, picked)
        if len(loaded) == 1:
            return [self._finish(request, *loaded[0], fields)]
        return [
            self._finish(request, *entry, [field[item == i] for field in fields])
            for i, entry in enumerate(loaded)
        ]

    def _finish(
        self, request: Request, frame: Frame, image: np.ndarray, fields: Sequence[np.ndarray]
    ) -> Detections:
        spec, (height, width) = self.spec, image.shape[:2]
        centres, confidence, class_id = fields
        wanted = np.abs(centres).max(1, initial=0) < boxes.HUGE
        if request.classes is not None:
            wanted &= request.classes[class_id]
        if not wanted.all():
            centres, confidence, class_id = centres[wanted], confidence[wanted], class_id[wanted]
        plan = resize.sampling(
            (width, height), (spec.width, spec.height), spec.channels, self.resize
        )
        fractions = boxes.corners(centres * plan.gain + plan.offset)
        pixels = fractions * np.array([width, height, width, height], np.float32)
        kept = suppression.suppress(
            pixels if request.nms_in_pixels else fractions,
            confidence,
            class_id,
            request.nms,
            spec.nms_exponent,
        )
        return Detections(
            *(pixels[kept], confidence[kept], class_id[kept], width, height, self.names),
            *(frame.source, frame.number, image if request.keep_image else None),
        )
