"""Named models: where their files are, and what they must hash to."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from darknet_py.common.errors import DarknetError, UsageError, nearest
from darknet_py.common.files import bundled
from darknet_py.formats.cfg import Config
from darknet_py.formats.dialect import Dialect
from darknet_py.formats.names import CHECKPOINT
from darknet_py.formats.source import FileLike, Source
from darknet_py.zoo.downloads import Remote

DEFAULT = "yolov3"

HANK = "https://github.com/hank-ai/darknet/releases/download/v2.0/"
ALEXEY = "https://github.com/AlexeyAB/darknet/releases/download/"
PJREDDIE = ("https://data.pjreddie.com/files/", "https://pjreddie.com/media/files/")
CFGS = "https://raw.githubusercontent.com/AlexeyAB/darknet/59596d7880f6504768df41d6daa586f5cb2b932f/cfg/"
V3_RELEASE, V4_RELEASE = ALEXEY + "darknet_yolo_v3_optimal/", ALEXEY + "yolov4/"


@dataclass(frozen=True)
class NamedModel:
    name: str
    dialect: str
    megabytes: float
    sha256: str = ""  # of the weights; none if they come with the package
    mirrors: tuple[str, ...] = ()
    cfg_sha256: str = ""  # none if the cfg comes with the package
    classes: str = "coco"

    def remote_weights(self) -> Remote | None:
        return Remote(f"{self.name}.weights", self.sha256, self.mirrors) if self.sha256 else None

    def weights(self) -> Path:
        remote = self.remote_weights()
        return remote.fetch() if remote else bundled(f"{self.name}.weights")

    def names(self) -> Path:
        return bundled(f"{self.classes}.names")

    def cfg(self) -> Path:
        if self.cfg_sha256:
            return Remote(f"{self.name}.cfg", self.cfg_sha256, (CFGS,)).fetch()
        return bundled(f"{self.name}.cfg")


MODELS = {
    model.name: model
    for model in (
        NamedModel("qr", "alexeyab", 1, classes="qr"),
        NamedModel(
            "yolov1",
            "pjreddie",
            789,
            "df414df832ed10e3f2788df1e0e0ae573976573b97b5eec2c824ab9e5a8ae6d6",
            tuple(base + "yolov1/" for base in PJREDDIE),
            classes="voc",
        ),
        NamedModel(
            "yolov2",
            "pjreddie",
            204,
            "d9945162ed6f54ce1a901e3ec537bdba4d572ecae7873087bd730e5a7942df3f",
            (HANK, *PJREDDIE),
        ),
        NamedModel(
            "yolov2-tiny",
            "pjreddie",
            45,
            "16f4e870f1aed83f0089cb69bfda6b53cb7b2a4a01721be56eaf5c899dfac45f",
            (HANK, *PJREDDIE),
        ),
        NamedModel(
            "yolov3",
            "pjreddie",
            248,
            "523e4e69e1d015393a1b0a441cef1d9c7659e3eb2d7e15f793f060a21b32f297",
            (HANK, V3_RELEASE, *PJREDDIE),
        ),
        NamedModel(
            "yolov3-tiny",
            "pjreddie",
            35,
            "dccea06f59b781ec1234ddf8d1e94b9519a97f4245748a7d4db75d5b7080a42c",
            (HANK, *PJREDDIE),
        ),
        NamedModel(
            "yolov3-spp",
            "pjreddie",
            252,
            "87a1e8c85c763316f34e428f2295e1db9ed4abcec59dd9544f8052f50de327b4",
            PJREDDIE,
        ),
        NamedModel(
            "yolov4",
            "alexeyab",
            258,
            "e8a4f6c62188738d86dc6898d82724ec0964d0eb9d2ae0f0a9d53d65d108d562",
            (V3_RELEASE, V4_RELEASE),
            "a6d0f8e5c62cc8378384f75a8159b95fa2964d4162e33351b00ac82e0fc46a34",
        ),
        NamedModel(
            "yolov4-tiny",
            "alexeyab",
            24,
            "cf9fbfd0f6d4869b35762f56100f50ed05268084078805f0e7989efe5bb8ca87",
            (V4_RELEASE, ALEXEY + "darknet_yolo_v4_pre/", HANK),
        ),
        NamedModel(
            "yolov7",
            "alexeyab",
            148,
            "4ecf7ca13ec5039ec7b79b0f25b156fda5eaf819d6c2bb6828ba55fe4f928332",
            (V4_RELEASE, HANK),
            "16e66fa7a47b371be3c1f6afb9a8a8bcdad6edf2443b036691868a25f56b0cb2",
        ),
        NamedModel(
            "yolov7-tiny",
            "alexeyab",
            25,
            "06be302b1564f2e2c3e1db1f5ec02477ac05d0ae82405a8c1b2b8e4111101b66",
            (V4_RELEASE, HANK),
            "9fbd49151721a52d23112717c0d66552363c899befb8920a7c6857f4d9d8ba46",
        ),
    )
}


class Files(NamedTuple):
    cfg: FileLike | Config
    weights: FileLike
    names: Path | None
    dialect: str | Dialect


def named(name: str) -> NamedModel:
    if name not in MODELS:
        raise DarknetError(
            f"no model is named {name!r}; the nearest is {nearest(name, MODELS)}, and "
            "'dpy models' lists them all"
        )
    return MODELS[name]


def sort_out(
    model: str | None, cfg: FileLike | Config | None
) -> tuple[str | None, FileLike | Config | None]:
    """A model's name may stand in a cfg's place, but a cfg not in a name's."""
    if cfg is not None and model is not None:
        raise UsageError("give a model's name or a cfg, not both")
    if cfg is not None and not isinstance(cfg, Config):
        Source.of(cfg, "cfg")  # refuses any other kind of object
    if model is not None and str(model).lower().endswith(".onnx"):
        raise UsageError(f"{model}: is an ONNX export, which can only be run; give its `cfg`")
    if model is not None and _is_path(str(model)):
        raise UsageError(
            f"{model}: is a file, not a model's name; give it as `cfg`, with its `weights`"
        )
    return (cfg, None) if isinstance(cfg, str) and not _is_path(cfg) else (model, cfg)


def _is_path(text: str) -> bool:
    return text not in MODELS and bool(os.path.isfile(text) or re.search(r"/|\.[A-Za-z]+$", text))


def with_cfg(cfg: Any, weights: Any) -> tuple[Any, Any]:
    """Weights alone, also in a cfg's place, go with the cfg that they are named after, as
    my_best.weights is after my.cfg in the same folder."""
    lone = weights if cfg is None else cfg if weights is None else None
    if isinstance(lone, str | os.PathLike) and os.fspath(lone).lower().endswith(".weights"):
        path = Path(lone)
        for stem in (path.stem, CHECKPOINT.sub("", path.stem)):
            if os.path.isfile(beside := path.with_name(f"{stem}.cfg")):
                return beside, lone
        if lone is cfg and os.path.isfile(path):
            raise UsageError(f"{path}: has no {beside.name} beside it; give its cfg before it")
    return cfg, weights


def resolve_cfg(
    model: str | None,
    cfg: FileLike | Config | None,
    weights: FileLike | None,
    dialect: str | Dialect,
) -> tuple[FileLike | Config, str | Dialect]:
    """The cfg that is meant. A named model pins the dialect of its own weights."""
    model, cfg = sort_out(model, cfg)
    if cfg is not None:
        return cfg, dialect
    entry = named(model or DEFAULT)
    return entry.cfg(), entry.dialect if dialect == "auto" and weights is None else dialect


def resolve(
    model: str | None,
    cfg: FileLike | Config | None,
    weights: FileLike | None,
    dialect: str | Dialect = "auto",
) -> Files:
    """The files of a named model, downloaded if need be, or the pair that was given."""
    if model is None:
        cfg, weights = with_cfg(cfg, weights)
    model, cfg = sort_out(model, cfg)
    if cfg is not None and weights is None:
        raise UsageError("a cfg needs its weights; give `weights` too")
    if cfg is None and model is None and weights is not None:
        raise UsageError("weights need their cfg; give `cfg` too, or its name as `model`")
    found, dialect = resolve_cfg(model, cfg, weights, dialect)
    if cfg is not None and weights is not None:
        return Files(found, weights, None, dialect)
    entry = named(model or DEFAULT)
    weights = entry.weights() if weights is None else weights
    return Files(found, weights, entry.names(), dialect)
