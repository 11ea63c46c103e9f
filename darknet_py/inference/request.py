"""Which boxes a caller wants."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from darknet_py.common.boxes import Size
from darknet_py.common.errors import DarknetError, nearest
from darknet_py.engines.options import NMS, THRESHOLD, SizeLike, checked_size
from darknet_py.engines.spec import Spec
from darknet_py.inference.detections import Detections
from darknet_py.inference.nms import suppress

Classes = Iterable[str | int] | str | int | None
Tile = SizeLike | bool
LEAST_TILE = 32
FAINT = 0.1  # a box above this score can carry a track on


@dataclass(frozen=True)
class Request:
    threshold: float = THRESHOLD
    nms: float = NMS
    classes: np.ndarray | None = None  # a mask over the class numbers
    tile: Size | None = None
    agnostic: bool = False
    keep_image: bool = False
    nms_in_pixels: bool = False  # as in `detector valid`; it changes the centre distance
    faint: bool = False  # add the boxes that only a tracker wants; they change none of the others

    @property
    def lowest(self) -> float:
        return min(self.threshold, FAINT) if self.faint else self.threshold


def class_mask(classes: Classes, names: Sequence[str]) -> np.ndarray | None:
    if classes is None:
        return None
    mask = np.zeros(len(names), bool)
    for item in map(str, [classes] if isinstance(classes, str | int | np.integer) else classes):
        if item in names:
            mask |= [name == item for name in names]
        elif item.isdecimal() and int(item) < len(mask):
            mask[int(item)] = True
        else:
            hint = nearest(item, names)
            raise DarknetError(f"the model has no class {item!r}; the nearest is {hint!r}")
    return mask


def tile_size(tile: Tile, spec: Spec) -> Size | None:
    """True stands for the network's own size, at which nothing is shrunk."""
    if tile is None or tile is False:
        return None
    if spec.stateful:
        raise DarknetError("a recurrent network remembers its last picture, so it takes no `tile`")
    size = (spec.width, spec.height) if tile is True else checked_size(tile)
    if tile is not True and size and min(size) < LEAST_TILE:
        raise DarknetError(f"`tile` must be at least {LEAST_TILE} pixels each way")
    return size


def one_class_each(found: Detections, nms: float, beta: float | None) -> Detections:
    """NMS across classes. With no NMS, a box that passes for two classes still keeps only one."""
    if not nms:
        return found[np.sort(np.unique(found.xyxy, axis=0, return_index=True)[1])]
    alike = np.zeros_like(found.class_id)
    return found[suppress(found.xyxyn, found.confidence, alike, nms, beta)]
