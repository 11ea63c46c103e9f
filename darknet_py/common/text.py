"""Text for people."""

import unicodedata
from collections.abc import Collection, Sequence


def printable(text: str) -> str:
    """Text from a file, with nothing that a terminal would act on."""
    return "".join(
        repr(letter)[1:-1] if unicodedata.category(letter) in ("Cc", "Cs", "Zl", "Zp") else letter
        for letter in text
    )


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth  # its tables take a tenth of a short run to load

    return int(wcswidth(text))


def table(
    header: Sequence[str], rows: Sequence[Sequence[str]], left: Collection[int] = (0,)
) -> list[str]:
    """Aligned lines. Columns are set right, apart from those in `left`."""
    widths = [max(map(_width, column)) for column in zip(header, *rows, strict=True)]

    def cell(column: int, text: str) -> str:
        gap = " " * (widths[column] - _width(text))
        return text + gap if column in left else gap + text

    return ["  ".join(cell(*pair) for pair in enumerate(row)).rstrip() for row in [header, *rows]]
