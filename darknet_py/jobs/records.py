"""A job's JSON and CSV files, taken up where an interrupted run left them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from darknet_py.common.errors import DarknetError
from darknet_py.common.progress import announce
from darknet_py.inference.model import Model
from darknet_py.jobs.base import Sink
from darknet_py.jobs.lines import LineFile
from darknet_py.jobs.resume import Journal
from darknet_py.jobs.text import CsvSink
from darknet_py.jobs.ticket import Ticket, settings_of
from darknet_py.media.frames import Frame
from darknet_py.media.sources import Sources


def _is_file(path: str) -> bool:
    return path != "-" and (os.path.isfile(path) or not os.path.exists(path))


class Records(Sink):
    def __init__(
        self,
        json: str | None,
        csv: str | None,
        model: Model,
        settings: dict[str, Any],
        sources: Sources,
        resume: bool | None,
        columns: Sequence[str] = (),
    ) -> None:
        """`settings` are the options that a continued job must keep. See `Ticket.continues`."""
        results = json or csv
        self.ticket, self._hidden, self._begun = None, None, False
        if results and _is_file(results):
            self.ticket = Ticket(results, settings_of(model) | settings, sources)
            if not json:  # CSV has no row for an empty frame, so it cannot tell what is done
                self._hidden = self.ticket.path.with_suffix(".jsonl")
        self.continues = bool(self.ticket and self.ticket.continues(resume))
        lines = json or self._hidden
        self._json = LineFile(lines, self.continues) if lines else None  # locked before it is read
        self.journal = Journal(lines if self.continues else None, model.names)
        if not resume and (changed := self.journal.changed_file()):
            raise DarknetError(
                f"{changed}: has changed since {results} was interrupted; add `restart=True` to "
                "begin anew, or `resume=True` to keep its results"
            )
        sources.items = self.journal.renamed(sources.items)
        if self.continues and csv and _is_file(csv):
            self.journal.trim_csv(csv, columns)
        self._csv = CsvSink(csv, self.continues, columns) if csv else None
        if done := self.journal.done.total():
            announce(f"{results}: resuming after {done} frames; `restart=True` would begin anew")

    def write(self, frame: Frame, found: Any) -> None:
        if self._csv:
            self._csv.write(frame, found)
        if self._json:  # last, because its line is the proof that a frame is done
            self._json.write_json(found.to_dict())
        if self.ticket and not self._begun:  # until now, the files held an earlier job
            self.ticket.write(finished=False)
            self._begun = True

    def close(self) -> None:
        if self._csv:
            self._csv.close()
        if self._json:
            self._json.close()

    def finish(self) -> None:
        if self.ticket and self._hidden:
            for path in (self.ticket.path, self._hidden):
                Path(path).unlink(missing_ok=True)
        elif self.ticket and (self._begun or self.continues):
            self.ticket.write(finished=True)
