"""Write a network as one ONNX file, and run that file against the module before keeping it."""

import json
import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from darknet_py import __version__
from darknet_py.engines.base import Spec
from darknet_py.engines.graph import describe, fold
from darknet_py.errors import DarknetError, first_line
from darknet_py.files import StrPath, write_bytes
from darknet_py.inference import boxes as geometry
from darknet_py.inference.nms import exponent
from darknet_py.inference.resize import OPENCV_MODES
from darknet_py.network import Darknet
from darknet_py.parity.measure import SCORE_SCALE, agree, jittered, worst_error
from darknet_py.parity.seeded import seeded_input
from darknet_py.storage import count_values

OPSET = 18
MAX_BYTES = 2**31 - 2**22  # protobuf's limit, less room for the graph
MAX_CANDIDATES = 8192


class Plain(nn.Module):
    """What `net(x)` returns."""

    def __init__(self, net: Darknet) -> None:
        super().__init__()
        self.net = net
        self.names = ["boxes", "scores"] if net.heads else ["output"]

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        y = self.net(x)
        return tuple(y) if self.net.heads else (y,)


class Raw(Plain):
    """The tensors that enter the heads, named for the layers that make them."""

    def __init__(self, net: Darknet) -> None:
        super().__init__(net)
        self.names = [f"layer_{head.sources[0]}" for head in net.heads]

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.net.head_inputs(x))


class WithNms(Plain):
    """Final detections. ONNX's own NMS knows only plain IoU, so a loop picks the survivors."""

    def __init__(self, net: Darknet, threshold: float, nms: float, limit: int) -> None:
        super().__init__(net)
        self.threshold, self.nms, self.limit = threshold, nms, limit
        spec = describe(net)
        self.beta = exponent(spec.nms_kind, spec.nms_beta)
        self.names = ["boxes", "scores", "classes", "count"]

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        # The check's noise may hold no objects, so it also gets what enters the NMS.
        decoded = self.net.decode(x)
        return *self.select(*decoded), decoded.boxes, decoded.scores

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


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter reports on its own internals, which a user can do nothing about."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled)


def export(module: Plain, path: StrPath, names: Sequence[str], resize: str = "auto") -> float:
    """Write `module`, whose network is changed, and return the file's worst error against it."""
    net, cfg = module.net, module.net.config.source.name
    spec = describe(net)
    if spec.stateful:
        raise DarknetError(f"{cfg}: has recurrent state, which the export cannot hold")
    if 4 * count_values(net.layers) > MAX_BYTES:
        raise DarknetError(f"{cfg}: its weights pass 2 GiB, the most that one ONNX file holds")
    x = torch.from_numpy(np.concatenate([seeded_input(net.input_shape, seed) for seed in range(3)]))
    module.eval().requires_grad_(False)
    with _quiet():
        expected, nearby = (
            [output.numpy() for output in module(batch)]
            for batch in (x, torch.from_numpy(jittered(x.numpy())))
        )
        fold(net)
        try:
            program = torch.onnx.export(
                module,
                (x[:2],),
                input_names=["images"],
                output_names=module.names,
                dynamic_shapes=({0: "batch"},),
                opset_version=OPSET,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = first_line(error.__cause__ or error)
            raise DarknetError(f"{cfg}: torch cannot export it ({cause})") from error
    assert program is not None
    model = program.model_proto
    _strip(model.graph)
    del model.metadata_props[:]
    model.producer_name, model.producer_version = "darknet_py", __version__
    for key, value in _metadata(spec, module, names, resize).items():
        model.metadata_props.add(key=key, value=value)
    del program

    found = _run(model.SerializeToString(), x.numpy())
    # With NMS, rounding can reorder near ties, so of its results only the scores are compared.
    checked = (1, 4, 5) if isinstance(module, WithNms) else range(len(expected))
    if not all(agree(found[at], expected[at], nearby[at]) for at in checked):
        raise DarknetError(f"{cfg}: the export does not match the module, so nothing was written")
    del model.graph.output[len(module.names) :]
    write_bytes(path, model.SerializeToString())
    return max(worst_error(found[at], expected[at], SCORE_SCALE) for at in checked)


def _strip(graph: onnx.GraphProto) -> None:
    """Drop the exporter's stack traces, which hold this machine's paths."""
    for item in (
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    ):
        del item.metadata_props[:]
        item.doc_string = ""
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _strip(attribute.g)


def _metadata(spec: Spec, module: Plain, names: Sequence[str], resize: str) -> dict[str, str]:
    mode = spec.resize_for(resize)
    by_opencv = OPENCV_MODES.get(mode)
    preprocessing = {
        "layout": "NCHW",
        "colour": "RGB" if spec.channels == 3 else "grey" if spec.channels == 1 else None,
        "scale": 1 / 255,
        "width": spec.width,
        "height": spec.height,
        "resize": "stretch" if by_opencv else mode,
        "interpolation": f"cv2.resize on bytes, {by_opencv}"
        if by_opencv
        else "bilinear, corners aligned",
        "letterbox_value": 0.5,
    }
    facts = {
        "names": json.dumps(list(names), ensure_ascii=False),
        "preprocessing": json.dumps(preprocessing),
        "dialect": spec.dialect,
    }
    if "boxes" in module.names:
        nms = {"kind": spec.nms_kind, "beta": spec.nms_beta}
        if isinstance(module, WithNms):
            nms |= {"score_threshold": module.threshold, "overlap_threshold": module.nms}
        facts |= {"box_format": "cx, cy, w, h as fractions of the input", "nms": json.dumps(nms)}
    return facts


def _run(model: bytes, x: np.ndarray) -> list[np.ndarray]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when it is imported
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return list(session.run(None, {"images": x}))
