"""What `Detector` and `Classifier` share: finding the files, the engine, and streaming."""

import os
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from darknet_py import zoo
from darknet_py.dialect import Dialect
from darknet_py.engines.base import Engine
from darknet_py.engines.choose import open_engine
from darknet_py.engines.recipe import Recipe
from darknet_py.errors import DarknetError
from darknet_py.files import StrPath
from darknet_py.formats.cfg import Config
from darknet_py.formats.source import FileLike, Source
from darknet_py.inference.names import named_in, names_and_file
from darknet_py.inference.pipeline import chunks, ordered_map
from darknet_py.media.frames import Frame, Series
from darknet_py.media.pixels import Image
from darknet_py.options import Options, checked_size

R = TypeVar("R")
Loaded = list[tuple[Frame, Image]]
ErrorHandler = Callable[[DarknetError], object]


class Model:
    is_detector: ClassVar[bool]

    def __init__(
        self,
        cfg: FileLike | Config | None = None,
        weights: FileLike | None = None,
        names: FileLike | Sequence[str] | None = None,
        *,
        model: str | None = None,
        dialect: str | Dialect = "auto",
        resize: str = "auto",
        size: tuple[int, int] | int | str | None = None,
        engine: str = "auto",
        device: str = "auto",
        precision: str = "fp32",
        calibrate: StrPath | None = None,
        threads: int | None = None,
        batch: int | None = None,
    ) -> None:
        """Give a model's name, or a cfg and its weights, each a path or the file's bytes."""
        options = Options(
            dialect,
            resize,
            checked_size(size),
            engine,
            device,
            precision,
            calibrate,
            threads,
            batch,
        )
        if weights is None and model is None and isinstance(cfg, str) and not _looks_like_path(cfg):
            model, cfg = cfg, None
        files = zoo.resolve(model, cfg, weights, dialect)
        options = replace(options, dialect=files.dialect)
        config = Config.read(files.cfg)
        self.weights = Source.of(files.weights, "weights")
        opened = open_engine(config, self.weights, options)
        config.report(opened.spec.notes)
        self._adopt(opened, config, files.names if names is None else names, options, self.weights)
        self._recipe = Recipe.of(opened, config, self.weights, options)

    @classmethod
    def on_engine(
        cls, engine: Engine, config: Config, names: Sequence[str], options: Options
    ) -> Self:
        """A model around an engine that is already built."""
        model = cls.__new__(cls)
        model._adopt(engine, config, names, options)
        return model

    def _adopt(
        self,
        engine: Engine,
        config: Config,
        names: FileLike | Sequence[str] | None,
        options: Options,
        weights: Source | None = None,
    ) -> None:
        spec, cfg = engine.spec, config.source.name
        if spec.is_detector and not self.is_detector:
            raise DarknetError(f"{cfg}: is a detector; use 'dpy detect', or Detector in Python")
        if self.is_detector and not spec.is_detector:
            raise DarknetError(
                f"{cfg}: has no detection head; use 'dpy classify', or Classifier in Python"
            )
        if spec.channels not in (1, 3) or spec.width * spec.height == 1:
            raise DarknetError(
                f"{cfg}: takes {spec.width}x{spec.height}x{spec.channels} values, not a picture; "
                "give it tensors through Darknet.load"
            )
        self._engine, self.config, self.options, self.spec = engine, config, options, spec
        self.resize = spec.resize_for(options.resize)
        self.names, self.names_file = names_and_file(names, config, spec.classes, weights)

    @property
    def engine(self) -> Engine:
        # A copy opens it at first use: an error while unpickling would hang a process pool.
        if "_engine" not in vars(self):
            vars(self).setdefault("_engine", self._recipe.engine())
        return self._engine

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_engine"}

    def describe(self) -> str:
        spec, engine = self.spec, self.engine
        return (
            f"{Path(self.config.source.name).stem} {spec.width}x{spec.height}: dialect "
            f"{spec.dialect}, resize {self.resize}, engine {engine.name} "
            f"({engine.device}, {self.options.precision}){named_in(self.names_file)}"
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.describe()}>"

    def reset(self) -> None:
        """Clear this thread's recurrent state, which otherwise lasts from call to call."""
        self.engine.reset()

    def _stream(
        self,
        all_series: Iterable[Series],
        infer: Callable[[Loaded, bool], list[R]],
        on_error: ErrorHandler | None,
    ) -> Generator[tuple[Frame, R], None, None]:
        """Decode and infer on worker threads, and hand the results back in order."""

        def work(frames: list[Frame], many: bool) -> list[Any]:
            outcomes: list[Any] = []
            for frame in frames:
                if self.spec.stateful and frame.moment and not frame.number:
                    self.reset()
                try:
                    outcomes.append((frame, frame.load()))
                except DarknetError as error:
                    outcomes.append(error)
            loaded = [outcome for outcome in outcomes if isinstance(outcome, tuple)]
            results = iter(infer(loaded, many) if loaded else [])
            return [(o[0], next(results)) if isinstance(o, tuple) else o for o in outcomes]

        def size(frames: list[Frame]) -> int:
            return sum(frame.size for frame in frames)

        for series in all_series:
            many = series.is_bulk
            workers = 1 if series.in_step else self.engine.workers(many)
            batches = chunks(series.frames, self.engine.batch if many else 1, lambda f: f.size)
            step = self.engine.in_sequence(partial(work, many=many), fresh=series.has_video)
            for outcomes in ordered_map(step, batches, workers, size):
                for outcome in outcomes:
                    if not isinstance(outcome, DarknetError):
                        yield outcome
                    elif on_error is None:
                        raise outcome
                    else:
                        on_error(outcome)


def _looks_like_path(text: str) -> bool:
    return text not in zoo.MODELS and (os.path.isfile(text) or text.endswith(".cfg") or "/" in text)
