"""What an exported file says about itself."""

import json
from collections.abc import Sequence

from darknet_py.conversion.forms import Openable, WithNms
from darknet_py.conversion.settings import Settings
from darknet_py.engines.spec import Spec
from darknet_py.media.resize import OPENCV_MODES
from darknet_py.network.graph import Form

FORMAT = 1


def description(form: Form, names: Sequence[str], settings: Settings) -> str:
    """All that opening the file again takes. Notes are left out, since they can hold paths."""
    facts = {
        "format": FORMAT,
        "form": settings.form,
        "spec": form.spec.to_dict() | {"notes": []},
        "names": list(names),
        "resize": form.spec.resize_for(settings.resize),
        "precision": settings.precision,
        "tensors": form.tensors if isinstance(form, Openable) else None,
    }
    return json.dumps(facts, ensure_ascii=False)


def metadata(spec: Spec, form: Form, names: Sequence[str], resize: str) -> dict[str, str]:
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
    if "boxes" in form.outputs:
        nms = {"kind": spec.nms_kind, "beta": spec.nms_beta}
        if isinstance(form, WithNms):
            nms |= {"score_threshold": form.threshold, "overlap_threshold": form.nms}
        facts |= {"box_format": "cx, cy, w, h as fractions of the input", "nms": json.dumps(nms)}
    return facts
