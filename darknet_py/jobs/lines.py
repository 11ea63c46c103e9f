"""Text files that grow a record at a time."""

import io
import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from darknet_py.common.errors import DarknetError
from darknet_py.common.files import StrPath, hold, writing


def encode(text: str) -> bytes:
    """UTF-8. The stray bytes of a file name become \\udcXX, which is also JSON's spelling."""
    return text.encode(errors="backslashreplace")


def to_stdout(data: bytes) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


class LineFile:
    """A file, or stdout for '-', that holds only whole records however the program ends."""

    def __init__(self, path: StrPath, append: bool = False) -> None:
        self.path, self._append = path, append
        self._stream: io.FileIO | None = None
        if path != "-":
            with writing(path):  # fail early, but leave the old content until there is new
                Path(path).parent.mkdir(parents=True, exist_ok=True)
                self._stream = io.FileIO(path, "a")
            if os.path.isfile(path) and not hold(self._stream.fileno()):
                self._stream.close()
                raise DarknetError(f"{path}: another job is writing it; name another file")

    def write(self, text: str) -> None:
        data = encode(text)
        with writing("stdout" if self._stream is None else self.path):
            if self._stream is None:
                to_stdout(data)
                return
            if not self._append and os.path.isfile(self.path):
                self._stream.truncate(0)
            self._append = True
            start = os.fstat(self._stream.fileno()).st_size
            try:
                while data:
                    data = data[self._stream.write(data) :]
            except BaseException:
                with suppress(OSError):
                    self._stream.truncate(start)
                raise

    def write_json(self, record: Any) -> None:
        self.write(json.dumps(record, ensure_ascii=False) + "\n")

    def close(self) -> None:
        if self._stream:
            self._stream.close()
