"""Let an iteration finish on Ctrl-C or SIGTERM, so that what is saved is whole."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from darknet_py.console import on_stop

ECHO_SECONDS = 1  # torchrun passes on a signal that the terminal has already sent


@contextmanager
def deferred_stop() -> Iterator[threading.Event]:
    """An event that the first signal sets. A later one interrupts at once."""
    stop, first = threading.Event(), 0.0

    def handle(*_: object) -> None:
        nonlocal first
        if not stop.is_set():
            first = time.monotonic()
            stop.set()
            with suppress(OSError):  # not print(), which the interrupted code may be inside
                note = b"\nfinishing this iteration to save it; press Ctrl-C again to skip that\n"
                os.write(sys.stderr.fileno(), note)
        elif time.monotonic() - first > ECHO_SECONDS:
            raise KeyboardInterrupt

    with on_stop(handle):
        yield stop
