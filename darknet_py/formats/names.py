"""Find a model's class names."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from darknet_py.common.errors import DarknetError, warn
from darknet_py.common.files import bundled
from darknet_py.formats.cfg import Config
from darknet_py.formats.lists import read_names
from darknet_py.formats.source import FileLike, Source

MODEL_SUFFIXES = (".cfg", ".weights", ".backup")
CHECKPOINT = re.compile(r"_(best|last|final|ema|\d+00)$")  # what training adds to a cfg's stem

Names = FileLike | Sequence[str]


def class_names(given: Names | None, config: Config, classes: int) -> Sequence[str]:
    return names_and_file(given, config, classes)[0]


def names_and_file(
    given: Names | None, config: Config, classes: int, weights: Source | None = None
) -> tuple[Sequence[str], Path | None]:
    """The given names, or else those beside the cfg, or else the classes' numbers."""
    if given is None:
        given = _beside(config, classes, weights) or [str(number) for number in range(classes)]
    return given_names(given, config.source.name, classes)


def given_names(given: Names, model: str, classes: int) -> tuple[Sequence[str], Path | None]:
    if isinstance(given, str | bytes | os.PathLike | Source):
        source = Source.of(given, "names")
        label, path, names = source.name, source.path, read_names(source)
    else:
        label, path, names = "names", None, [str(name) for name in given]
    if len(names) != classes:
        raise DarknetError(
            f"{label}: has {len(names)} names, but {model} has {classes} classes; "
            "give the names that the model was trained with, one to a line"
        )
    return names, path


def named_in(path: Path | None) -> str:
    """The end of a banner. Where our own files are installed is of no interest."""
    if path is None:
        return ""
    return f", names {path.name if path == bundled(path.name) else path}"


def _beside(config: Config, classes: int, weights: Source | None) -> Path | None:
    """The .names file named like the cfg, or else the only one that fits and is no other
    model's."""
    if (cfg := config.source.path) is None:
        return None
    files = sorted(path for path in cfg.parent.glob("*") if path.suffix)
    lists = [path for path in files if path.suffix.lower() == ".names" and os.path.isfile(path)]
    if own := [path for path in lists if path.stem.casefold() == cfg.stem.casefold()]:
        return next((path for path in own if path.stem == cfg.stem), own[0])

    others = {_model(path) for path in files if path.suffix.lower() in MODEL_SUFFIXES}
    others -= {_model(path) for path in (cfg, weights.path if weights else None) if path}
    counts = {}
    for path in lists:
        if _model(path) not in others and not path.name.startswith("."):
            try:
                counts[path] = len(read_names(path))
            except DarknetError as error:
                warn(str(error))
    fitting = [path for path, count in counts.items() if count == classes]
    if len(fitting) == 1:
        return fitting[0]
    if len(counts) == 1:
        ((path, count),) = counts.items()
        warn(f"{path}: has {count} names for {classes} classes, so numbers are used instead")
    return None


def _model(path: Path) -> str:
    """The name of the model that a file is part of."""
    stem = path.stem.casefold()
    return stem if path.suffix.lower() in (".cfg", ".names") else CHECKPOINT.sub("", stem)
