"""Find the pictures and videos in a folder or a glob."""

import glob
import os
import re
from collections.abc import Iterable

from darknet_py.common.files import StrPath
from darknet_py.media.reading import IMAGE_SUFFIXES, content_of, suffix_of

VIDEO_SUFFIXES = frozenset(
    ".mp4 .m4v .mov .avi .mkv .webm .mpg .mpeg .ts .mts .m2ts .wmv .asf .flv .3gp .ogv .h264 "
    ".mjpeg .mjpg".split()
)
LIST_SUFFIXES = frozenset({".txt", ".list", ".lst"})
# Never opened: labels, of which there may be millions, and the raw twins of a camera's JPEGs.
SIDECARS = LIST_SUFFIXES | frozenset(".xml .json .dng .cr2 .cr3 .nef .arw .orf .raf .rw2".split())
OUR_PICTURES = re.compile(r"(?s).*\.(detected|crop\d+)\.(jpg|png|mp4)|predictions(~\d+)?\.jpg")


def kind_of(path: str) -> str | None:
    """'picture' or 'video'. A file that is named as one counts, so that damage is reported."""
    suffix = suffix_of(path)
    if suffix in SIDECARS or (os.path.exists(path) and not os.path.isfile(path)):  # a pipe blocks
        return None
    if suffix in IMAGE_SUFFIXES | VIDEO_SUFFIXES:
        return "picture" if suffix in IMAGE_SUFFIXES else "video"
    return content_of(path)


def _media(paths: Iterable[str]) -> list[str]:
    """Our annotated copies and crops are no input, unless there is nothing else."""
    found = list(filter(kind_of, paths))
    return [path for path in found if not OUR_PICTURES.fullmatch(os.path.basename(path))] or found


def walk(folder: StrPath) -> list[str]:
    """At any depth, sorted, without hidden ones. A folder that cannot be read is listed too, so
    that it is reported in its turn."""
    found, seen, closed = [], set(), list[OSError]()
    for root, folders, files in os.walk(folder, onerror=closed.append, followlinks=True):
        if (real := os.path.realpath(root)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += [os.path.join(root, name) for name in sorted(files) if not name.startswith(".")]
    return _media(found) + [error.filename for error in closed]


def matches(pattern: str) -> list[str]:
    return _media(sorted(glob.glob(os.path.expanduser(pattern), recursive=True)))
