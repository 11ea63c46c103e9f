"""How long work tells its caller where it is, and learns that it should stop."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol, Self

from darknet_py.common.errors import Stopped
from darknet_py.common.text import printable


class Progress(NamedTuple):
    """A step of a task, or with no task a piece of news."""

    message: str = ""
    task: str = ""
    done: int = 0
    total: int | None = None
    unit: str = ""
    finished: bool = False


class Event(Protocol):
    def is_set(self) -> bool: ...


Listener = Callable[[Progress], object] | bool | None  # True draws bars
Stop = Event | Callable[[], bool] | None
_listener: ContextVar[Callable[[Progress], object]] = ContextVar("listener")
_stop: ContextVar[Callable[[], bool]] = ContextVar("stop")


@contextmanager
def watched(progress: Listener, stop: Stop = None) -> Iterator[None]:
    """Work in this block, reports here. What is None stays as it was."""
    tokens: list[Any] = []
    if progress is not None:
        tokens.append(_listener.set(Bars() if progress is True else progress or (lambda _: None)))
    if stop is not None:
        tokens.append(_stop.set(stop if callable(stop) else stop.is_set))
    try:
        yield
    finally:
        for token in tokens:
            token.var.reset(token)


def announce(message: str) -> None:
    if listener := _listener.get(None):
        listener(Progress(message))


def should_stop() -> bool:
    return bool(_stop.get(bool)())


class Task:
    """Counts the steps of one piece of work."""

    def __init__(self, name: str, total: int | None, unit: str, done: int = 0) -> None:
        self.state = Progress("", name, done, total, unit)
        self._listener = _listener.get(lambda _: None)

    def report(self, count: int = 1, message: str = "") -> None:
        self.state = self.state._replace(done=self.state.done + count, message=message)
        self._listener(self.state)

    def step(self, count: int = 1) -> None:
        self.report(count)
        if should_stop():
            raise Stopped(f"{self.state.task} was stopped")

    def __enter__(self) -> Self:
        self.report(0)
        return self

    def __exit__(self, *_: object) -> None:
        self._listener(self.state._replace(finished=True))


_shown: set[str] = set()  # the tasks whose bars are on the screen


def write(text: str, stream: Any) -> None:
    if _shown:
        sys.modules["tqdm"].tqdm.write(text, stream)
    else:
        stream.write(text + "\n")
    stream.flush()


class Bars:
    """Shows progress on stderr: a bar once a task has taken a second, redrawn seldom in a log."""

    def __init__(self) -> None:
        self._bars: dict[str, Any] = {}

    def __call__(self, step: Progress) -> None:
        if not step.task:
            write(printable(step.message), sys.stderr)
        elif (bar := self._bars.get(step.task)) is not None:
            bar.set_postfix_str(step.message, refresh=False)
            if bar.update(step.done - bar.n):
                _shown.add(step.task)
            if step.finished:
                _shown.discard(step.task)
                self._bars.pop(step.task).close()
        elif step.total != 1:  # one picture need not wait for tqdm to load
            from tqdm import tqdm

            interval = 0.2 if sys.stderr.isatty() or "ipykernel" in sys.modules else 10
            settings = {"unit_scale": step.unit == "B", "delay": 1, "mininterval": interval}
            self._bars[step.task] = tqdm(
                desc=step.task,
                total=step.total,
                initial=step.done,
                unit=step.unit,
                **settings,  # type: ignore[call-overload]
            )
