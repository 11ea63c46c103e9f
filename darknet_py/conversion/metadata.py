"""What an exported file says about itself."""

import json
import math
from collections.abc import Sequence

from darknet_py.conversion.end_to_end import EndToEnd
from darknet_py.conversion.forms import Openable, Raw, WithNms, Yolov8
from darknet_py.conversion.settings import Settings
from darknet_py.engines.exported import FORMAT
from darknet_py.engines.spec import Spec
from darknet_py.media.resize import OPENCV_MODES
from darknet_py.network.graph import Form
from darknet_py.network.layers.heads import AnchorHead, Region

BOX_FORMATS = {
    "plain": "cx, cy, w, h as fractions of the input",
    "yolov8": "cx, cy, w, h in pixels of the input",
    "end_to_end": "x1, y1, x2, y2 in pixels of the picture",
}


def _description(form: Form, names: Sequence[str], settings: Settings, weights: list[str]) -> str:
    """All that opening the file again takes. Notes are left out, since they can hold paths."""
    facts = {
        "format": FORMAT,
        "form": settings.form,
        "spec": form.spec.to_dict() | {"notes": []},
        "names": list(names),
        "resize": form.spec.resize_for(settings.resize),
        "precision": settings.precision,
        "tensors": form.tensors if isinstance(form, Openable) else None,
        "weights": weights,
    }
    return json.dumps(facts, ensure_ascii=False)


def _preprocessing(spec: Spec, mode: str) -> dict[str, object]:
    by_opencv = OPENCV_MODES.get(mode)
    return {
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


def _heads(form: Raw) -> list[dict[str, object]]:
    """How to decode each output. `anchors` are the ones that its mask picks."""
    heads = []
    for head, output in zip(form.net.heads, form.outputs, strict=True):
        facts = {"output": output} | head.facts()
        if isinstance(head, AnchorHead):
            facts["anchors"] = head.anchors.double().numpy().round(6).tolist()
        if isinstance(head, Region) and head.tree:
            parents = head.tree.ancestors[0, :-1]
            facts["parents"] = parents.where(parents < head.classes, -1).tolist()
        heads.append(facts)
    return heads


def _as_ultralytics(spec: Spec, names: Sequence[str], batch: int | None) -> dict[str, str]:
    """Its readers take these for Python literals."""
    facts = {
        "task": "detect",
        "names": dict(enumerate(map(str, names))),
        "imgsz": [spec.height, spec.width],
        "stride": math.gcd(32, spec.height, spec.width),  # they round the size up to a multiple
        "batch": batch or 1,
        "channels": spec.channels,
        "args": {"dynamic": False, "nms": False},  # or a free batch is taken for a free size
    }
    return {key: str(value) for key, value in facts.items()}


def metadata(
    form: Form, names: Sequence[str], settings: Settings, weights: list[str]
) -> dict[str, str]:
    """`weights` is their fingerprint."""
    spec = form.spec
    preprocessing = _preprocessing(spec, spec.resize_for(settings.resize))
    if isinstance(form, EndToEnd):  # the rest is inside the file
        preprocessing = {"layout": "HWC", "colour": "RGB", "scale": 1, "resize": None}
    facts = {
        "names": json.dumps(list(names), ensure_ascii=False),
        "preprocessing": json.dumps(preprocessing),
        "dialect": spec.dialect,
        "darknet_py": _description(form, names, settings, weights),
    }
    if spec.heads:
        nms: dict[str, object] = {"kind": spec.nms_kind, "beta": spec.nms_beta}
        if isinstance(form, WithNms | EndToEnd):
            nms |= {"score_threshold": settings.threshold, "overlap_threshold": settings.nms}
        facts["nms"] = json.dumps(nms)
        if isinstance(form, Raw):
            facts["heads"] = json.dumps(_heads(form))
        else:
            facts["box_format"] = BOX_FORMATS.get(settings.form, BOX_FORMATS["plain"])
    if isinstance(form, Yolov8):
        facts |= _as_ultralytics(spec, names, settings.batch)
    return facts
