"""What an exported file computes."""

import numpy as np
import torch
from torch import Tensor

from darknet_py.common import boxes as geometry
from darknet_py.network.darknet import Darknet
from darknet_py.network.graph import Form, classify

MAX_CANDIDATES = 8192


class Plain(Form):
    """What `net(x)` returns."""

    def __init__(self, net: Darknet, batch: int | None = None) -> None:
        super().__init__(net, batch or 2)  # torch would take a batch of 1 to be fixed
        self.fixed_batch = batch
        self.outputs = ["boxes", "scores"] if net.heads else ["output"]

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        y = self.net(x)
        return tuple(y) if self.net.heads else (y,)

    def examples(self) -> list[np.ndarray]:
        (x,) = super().examples()
        return [x, 1 - x[: self.fixed_batch or 1]]

    def describe_input(self) -> str:
        return super().describe_input().replace("batch", str(self.fixed_batch or "batch"))


class Openable(Plain):
    """A form whose file names what engines need, so that a reader can cut the network out of it."""

    prefix = ""  # keeps those names apart from the outputs'

    def __init__(self, net: Darknet, batch: int | None = None) -> None:
        super().__init__(net, batch)
        has_tree = any(getattr(layer, "tree", None) for layer in net.heads or [net.last])
        self.roles = self.outputs + ["gate" if net.heads else "ranked"] * has_tree
        self.tensors = {"images": "images"} | {role: self.prefix + role for role in self.roles}
        self.probes = tuple(
            self.prefix + r for r in self.roles if self.prefix or r not in self.outputs
        )

    def trunk(self, x: Tensor) -> tuple[Tensor, ...]:
        """Boxes, scores and gate, or a classifier's output and what a tree ranks."""
        return tuple(self.net.decode(x)) if self.net.heads else classify(self.net, x)

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        first, *rest = self.trunk(x)[: len(self.roles)]
        shape = self.net.last.shape
        is_flat = self.net.heads or shape[1:] == (1, 1)
        return first if is_flat else first.reshape(-1, *shape), *rest


class Raw(Plain):
    """The tensors that enter the heads, named for the layers that make them."""

    def __init__(self, net: Darknet, batch: int | None = None) -> None:
        super().__init__(net, batch)
        self.outputs = [f"layer_{head.sources[0]}" for head in net.heads]

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.net.head_inputs(x))


class WithNms(Openable):
    """Final detections. ONNX's own NMS knows only plain IoU, so a loop picks the survivors."""

    prefix = "all_"

    def __init__(self, net: Darknet, threshold: float, nms: float, limit: int) -> None:
        super().__init__(net)
        self.threshold, self.nms, self.limit = threshold, nms, limit
        self.beta = self.spec.nms_exponent
        self.outputs = ["boxes", "scores", "classes", "count"]

    @property
    def checked(self) -> list[str]:
        return ["scores", *self.probes]  # rounding can reorder near ties

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        # The check's noise may hold no objects, so it also gets what enters the NMS.
        decoded = self.net.decode(x)
        return *self.select(*decoded), *decoded[: len(self.roles)]

    def select(self, boxes: Tensor, scores: Tensor, gate: Tensor) -> tuple[Tensor, ...]:
        classes = scores.shape[2]
        scores = (scores * (gate > self.threshold)[..., None]).flatten(1)
        scores, picks = scores.topk(min(MAX_CANDIDATES, scores.shape[1]))
        boxes = boxes.gather(1, (picks // classes)[..., None].expand(-1, -1, 4))
        class_id, xyxy = picks % classes, geometry.corners(boxes, torch)
        ranks = torch.arange(scores.shape[1], device=scores.device)

        def unfinished(step: Tensor, waiting: Tensor, kept: Tensor) -> Tensor:
            return (step < self.limit) & (waiting.sum() > 0)

        def keep_best(step: Tensor, waiting: Tensor, kept: Tensor) -> tuple[Tensor, ...]:
            best = waiting.argmax(1, keepdim=True)  # the first, and scores are in order
            struck = chosen = ranks == best
            if self.nms:
                box = xyxy.gather(1, best[..., None].expand(-1, -1, 4))
                overlap = geometry.iou(box, xyxy, torch)
                if self.beta is not None:
                    overlap = overlap - geometry.distance(box, xyxy, torch) ** self.beta
                struck = chosen | ((overlap > self.nms) & (class_id == class_id.gather(1, best)))
            return step + 1, waiting * ~struck, kept + waiting * chosen

        passing = (scores > self.threshold).float()
        start = torch.zeros((), dtype=torch.int64), passing, torch.zeros_like(passing)
        _, _, kept = torch.while_loop(unfinished, keep_best, start)
        scores, order = (scores * kept).topk(min(self.limit, len(ranks)))
        real = scores > 0
        boxes = torch.where(real[..., None], boxes.gather(1, order[..., None].expand(-1, -1, 4)), 0)
        return boxes, scores, torch.where(real, class_id.gather(1, order), -1), real.sum(1)
