import argparse
import os
from pathlib import Path
from typing import Any

from darknet_py.cli import shared
from darknet_py.cli.console import on_stop, tell
from darknet_py.cli.process import keep_freed_memory
from darknet_py.common import limits
from darknet_py.common.errors import UsageError

AS = {"metavar": "NAME", "help": "its name in addresses (default: the file's stem)"}


class _OfAModel(argparse.Action):
    """An option that the current model already has begins the next."""

    def __call__(self, _: Any, args: shared.Args, value: Any, __: Any = None) -> None:
        rivals = {"model", "cfg"} if self.dest in ("model", "cfg") else {self.dest}
        if rivals & args.models[-1].keys():
            args.models.append({})
        args.models[-1][self.dest] = value


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="beyond loopback, set DPY_API_KEY")
    parser.add_argument("--port", type=shared.port, default=32168, help="default: %(default)s")
    parser.add_argument(
        "--queue",
        type=shared.at_least(0),
        default=limits.WAITING,
        metavar="N",
        help="most pictures that may wait (%(default)s)",
    )
    shared.add(parser, "threshold nms")
    group = parser.add_argument_group("models (repeat these for each)")
    for name in shared.MODEL.split():
        group.add_argument(f"--{name}", action=_OfAModel, **shared.OPTIONS[name])
    group.add_argument("--as", action=_OfAModel, **AS)  # type: ignore[arg-type]
    shared.add(parser.add_argument_group("engine"), shared.ENGINE.removesuffix(" batch"))
    parser.set_defaults(models=[{}])


def run(args: shared.Args) -> None:
    from darknet_py import zoo
    from darknet_py.common.hosts import url_of
    from darknet_py.inference.classifier import Classifier
    from darknet_py.inference.detector import Detector
    from darknet_py.inference.model import open_model
    from darknet_py.server import create_app
    from darknet_py.server.listening import reserve, server_for

    def stem(given: str) -> str:
        return given if given in zoo.MODELS else Path(given).stem

    for own in args.models:
        if len(args.models) > 1 and not own.keys() & {"model", "cfg"}:
            raise UsageError(
                f"one --{next(iter(own))} belongs to no model; give one for each --model or --cfg"
            )
        if "cfg" in own and "weights" not in own:
            raise UsageError(f"{own['cfg']}: needs its weights; give --weights after it")
    names = [m.get("as", stem(m.get("cfg") or m.get("model") or zoo.DEFAULT)) for m in args.models]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(f"two models are named {twice}; rename one with --as NAME")
    key = os.environ.get("DPY_API_KEY", "").strip() or None
    with reserve(args.host, args.port, bool(key)) as bound:
        models: dict[str, Detector | Classifier] = {}
        for name, own in zip(names, args.models, strict=True):
            model = shared.open_model(open_model, shared.Args(**vars(args) | own), batch=1)
            models[name] = (Detector if model.spec.is_detector else Classifier)(model)
        server = server_for(create_app(models, key, args.threshold, args.nms, args.queue))
        keep_freed_memory(all_of_it=False)
        # uvicorn finishes the requests in hand, and then passes the signal on to this handler.
        with on_stop(lambda *_: setattr(server, "should_exit", True)):
            bound.listen()
            tell(f"serving {', '.join(models)} at {url_of(bound)}")
            server.run([bound])
