"""Find the pictures and videos in a folder or a glob."""

import glob
import os
import re
from collections.abc import Iterable
from contextlib import suppress

from darknet_py.common import kinds
from darknet_py.common.errors import DarknetError
from darknet_py.common.files import StrPath
from darknet_py.common.progress import announce
from darknet_py.media.reading import IMAGE_SUFFIXES, content_of, suffix_of

VIDEO_SUFFIXES = frozenset(
    ".mp4 .m4v .mov .avi .mkv .webm .mpg .mpeg .ts .mts .m2ts .wmv .asf .flv .3gp .ogv .h264 "
    ".mjpeg .mjpg".split()
)
LIST_SUFFIXES = frozenset({".txt", ".list", ".lst"})
LABEL_SUFFIXES = LIST_SUFFIXES | {".xml", ".json"}  # there may be millions, so they get one glance
RAW_SUFFIXES = frozenset(".dng .cr2 .cr3 .nef .arw .orf .raf .rw2".split())  # twins of JPEGs
OUR_NAMES = re.compile(r"(?s).*\.(detected|crop\d+)\.(jpg|png|mp4)|predictions(~\d+)?\.jpg")
SNAPSHOT_NAME = re.compile(r"_\d{8}\.jpg$")


def kind_of(path: str) -> str | None:
    """As `content_of`. A file that is named as one counts, so that damage is reported."""
    suffix = suffix_of(path)
    if suffix in RAW_SUFFIXES or (
        not os.path.isfile(path) and os.path.exists(path)
    ):  # a pipe blocks
        return None
    if suffix in IMAGE_SUFFIXES or suffix in VIDEO_SUFFIXES:
        return "picture" if suffix in IMAGE_SUFFIXES else "video"
    if suffix in LABEL_SUFFIXES:
        with suppress(OSError), open(path, "rb", 0) as file:
            return content_of(path) if b"\0" in file.read(256) else None
    return content_of(path)


def _is_marked(path: str) -> bool:
    """Where the user chose the name, our mark tells."""
    if suffix_of(path) in VIDEO_SUFFIXES or SNAPSHOT_NAME.search(path):
        with suppress(DarknetError):
            return kinds.VIDEO.holds(path) and os.path.getsize(path) > 0
    return False


def _media(paths: Iterable[str]) -> list[str]:
    """Our annotated copies and crops are no input, unless there is nothing else."""
    found = list(filter(kind_of, paths))
    theirs = [p for p in found if not (OUR_NAMES.fullmatch(os.path.basename(p)) or _is_marked(p))]
    if theirs and (count := len(found) - len(theirs)):
        announce(f"left out {count} annotated copies and crops, which an earlier job made")
    return theirs or found


def walk(folder: StrPath, without: tuple[str, ...] = ()) -> list[str]:
    """At any depth, sorted, without hidden ones. A folder that cannot be read is listed too, so
    that it is reported in its turn."""
    found, seen, closed = [], set(), list[OSError]()
    for root, folders, files in os.walk(folder, onerror=closed.append, followlinks=True):
        if (real := os.path.realpath(root)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        names = (name for name in files if not (name.startswith(".") or name.endswith(without)))
        found += [os.path.join(root, name) for name in sorted(names)]
    return _media(found) + [error.filename for error in closed]


def matches(pattern: str) -> list[str]:
    return _media(sorted(glob.glob(os.path.expanduser(pattern), recursive=True)))
