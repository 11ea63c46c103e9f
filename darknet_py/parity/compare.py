"""Record every layer's output, and compare it with Darknet's or with another recording."""

import os
from typing import Any, Unpack

from darknet_py.common import charts, kinds
from darknet_py.common.errors import DarknetError, UsageError
from darknet_py.common.files import StrPath
from darknet_py.common.measure import TOLERANCE
from darknet_py.common.progress import Listener, Stop, watched
from darknet_py.formats.source import FileLike
from darknet_py.network.darknet import Darknet
from darknet_py.parity import defects
from darknet_py.parity.dumps import Dump
from darknet_py.parity.libdarknet import Library
from darknet_py.parity.report import Comparison
from darknet_py.parity.subject import Subject, SubjectOptions, checked


def is_dump(given: Any) -> bool:
    return isinstance(given, Dump) or (
        isinstance(given, str | os.PathLike) and os.fspath(given).lower().endswith(".npz")
    )


def _loaded(given: Any) -> Dump:
    return given if isinstance(given, Dump) else Dump.load(given)


def compare(
    net: Darknet | FileLike | Dump | None,
    against: StrPath | Dump | None = None,
    *,
    darknet: StrPath | None = None,
    tolerance: float = TOLERANCE,
    plot: StrPath | None = None,
    progress: Listener = None,
    stop: Stop = None,
    **options: Unpack[SubjectOptions],
) -> Comparison:
    """Compare a `Darknet`, a cfg, a named model or a dump with a dump or a libdarknet, which by
    default is Debian's."""
    if (darknet and against) or (is_dump(net) and not is_dump(against)):
        raise UsageError("compare a model with Darknet or with one dump, or two dumps alone")
    charts.check_path(plot)
    if not isinstance(against, str | os.PathLike | Dump | None):
        raise UsageError(f"`against` must be a dump or a libdarknet, not {type(against).__name__}")
    options = checked(options)
    layers = options["layers"]
    with watched(progress, stop):
        if isinstance(net, Dump) or is_dump(net):
            comparison = Comparison.of(_loaded(net), _loaded(against), layers, tolerance)
        elif isinstance(against, Dump) or is_dump(against):
            theirs = _loaded(against)
            if (theirs.input is None) == (options.get("image") is None):
                raise DarknetError(
                    f"{theirs.label}: give the picture only if the dump has no 'input' array"
                )
            comparison = Comparison.of(
                Subject(net, theirs, **options).ours(), theirs, layers, tolerance
            )
        else:
            library = Library.find(against or darknet)
            subject = Subject(net, library, **options)
            theirs, ours = subject.darknets(library), subject.ours()
            comparison = Comparison.of(ours, theirs, layers, tolerance)
            if row := comparison.first_divergence:
                layer, outputs = (
                    subject.net.layers[row.layer],
                    (d.outputs[row.layer] for d in (ours, theirs)),
                )
                comparison.cause = defects.divergence(layer, library.dialect.fork, *outputs)
    if plot:
        comparison.plot(plot)
    return comparison


def dump(
    net: Darknet | FileLike | None,
    out: StrPath | None = None,
    *,
    darknet: StrPath | bool | None = None,
    progress: Listener = None,
    stop: Stop = None,
    **options: Unpack[SubjectOptions],
) -> Dump:
    """Every layer's output: ours, or that of the libdarknet at `darknet` (True for Debian's)."""
    if out is not None and not os.fspath(out).endswith(".npz"):
        raise UsageError(f"{out}: a dump's name ends in .npz")
    kinds.DUMP.check(out)
    options = checked(options)
    with watched(progress, stop):
        library = Library.find(None if darknet is True else darknet) if darknet else None
        subject = Subject(net, library, **options)
        made = subject.darknets(library) if library else subject.ours()
    if out is not None:
        made.save(out)
    return made
