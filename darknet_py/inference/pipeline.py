"""Overlap the work on many items, keeping their order and a bound on memory."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from queue import SimpleQueue
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


def ordered_map(
    function: Callable[[T], R], items: Iterable[T], workers: int
) -> Generator[R, None, None]:
    """`map` on threads. `items` has a thread of its own, so a slow source delays no result."""
    if workers <= 1:
        yield from map(function, items)
        return
    pending: SimpleQueue[Future[R] | BaseException | None] = SimpleQueue()
    room, stopped = threading.Semaphore(2 * workers), threading.Event()
    pool = ThreadPoolExecutor(workers, "dpy")

    def feed() -> None:
        try:
            for item in items:
                room.acquire()
                if stopped.is_set():
                    break
                pending.put(pool.submit(function, item))
            pending.put(None)
        except BaseException as error:
            pending.put(error)

    feeder = threading.Thread(target=feed, name="dpy-source", daemon=True)
    feeder.start()
    try:
        while (outcome := pending.get()) is not None:
            if isinstance(outcome, BaseException):
                raise outcome
            yield outcome.result()
            room.release()
    finally:
        stopped.set()
        room.release()
        pool.shutdown(cancel_futures=True)
        feeder.join(0.5)  # it may be waiting for input that never comes
