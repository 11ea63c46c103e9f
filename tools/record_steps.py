"""Record where a few of Darknet's training steps take small networks, in tests/cases/steps.

    python tools/record_steps.py LIBDARKNET...

Use CPU builds without AVX. Each .npz holds a cfg, the weights before and after, and how many steps
lie between. Every step takes the one batch of batch.npz, with its pictures in another order.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from darknet_py import Darknet
from darknet_py.network.seeded import make_lively
from darknet_py.parity.libdarknet import Library

TESTS = Path(__file__).resolve().parent.parent / "tests"
FOLDER = TESTS / "cases" / "steps"
STEPS, BATCH, CLASSES = 3, 8, 3

NET = (
    f"net width=64 height=48 channels=3 batch={BATCH} subdivisions=2 max_batches=9 "
    "learning_rate=.0005 burn_in=2 power=1 momentum=.9 decay=.5"
)
CONV = "convolutional pad=1 activation=leaky"
LINEAR = "convolutional size=1 activation=linear"
# Darknet's N-1 variance is negligible in a batch norm that sees the whole input.
STEM = f"{CONV} filters=4 size=3 batch_normalize=1; maxpool size=4 stride=4"
TRUNK = f"{STEM}; {CONV} filters=4 size=3 stride=2 learning_rate=2"
# On a CPU, AlexeyAB's convolution overwrites the gradient that its input got from other layers.
FORK = "route layers=-1"
ANCHORS = f"anchors=8,10,20,14,30,28 num=3 classes={CLASSES} ignore_thresh=.3"
YOLO = f"{NET}; {TRUNK}; {LINEAR} filters=24; yolo {ANCHORS}"
GAUSSIAN = f"{NET} learning_rate=.0001; {TRUNK}; {LINEAR} filters=36; Gaussian_yolo {ANCHORS}"
NEW_COORDS = YOLO.replace("=linear", "=logistic") + " new_coords=1 scale_x_y=2"
CLASSIFIER = f"{NET}; {TRUNK}; maxpool size=2 stride=2; connected output=6 activation=linear"
WEIGHTED = "counters_per_class=30,10,20 cls_normalizer=.5 obj_normalizer=.7 label_smooth_eps=.1"
SMOOTH = "objectness_smooth=1 truth_thresh=.5"

BOTH = {
    "mse": YOLO,
    "softmax": f"{CLASSIFIER}; softmax",
    "softmax-cost": f"{CLASSIFIER}; softmax groups=2 temperature=2; cost type=sse scale=.5",
    "small-norm": f"{NET}; {TRUNK}; {CONV} filters=4 size=3 stride=2 batch_normalize=1; "
    f"{LINEAR} filters=24; yolo {ANCHORS}",
}
CASES = {
    "pjreddie": BOTH,
    "alexeyab": BOTH
    | {
        "iou": f"{YOLO} iou_loss=iou iou_normalizer=.07",
        "giou": f"{YOLO} iou_loss=giou iou_normalizer=.5",
        "diou": f"{YOLO} iou_loss=diou",
        "ciou": f"{YOLO} iou_loss=ciou iou_thresh=.2 max_delta=2 scale_x_y=1.1",
        "weighted": f"{YOLO} {WEIGHTED} truth_thresh=.5 iou_thresh=.2 iou_thresh_kind=giou",
        "objectness-smooth": f"{YOLO} {SMOOTH} iou_thresh=.4 iou_thresh_kind=ciou",
        "new-coords": NEW_COORDS,
        "new-coords-ciou": f"{NEW_COORDS} iou_loss=ciou objectness_smooth=1 iou_thresh=.2",
        "two-heads": f"{NET}; {STEM}; {FORK}; convolutional filters=4 stride=2 activation=mish; "
        f"{FORK}; {CONV} filters=4; shortcut from=3; {FORK}; {LINEAR} filters=16; "
        f"yolo {ANCHORS} mask=1,2; route layers=6 groups=2 group_id=1; upsample; "
        f"route layers=-1,1; {LINEAR} filters=8; yolo {ANCHORS} mask=0",
        "onlyforward": f"{NET} decay=0; {TRUNK}; {FORK}; {LINEAR} filters=8; "
        f"yolo {ANCHORS} mask=0 onlyforward=1; route layers=2; {CONV} filters=2 onlyforward=1; "
        f"route layers=-1,2; {LINEAR} filters=16; yolo {ANCHORS} mask=1,2",
        "region": f"{NET}; {TRUNK}; {LINEAR} filters=16; region anchors=1,1,3,2 num=2 "
        f"classes={CLASSES} thresh=.3 object_scale=5 softmax=1 bias_match=1 rescore=1",
        "gaussian": GAUSSIAN,
        "gaussian-giou": f"{GAUSSIAN} iou_loss=giou iou_thresh=.213 uc_normalizer=.5 max_delta=3",
        "gaussian-corner": f"{GAUSSIAN} iou_loss=ciou yolo_point=left_top scale_x_y=1.1",
        "gaussian-smooth": f"{GAUSSIAN} {SMOOTH} {WEIGHTED} max_delta=5",
        "softmax-smooth": CLASSIFIER.replace(NET, f"{NET} label_smooth_eps=.2")
        + "; softmax noloss=1; cost",
    },
}


def cfg_text(sections: str) -> str:
    """Of a key that is given twice, the later stays."""
    lines = []
    for kind, *options in map(str.split, sections.split(";")):
        lines += [f"[{kind}]", *{option.split("=")[0]: option for option in options}.values()]
    return "\n".join(lines) + "\n"


def make_batch() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    images = 85 * rng.integers(4, size=(BATCH, 3, 48, 64), dtype=np.uint8)
    truths = np.dstack(
        [
            rng.integers(CLASSES, size=(BATCH, 6)),
            rng.uniform(0.1, 0.9, (BATCH, 6, 2)),
            rng.uniform(0.04, 0.6, (BATCH, 6, 2)),
        ]
    )
    truths[:, 1, 1:] = truths[:, 0, 1:] + 0.002  # two objects in one slot
    truths[2], truths[3, 3:] = 0, 0
    return images, truths.astype(np.float32)


def in_darknets_layout(truths: np.ndarray, net: Darknet) -> np.ndarray:
    if not net.heads:  # as fill_truth_smooth() writes them
        count, eps = net.last.shape.size, net.config.net.number("label_smooth_eps", 0)
        return np.where(truths[:, 0, :1] == np.arange(count), 1 - eps, eps / (count - 1))
    rows = np.zeros((BATCH, net.dialect.yolo_max_truths, 5 + (net.dialect.fork == "alexeyab")))
    rows[:, : truths.shape[1], :5] = np.roll(truths, -1, 2)
    return rows


def record(name: str, text: str, library: Library, images: np.ndarray, truths: np.ndarray) -> None:
    net = make_lively(Darknet.load(text.encode(), None, library.dialect))
    for head in net.heads:  # or boxes would span 1e-5 to 1e5 pictures, where rounding decides
        net.layers[head.sources[0]].arrays()[-1].values.data.mul_(0.15)
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, file) for file in ("net.cfg", "before", "after", "x.npy", "y.npy")]
        cfg, before, after, x, y = files
        cfg.write_text(text)
        net.save(before)
        for path, batch in ((x, images / 255), (y, in_darknets_layout(truths, net))):
            steps = [np.roll(batch, step, 0).reshape(BATCH, -1) for step in range(STEPS)]
            np.save(path, np.array(steps, np.float32))
        script = TESTS / "training" / "darknet_step.py"
        subprocess.run([sys.executable, script, library.path, *files], check=True)
        np.savez_compressed(
            FOLDER / f"{library.dialect.fork}-{name}.npz",
            cfg=np.fromfile(cfg, np.uint8),
            before=np.fromfile(before, np.uint8),
            after=np.fromfile(after, np.uint8),
            steps=STEPS,
        )


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    images, truths = make_batch()
    np.savez_compressed(FOLDER / "batch.npz", images=images, truths=truths)
    for library in map(Library.find, sys.argv[1:]):
        for name, sections in CASES[library.dialect.fork].items():
            record(name, cfg_text(sections), library, images, truths)
