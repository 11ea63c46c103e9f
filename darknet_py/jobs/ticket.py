"""The note beside a job's results that says what made them, and whether it came to the end."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from xxhash import xxh3_128

from darknet_py.common.errors import DarknetError
from darknet_py.common.files import StrPath, write_bytes
from darknet_py.common.redaction import is_address
from darknet_py.inference.model import Model

FORMAT = 1


def settings_of(model: Model) -> dict[str, Any]:
    """All about a model that shapes its results."""
    sections = model.recipe.config.sections if model.recipe else []
    cfg = [(s.name, [(k, e.value) for k, e in s.entries.items()]) for s in sections]
    return {
        "weights": model.engine.digest,
        "cfg": xxh3_128(json.dumps(cfg).encode()).hexdigest(),
        "dialect": model.spec.dialect,
        "size": [model.spec.width, model.spec.height],
        "resize": model.resize,
    }


class Ticket:
    def __init__(self, results: StrPath, settings: dict[str, Any], sources: Sequence[str]) -> None:
        self.results = Path(results)
        self.path = self.results.with_name(f".{self.results.name[:200]}.job")
        self._settings = {
            k: self._place(v) if isinstance(v, Path) else v for k, v in settings.items()
        }
        named = json.dumps([s if is_address(s) else self._place(s) for s in sources]).encode()
        effort = 1 << 14 if any(map(is_address, sources)) else 2  # they may hold passwords
        self._sources = hashlib.scrypt(named, salt=b"dpy", n=effort, r=8, p=1, dklen=16).hex()
        self._before: dict[str, Any] = {}
        with suppress(OSError, ValueError):
            if self.results.stat().st_size:
                self._before = dict(json.loads(self.path.read_bytes()))

    def _place(self, path: StrPath) -> str:
        """From the results, so that their folder may move."""
        with suppress(ValueError):  # on another drive
            return os.path.relpath(path, self.results.parent)
        return os.path.abspath(path)

    @property
    def has_other_sources(self) -> bool:
        return bool(self._before.get("sources", self._sources) != self._sources)

    def continues(self, resume: bool | None) -> bool:
        """`resume` is True to continue any job, False for none, and None for an interrupted one."""
        if not resume and (resume is False or self._before.get("finished", True)):
            return False
        theirs = self._before.get("settings", {})
        if changed := [
            key for key, value in self._settings.items() if theirs.get(key, value) != value
        ]:
            raise DarknetError(
                f"{self.results}: holds a job with other {' and '.join(changed)}; repeat that job "
                "as it was, name another file, or add `restart=True` to replace it"
            )
        if not resume and self.has_other_sources:
            raise DarknetError(
                f"{self.results}: holds an interrupted job on other sources; "
                "add `resume=True` to add to it, or `restart=True` to replace it"
            )
        return True

    def write(self, finished: bool) -> None:
        note = {"format": FORMAT, "finished": finished, "sources": self._sources}
        write_bytes(self.path, json.dumps(note | {"settings": self._settings}).encode())
