"""Training as a process: Ctrl-C or SIGTERM lets the iteration finish, so that it is saved whole."""

import os
import sys
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress

from darknet_py.cli.console import Expendable, on_stop
from darknet_py.cli.process import keep_freed_memory, show_progress
from darknet_py.common.errors import DarknetWarning
from darknet_py.common.progress import Progress, watched

ECHO_SECONDS = 1  # torchrun passes on a signal that the terminal has already sent


def is_leader() -> bool:
    """Of the processes that torchrun starts, only the first shows anything."""
    return not int(os.environ.get("RANK", 0))


def run_training(work: Callable[[], object]) -> int:
    """The exit status. Until the first iteration, and the second time, a signal acts at once."""
    stop, first, show = threading.Event(), 0.0, show_progress()
    leads, deferring = is_leader(), False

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

    def listen(step: Progress) -> None:
        nonlocal deferring
        if step.task == "training" and not deferring:
            deferring = True
            stack.enter_context(on_stop(handle))
        if leads:
            show(step)

    if not leads:
        warnings.simplefilter("ignore", DarknetWarning)
    keep_freed_memory()
    with (
        ExitStack() as stack,
        watched(listen, stop),
        redirect_stdout(Expendable(sys.stdout)),
        redirect_stderr(Expendable(sys.stderr)),
    ):
        work()
    return 130 if stop.is_set() else 0
