"""A model is an engine, its facts and its class names."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from darknet_py import zoo
from darknet_py.common.progress import announce
from darknet_py.engines.base import Engine
from darknet_py.engines.options import EngineOptions, Options
from darknet_py.formats.cfg import Config
from darknet_py.formats.names import Names, named_in, names_and_file
from darknet_py.formats.source import FileLike, Source
from darknet_py.inference.opening import open_engine
from darknet_py.inference.recipe import Recipe


class ModelOptions(EngineOptions, total=False):
    model: str | None


class Model:
    def __init__(
        self, engine: Engine, names: Sequence[str], label: str, resize: str = "auto"
    ) -> None:
        self.spec, self.names, self.label = engine.spec, names, label
        self.resize = self.spec.resize_for(resize)
        self.names_file: Path | None = None
        self.recipe: Recipe | None = None  # how another process opens the same engine
        self._engine: Engine | None = engine

    @property
    def engine(self) -> Engine:
        # A copy opens it at first use: an error while unpickling would hang a process pool.
        if self._engine is None:
            assert self.recipe is not None
            self._engine = self.recipe.engine()
        return self._engine

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_engine": None}

    def describe(self) -> str:
        spec, engine = self.spec, self.engine
        return (
            f"{Path(self.label).stem} {spec.width}x{spec.height}: dialect {spec.dialect}, resize "
            f"{self.resize}, engine {engine.name} ({engine.device}, {engine.precision})"
            f"{named_in(self.names_file)}"
        )


def open_model(
    cfg: FileLike | Config | None = None,
    weights: FileLike | None = None,
    names: Names | None = None,
    **keywords: Unpack[ModelOptions],
) -> Model:
    """Find the files, downloading them if need be, and compile them unless the cache has."""
    name = keywords.pop("model", None)
    options = Options(**keywords)  # type: ignore[misc]
    files = zoo.resolve(name, cfg, weights, options.dialect)
    options = replace(options, dialect=files.dialect)
    config, source = Config.read(files.cfg), Source.of(files.weights, "weights")
    engine = open_engine(config, source, options)
    config.report(engine.spec.notes)
    found, path = names_and_file(
        files.names if names is None else names, config, engine.spec.classes, source
    )
    model = Model(engine, found, config.source.name, options.resize)
    model.names_file, model.recipe = path, Recipe.of(engine, config, source, options)
    announce(model.describe())
    return model
