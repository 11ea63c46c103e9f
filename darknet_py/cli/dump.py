import argparse
from typing import TYPE_CHECKING

from darknet_py import kinds, zoo
from darknet_py.cli import shared
from darknet_py.console import say, tell
from darknet_py.errors import UsageError

if TYPE_CHECKING:
    from darknet_py.parity.dumps import Dump
    from darknet_py.parity.libdarknet import Library
    from darknet_py.parity.recording import Subject


def layer_numbers(text: str) -> list[int]:
    return sorted({shared.at_least(0)(number) for number in text.split(",")})


def add_subject(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--layers", type=layer_numbers, default=[], metavar="82,94", help="default: all"
    )
    group = parser.add_argument_group("model (without --weights, seeded ones are made)")
    shared.add(group, "model cfg weights dialect resize size seed")


def open_subject(
    args: shared.Args, image: str | None, library: "Library | None", dump: "Dump | None" = None
) -> "Subject":
    """The network and input that the options name, in the dialect of what it is compared with."""
    if not (args.cfg or args.model):
        raise UsageError("name the model with --cfg or --model")
    from darknet_py.formats.cfg import Config
    from darknet_py.parity.recording import Subject

    cfg, dialect = zoo.resolve_cfg(args.model, args.cfg, args.weights, args.dialect)
    weights = args.weights or (args.model and zoo.named(args.model).weights())
    config, size = Config.read(cfg), args.size
    if library:
        library.check_reads(config)
    if args.dialect == "auto" and library:
        dialect = library.dialect.name
    elif args.dialect == "auto" and dump and dump.dialect != "auto":
        dialect = dump.dialect
    given = dump.input if dump and dump.input is not None else image
    if dump and dump.input is not None and dump.input.ndim == 4:
        size = size or (dump.input.shape[3], dump.input.shape[2])
    options = shared.options(args, dialect=dialect, size=size)
    subject = Subject.open(config, weights, options, given, args.layers, args.seed)
    tell(
        f"{config.source.name}: {subject.describe()}"
        + (f", against {library.path}" if library else "")
    )
    return subject


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", nargs="?", metavar="IMAGE", help="default: seeded noise")
    parser.add_argument("-o", "--out", required=True, metavar="FILE.npz", help="where to write")
    parser.add_argument(
        "--darknet",
        nargs="?",
        const="",
        metavar="LIB",
        help="dump this libdarknet's outputs (default: Debian's) instead of ours",
    )
    add_subject(parser)


def run(args: shared.Args) -> None:
    if not args.out.endswith(".npz"):
        raise UsageError(f"{args.out}: a dump's name ends in .npz")
    kinds.DUMP.check(args.out, args.cfg, args.weights, args.image)
    from darknet_py.parity.libdarknet import Library

    library = None if args.darknet is None else Library.find(args.darknet or None)
    subject = open_subject(args, args.image, library)
    dump = subject.darknets(library) if library else subject.ours()
    dump.save(args.out)
    say(f"wrote {len(dump.outputs)} layers to {args.out}")
