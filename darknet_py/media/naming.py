"""Names for the outputs of input files: short, never another input's, and free of the order."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePath


def under(path: str, root: str) -> str:
    """The path from `root`, or from the top if it lies elsewhere."""
    whole = PurePath(os.path.abspath(path))
    inside = bool(root) and whole.is_relative_to(root)
    return str(whole.relative_to(root if inside else whole.anchor))


def common_folder(paths: Sequence[str]) -> str:
    try:
        return os.path.commonpath([str(Path(os.path.abspath(path)).parent) for path in paths])
    except ValueError:  # none, or on different drives
        return ""


def _clashes(names: Sequence[str], paths: Sequence[str]) -> set[str]:
    owners = defaultdict(set)
    for name, path in zip(names, paths, strict=True):
        owners[name.casefold()].add(os.path.abspath(path))
    return {name for name, files in owners.items() if len(files) > 1}


def output_names(paths: Sequence[str], relatives: Sequence[str]) -> list[str]:
    """Each relative path without its suffix. If two clash, all take the folders that tell them
    apart, and those that still clash keep their suffixes."""
    if _clashes(relatives, paths):
        root = common_folder(paths)
        relatives = [under(path, root) for path in paths]
    stems = [os.path.splitext(relative)[0] for relative in relatives]
    shared = _clashes(stems, paths)
    return [
        r if stem.casefold() in shared else stem for r, stem in zip(relatives, stems, strict=True)
    ]
