"""Train or fine-tune a detector or a classifier."""

import os
from numbers import Integral

from darknet_py import zoo
from darknet_py.common.errors import UsageError
from darknet_py.common.files import StrPath
from darknet_py.common.progress import Listener, Stop, watched
from darknet_py.engines.options import Options, SizeLike
from darknet_py.training.plan import Plan
from darknet_py.training.runs import Run
from darknet_py.training.trainer import carry_out


def train(
    data: StrPath,
    cfg: StrPath | None = None,
    weights: StrPath | None = None,
    iterations: int | None = None,
    out: StrPath | None = None,
    *,
    model: str | None = None,
    valid: StrPath | None = None,
    batch: int | None = None,
    map_every: int | None = None,
    resume: bool = False,
    restart: bool = False,
    seed: int = 0,
    dialect: str = "auto",
    size: SizeLike = None,
    device: str = "auto",
    threads: int | None = None,
    progress: Listener = None,
    stop: Stop = None,
) -> Run:
    """A named model, as `model`, `cfg` or `weights`, supplies whichever of the two is not given.
    After `stop`, the run is saved and returned unfinished, and the same call continues it."""
    if resume and restart:
        raise UsageError("give `resume=True` or `restart=True`, not both")
    if valid and map_every == 0:
        raise UsageError("`map_every=0` scores nothing; leave out `valid`")
    if model is None:
        cfg, weights = zoo.with_cfg(cfg, weights)
    if model is None and cfg is None:
        raise UsageError("name what to train, as `cfg` or `model`")
    for key, path in (("cfg", cfg), ("weights", weights)):
        if not isinstance(path, str | os.PathLike | None):
            raise UsageError(f"`{key}` must be a path or a model's name, not {type(path).__name__}")
    counts = (
        ("iterations", iterations, 1),
        ("batch", batch, 1),
        ("map_every", map_every, 0),
        ("seed", seed, 0),
    )
    for key, count, least in counts:
        if count is not None and not (isinstance(count, Integral) and count >= least):
            raise UsageError(f"`{key}` must be a whole number from {least} up, not {count!r}")
    options = Options(dialect, size=size, device=device, threads=threads)
    with watched(progress, stop):
        name = zoo.sort_out(model, None if model else cfg)[0]
        stock_names = None
        if name and (model is None or cfg is None):
            cfg, stock_names = zoo.named(name).cfg(), zoo.named(name).names()
        weights = weights or name
        if isinstance(weights, str) and (weights in zoo.MODELS or weights is name):
            weights = zoo.named(weights).weights()
        assert cfg is not None
        again = True if resume else False if restart else None
        plan = Plan(
            data,
            cfg,
            weights,
            valid,
            out,
            seed,
            iterations,
            batch,
            map_every,
            stock_names=stock_names,
            resume=again,
            options=options,
        )
        return carry_out(plan)
