"""Names for the outputs of inputs: short, never another input's, and mostly free of the order."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import count
from pathlib import Path, PurePath

LONGEST = 200  # bytes; file systems take 255, and marks and suffixes follow
FRAME_MARK = re.compile(r"\.frame(\d{6,})$")


class Unique:
    """Gives each owner a name of its own, also where capitals make no difference."""

    def __init__(self, form: str = "{}~{}") -> None:
        self._form = form
        self._names: dict[Hashable, str] = {}
        self._taken: set[str] = set()
        self._numbers: dict[str, count[int]] = defaultdict(lambda: count(2))

    def __call__(self, owner: Hashable, wanted: str) -> str:
        if owner not in self._names:
            name = wanted
            while name.casefold() in self._taken:
                name = self._form.format(wanted, next(self._numbers[wanted]))
            self._names[owner] = name
            self._taken.add(name.casefold())
        return self._names[owner]


def fitted(name: str) -> str:
    """The name, cut to a length that can be written, and unlike that of a video's frame."""
    folder, last = os.path.split(FRAME_MARK.sub(r"_frame\1", name))
    if len(data := os.fsencode(last)) > LONGEST:
        start = data[: LONGEST - 9].decode(errors="ignore")
        last = f"{start}~{hashlib.sha256(data).hexdigest()[:8]}"
    return os.path.join(folder, last)


def of_address(redacted: str) -> str:
    return re.sub(r"\W+", "-", redacted.split("://")[-1]).strip("-")[:80] or "stream"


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


def distinct_stems(paths: Sequence[str]) -> list[str]:
    """Ids for result files: each file's stem, with more of its path if that is not enough."""
    unique, names = Unique(), output_names(paths, [os.path.basename(path) for path in paths])
    return [
        unique(os.path.abspath(p), PurePath(n).as_posix())
        for p, n in zip(paths, names, strict=True)
    ]
