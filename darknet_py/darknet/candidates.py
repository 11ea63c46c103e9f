"""Darknet's array of detections: the boxes of a pass, and the two kinds of NMS on them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from darknet_py.common import boxes
from darknet_py.common.boxes import Size
from darknet_py.common.errors import DarknetError
from darknet_py.darknet.network import Network, Outputs, network_of
from darknet_py.darknet.pictures import data_of
from darknet_py.darknet.structures import (
    BOX,
    DETECTION,
    DETNUMPAIR,
    IMAGE,
    c_floats,
    read_floats,
    write_int,
)
from darknet_py.engines.options import checked_fraction
from darknet_py.inference.nms import suppress
from darknet_py.media import resize


@dataclass
class Candidates:
    """It indexes like a `detection *`, but keeps arrays, so that NMS need not loop in Python."""

    xywh: np.ndarray
    objectness: np.ndarray
    prob: np.ndarray  # (boxes, classes), and 0 up to the threshold

    def __post_init__(self) -> None:
        self.best = np.where(self.prob.any(1), self.prob.argmax(1), -1)

    def __len__(self) -> int:
        return len(self.xywh)

    def __getitem__(self, index: int) -> DETECTION:
        box, prob, best = BOX(*self.xywh[index]), self.prob[index], self.best[index]
        return DETECTION(box, len(prob), best, c_floats(prob), self.objectness[index])

    def reorder(self, order: np.ndarray) -> None:
        for array in (self.xywh, self.objectness, self.prob, self.best):
            array[: len(order)] = array[order]


def candidates(
    net: Network,
    outputs: Outputs,
    size: Size,
    thresh: float,
    hier: float,
    map: Any = None,
    relative: int = 0,
    letter: int = 0,
) -> Candidates:
    _check_request(net, size, hier, map)
    thresh, heads = checked_fraction("thresh", thresh), net.spec.heads
    kinds = np.repeat([head["kind"] for head in heads], [head["count"] for head in heads])
    # AlexeyAB's custom_get_region_detections() lists every box, each with an objectness of 1.
    always = (kinds == "region") & (net.dialect.fork == "alexeyab")
    passes = outputs["gate"] > thresh
    rows = np.flatnonzero(passes | always)
    xywh, scores = outputs["boxes"][rows], outputs["scores"][rows]
    is_v1 = heads[-1]["kind"] == "detection"  # get_detection_detections() reads neither flag
    if letter and not is_v1:
        plan = resize.sampling(size, net.size, 1, "letterbox")
        xywh = xywh * plan.gain + plan.offset
    if not relative or is_v1:
        xywh = xywh * np.array(size * 2, np.float32)
    objectness = np.where(always, 1, outputs["gate"])[rows]
    return Candidates(xywh, objectness, scores * ((scores > thresh) & passes[rows, None]))


def _check_request(net: Network, size: Size, hier: float, map: Any) -> None:
    if not net.spec.is_detector:
        raise DarknetError(f"{net.label}: has no detection head; use classify or predict_image")
    if min(size) < 1:
        raise DarknetError(f"the picture's sides are 1 or more, not {size[0]}x{size[1]}")
    if map:
        raise DarknetError("a class map is not supported; give None")
    if net.has_tree and net.dialect.tree_descends and hier != net.dialect.tree_threshold:
        raise DarknetError(
            f"{net.label}: its class tree is compiled for hier_thresh="
            f"{net.dialect.tree_threshold}, not {hier}; give that"
        )


def get_network_boxes(
    net: Network,
    w: int,
    h: int,
    thresh: float,
    hier: float,
    map: Any,
    relative: int,
    num: Any,
    letter: int | None = None,
) -> Candidates:
    """The boxes of the last pass, and their count in `num`. pjreddie's has no `letter`."""
    net = network_of(net)
    if net.last is None:
        raise DarknetError("call predict_image before get_network_boxes")
    outputs = net.last
    if letter is None:
        letter = net.letterboxes
    elif net.letterboxes and net.last_image:
        # So this script is for AlexeyAB's, which has a load_net too, and meant a stretch.
        net.letterboxes = False
        outputs = net.run_image(net.last_image, letterbox=False)
    found = candidates(net, outputs, (w, h), thresh, hier, map, relative, letter)
    write_int(num, len(found))
    return found


def network_predict_batch(
    net: Network,
    image: IMAGE,
    batch_size: int,
    w: int,
    h: int,
    thresh: float,
    hier: float,
    map: Any,
    relative: int,
    letter: int,
) -> list[DETNUMPAIR]:
    """`image` holds pictures of the network's size, end to end, whatever size it states."""
    net = network_of(net)
    if batch_size < 1:
        raise DarknetError(f"batch_size must be 1 or more, not {batch_size}")
    found = [
        candidates(net, net.run(planes), (w, h), thresh, hier, map, relative, letter)
        for planes in read_floats(data_of(image), (batch_size, *net.shape))
    ]
    return [DETNUMPAIR(len(dets), dets) for dets in found]


def do_nms_sort(dets: Candidates, total: int, classes: int, thresh: float) -> None:
    """Within each class, by plain IoU whatever the cfg's nms_kind."""
    prob = dets.prob[:total, :classes]
    row, class_id = np.nonzero(prob)
    if not len(row):
        return
    # Darknet sorts the array for one class after another, and scripts see what that leaves.
    order = np.lexsort(-prob.T[np.unique(class_id)])
    xyxy = boxes.corners(dets.xywh[row])
    kept = suppress(xyxy, prob[row, class_id], class_id, _overlap(thresh))
    prob[np.delete(row, kept), np.delete(class_id, kept)] = 0
    dets.reorder(order)


def do_nms_obj(dets: Candidates, total: int, classes: int, thresh: float) -> None:
    """Across classes, by objectness."""
    dets.reorder(np.argsort(-dets.objectness[:total], kind="stable"))
    (row,) = np.nonzero(dets.objectness[:total])
    xyxy = boxes.corners(dets.xywh[row])
    kept = suppress(xyxy, dets.objectness[row], np.zeros_like(row), _overlap(thresh))
    struck = np.delete(row, kept)
    dets.objectness[struck] = dets.prob[struck, :classes] = 0


def _overlap(thresh: float) -> float:
    """To suppress(), 0 means no NMS; here it strikes every box that touches a better one."""
    return checked_fraction("nms", thresh) or boxes.TINY
