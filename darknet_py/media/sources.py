"""Turn what the user names (files, folders, globs, lists, cameras, URLs) into frames."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import PurePath
from typing import Any, NamedTuple

from darknet_py.errors import DarknetError, Problems
from darknet_py.files import StrPath, locate, not_found
from darknet_py.formats.lists import read_paths
from darknet_py.media import video
from darknet_py.media.images import Image, as_image
from darknet_py.media.naming import common_folder, output_names, under
from darknet_py.redaction import redact

IMAGE_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .bmp .tif .tiff .webp .ppm .pgm .pnm .jp2 .avif .heic".split()
)
VIDEO_SUFFIXES = frozenset(
    ".mp4 .m4v .mov .avi .mkv .webm .mpg .mpeg .ts .mts .wmv .flv .3gp .ogv .h264 .mjpeg "
    ".mjpg .gif".split()
)
LIST_SUFFIXES = frozenset({".txt", ".list", ".lst"})
FILE_KINDS = ("image", "video")
OWN_MARK = re.compile(r"\.(detected|crop\d+)\.\w+$")
BULK = 4  # from this many pictures on, throughput matters more than latency


class Frame(NamedTuple):
    source: str
    number: int
    load: Callable[[], Image]  # raises DarknetError for an unreadable item
    name: str = ""  # a relative path without suffix, from which outputs are named
    fps: float | None = None  # set for frames of a video or stream
    is_live: bool = False


@dataclass
class Run:
    """Frames that are scheduled alike."""

    frames: Iterable[Frame]
    count: int | None = None
    is_bulk: bool = False
    is_sequence: bool = False  # frames of one recording, in time order
    is_live: bool = False


class Item(NamedTuple):
    kind: str  # image, video, live, stdin, or object for a picture in memory
    target: Any
    name: str = ""


def suffix_of(path: StrPath) -> str:
    return os.path.splitext(path)[1].lower()


def picture_frame(picture: Any, index: int = 0, name: str = "") -> Frame:
    if isinstance(picture, str | os.PathLike):
        return Frame(os.fspath(picture), 0, partial(as_image, picture), name)
    return Frame("", index, partial(as_image, picture), name)


def picture_run(pictures: Sequence[Any]) -> Run:
    frames = (picture_frame(picture, index) for index, picture in enumerate(pictures))
    return Run(frames, len(pictures), len(pictures) >= BULK)


def failed(source: str, error: DarknetError, index: int = 0) -> Frame:
    def load() -> Image:
        raise error

    return Frame(source, index, load)


def walk(folder: StrPath) -> list[str]:
    """The folder's pictures and videos, at any depth, sorted; hidden ones are left out."""

    def refuse(error: OSError) -> None:
        raise DarknetError(f"{error.filename}: cannot read it: {error.strerror}") from error

    found, seen = [], set()
    for root, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(root)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += [os.path.join(root, name) for name in sorted(files) if not name.startswith(".")]
    return list(filter(_is_media, found))


def _is_media(path: str) -> bool:
    """A broken link counts, so that it is reported. A pipe, which would block, does not."""
    known = suffix_of(path) in IMAGE_SUFFIXES or suffix_of(path) in VIDEO_SUFFIXES
    return known and (os.path.isfile(path) or not os.path.exists(path))


def image_files(source: StrPath) -> list[str]:
    """The pictures in a folder, a glob or a list file."""
    paths = [item.target for item in Sources(source).items if item.kind == "image"]
    if not paths:
        raise DarknetError(f"{source}: holds no pictures")
    return paths


@dataclass
class Sources:
    """Listing is done at once, so that a wrong name fails early; reading is lazy."""

    given: Any
    outputs: Sequence[StrPath] = ()  # folders in which this job's own files are no input
    items: list[Item] = field(init=False)
    lists: list[str] = field(init=False, default_factory=list)

    def __post_init__(self) -> None:
        sources = self.given if isinstance(self.given, list | tuple) else [self.given]
        self.items = [item for source in sources for item in self._expand(source)]
        files = {at: item for at, item in enumerate(self.items) if item.kind in FILE_KINDS}
        names = output_names([i.target for i in files.values()], [i.name for i in files.values()])
        for (at, item), name in zip(files.items(), names, strict=True):
            self.items[at] = item._replace(name=name)

    def files(self) -> list[str]:
        return self.lists + [item.target for item in self.items if item.kind in FILE_KINDS]

    def check_any_exists(self) -> None:
        """Fail before a model is fetched for nothing."""
        for item in self.items:
            if item.kind not in FILE_KINDS or os.path.exists(item.target):
                return
        raise Problems([not_found(item.target) for item in self.items])

    def count(self) -> int | None:
        """How many frames there are, if that can be known."""
        if any(item.kind in ("live", "stdin", "iterator") for item in self.items):
            return None
        return sum(video.count_frames(i.target) if i.kind == "video" else 1 for i in self.items)

    def _is_own(self, path: str) -> bool:
        place = PurePath(os.path.abspath(path))
        return bool(OWN_MARK.search(place.name)) and any(
            place.is_relative_to(os.path.abspath(folder)) for folder in self.outputs
        )

    def _expand(self, source: Any) -> list[Item]:
        if isinstance(source, Iterator):
            return [Item("iterator", source)]
        if not isinstance(source, str | os.PathLike | int):
            return [Item("object", source)]
        text = str(source) if isinstance(source, int) else os.fspath(source)
        if text == "-":
            return [Item("stdin", None)]
        if isinstance(source, int) or (text.isdecimal() and not os.path.exists(text)):
            return [Item("live", int(text), f"camera-{text}")]
        paths = self._listed(text)
        if not paths:
            raise DarknetError(f"{text}: holds no pictures or videos")
        root = os.path.abspath(text) if os.path.isdir(text) else common_folder(paths)
        return [_item(path, root) for path in paths]

    def _listed(self, text: str) -> list[str]:
        if "://" in text:
            return [text]
        if os.path.isdir(text):
            return [path for path in walk(text) if not self._is_own(path)]
        if suffix_of(text) in LIST_SUFFIXES:
            self.lists.append(text)
            return read_paths(text)
        if re.search(r"[*?[]", text) and not os.path.exists(text):
            matches = sorted(glob.glob(os.path.expanduser(text), recursive=True))
            return [path for path in matches if _is_media(path) and not self._is_own(path)] or [
                text
            ]
        return [text]

    def runs(self) -> Iterator[Run]:
        for still, group in groupby(self.items, lambda item: item.kind in ("image", "object")):
            if still:
                items = list(group)
                frames = (picture_frame(item.target, i, item.name) for i, item in enumerate(items))
                yield Run(frames, len(items), len(items) >= BULK)
                continue
            for item in group:
                if item.kind == "stdin":
                    yield Run(self._from_stdin())
                elif item.kind == "iterator":  # read in step, since it may reuse its buffer
                    yield Run(
                        (picture_frame(p, i) for i, p in enumerate(item.target)), is_live=True
                    )
                else:
                    live = item.kind == "live"
                    yield Run(frames_of(item), is_bulk=not live, is_sequence=True, is_live=live)

    def _from_stdin(self) -> Iterator[Frame]:
        # Unbuffered: each path is answered as it comes, and no lock is held at exit.
        with open(0, "rb", buffering=0, closefd=False) as stream:
            for line in stream:
                if text := os.fsdecode(line).lstrip("\ufeff").strip():
                    item = _item(text if "://" in text else str(locate(text)), os.getcwd())
                    yield from frames_of(item._replace(name=os.path.splitext(item.name)[0]))


def _item(text: str, root: str) -> Item:
    if "://" in text or text.startswith("/dev/video"):
        name = re.sub(r"\W+", "-", redact(text).split("@")[-1].split("://")[-1])
        return Item("live", text, name.strip("-")[:80] or "stream")
    return Item("video" if suffix_of(text) in VIDEO_SUFFIXES else "image", text, under(text, root))


def frames_of(item: Item) -> Iterator[Frame]:
    if item.kind == "image":
        yield picture_frame(item.target, 0, item.name)
        return
    source = redact(str(item.target)) if item.kind == "live" else item.target
    index = -1
    try:
        read = video.read_live if item.kind == "live" else video.read_file
        for index, image, fps in read(item.target):
            yield Frame(
                source, index, partial(as_image, image), item.name, fps, item.kind == "live"
            )
    except DarknetError as error:
        yield failed(source, error, index + 1)
