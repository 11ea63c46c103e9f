"""A cfg for the user's own classes, made from a stock one."""

import math

from darknet_py.common.boxes import Size
from darknet_py.common.errors import DarknetError, warn
from darknet_py.formats.cfg import Config
from darknet_py.network.darknet import Darknet, build_network
from darknet_py.network.fitting import class_count, with_classes
from darknet_py.network.layers.heads import GaussianYolo, Yolo
from darknet_py.training.schedule import BURN_IN_PARTS
from darknet_py.training.support import has_norm

# AlexeyAB's rule of thumb.
ITERATIONS_PER_CLASS = 2000
LEAST_ITERATIONS = 6000


def new_cfg(
    net: Darknet,
    classes: int,
    iterations: int | None = None,
    batch: int | None = None,
    new_masks: bool = True,
) -> Config:
    """`net` is the base, built at the size that is wanted, and is used up."""
    base = net.config
    if not class_count(net):
        raise DarknetError(f"{base.source.name}: is no detector or classifier; start from one")
    iterations = iterations or max(LEAST_ITERATIONS, ITERATIONS_PER_CLASS * classes)
    stated = base.net.integer("batch", 1, 1)
    batch = batch or (stated if stated > 1 else 64)
    if batch == 1 and any(map(has_norm, net.layers)):
        raise DarknetError(f"{base.source.name}: has batch norm, so it needs a batch of 2 or more")
    settings = {
        "max_batches": iterations,
        "burn_in": min(1000, iterations // BURN_IN_PARTS),
        "policy": "steps",
        "steps": f"{iterations * 8 // 10},{iterations * 9 // 10}",
        "scales": "0.1,0.1",
    }
    changes = {(-1, key): value for key, value in settings.items()}
    yolos = [head for head in net.heads if isinstance(head, Yolo) and new_masks]
    for total in {len(head.all_anchors) for head in yolos}:
        for head, mask in _whole_masks([h for h in yolos if len(h.all_anchors) == total]).items():
            changes[head.index, "mask"] = ",".join(map(str, mask))
            head.num = len(mask)  # with_classes counts the filters from it
    config = with_size(with_batch(with_classes(net, classes).edited(changes), batch), net.size)
    build_network(config, None, "auto", None)  # never hand over a cfg that does not build
    return config


def with_batch(config: Config, batch: int) -> Config:
    # The cfg's share for one pass is known to fit in memory; a testing cfg gives no hint.
    stated = config.net.integer("batch", 1, 1)
    share = max(stated // config.net.integer("subdivisions", 1, 1) if stated > 1 else 4, 1)
    sizes = [n for n in range(1, min(share, batch) + 1) if batch % n == 0]
    if sizes[-1] == 1 < min(share, batch):
        warn(
            f"a batch of {batch} does not divide into passes of 2 to {share} pictures, so each has "
            "one picture, which is slow and weakens batch norm; give an even `batch`"
        )
    return config.edited({(-1, "batch"): batch, (-1, "subdivisions"): batch // sizes[-1]})


def gaussian_bounds(net: Darknet) -> dict[tuple[int, str], object]:
    """The lines that a Gaussian head lacks. Its deviations' gradient has no bound of its own, and
    by default outweighs the box's, so that a new head diverges."""
    return {
        (head.index, key): value
        for head in net.heads
        if isinstance(head, GaussianYolo)
        for key, value in (
            ("uc_normalizer", head.section.number("iou_normalizer", net.dialect.iou_normalizer)),
            ("max_delta", 2),
        )
        if key not in head.section
    }


def with_size(config: Config, size: Size) -> Config:
    """A classifier's crops keep their proportion to the input."""
    section = config.net
    before = section.integer("width", 0), section.integer("height", 0)
    if before == size:
        return config
    changes = {(-1, "width"): size[0], (-1, "height"): size[1]}
    for key in ("min_crop", "max_crop"):
        if key in section and before[0]:
            changes[-1, key] = section.integer(key, 0) * size[0] // before[0]
    return config.edited(changes)


def _whole_masks(heads: list[Yolo]) -> dict[Yolo, list[int]]:
    """New masks, if these leave out an anchor: its boxes would train as background. Heads keep
    their order by size and, where that is enough, their number of anchors, so that the base's
    weights still fit."""
    areas = [math.prod(anchor) for anchor in heads[0].all_anchors]
    anchors = sorted(range(len(areas)), key=areas.__getitem__)
    if set(anchors) <= {anchor for head in heads for anchor in head.mask}:
        return {}
    lacking = max(len(anchors) - sum(head.num for head in heads), 0)
    masks, start = {}, 0
    for rank, head in enumerate(sorted(heads, key=lambda h: float(h.anchors.prod(1).mean()))):
        count = head.num + len(range(rank, lacking, len(heads)))
        masks[head] = anchors[: start + count][-count:]
        start += count
    return masks
