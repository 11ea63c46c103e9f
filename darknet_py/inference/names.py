"""Find a model's class names."""

import os
from collections.abc import Sequence
from contextlib import suppress

from darknet_py.errors import DarknetError, warn
from darknet_py.formats.cfg import Config
from darknet_py.formats.lists import read_names
from darknet_py.formats.source import FileLike, Source


def class_names(
    given: FileLike | Sequence[str] | None, config: Config, classes: int
) -> Sequence[str]:
    """The given names, or else those beside the cfg, or else the classes' numbers."""
    if given is None:
        return _beside(config, classes) or [str(number) for number in range(classes)]
    if isinstance(given, str | bytes | os.PathLike | Source):
        label, names = Source.of(given, "names").name, read_names(given)
    else:
        label, names = "names", [str(name) for name in given]
    if len(names) != classes:
        raise DarknetError(
            f"{label}: has {len(names)} names, but {config.source.name} has {classes} classes; "
            "give the names that the model was trained with, one to a line"
        )
    return names


def _beside(config: Config, classes: int) -> list[str] | None:
    """The .names file named like the cfg, or the only one in its folder that fits."""
    if config.source.path is None:
        return None
    found = {}
    for path in config.source.folder.glob("*.names"):
        with suppress(OSError):
            if path.is_file() and not path.name.startswith("."):
                try:
                    found[path] = read_names(path)
                except DarknetError as error:
                    warn(str(error))
    fitting = {path: names for path, names in found.items() if len(names) == classes}
    if names := fitting.get(config.source.path.with_suffix(".names")):
        return names
    if len(fitting) == 1:
        return next(iter(fitting.values()))
    if len(found) == 1:
        ((path, names),) = found.items()
        warn(f"{path}: has {len(names)} names for {classes} classes, so numbers are used instead")
    return None
