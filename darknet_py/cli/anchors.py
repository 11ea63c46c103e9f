import argparse

from darknet_py.cli import shared
from darknet_py.common import kinds


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", metavar="DATA", help="a data set, of which the training pictures are used"
    )
    parser.add_argument(
        "--count", type=shared.at_least(1), metavar="N", help="default: the cfg's, or 9"
    )
    parser.add_argument(
        "--cfg", metavar="FILE", help="take the size, resize and heads from this cfg"
    )
    parser.add_argument(
        "--size", type=shared.size, metavar="WxH", help="default: the cfg's, or 416x416"
    )
    shared.add(parser, "dialect seed json")


def run(args: shared.Args) -> None:
    from darknet_py.evaluation.dataset import Data
    from darknet_py.training.anchors import Layout, anchors_for

    data = Data(args.data)
    kinds.ANCHORS.check(args.json, args.cfg, *data.files())

    layout = (
        Layout.of_cfg(args.cfg, args.dialect, args.size)
        if args.cfg
        else Layout(args.size or (416, 416))
    )
    found = anchors_for(data, layout, args.count, args.seed)
    masks = layout.masks(len(found.sizes))
    lines = [
        f"anchors = {found.line()}",
        f"num = {len(found.sizes)}",
        *(f"mask = {','.join(map(str, mask))}" for mask in masks),
        f"# mean IoU {100 * found.mean_iou:.2f}% at {layout.size[0]}x{layout.size[1]}"
        + "; one mask for each [yolo], in order" * (len(masks) > 1),
    ]
    facts = {"anchors": found.sizes.tolist(), "masks": masks, "mean_iou": found.mean_iou}
    shared.report(args, facts, "\n".join(lines))
