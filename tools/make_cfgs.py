"""Write the cfgs and class names in cfgs/ from the architectures. Run: python tools/make_cfgs.py"""

from collections.abc import Callable, Sequence
from pathlib import Path

FOLDER = Path(__file__).resolve().parent.parent / "cfgs"

COCO = """person, bicycle, car, motorbike, aeroplane, bus, train, truck, boat, traffic light,
fire hydrant, stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear,
zebra, giraffe, backpack, umbrella, handbag, tie, suitcase, frisbee, skis, snowboard, sports ball,
kite, baseball bat, baseball glove, skateboard, surfboard, tennis racket, bottle, wine glass, cup,
fork, knife, spoon, bowl, banana, apple, sandwich, orange, broccoli, carrot, hot dog, pizza, donut,
cake, chair, sofa, pottedplant, bed, diningtable, toilet, tvmonitor, laptop, mouse, remote,
keyboard, cell phone, microwave, oven, toaster, sink, refrigerator, book, clock, vase, scissors,
teddy bear, hair drier, toothbrush"""
VOC = """aeroplane, bicycle, bird, boat, bottle, bus, car, cat, chair, cow, diningtable, dog, horse,
motorbike, person, pottedplant, sheep, sofa, train, tvmonitor"""

V2_ANCHORS = "0.57273,0.677385, 1.87446,2.06253, 3.33843,5.47434, 7.88282,3.52778, 9.77052,9.16828"
V3_ANCHORS = "10,13, 16,30, 33,23, 30,61, 62,45, 59,119, 116,90, 156,198, 373,326"
TINY_ANCHORS = "10,14, 23,27, 37,58, 81,82, 135,169, 344,319"

COLOUR = {"saturation": 1.5, "exposure": 1.5, "hue": 0.1}
COCO_SCHEDULE = {
    "learning_rate": 0.001,
    "burn_in": 1000,
    "max_batches": 500200,
    "policy": "steps",
    "steps": "400000,450000",
    "scales": "0.1,0.1",
}
V3_LOSS = {"jitter": 0.3, "ignore_thresh": 0.7, "truth_thresh": 1, "random": 1}
V4_HEAD = V3_LOSS | {
    "random": 0,
    "resize": 1.5,
    "scale_x_y": 1.05,
    "cls_normalizer": 1.0,
    "iou_normalizer": 0.07,
    "iou_loss": "ciou",
    "nms_kind": "greedynms",
    "beta_nms": 0.6,
}


class Cfg:
    """Collects sections. Each method that adds a layer returns its number."""

    def __init__(self, title: str, side: int, subdivisions: int, **options: object) -> None:
        self.blocks = [f"# {title}\n# Written by tools/make_cfgs.py."]
        self.count = -1
        size = {"width": side, "height": side, "channels": 3}
        batch = {"batch": 64, "subdivisions": subdivisions, "momentum": 0.9, "decay": 0.0005}
        self.add("net", **(size | batch | COLOUR | options))

    def add(self, kind: str, /, **options: object) -> int:
        label = [f"# {self.count}"] if self.count >= 0 else []
        lines = [*label, f"[{kind}]", *(f"{key}={value}" for key, value in options.items())]
        self.blocks.append("\n".join(lines))
        self.count += 1
        return self.count - 1

    def conv(self, filters: int, size: int, stride: int = 1) -> int:
        shape = {"filters": filters, "size": size, "stride": stride, "pad": 1}
        return self.add("convolutional", batch_normalize=1, **shape, activation="leaky")

    def alternate(self, wide: int, count: int, first: int = 1) -> int:
        """3x3 convolutions of `wide` filters in turn with 1x1 of half as many."""
        sizes = [first, 4 - first] * count
        return [self.conv(wide if size == 3 else wide // 2, size) for size in sizes[:count]][-1]

    def pool(self, size: int = 2, stride: int = 2) -> int:
        return self.add("maxpool", size=size, stride=stride)

    def route(self, *layers: int, **options: object) -> int:
        return self.add("route", layers=",".join(map(str, layers)), **options)

    def project(self, filters: int) -> None:
        self.add("convolutional", filters=filters, size=1, stride=1, pad=1, activation="linear")

    def yolo(self, mask: Sequence[int], anchors: str, classes: int = 80, **more: object) -> None:
        self.project(len(mask) * (classes + 5))
        masked, num = ",".join(map(str, mask)), len(anchors.split())
        self.add("yolo", mask=masked, anchors=anchors, classes=classes, num=num, **more)

    def region(self, jitter: float, rescore: int) -> None:
        self.project(5 * 85)
        shape = {"anchors": V2_ANCHORS, "classes": 80, "coords": 4, "num": 5, "softmax": 1}
        scales = {"object_scale": 5, "noobject_scale": 1, "class_scale": 1, "coord_scale": 1}
        rest = {"bias_match": 1, "absolute": 1, "thresh": 0.6, "random": 1}
        self.add("region", **shape, **scales, **rest, jitter=jitter, rescore=rescore)

    def go_up(self, filters: int, skip: int) -> None:
        """From the trunk of the last head to the next finer scale."""
        self.route(-4)
        self.conv(filters, 1)
        self.add("upsample", stride=2)
        self.route(-1, skip)


def yolov1() -> Cfg:
    schedule = {"steps": "200,400,600,20000,30000", "scales": "2.5,2,2,0.1,0.1"}
    cfg = Cfg(
        "YOLOv1, VOC", 448, 8, learning_rate=0.0005, max_batches=40000, policy="steps", **schedule
    )
    cfg.conv(64, 7, 2)
    cfg.pool()
    cfg.conv(192, 3)
    for stage in ([(128, 256), (256, 512)], [(256, 512)] * 4 + [(512, 1024)], [(512, 1024)] * 2):
        cfg.pool()
        for narrow, wide in stage:
            cfg.conv(narrow, 1)
            cfg.conv(wide, 3)
    for stride in (1, 2, 1, 1):
        cfg.conv(1024, 3, stride)
    cfg.add("local", filters=256, size=3, stride=1, pad=1, activation="leaky")
    cfg.add("dropout", probability=0.5)
    cfg.add("connected", output=7 * 7 * (20 + 3 * 5), activation="linear")
    shape = {"classes": 20, "coords": 4, "side": 7, "num": 3, "softmax": 0, "sqrt": 1}
    scales = {"object_scale": 1, "noobject_scale": 0.5, "class_scale": 1, "coord_scale": 5}
    cfg.add("detection", **shape, **scales, rescore=1, jitter=0.2)
    return cfg


def yolov2() -> Cfg:
    cfg = Cfg("YOLOv2, COCO", 608, 8, angle=0, **COCO_SCHEDULE)
    cfg.conv(32, 3)
    for wide, count in ((64, 1), (128, 3), (256, 3), (512, 5), (1024, 5)):
        cfg.pool()
        cfg.alternate(wide, count, first=3)
    cfg.conv(1024, 3)
    cfg.conv(1024, 3)
    cfg.route(-9)
    cfg.conv(64, 1)
    cfg.add("reorg", stride=2)
    cfg.route(-1, -4)
    cfg.conv(1024, 3)
    cfg.region(jitter=0.3, rescore=1)
    return cfg


def tiny_trunk(title: str) -> Cfg:
    cfg = Cfg(title, 416, 2, angle=0, **COCO_SCHEDULE)
    for filters in (16, 32, 64, 128, 256, 512):
        cfg.conv(filters, 3)
        cfg.pool(stride=1 if filters == 512 else 2)
    cfg.conv(1024, 3)
    return cfg


def yolov2_tiny() -> Cfg:
    cfg = tiny_trunk("YOLOv2-tiny, COCO")
    cfg.conv(512, 3)
    cfg.region(jitter=0.2, rescore=0)
    return cfg


def tiny_heads(cfg: Cfg, skip: int, fine_mask: Sequence[int], options: dict[str, object]) -> Cfg:
    cfg.alternate(512, 2)
    cfg.yolo((3, 4, 5), TINY_ANCHORS, 80, **options)
    cfg.go_up(128, skip)
    cfg.conv(256, 3)
    cfg.yolo(fine_mask, TINY_ANCHORS, 80, **options)
    return cfg


def yolov3_tiny() -> Cfg:
    return tiny_heads(tiny_trunk("YOLOv3-tiny, COCO"), 8, (0, 1, 2), dict(V3_LOSS))


def yolov3(spp: bool = False) -> Cfg:
    title, side = ("YOLOv3-SPP, COCO", 608) if spp else ("YOLOv3, COCO", 416)
    cfg = Cfg(title, side, 16, angle=0, **COCO_SCHEDULE)
    cfg.conv(32, 3)
    stages = {}
    for wide, blocks in ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4)):
        cfg.conv(wide, 3, 2)
        for _ in range(blocks):
            cfg.alternate(wide, 2)
            stages[wide] = cfg.add("shortcut", **{"from": -3}, activation="linear")
    cfg.alternate(1024, 3)
    if spp:
        for size, back in ((5, [-2]), (9, [-4]), (13, [-1, -3, -5, -6])):
            cfg.pool(size, 1)
            cfg.route(*back)
        cfg.conv(512, 1)
    cfg.alternate(1024, 3, first=3)
    cfg.yolo((6, 7, 8), V3_ANCHORS, 80, **V3_LOSS)
    for wide, mask in ((512, (3, 4, 5)), (256, (0, 1, 2))):
        cfg.go_up(wide // 2, stages[wide])
        cfg.alternate(wide, 6)
        cfg.yolo(mask, V3_ANCHORS, 80, **V3_LOSS)
    return cfg


def yolov4_tiny() -> Cfg:
    faster = {"learning_rate": 0.00261, "max_batches": 2000200, "steps": "1600000,1800000"}
    cfg = Cfg("YOLOv4-tiny, COCO", 416, 1, angle=0, **(COCO_SCHEDULE | faster))
    cfg.conv(32, 3, 2)
    cfg.conv(64, 3, 2)
    for wide in (64, 128, 256):  # cross-stage partial blocks
        cfg.conv(wide, 3)
        cfg.route(-1, groups=2, group_id=1)
        cfg.conv(wide // 2, 3)
        cfg.conv(wide // 2, 3)
        cfg.route(-1, -2)
        skip = cfg.conv(wide, 1)
        cfg.route(-6, -1)
        cfg.pool()
    cfg.conv(512, 3)
    return tiny_heads(cfg, skip, (1, 2, 3), dict(V4_HEAD))


def qr() -> Cfg:
    """Residual stages and two [yolo] heads, as in YOLOv3, narrow enough to stay under 1 MB."""
    schedule = {"learning_rate": 0.004, "burn_in": 100, "max_batches": 3000, "policy": "steps"}
    steps = {"steps": "2300,2800", "scales": "0.1,0.1"}
    cfg = Cfg("QR-code locator", 320, 1, batch=16, mosaic=1, **schedule, **steps)
    anchors = "24,26, 36,44, 54,58, 76,88, 116,124, 190,200"
    head = {"scale_x_y": 1.1, "jitter": 0.2, "resize": 1.3, "ignore_thresh": 0.7, "iou_thresh": 0.5}
    cfg.conv(8, 3, 2)
    cfg.conv(16, 3, 2)
    stages = {}
    for wide in (32, 48, 80):
        cfg.conv(wide, 3, 2)
        for _ in range(3 if wide == 80 else 1):
            cfg.alternate(wide, 2)
            stages[wide] = cfg.add("shortcut", **{"from": -3}, activation="linear")
    cfg.alternate(80, 2)
    cfg.yolo((3, 4, 5), anchors, 1, **head)
    cfg.go_up(32, stages[48])
    cfg.alternate(64, 2)
    cfg.yolo((0, 1, 2), anchors, 1, **head)
    return cfg


MODELS: dict[str, Callable[[], Cfg]] = {
    "yolov1": yolov1,
    "yolov2": yolov2,
    "yolov2-tiny": yolov2_tiny,
    "yolov3": yolov3,
    "yolov3-spp": lambda: yolov3(spp=True),
    "yolov3-tiny": yolov3_tiny,
    "yolov4-tiny": yolov4_tiny,
    "qr": qr,
}


def files() -> dict[str, str]:
    cfgs = {f"{name}.cfg": "\n\n".join(build().blocks) + "\n" for name, build in MODELS.items()}
    return cfgs | {
        f"{name}.names": "".join(f"{word.strip()}\n" for word in text.split(","))
        for name, text in (("coco", COCO), ("voc", VOC), ("qr", "qr code"))
    }


if __name__ == "__main__":
    for name, text in files().items():
        (FOLDER / name).write_text(text, newline="\n")
