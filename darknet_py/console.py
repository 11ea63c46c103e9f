"""Text for people: results on stdout, everything else on stderr."""

import math
import os
import signal
import sys
import threading
import time
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, Self, TextIO, cast


def printable(text: str) -> str:
    """Text from a file, with nothing that a terminal would act on."""
    return "".join(
        repr(letter)[1:-1] if unicodedata.category(letter) in ("Cc", "Cs", "Zl", "Zp") else letter
        for letter in text
    )


@contextmanager
def on_stop(handler: Callable[[int, Any], object]) -> Iterator[None]:
    """Handle Ctrl-C, kill, and a closed terminal unless nohup has that ignored."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in numbers if main}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


def silence(stream: TextIO) -> None:
    """Send a broken stream nowhere, or Python tries the failed write again at exit."""
    with suppress(OSError, ValueError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


class Expendable:
    """A stream whose failure ends no work. Ctrl-C also kills the `tee` that was reading it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._attempt(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, call: Callable[..., object], *args: str) -> None:
        try:
            call(*args)
        except OSError:
            silence(self._stream)


@contextmanager
def expendable_output() -> Iterator[None]:
    """For work whose results are files, and whose text is only news of it."""
    with redirect_stdout(Expendable(sys.stdout)), redirect_stderr(Expendable(sys.stderr)):
        yield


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


class Progress:
    """A bar that appears only once work has taken a second, and seldom redraws in a log file."""

    def __init__(self, total: int | None, unit: str, initial: int = 0, **more: Any) -> None:
        self.total, self.count = total, initial
        self._settings = {"unit": unit, "dynamic_ncols": True, **more}
        self._due, self._bar = time.monotonic() + 1, cast(Any, None)

    def update(self, count: int = 1, note: str = "") -> None:
        self.count += count
        if self._bar is not None:
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(count)
        elif time.monotonic() > self._due and self.count != self.total:
            from tqdm import tqdm

            interval = 0.2 if sys.stderr.isatty() else 10
            self._bar = tqdm(
                total=self.total or None, initial=self.count, mininterval=interval, **self._settings
            )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._due, self._bar = math.inf, None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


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
