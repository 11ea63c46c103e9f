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
from darknet_py.common.redaction import HIDDEN, is_address
from darknet_py.inference.model import Model
from darknet_py.media.sources import Sources

FORMAT = 1
FOLDER = "working folder"


def settings_of(model: Model) -> dict[str, Any]:
    """All about a model that shapes its results."""
    sections = model.recipe.config.sections if model.recipe and model.recipe.config else []
    cfg = [(s.name, [(k, e.value) for k, e in s.entries.items()]) for s in sections]
    return {
        "weights": model.engine.digest,
        "cfg": xxh3_128(json.dumps(cfg).encode()).hexdigest(),
        "dialect": model.spec.dialect,
        "size": [model.spec.width, model.spec.height],
        "resize": model.resize,
    }


def _digest(words: Sequence[str]) -> str:
    effort = 1 << 14 if any(map(is_address, words)) else 2  # they may hold passwords
    return hashlib.scrypt(
        json.dumps(words).encode(), salt=b"dpy", n=effort, r=8, p=1, dklen=16
    ).hex()


class Ticket:
    def __init__(self, results: StrPath, settings: dict[str, Any], sources: Sources) -> None:
        self.results = Path(results)
        self.path = self.results.with_name(f".{self.results.name[:200]}.job")
        self._before: dict[str, Any] = {}
        with suppress(OSError, ValueError):
            if self.results.stat().st_size:
                self._before = dict(json.loads(self.path.read_bytes()))
        # The results name files as they were given, and addresses without their secrets.
        is_relative = any(i.kind == "file" and not os.path.isabs(i.source) for i in sources.items)
        if is_relative or FOLDER in self._before.get("settings", {}):
            settings = settings | {FOLDER: Path()}
        self._settings = {
            k: self._place(v) if isinstance(v, Path) else v for k, v in settings.items()
        }
        self._sources = _digest([s if is_address(s) else self._place(s) for s in sources.given])
        self._hidden = [
            i.target for i in sources.items if i.kind == "address" and HIDDEN in i.source
        ]

    def _place(self, path: StrPath) -> str:
        """From the results, so that their folder may move."""
        with suppress(ValueError):  # on another drive
            return os.path.relpath(path, self.results.parent)
        return os.path.abspath(path)

    def continues(self, resume: bool | None) -> bool:
        """`resume` is True to continue any job, False for none, and None for an interrupted one."""
        if not resume and (resume is False or self._before.get("finished", True)):
            self._before = {}
            return False
        theirs = self._before.get("settings", {})
        # An option that the note lacks was not in use.
        compared = [key for key in self._settings if key in theirs or (theirs and key != FOLDER)]
        if changed := [key for key in compared if theirs.get(key) != self._settings[key]]:
            raise DarknetError(
                f"{self.results}: holds a job with other {' and '.join(changed)}; repeat that job "
                "as it was, name another file, or add `restart=True` to replace it"
            )
        if not resume and self._before.get("sources") != self._sources:
            raise DarknetError(
                f"{self.results}: holds an interrupted job on other sources; "
                "add `resume=True` to add to it, or `restart=True` to replace it"
            )
        count, digest = self._before.get("addresses", (0, ""))
        if count and self._hidden and _digest(self._hidden[:count]) != digest:
            raise DarknetError(
                f"{self.results}: holds addresses that it cannot tell from these, since their "
                "secrets are hidden; give those first, or name another file"
            )
        return True

    def write(self, finished: bool) -> None:
        note = {"format": FORMAT, "finished": finished, "sources": self._sources}
        if self._hidden:
            note["addresses"] = len(self._hidden), _digest(self._hidden)
        write_bytes(
            self.path, json.dumps(self._before | note | {"settings": self._settings}).encode()
        )
