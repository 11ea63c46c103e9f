"""Sort a long stream of results by class, in bounded memory."""

import tempfile
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import IO

import numpy as np

from darknet_py.common.files import writing

HELD_BYTES = 8 << 20


class Piles(ExitStack):
    """Bytes under keys, in the order they came. Past HELD_BYTES they go to a temporary file."""

    def __init__(self) -> None:
        super().__init__()
        self._held, self._size = defaultdict[Hashable, bytearray](bytearray), 0
        self._stored = defaultdict[Hashable, list[tuple[int, int]]](list)  # offset, length

    @cached_property
    def _file(self) -> IO[bytes]:
        return self.enter_context(tempfile.TemporaryFile())

    def add(self, key: Hashable, data: bytes) -> None:
        self._held[key] += data
        self._size += len(data)
        if self._size > HELD_BYTES:
            with writing("the temporary folder"):
                for held, pile in self._held.items():
                    self._stored[held].append((self._file.tell(), self._file.write(pile)))
                self._file.flush()
            self._held.clear()
            self._size = 0

    def add_rows(self, keys: Sequence[Hashable], class_id: np.ndarray, rows: np.ndarray) -> None:
        """Each row goes under its class's key."""
        data, counts = rows[np.argsort(class_id, kind="stable")].tobytes(), np.bincount(class_id)
        present, start = np.flatnonzero(counts), 0
        ends = np.cumsum(counts[present]) * rows.itemsize
        for number, end in zip(present.tolist(), ends.tolist(), strict=True):
            self.add(keys[number], data[start:end])
            start = end

    def pieces(self, key: Hashable) -> Iterator[bytes]:
        """Once all is added."""
        for offset, length in self._stored[key]:
            self._file.seek(offset)
            yield self._file.read(length)
        yield bytes(self._held[key])

    def rows(self, key: Hashable, dtype: np.dtype) -> np.ndarray:
        return np.frombuffer(b"".join(self.pieces(key)), dtype)
