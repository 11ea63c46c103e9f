"""Find a model's class names, and match them with a data set's."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from darknet_py.common.errors import DarknetError, some, warn
from darknet_py.common.files import StrPath, bundled
from darknet_py.formats.cfg import Config
from darknet_py.formats.lists import read_names
from darknet_py.formats.source import FileLike, Source

MODEL_SUFFIXES = (".cfg", ".weights", ".backup")
CHECKPOINT = re.compile(r"_(best|last|final|ema|\d+00)$")  # what training adds to a cfg's stem
# Darknet's lists keep Pascal VOC's words. 'pottedplant' and 'diningtable' only lack a space.
SPELLINGS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}

Names = FileLike | Sequence[str]
Categories = Sequence[tuple[str, int]]  # name, id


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


def plain_name(name: str) -> str:
    letters = re.sub(r"[\s_-]", "", unicodedata.normalize("NFC", name).casefold())
    return SPELLINGS.get(letters, letters)


def _namesakes(names: Sequence[str], categories: Categories) -> list[set[int]]:
    """For each name, the categories with the closest spelling that any has."""
    tables = []
    for spell in (str, str.casefold, plain_name):
        table: dict[str, set[int]] = {}
        for name, number in categories:
            table.setdefault(spell(name), set()).add(number)
        tables.append((spell, table))
    return [next((t[spell(n)] for spell, t in tables if spell(n) in t), set()) for n in names]


def _numbered(names: Sequence[str]) -> Categories:
    return [(name, number) for number, name in enumerate(names)]


def are_numbers(names: Sequence[str]) -> bool:
    """Whether they are what a model without names gets."""
    return all(name == str(number) for name, number in _numbered(names))


def same_names(a: Sequence[str], b: Sequence[str]) -> bool:
    """Whether they are one set of classes, in any order."""
    return sorted(map(plain_name, a)) == sorted(map(plain_name, b))


def renumbers(a: Sequence[str], b: Sequence[str]) -> bool:
    """Whether a class that both name has another number in each."""
    ours, theirs = list(map(plain_name, a)), list(map(plain_name, b))
    shared = set(ours) & set(theirs)
    return any(x != y and x in shared for x, y in zip(ours, theirs, strict=True))


def names_text(names: Sequence[str]) -> bytes:
    """A .names file. It has no quoting, so a name that would be read as another is refused."""
    lines = [
        " ".join(name.splitlines()).strip().encode(errors="backslashreplace") for name in names
    ]

    def survives(part: list[bytes]) -> bool:
        with suppress(DarknetError):
            return read_names(b"\n".join(part)) == [line.decode() for line in part]
        return False

    if not survives(lines):
        odd = next(name for name, line in zip(names, lines, strict=True) if not survives([line]))
        raise DarknetError(f"a .names file cannot hold a class named {odd!r}; rename it in the set")
    return b"".join(line + b"\n" for line in lines)


def category_ids(names: Sequence[str], categories: Categories, label: StrPath) -> list[int]:
    """Each class's category, by name. It must be only one's."""
    found = _namesakes(names, categories)
    if twice := [name for name, ids in zip(names, found, strict=True) if len(ids) > 1]:
        raise DarknetError(f"{label}: has several categories for {some(twice)}; rename them")
    ids = [number for numbers in found for number in numbers]
    if lacking := [name for name, numbers in zip(names, found, strict=True) if not numbers]:
        spare = [name for name, number in categories if number not in ids]
        raise DarknetError(
            f"{label}: has no category for the model's {some(lacking)}"
            + (f", and the model no class for its {some(spare)}" if spare else "")
            + "; give the model names that are spelled as the categories are"
        )
    return ids


def model_classes(
    own: Sequence[str], used: Iterable[int], names: Sequence[str], label: StrPath
) -> list[int]:
    """For each of a data set's classes, its number in a model with `names`. One that is not
    `used` may have none, which is -1."""
    found = _namesakes(own, _numbered(names))
    # Folders named 3 and 7 are those two of ten digits.
    by_number = are_numbers(names) and not set(own) < set(names)
    if not (by_number or any(found)):
        by_number = are_numbers(own) or len(own) == len(names)
        if by_number and not are_numbers(own):
            warn(
                f"{label}: none of its names ({some(own, 3)}) is one of the model's "
                f"({some(names, 3)}), so the classes are matched in their order"
            )
    if by_number or list(own) == list(names):
        found = [{number} if number < len(names) else set() for number in range(len(own))]
    numbers = [min(ids) if len(ids) == 1 else -1 for ids in found]
    unmatched = [number for number in used if numbers[number] < 0]
    if twice := [own[number] for number in unmatched if found[number]]:
        raise DarknetError(f"{label}: the model has several classes for {some(twice)}; rename them")
    if unmatched:
        spare = [name for name, number in _numbered(names) if number not in numbers]
        raise DarknetError(
            f"{label}: the model has no class for its {some([own[n] for n in unmatched])}"
            + (f", and the set none for the model's {some(spare, 5)}" if spare else "")
            + "; use a model with these classes, or spell the names alike"
        )
    return numbers
