"""A network and its input, set up for a comparison, and what either side makes of them."""

import operator
from collections.abc import Sequence
from typing import Any, TypedDict, Unpack

import numpy as np
import torch

from darknet_py import zoo
from darknet_py.common.errors import DarknetError, UsageError
from darknet_py.common.progress import Task, announce
from darknet_py.engines.options import Options, SizeLike
from darknet_py.formats.cfg import Config
from darknet_py.formats.dialect import Dialect
from darknet_py.formats.source import FileLike, Source
from darknet_py.media import resize
from darknet_py.media.images import Picture, as_image
from darknet_py.network.darknet import Darknet, load_network
from darknet_py.network.devices import plain_torch
from darknet_py.network.graph import describe
from darknet_py.network.module import ASKED
from darknet_py.network.seeded import make_lively, seeded_input
from darknet_py.parity.dumps import Dump
from darknet_py.parity.libdarknet import Library


class SubjectOptions(TypedDict, total=False):
    model: str | None
    weights: FileLike | None  # default: the model's, or seeded ones
    image: Picture | None  # default: seeded noise
    layers: Sequence[int]  # default: all
    dialect: str | Dialect
    resize: str
    size: SizeLike
    seed: int


def checked(given: SubjectOptions) -> SubjectOptions:
    if unknown := given.keys() - SubjectOptions.__annotations__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    layers = given.get("layers")
    return given | {"layers": [] if layers is None else list(map(operator.index, layers))}


def _files(net: Darknet | FileLike | None, given: SubjectOptions) -> tuple[Config, Any, Any, Any]:
    """The cfg, weights, size, and the dialect unless the other side names one."""
    weights, size = given.get("weights"), given.get("size")
    if isinstance(net, Darknet):  # a copy, which may be in another dialect
        if weights is not None or given.get("model") is not None:
            raise UsageError("a loaded network has its own weights; give no `weights` or `model`")
        config = Config.parse(net.config.source, net.config.lines)
        return config, net.to_bytes(), size or net.size, net.dialect
    if not given.get("model"):
        net, weights = zoo.with_cfg(net, weights)
    model, cfg = zoo.sort_out(given.get("model"), net)
    if model is None and cfg is None:
        raise UsageError("name the model, as `cfg` or `model`")
    cfg, dialect = zoo.resolve_cfg(model, cfg, weights, "auto")
    return Config.read(cfg), weights or (model and zoo.named(model).weights()), size, dialect


class Subject:
    @plain_torch()
    def __init__(
        self,
        net: Darknet | FileLike | None,
        other: Library | Dump | None,
        **given: Unpack[SubjectOptions],
    ) -> None:
        """Unless one is asked for, the dialect is that of the `other` side."""
        config, weights, size, dialect = _files(net, given)
        x, seed = other.input if isinstance(other, Dump) else None, given.get("seed", 0)
        if isinstance(other, Library):
            other.check_reads(config)
        if given.get("dialect", "auto") != "auto":
            dialect = given["dialect"]
        elif other and other.dialect != "auto" and getattr(net, "dialect_reason", "") != ASKED:
            dialect = other.dialect
        if x is not None and x.ndim == 4:
            size = size or (x.shape[3], x.shape[2])
        options = Options(dialect, given.get("resize", "auto"), size)
        self.net = load_network(config, weights, options.dialect, options.size, seed=seed)
        config.report(self.net.config.notes())
        if weights is None:
            make_lively(self.net, seed)
        self.weights = None if weights is None else Source.of(weights, "weights")
        count = len(self.net.layers)
        self.layers = given.get("layers") or range(count)
        if not all(0 <= index < count for index in self.layers):
            raise DarknetError(
                f"{config.source.name}: has layers 0 to {count - 1}; correct `layers`"
            )
        self.input = self._input(x, given.get("image"), options.resize, seed)
        announce(
            f"{config.source.name}: dialect {self.net.dialect.name}, input {self.net.input_shape}, "
            + (self.weights.name if self.weights else "seeded weights")
            + (f", against {other.path}" if isinstance(other, Library) else "")
        )

    def _input(
        self, x: np.ndarray | None, image: Picture | None, mode: str, seed: int
    ) -> np.ndarray:
        c, h, w = self.net.input_shape
        if x is not None:
            if x.size != c * h * w:
                raise DarknetError(
                    f"the dump's input is {x.shape}, but the cfg takes {(1, c, h, w)}"
                )
            return x.reshape(1, c, h, w)
        if image is None:
            return seeded_input(self.net.input_shape, seed)
        if c not in (1, 3):
            cfg = self.net.config.source.name
            raise DarknetError(f"{cfg}: takes {c} channels, not a picture; give none")
        pixels = np.empty((h, w, c), np.float32)
        resize.fit(as_image(image), pixels, describe(self.net).resize_for(mode))
        return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None])

    @plain_torch()
    def ours(self) -> Dump:
        self.net.reset()
        outputs = {}
        with Task("running", len(self.layers), " layers") as task:
            for index, output in self.net.trace(torch.from_numpy(self.input), self.layers):
                outputs[index] = output[0].contiguous().numpy()
                task.step()
        return self._dump("darknet_py", outputs)

    def darknets(self, library: Library) -> Dump:
        path = self.weights.path if self.weights else None
        return self._dump(
            str(library.path), library.record(self.net, path, self.input, self.layers)
        )

    def _dump(self, label: str, outputs: dict[int, np.ndarray]) -> Dump:
        kinds, heads = [layer.kind for layer in self.net.layers], [h.index for h in self.net.heads]
        return Dump(label, outputs, self.input, kinds, heads, self.net.dialect.name)
