"""Where a data set keeps its pictures, splits, labels and names."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from itertools import chain
from pathlib import Path

from darknet_py.common.errors import DarknetError, each, some, warn
from darknet_py.common.files import StrPath
from darknet_py.formats.data import DataFile
from darknet_py.formats.labels import Longer, companion, find_labels, label_path
from darknet_py.formats.lists import read_lines, read_names
from darknet_py.formats.sets.instances import Instances
from darknet_py.formats.sets.objects import Annotation
from darknet_py.formats.sets.splits import SPLITS, WHOLE, split_named, split_of
from darknet_py.formats.sets.ultralytics import DataYaml
from darknet_py.formats.sets.voc import read_voc
from darknet_py.media.listing import LIST_SUFFIXES
from darknet_py.media.naming import common_folder
from darknet_py.media.reading import IMAGE_SUFFIXES, suffix_of
from darknet_py.media.sources import image_files

YAML_SUFFIXES = (".yaml", ".yml")
DESCRIBES = re.compile(rb"(?mi)^\W*(names|train|valid)\W*[:=]")
BOX_NAMES = ("classes.txt", "_darknet.labels", "obj.names", "classes.names")
OTHER_NAMES = (*BOX_NAMES, "labels.txt", "label_list.txt", "voc.names")
COCO_FILES = ("annotations/instances_*.json", "_annotations.coco.json", "*/_annotations.coco.json")

Splits = Mapping[str, Callable[[], list[str]]]  # each is listed only if it is asked for


class Layout:
    """Pictures with Darknet's label files, or with classes in their paths."""

    longer: Longer = "polygon"

    def __init__(
        self, root: Path, splits: Splits, files: Iterable[StrPath] = (), names: Sequence[str] = ()
    ) -> None:
        self.root, self.files, self._stated = root, list(files), list(names)
        self.splits = {split: cache(listing) for split, listing in splits.items()}

    @cached_property
    def pictures(self) -> list[str]:
        return _joined(listing() for listing in self.splits.values())

    @cached_property
    def names(self) -> list[str] | None:
        return self._stated or self._names_in(BOX_NAMES)

    def _names_in(self, file_names: Sequence[str]) -> list[str] | None:
        """labelImg and Roboflow put a file in each folder, and labelImg's grows as it is used."""
        folders = [self.root]
        for listing in self.splits.values():
            with suppress(DarknetError):  # it is refused if it is asked for
                for picture in {os.path.dirname(path): path for path in listing()}.values():
                    folders += [Path(picture).parent, Path(label_path(picture)).parent]
        lists = {}
        for folder in dict.fromkeys(folders):
            if file := next(filter(os.path.isfile, (folder / n for n in file_names)), None):
                lists[file] = read_names(file)
        if not lists:
            return None
        longest = max(lists, key=lambda file: len(lists[file]))
        for file, names in lists.items():
            if names != lists[longest][: len(names)]:
                raise DarknetError(
                    f"{file} and {longest} number the classes differently; relabel one folder"
                )
        return lists[longest] or None

    @cached_property
    def class_folders(self) -> dict[str, str]:
        """For a classifier, the first folder that sets a picture apart, other than its split."""
        if self._stated:
            return {}
        found = {}
        for folder, parts in _below_common(self.pictures).items():
            if len(self.splits) > 1 and (at := _split_at(parts)) is not None:
                parts = parts[:at] + parts[at + 1 :]
            found[folder] = next((part for part in parts if part != "images"), "")
        return found if any(found.values()) else {}

    def classifier_names(self) -> list[str] | None:
        listed = self._stated or self._names_in(OTHER_NAMES)
        folders = set(self.class_folders.values()) - {""}
        return listed if folders <= set(listed or ()) else _in_order(folders)


class DarknetLayout(Layout):
    def __init__(self, file: DataFile, strict: bool) -> None:
        """Unless `strict`, keys may be spelled as CVAT does, and labels may be polygons."""
        keys = {} if strict else {split_named(key): key for key in file.options.entries}
        keys |= {split: split for split in SPLITS if strict or split in file.options}
        keys.pop(WHOLE, None)
        splits = {split: partial(self._listed, key) for split, key in keys.items()}
        super().__init__(
            file.options.source.folder, splits or {WHOLE: partial(self._listed, "train")}
        )
        self.file, self.longer = file, None if strict else "polygon"

    def _listed(self, key: str) -> list[str]:
        place = self.file.path(key)
        if not (found := image_files(place) if os.path.isdir(place) else self.file.images(key)):
            raise DarknetError(f"{place}: lists no pictures")
        return found

    @cached_property
    def names(self) -> list[str] | None:
        return self._names_at(path) if (path := self.file.names()) else None

    def _names_at(self, path: Path) -> list[str]:
        names = read_names(path)  # ImageNet's stock list is longer than its 1000 classes
        return names[: self.file.options.integer("classes", len(names))]

    @cached_property
    def class_folders(self) -> dict[str, str]:
        return {} if self.file.names() else super().class_folders

    def classifier_names(self) -> list[str] | None:
        """Darknet looks for `labels` in the paths, and only prints `names`."""
        if "labels" in self.file.options:
            return self._names_at(self.file.path("labels"))
        return self.names or super().classifier_names()


class PixelLayout(Layout):
    """Boxes in pixels, with their classes by name."""

    origin = 0

    def annotation(self, picture: str) -> Annotation | None:
        raise NotImplementedError


class VocLayout(PixelLayout):
    origin = 1

    @cached_property
    def _annotations(self) -> dict[str, Annotation]:
        paths = {p: found[0] for p in self.pictures if (found := find_xml(p))[1]}
        return dict(zip(paths, each(read_voc, paths.values()), strict=True))

    def annotation(self, picture: str) -> Annotation | None:
        return self._annotations.get(picture)

    @cached_property
    def names(self) -> list[str] | None:
        used = {entry[0] for found in self._annotations.values() for entry in found.objects}
        listed = self._names_in(OTHER_NAMES) or []
        return listed + _in_order(used.difference(listed)) or None


class CocoLayout(PixelLayout):
    def __init__(self, root: Path, files: Mapping[str, list[Path]]) -> None:
        self._read, self._annotations = cache(Instances.read), dict[str, Annotation]()
        splits = {split: partial(self._listed, paths) for split, paths in files.items()}
        super().__init__(root, splits, chain(*files.values()))

    def _listed(self, paths: list[Path]) -> list[str]:
        found = {p: entry for path in paths for p, entry in self._read(path).located().items()}
        if not found:
            raise DarknetError(f"{paths[0]}: lists no pictures")
        self._annotations |= found
        return list(found)

    def annotation(self, picture: str) -> Annotation | None:
        return self._annotations[picture]

    @cached_property
    def names(self) -> list[str] | None:
        return _joined(self._read(Path(path)).names for path in self.files) or None


def find_xml(picture: str) -> tuple[str, bool]:
    return companion(picture, ".xml", ("Annotations", "annotations", "labels"))


def description(source: StrPath) -> StrPath:
    """The .data or YAML file that a folder stands for, or else the source itself."""
    if not os.path.isdir(source):
        return source
    found = sorted(filter(_describes, _entries(_unwrapped(source), ".data", *YAML_SUFFIXES)))
    if len(found) > 1:
        raise DarknetError(f"{source}: holds {some([path.name for path in found])}; name one")
    return found[0] if found else source


def is_data_file(source: StrPath) -> bool:
    others = {*LIST_SUFFIXES, *IMAGE_SUFFIXES, *YAML_SUFFIXES, ".json"}
    return not (os.path.isdir(source) or suffix_of(source) in others or "*" in os.fspath(source))


def find_layout(source: StrPath) -> Layout:
    """Of anything but a .data file."""
    path = Path(source)
    if os.path.isdir(source):
        root = _unwrapped(source)
        return _coco(root) or _devkit(root) or _folder(source)
    if suffix_of(source) == ".json":
        return CocoLayout(path.parent, {WHOLE: [path]})
    if suffix_of(source) not in YAML_SUFFIXES:
        pictures = image_files(source)
        return _kind(pictures)(path.parent, {WHOLE: lambda: pictures})
    file = DataYaml.read(path)
    splits: Splits = {s: partial(_listed, places, file.roots) for s, places in file.splits.items()}
    files = chain(*file.splits.values())
    layout = Layout(path.parent, splits or _folder(path.parent).splits, files, file.names or ())
    layout.longer = "keypoints" if file.has_keypoints else "polygon"
    return layout


def _coco(root: Path) -> Layout | None:
    files: dict[str, list[Path]] = {}
    plain = [path for path in root.glob("annotations/*.json") if split_named(path.stem)]
    for path in sorted([p for pattern in COCO_FILES for p in root.glob(pattern)] or plain):
        files.setdefault(split_of(str(path.relative_to(root))), []).append(path)
    if len(files) > 1:  # such as instances_trainval.json, which repeats the others
        rest = files.pop(WHOLE, [])
        files = {"train": rest, **files} if rest else files
    return (
        CocoLayout(root, {s: files[s] for s in (*SPLITS, WHOLE) if s in files}) if files else None
    )


def _devkit(root: Path) -> Layout | None:
    """One folder with ImageSets/Main, or one for each year."""
    splits: dict[str, list[str]] = {}
    files = []
    for main in sorted([*root.glob("ImageSets/Main")] or root.glob("*/ImageSets/Main")):
        lists = {}
        for path in _entries(main, ".txt"):
            split = "trainval" if path.stem == "trainval" else split_named(path.stem)
            if split and (stems := read_lines(path, "a list of images")):
                lists[split] = stems
                files.append(path)
        if (both := lists.pop("trainval", None)) and "train" not in lists:
            valid = set(lists.get("valid", ()))
            lists["train"] = [stem for stem in both if stem not in valid]
        year = main.parent.parent
        folder = next(filter(os.path.isdir, [year / "JPEGImages", year / "images"]), year)
        start = len(os.path.join(folder, ""))
        by_stem = {
            os.path.splitext(p)[0][start:].replace("\\", "/"): p for p in image_files(folder)
        }
        for split, stems in (lists or {WHOLE: list(by_stem)}).items():
            splits.setdefault(split, []).extend(
                by_stem.get(stem)
                or by_stem.get(os.path.splitext(stem)[0])
                or f"{folder / stem}.jpg"
                for stem in stems
                if stem in by_stem or not stem.startswith("#")
            )
    return VocLayout(root, _at_hand(splits), files) if splits else None


def _folder(source: StrPath) -> Layout:
    root, pictures = _unwrapped(source), image_files(source)
    kind = _kind(pictures)
    lists: dict[str, list[Path]] = {}
    for path in _entries(root, *LIST_SUFFIXES):
        if (split := split_of(path.stem)) and _lists_pictures(path):
            lists.setdefault(split, []).append(path)
    if lists:
        splits = {split: partial(_listed, paths, []) for split, paths in lists.items()}
        return kind(root, splits, chain(*lists.values()))
    return kind(root, _at_hand(_by_folder(source, pictures)))


def _by_folder(source: StrPath, pictures: list[str]) -> dict[str, list[str]]:
    splits = {
        folder: WHOLE if (at := _split_at(parts)) is None else split_of(parts[at])
        for folder, parts in _below_common(pictures).items()
    }
    outside = list(splits.values()).count(WHOLE)
    if outside == len(splits):
        return {split_of(os.path.relpath(common_folder(pictures[:1]), source)): pictures}
    if 2 * outside >= len(splits) and not first_label(pictures):
        return {WHOLE: pictures}  # 'train' is one of a classifier's classes
    found: dict[str, list[str]] = {}
    for picture in pictures:
        found.setdefault(splits[os.path.dirname(picture)], []).append(picture)
    if (rest := found.pop(WHOLE, None)) and found.setdefault("train", rest) is not rest:
        warn(f"{len(rest)} pictures are in no split's folder and are left out, such as {rest[0]}")
    return found


def first_label(pictures: Iterable[str]) -> str:
    paths = (find(picture) for picture in pictures for find in (find_labels, find_xml))
    return next((path for path, found in paths if found), "")


def _kind(pictures: Iterable[str]) -> type[Layout]:
    return VocLayout if first_label(pictures).endswith(".xml") else Layout


def _at_hand(splits: Mapping[str, list[str]]) -> Splits:
    return {split: pictures.copy for split, pictures in splits.items() if pictures}


def _listed(places: Iterable[Path], roots: Sequence[Path]) -> list[str]:
    return _joined(image_files(place, *roots) for place in places)


def _joined(lists: Iterable[list[str]]) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(lists)))


def _in_order(names: Iterable[str]) -> list[str]:
    """Sorted, with 2 before 10."""
    return sorted(names, key=lambda name: name.zfill(20) if name.isdecimal() else name)


def _below_common(pictures: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Each picture's folder, with its parts below the one that they all share."""
    samples = {os.path.dirname(picture): picture for picture in pictures}
    depth = len(Path(common_folder(list(samples.values()))).parts)
    return {folder: Path(os.path.abspath(folder)).parts[depth:] for folder in samples}


def _split_at(parts: Sequence[str]) -> int | None:
    return next((at for at, part in enumerate(parts) if split_of(part)), None)


def _entries(folder: StrPath, *suffixes: str) -> list[Path]:
    """What is not hidden; with `suffixes`, only what has one."""
    names = []
    with suppress(OSError):  # listing its pictures reports that
        names = [name for name in os.listdir(folder) if not name.startswith((".", "__MACOSX"))]
    return [Path(folder, n) for n in sorted(names) if not suffixes or n.lower().endswith(suffixes)]


def _unwrapped(folder: StrPath) -> Path:
    """Unpacking an archive often adds a folder around it."""
    inner = _entries(folder)
    alone = len(inner) == 1 and inner[0].is_dir() and not inner[0].is_symlink()
    return _unwrapped(inner[0]) if alone and not split_named(inner[0].name) else Path(folder)


def _head(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file():
            with open(path, "rb") as stream:
                return stream.read(1 << 16).replace(b"\0", b"")  # the zeros of UTF-16
    return b""


def _describes(path: Path) -> bool:
    """Other programs use these suffixes too."""
    return bool(DESCRIBES.search(_head(path)))


def _lists_pictures(path: Path) -> bool:
    """It may instead be the labels of test.jpg."""
    first = next(iter(_head(path).strip().splitlines()), b"")
    return suffix_of(os.fsdecode(first.strip(b'" \t'))) in IMAGE_SUFFIXES
