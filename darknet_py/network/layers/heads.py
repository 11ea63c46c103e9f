"""Detection heads: Darknet's output buffer, and the boxes decoded from it."""

import operator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from darknet_py.common import limits
from darknet_py.common.boxes import Size
from darknet_py.network.layers.base import Layer, Shape, Site, layer, planes
from darknet_py.network.layers.hierarchy import Hierarchy

NMS_KINDS = ("default", "greedynms", "diounms", "cornersnms")


class Decoded(NamedTuple):
    """Rows run over cells from the top left, with the anchors innermost."""

    boxes: Tensor  # (N, rows, 4): centre and size, as fractions of the input
    scores: Tensor  # (N, rows, classes)
    gate: Tensor  # (N, rows): a row counts only if this passes the threshold too


class Head(Layer):
    """A layer whose output is a set of boxes."""

    classes: int
    num: int  # boxes for each cell
    count: int  # boxes in all
    nms_kind = "default"
    nms_beta = 0.6
    size_key = "filters"  # the key that sets the size of the layer before it
    only_stretches = False
    loss = ""  # the kind of head whose loss trains it, if any does
    settings: tuple[str, ...] = ()  # the attributes that decoding depends on

    def inputs_for(self, classes: int) -> int:
        """The `size_key` that the previous layer needs for this many classes."""
        raise NotImplementedError

    def decode(self, x: Tensor, size: Size) -> Decoded:
        """Boxes from the head's input, for a network input of `size`."""
        raise NotImplementedError

    def facts(self) -> dict[str, Any]:
        """What a program needs to decode this head's input by itself."""
        return {"kind": self.kind, "layer": self.index, "input": self.sources[0]} | {
            name: getattr(self, name) for name in ("classes", "num", "count", *self.settings)
        }

    def check_inputs(self, site: Site, found: int, formula: str) -> None:
        needed = self.inputs_for(self.classes)
        if found != needed:
            before = site.layers[-1].section if site.layers else site.net
            raise before.error(
                f"gives {found} outputs, but the [{self.kind}] on line {self.section.line} needs "
                f"{formula} = {needed}; set {self.size_key}={needed}, or correct classes",
                self.size_key,
            )


def cells(like: Tensor) -> tuple[Tensor, Tensor]:
    """The (column, row) of each cell of an (N, H, W, ...) tensor, and the grid's (W, H)."""
    h, w, _ = planes(like)
    rows, columns = (torch.arange(n, dtype=like.dtype, device=like.device) for n in (h, w))
    grid = torch.stack([columns.expand(h, w), rows[:, None].expand(h, w)], -1)[:, :, None]
    return grid, grid[-1, -1] + 1


def _decoded(xy: Tensor, wh: Tensor, scores: Tensor, gate: Tensor) -> Decoded:
    """From (N, H, W, anchors, ...) tensors; `xy` is still relative to its cell."""
    grid, extent = cells(xy)
    boxes = torch.cat([(xy + grid) / extent, wh], -1)
    rows, classes = planes(xy).size, operator.index(scores.shape[4])
    return Decoded(boxes.reshape(-1, rows, 4), scores.reshape(-1, rows, classes), gate.flatten(1))


class AnchorHead(Head):
    """A head whose input holds `entries` values and the classes for each anchor of each cell."""

    anchors: Tensor  # (num, 2)
    entries = 5

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        section = self.section
        self.classes = section.integer("classes", 20, 1)
        total = section.integer("num", 1, 1)
        if total > limits.ANCHORS:
            raise section.error(f"num={total} is over the limit of {limits.ANCHORS} anchors", "num")
        self.mask = mask = self.read_mask() or list(range(total))
        self.num = len(mask)
        self.count = self.num * site.shape.h * site.shape.w
        self.check_inputs(site, site.shape.c, f"{self.num} x ({self.classes} + {self.entries})")
        values = section.numbers("anchors")
        if len(values) < 2 * total:
            section.note(
                "doubtful",
                "anchors",
                f"anchors has {len(values)} numbers, but num={total} needs {2 * total}; the rest "
                "are 0.5, as in Darknet",
            )
            values += [0.5] * (2 * total - len(values))
        pairs = list(zip(values[::2], values[1::2], strict=False))
        self.all_anchors = pairs[:total]
        if not 0 <= min(mask) <= max(mask) < len(pairs):
            raise section.error(f"mask must name anchors 0 to {len(pairs) - 1}", "mask")
        if max(mask) >= total:
            section.note(
                "doubtful",
                "mask",
                f"mask goes past num={total}, where Darknet reads stray memory; the listed "
                f"anchors are used, so set num={len(pairs)}",
            )
        chosen = torch.tensor([pairs[i] for i in mask])
        self.register_buffer("anchors", chosen, persistent=False)

    def read_mask(self) -> list[int]:
        return []

    @property
    def objectness_entry(self) -> int:
        return self.entries - 1

    def inputs_for(self, classes: int) -> int:
        return self.num * (classes + self.entries)

    def rows(self, x: Tensor) -> Tensor:
        """(N, C, H, W) as (N, H, W, anchors, entries + classes)."""
        _, h, w = planes(x)  # with sizes that are plain numbers, an export computes no shapes
        return x.permute(0, 2, 3, 1).reshape(-1, h, w, self.num, self.entries + self.classes)

    def activate(self, rows: Tensor) -> list[Tensor]:
        """The parts of each row as they stand in Darknet's buffer."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat(self.activate(self.rows(x)), -1).flatten(3).permute(0, 3, 1, 2)


@layer("yolo")
class Yolo(AnchorHead):
    """The head of YOLOv3, v4, scaled v4 and v7."""

    loss = "yolo"
    shift = 0.0  # from the point that x and y give to the centre, in sizes of the box
    settings: tuple[str, ...] = "all_anchors", "mask", "scale_x_y", "new_coords"
    training_keys = "max jitter ignore_thresh truth_thresh random map"

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.scale_x_y = self.section.number("scale_x_y", 1)
        self.new_coords = self.entries == 5 and self.section.flag("new_coords")
        self.nms_kind = self.section.choice("nms_kind", "default", NMS_KINDS, lenient=True)
        self.nms_beta = self.section.number("beta_nms", 0.6)

    def read_mask(self) -> list[int]:
        return self.section.integers("mask")

    def widen(self, xy: Tensor) -> Tensor:
        return xy if self.scale_x_y == 1 else xy * self.scale_x_y - (self.scale_x_y - 1) / 2

    def activate(self, rows: Tensor) -> list[Tensor]:
        xy, wh, objectness, classes = rows.split([2, 2, 1, self.classes], -1)
        if self.new_coords:  # the convolution before it has applied the sigmoid
            return [self.widen(xy), wh, objectness, classes]
        return [self.widen(xy.sigmoid()), wh, objectness.sigmoid(), classes.sigmoid()]

    def extent(self, wh: Tensor, size: Size) -> Tensor:
        anchors = torch.stack([self.anchors[:, 0] / size[0], self.anchors[:, 1] / size[1]], 1)
        return wh * wh * (4 * anchors) if self.new_coords else wh.exp() * anchors

    def decode(self, x: Tensor, size: Size) -> Decoded:
        xy, wh, objectness, classes = self.activate(self.rows(x))
        return _decoded(xy, self.extent(wh, size), classes * objectness, objectness)


@layer("gaussian_yolo")
class GaussianYolo(Yolo):
    """A YOLOv3 head that also predicts how uncertain each coordinate is."""

    loss = "gaussian_yolo"
    settings = *Yolo.settings, "shift"
    entries = 9
    training_keys = (
        f"{Yolo.training_keys} max_delta counters_per_class label_smooth_eps objectness_smooth "
        "uc_normalizer iou_normalizer obj_normalizer cls_normalizer delta_normalizer iou_loss "
        "iou_thresh iou_thresh_kind resize"
    )

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        shifts = {"center": 0.0, "left_top": 0.5, "right_bottom": -0.5}
        self.shift = shifts[self.section.choice("yolo_point", "center", shifts, lenient=True)]

    def activate(self, rows: Tensor) -> list[Tensor]:
        x, ux, y, uy, w, uw, h, uh, objectness, classes = rows.split([1] * 9 + [self.classes], -1)
        x, y = self.widen(x.sigmoid()), self.widen(y.sigmoid())
        ux, uy, uw, uh = ux.sigmoid(), uy.sigmoid(), uw.sigmoid(), uh.sigmoid()
        return [x, ux, y, uy, w, uw, h, uh, objectness.sigmoid(), classes.sigmoid()]

    def decode(self, x: Tensor, size: Size) -> Decoded:
        *box, objectness, classes = self.activate(self.rows(x))
        xy, wh = torch.cat(box[0:4:2], -1), self.extent(torch.cat(box[4:8:2], -1), size)
        certainty = 1 - (box[1] + box[3] + box[5] + box[7]) / 4
        if self.shift:
            xy = xy + self.shift * wh * cells(xy)[1]
        return _decoded(xy, wh, classes * (objectness * certainty), objectness)


@layer("region")
class Region(AnchorHead):
    """The head of YOLOv2, and of YOLO9000 with a class tree."""

    loss = "region"
    settings = "all_anchors", "entries", "softmax", "background", "planar", "drops_doubtful"
    training_keys = (
        "max log sqrt jitter rescore thresh absolute random coord_scale object_scale "
        "noobject_scale mask_scale class_scale bias_match map"
    )

    def __init__(self, site: Site) -> None:
        self.planar = site.dialect.region_planar
        self.entries = site.section.integer("coords", 4, 4) + 1
        if self.entries > 5 and not self.planar:
            raise site.section.error("only the pjreddie dialect takes coords above 4", "coords")
        super().__init__(site)
        self.softmax, self.background = (
            self.section.flag("softmax"),
            self.section.flag("background"),
        )
        self.drops_doubtful = self.section.integer("classfix", 0) == -1 and not self.planar
        self.tree = Hierarchy.read(site, self.classes)

    def activate(self, rows: Tensor) -> list[Tensor]:
        xy, wh, rest = rows.split([2, 2, self.entries - 4 + self.classes], -1)
        # Coordinates past the fourth get the sigmoid, as on the GPU.
        extra = [rest[..., : self.entries - 5].sigmoid()] if self.entries > 5 else []
        both = rest[..., self.entries - 5 :]
        objectness, classes = both.split([1, self.classes], -1)
        if not self.background:
            objectness = objectness.sigmoid()
        if self.tree:
            classes = self.tree.softmax(classes)
        elif self.softmax and self.background:
            objectness, classes = both.softmax(-1).split([1, self.classes], -1)
        elif self.softmax:
            classes = classes.softmax(-1)
        elif self.planar:
            classes = classes.sigmoid()
        return [xy.sigmoid() if self.planar else xy, wh, *extra, objectness, classes]

    def forward(self, x: Tensor) -> Tensor:
        y = super().forward(x)
        return y if self.planar else y.permute(0, 2, 3, 1).reshape(-1, *planes(x))

    def decode(self, x: Tensor, size: Size) -> Decoded:
        xy, wh, *_, objectness, classes = self.activate(self.rows(x))
        xy, wh = xy if self.planar else xy.sigmoid(), wh.exp() * (self.anchors / cells(xy)[1])
        if self.background:
            objectness = torch.ones_like(objectness)
        if self.drops_doubtful:
            objectness = objectness * (objectness >= 0.5)
        if self.tree:
            return _decoded(xy, wh, self._tree_scores(self.tree, objectness, classes), objectness)
        scores = classes * objectness
        bounded = self.softmax or self.planar  # otherwise a score can exceed its objectness
        return _decoded(xy, wh, scores, objectness if bounded else scores.amax(-1))

    def _tree_scores(self, tree: Hierarchy, objectness: Tensor, classes: Tensor) -> Tensor:
        absolute = tree.absolute(classes)
        if self.dialect.tree_descends:
            return objectness * tree.descend(absolute, self.dialect.tree_threshold)
        return absolute * tree.last_above(absolute, 0.5)


@layer("detection")
class Detection(Head):
    """The head of YOLOv1."""

    loss = "detection"
    settings = "side", "softmax", "sqrt"
    takes_vector = True
    training_keys = (
        "rescore max coord_scale forced object_scale noobject_scale class_scale jitter random reorg"
    )
    size_key = "output"
    only_stretches = True

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        section = self.section
        self.classes, self.num = section.integer("classes", 1, 1), section.integer("num", 1, 1)
        self.side = section.integer("side", 7, 1)
        self.softmax, self.sqrt = section.flag("softmax"), section.flag("sqrt")
        if section.integer("coords", 1) != 4:
            raise section.error("a box has four coordinates; set coords=4", "coords")
        formula = f"{self.side} x {self.side} x ({self.classes} + 5 x {self.num})"
        self.check_inputs(site, site.shape.size, formula)
        self.shape, self.count = Shape(site.shape.size), self.side**2 * self.num

    def inputs_for(self, classes: int) -> int:
        return self.side**2 * (classes + 5 * self.num)

    def activate(self, x: Tensor) -> list[Tensor]:
        """Classes, confidences and boxes, each (N, side, side, 1 or num, values)."""
        side, shapes = self.side, [(1, self.classes), (self.num, 1), (self.num, 4)]
        parts = x.flatten(1).split([side**2 * a * b for a, b in shapes], 1)
        classes, confidence, boxes = (
            part.reshape(-1, side, side, *shape) for part, shape in zip(parts, shapes, strict=True)
        )
        return [classes.softmax(-1) if self.softmax else classes, confidence, boxes]

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([part.flatten(1) for part in self.activate(x)], 1)[:, :, None, None]

    def decode(self, x: Tensor, size: Size) -> Decoded:
        classes, confidence, boxes = self.activate(x)
        xy, wh = boxes.split(2, -1)
        scores = classes * confidence
        return _decoded(xy, wh * wh if self.sqrt else wh, scores, scores.amax(-1))
