"""Text for people: results on stdout, everything else on stderr."""

import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO

from darknet_py.common.progress import write
from darknet_py.common.text import printable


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


def say(text: str) -> None:
    write(text, sys.stdout)


def tell(text: str) -> None:
    write(printable(as_flags(text)), sys.stderr)


def as_flags(text: str) -> str:
    """The library's `name=value` is the command line's --name value."""

    def flag(match: re.Match[str]) -> str:
        value = "" if match[2] in (None, "True") else f" {match[2]}"
        return f"--{match[1].replace('_', '-')}{value}"

    return re.sub(r"`([a-z][a-z_0-9]*)(?:=([\w-]+))?`", flag, text)
