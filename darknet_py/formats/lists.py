"""Files with one entry to a line: class names, image lists and class trees."""

import re
from dataclasses import dataclass
from pathlib import Path

from darknet_py import limits
from darknet_py.errors import DarknetError, quoted
from darknet_py.files import locate
from darknet_py.formats.source import FileLike, Source


def read_names(file: FileLike) -> list[str]:
    """Class names. A blank line before the last name counts as a class, as in Darknet."""
    lines = Source.of(file, "names").lines("a list of names", limits.LIST_BYTES)
    return [line.strip() for line in lines]


def read_paths(file: FileLike, *folders: Path) -> list[str]:
    """The entries of an image list, each found from here, the list's folder or `folders`."""
    source = Source.of(file, "list")
    lines = source.lines("a list of images", limits.LIST_BYTES, "surrogateescape")
    entries = (line.strip() for line in lines)
    return [
        entry if "://" in entry else str(locate(entry.strip('"'), source.folder, *folders))
        for entry in entries
        if entry
    ]


@dataclass(frozen=True)
class Tree:
    """A class hierarchy. Each run of lines with one parent is a softmax group."""

    names: list[str]
    parents: list[int]  # -1 for a root

    @classmethod
    def read(cls, file: FileLike) -> "Tree":
        source = Source.of(file, "tree")
        tree = cls([], [])
        for index, line in enumerate(source.lines("a class tree", limits.LIST_BYTES)):
            match = re.fullmatch(r"\s*(\S+)\s+(-1|[0-9]{1,9})\s*", line)
            if not match or int(match[2]) >= index:
                raise DarknetError(
                    f"{source.name}:{index + 1}: expected 'name parent', the parent being -1 or "
                    f"an earlier line's number from 0, not {quoted(line)}"
                )
            tree.names.append(match[1])
            tree.parents.append(int(match[2]))
        return tree
