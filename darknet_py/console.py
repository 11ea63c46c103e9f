"""Text for people: results on stdout, everything else on stderr."""

import sys
import unicodedata
from collections.abc import Collection, Sequence
from typing import Any, TextIO


def printable(text: str) -> str:
    """Text from a file, with nothing that a terminal would act on."""
    return "".join(
        repr(letter)[1:-1] if unicodedata.category(letter) in ("Cc", "Cs", "Zl", "Zp") else letter
        for letter in text
    )


def _print(text: str, stream: TextIO) -> None:
    if tqdm := sys.modules.get("tqdm"):  # a progress bar may be in the way
        tqdm.tqdm.write(text, stream)
    else:
        stream.write(text + "\n")
    stream.flush()


def say(text: str) -> None:
    _print(text, sys.stdout)


def tell(text: str) -> None:
    _print(printable(text), sys.stderr)


def progress(total: int | None, unit: str, **more: Any) -> Any:
    """A bar that appears only for long work, and seldom redraws in a log file."""
    from tqdm import tqdm

    interval = 0.2 if sys.stderr.isatty() else 10
    return tqdm(total=total, unit=unit, delay=1, mininterval=interval, dynamic_ncols=True, **more)


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text)


def table(
    header: Sequence[str], rows: Sequence[Sequence[str]], left: Collection[int] = (0,)
) -> list[str]:
    """Aligned lines. Columns are set right, apart from those in `left`."""
    widths = [max(map(_width, column)) for column in zip(header, *rows, strict=True)]

    def cell(column: int, text: str) -> str:
        gap = " " * (widths[column] - _width(text))
        return text + gap if column in left else gap + text

    return ["  ".join(cell(*pair) for pair in enumerate(row)).rstrip() for row in [header, *rows]]
