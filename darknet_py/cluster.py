"""Spread detection over a Ray cluster, with one model in each worker."""

import logging
import os
import pickle
import site
import tempfile
import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any
from unittest.mock import patch

from darknet_py.errors import DarknetError, DarknetWarning, first_line, needs_extra
from darknet_py.files import home
from darknet_py.formats.cfg import Config
from darknet_py.formats.source import Source
from darknet_py.inference.detections import Detections
from darknet_py.inference.detector import Detector, Request
from darknet_py.inference.model import ErrorHandler
from darknet_py.inference.pipeline import chunks
from darknet_py.media.pixels import Image
from darknet_py.media.sources import FILE_KINDS, Frame, Item, Run, frames_of
from darknet_py.options import Options, usable_cores
from darknet_py.redaction import redact

LOCAL = "local"
TASK_SIZE = 64  # pictures; a killed worker repeats at most a few tasks


@dataclass(frozen=True)
class Job:
    """All that a worker needs. The model travels with it; pictures are read from shared storage."""

    config: Config
    weights: Source
    options: Options
    request: Request


class Worker:
    def __init__(self, reference: list[Any]) -> None:
        import ray

        self.job: Job = ray.get(reference[0])
        self.detector: Detector | None = None

    def __call__(self, rows: dict[str, Any]) -> dict[str, list[bytes]]:
        return {"outcomes": [pickle.dumps(self.detect(pickle.loads(row))) for row in rows["items"]]}

    def detect(self, items: list[tuple[Item, str]]) -> list[Any] | DarknetError:
        try:
            if self.detector is None:
                warnings.simplefilter("ignore", DarknetWarning)  # the driver has shown them
                self.detector = Detector(
                    self.job.config, self.job.weights, **vars(self.job.options)
                )
        except DarknetError as error:
            return error
        outcomes: list[Any] = []
        frames = (
            frame._replace(source=item.target)
            for item, path in items
            for frame in frames_of(item._replace(target=path))
        )
        run = Run(frames, is_bulk=True, is_sequence=items[0][0].kind == "video")
        for frame, found in self.detector.process([run], self.job.request, outcomes.append):
            outcomes.append((frame._replace(load=_elsewhere), replace(found, names=())))
        return outcomes


def _elsewhere() -> Image:
    raise DarknetError("the picture stayed on the worker that read it")


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """Ray, joined to the cluster at `address` or to a private one on loopback."""
    environment = {"RAY_USAGE_STATS_ENABLED": "0"}
    with tempfile.TemporaryDirectory() as folder:
        if address == LOCAL:
            # Even with statistics off, Ray asks cloud metadata services where it runs, unless
            # it finds this file in its home.
            Path(folder, "ray_bootstrap_config.yaml").write_text("{}\n")
            environment |= {
                "HOME": folder,
                "DPY_HOME": str(home().absolute()),
                "PYTHONUSERBASE": site.getuserbase(),
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: listen on loopback only
            }
        with patch.dict(os.environ, environment):
            with needs_extra("ray", "--ray"):
                import ray
                import ray.data
            local = (
                {"include_dashboard": False, "num_cpus": usable_cores()} if address == LOCAL else {}
            )
            try:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **local)
            except (OSError, ValueError) as error:
                raise DarknetError(
                    f"cannot join Ray at {redact(address)} ({first_line(error)})"
                ) from error
            try:
                logging.getLogger("ray.data").setLevel(logging.CRITICAL)
                yield ray
            finally:
                ray.shutdown()


def _tasks(items: Sequence[Item], workers: int) -> list[list[tuple[Item, str]]]:
    """Runs of pictures, and each video alone, in order."""
    size = max(1, min(TASK_SIZE, len(items) // (4 * workers)))
    tasks = []
    for kind, group in groupby(items, lambda item: item.kind):
        located = ((item, os.path.abspath(item.target)) for item in group)
        tasks += list(chunks(located, size if kind == "image" else 1))
    return tasks


def detect_on_ray(
    address: str,
    workers: int | None,
    detector: Detector,
    items: Sequence[Item],
    request: Request,
    on_error: ErrorHandler,
) -> Generator[tuple[Frame, Detections], None, None]:
    """What `detector.process` would give, from `workers` copies of it; by default, one for each
    GPU of the cluster, or else for each `threads` of its CPUs."""
    if other := next((item for item in items if item.kind not in FILE_KINDS), None):
        raise DarknetError(f"--ray takes files, folders and lists, not a {other.kind} source")
    if not items:
        return
    with connected(address) as ray:
        resources, options = ray.cluster_resources(), detector.options
        on_gpu = options.device.startswith("cuda") or (
            options.device == "auto"
            and options.engine != "openvino"
            and resources.get("GPU", 0) > 0
        )
        threads = options.threads or 1
        most = int(resources.get("GPU", 0) if on_gpu else resources.get("CPU", 0) // threads)
        if not 1 <= (workers or most) <= most:
            raise DarknetError(f"the cluster has room for {most} such workers; ask for fewer")
        tasks = _tasks(items, workers or most)
        options = replace(options, threads=options.threads if on_gpu else threads)
        job = Job(detector.config, detector.weights.in_memory(), options, request)

        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order = True
        context.enable_progress_bars = False
        rows = [{"items": pickle.dumps(task)} for task in tasks]
        # Ray Data restarts a lost worker and repeats its tasks.
        results = ray.data.from_items(rows, override_num_blocks=len(rows)).map_batches(
            Worker,
            fn_constructor_args=[[ray.put(job)]],  # in a list, so that Ray passes the reference
            batch_size=None,
            compute=ray.data.ActorPoolStrategy(size=min(workers or most, len(tasks))),
            num_cpus=0 if on_gpu else threads,
            num_gpus=int(on_gpu),
        )
        for row in results.iter_rows():
            outcomes = pickle.loads(row["outcomes"])
            if isinstance(outcomes, DarknetError):
                raise outcomes
            for outcome in outcomes:
                if isinstance(outcome, DarknetError):
                    on_error(outcome)
                else:
                    yield outcome[0], replace(outcome[1], names=detector.names)
