"""Open a network and its class names."""

import os
from ctypes import c_char_p
from dataclasses import replace
from typing import Any, Unpack

from darknet_py.common.errors import DarknetError
from darknet_py.common.files import StrPath
from darknet_py.darknet.network import Network
from darknet_py.darknet.showing import class_colors
from darknet_py.darknet.structures import METADATA, c_array, path_of
from darknet_py.engines.options import EngineOptions, Options
from darknet_py.formats import dialect as dialects
from darknet_py.formats.cfg import Config
from darknet_py.formats.data import DataFile
from darknet_py.formats.lists import read_names
from darknet_py.formats.source import Source
from darknet_py.inference.opening import open_engine, pick_device

Path = StrPath | bytes
_options = Options()


def configure(**options: Unpack[EngineOptions]) -> None:
    """Set `Detector`'s options for the networks that are loaded from now on."""
    global _options
    if "resize" in options:
        raise DarknetError("each of these calls has its own resize; leave out `resize`")
    _options = Options(**options)


def set_gpu(index: int) -> None:
    """Scripts call this whether or not there is a GPU, so without one it does nothing."""
    global _options
    if pick_device(_options.device).startswith("cuda"):
        _options = replace(_options, device=f"cuda:{index}" if index >= 0 else "cpu")


def _dialect(config: Config, likely: dialects.Dialect) -> dialects.Dialect:
    """That of the library which the script was written for, whatever wrote the weights."""
    if isinstance(asked := _options.dialect, dialects.Dialect):
        return asked
    if asked != "auto":
        return dialects.named(asked)
    dialect, _ = dialects.from_words(config) or (likely, "")
    on_cpu = dialect == dialects.PJREDDIE and pick_device(_options.device) == "cpu"
    return dialects.PJREDDIE_CPU if on_cpu else dialect


def _open(cfg: Path, weights: Path, likely: dialects.Dialect) -> Network:
    config = Config.read(path_of(cfg, "cfg"))
    dialect, source = _dialect(config, likely), Source.of(path_of(weights, "weights"), "weights")
    engine = open_engine(config, source, replace(_options, dialect=dialect))
    config.report(engine.spec.notes)
    library = likely if _options.dialect == "auto" else dialect
    return Network(engine, config, dialect, library.detector_resize == "letterbox")


def load_net(cfg: Path, weights: Path, clear: int = 0) -> Network:
    return _open(cfg, weights, dialects.PJREDDIE)


def load_net_custom(cfg: Path, weights: Path, clear: int = 0, batch: int = 1) -> Network:
    """The network takes a batch of any size, whatever `batch` is."""
    return _open(cfg, weights, dialects.ALEXEYAB)


def _names(path: Path) -> list[str]:
    data = DataFile.read(path_of(path, ".data file"))
    if (file := data.names()) is None:
        raise DarknetError(f"{os.fsdecode(path)}: has no class names; add a line names=FILE")
    names = read_names(file)
    classes = data.options.integer("classes", len(names), 1)
    if classes > len(names):
        raise data.options.error(
            f"classes={classes}, but {file} has {len(names)} names; make them agree", "classes"
        )
    return names[:classes]


def load_meta(path: Path) -> METADATA:
    names = [name.encode() for name in _names(path)]
    return METADATA(len(names), c_array(c_char_p, names))


def load_network(config_file: Path, data_file: Path, weights: Path, batch_size: int = 1) -> Any:
    """The network, its class names and their colours; for hank-ai, the network alone."""
    if _options.dialect == dialects.HANK_AI.name:
        return load_net_custom(config_file, weights)
    names = _names(data_file)
    return load_net_custom(config_file, weights), names, class_colors(names)
