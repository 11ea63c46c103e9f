"""A model is an engine, its facts and its class names."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from darknet_py import zoo
from darknet_py.common.errors import DarknetError, UsageError
from darknet_py.common.files import StrPath
from darknet_py.common.progress import announce
from darknet_py.engines.base import Engine
from darknet_py.engines.options import EngineOptions, Options
from darknet_py.formats.cfg import Config
from darknet_py.formats.lists import read_names
from darknet_py.formats.names import Names, given_names, named_in, names_and_file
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


def export_in(
    model: StrPath | None, cfg: FileLike | Config | None, weights: FileLike | None
) -> Source | None:
    """The ONNX file that stands for a model, if one does."""
    for given in (model, cfg):
        if isinstance(given, str | os.PathLike) and os.fspath(given).lower().endswith(".onnx"):
            if weights is not None or (model and cfg):
                raise UsageError(f"{given}: is a whole model; give no cfg, weights or name with it")
            return Source.of(given)
    is_onnx = isinstance(cfg, bytes) and weights is None and cfg[:1] == b"\x08"
    return Source.of(cfg, "export") if isinstance(cfg, bytes) and is_onnx else None


def _open_export(source: Source, options: Options) -> Engine:
    engine = open_engine(None, source, options)
    spec, dialect = engine.spec, getattr(options.dialect, "name", options.dialect)
    if options.size not in (None, (spec.width, spec.height)) or dialect not in (
        "auto",
        spec.dialect,
    ):
        raise DarknetError(
            f"{source.name}: is fixed at {spec.width}x{spec.height} in the {spec.dialect} dialect; "
            "export it again with the `size` and `dialect` that you want"
        )
    return engine


def open_model(
    cfg: FileLike | Config | None = None,
    weights: FileLike | None = None,
    names: Names | None = None,
    likely: Path | None = None,
    **keywords: Unpack[ModelOptions],
) -> Model:
    """Find the files, downloading them if need be, and compile them unless the cache has.
    Without `names`, the `likely` file gives them if it has one for each class."""
    name = keywords.pop("model", None)
    options = Options(**keywords)  # type: ignore[misc]

    def names_or(own: Any) -> Any:
        fits = names is None and likely and len(read_names(likely)) == engine.spec.classes
        return likely if fits else own if names is None else names

    if export := export_in(name, cfg, weights):
        config, source, engine = None, export, _open_export(export, options)
        found, path = given_names(names_or(engine.names), source.name, engine.spec.classes)
    else:
        files = zoo.resolve(name, cfg, weights, options.dialect)
        options = replace(options, dialect=files.dialect)
        config, source = Config.read(files.cfg), Source.of(files.weights, "weights")
        engine = open_engine(config, source, options)
        config.report(engine.spec.notes)
        found, path = names_and_file(names_or(files.names), config, engine.spec.classes, source)
    model = Model(engine, found, (config.source if config else source).name, options.resize)
    model.names_file, model.recipe = path, Recipe.of(engine, config, source, options)
    announce(model.describe())
    return model
