"""Time a model from decoded pictures to results, as `dpy bench` does."""

import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from darknet_py.common.errors import DarknetError, UsageError
from darknet_py.common.files import StrPath, bundled
from darknet_py.engines.options import CHOICES, Options
from darknet_py.inference.classifier import Classifier
from darknet_py.inference.detector import Detector
from darknet_py.inference.model import export_in, open_model
from darknet_py.media.images import read_image
from darknet_py.media.pixels import Image


def median_seconds(work: Callable[[], Any], seconds: float, least: int = 3) -> float:
    """The median time of `work`, repeated for about `seconds` after one run to warm up."""
    work()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < least or time.perf_counter() < deadline:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(model: Detector | Classifier, image: Image, seconds: float) -> dict[str, float]:
    """Latency for one picture at a time, and throughput for many."""
    latency = median_seconds(lambda: model(image), seconds / 2)
    filling = 4 * model.engine.batch * model.engine.workers(True)
    images = [image] * max(filling, int(seconds / 8 / latency))
    rate = len(images) / median_seconds(lambda: model(images), seconds / 2, least=1)
    return {"latency_ms": round(1000 * latency, 3), "images_per_second": round(rate, 1)}


def survey(
    named: tuple[str | None, StrPath | None, StrPath | None],
    base: Options,
    engine: str | None = None,
    precision: str | None = None,
    calibrate: StrPath | None = None,
    picture: StrPath | None = None,
    seconds: float = 4,
) -> list[dict[str, Any]]:
    """A row for each engine and precision, or the given ones. One that cannot run says why.
    `named` is the model's name, cfg and weights."""
    path = picture or bundled("qr.jpg")
    image, other = read_image(path), "onnxruntime" if export_in(*named) else "torch"
    rows: list[dict[str, Any]] = []
    for name in [engine] if engine else ["openvino", other]:
        device = "cpu" if name == "openvino" and base.device == "auto" else base.device
        for bits in [precision] if precision else CHOICES["precision"]:
            lacks = {"torch": ["int8"], "onnxruntime": ["bf16", "fp16", "int8"]}.get(name, [])
            if bits in lacks and not (engine and precision):
                continue
            row = {"engine": name, "device": device, "precision": bits}
            # Speed does not depend on what int8 was calibrated with.
            samples = (calibrate or path) if bits == "int8" else None
            options = replace(base, engine=name, device=device, precision=bits, calibrate=samples)
            try:
                model = open_model(*named[1:], model=named[0], **vars(options))
                runner = Detector(model) if model.spec.is_detector else Classifier(model)
                rows.append(row | {"device": model.engine.device} | measure(runner, image, seconds))
                del model, runner
            except UsageError:
                raise
            except DarknetError as error:
                rows.append(row | {"skipped": str(error)})
    if all("skipped" in row for row in rows):
        raise DarknetError(next((r for r in rows if r["engine"] == "torch"), rows[0])["skipped"])
    return rows
