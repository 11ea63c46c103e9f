"""Run the module itself, on a CPU or a GPU."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from darknet_py.engines.base import Engine, Lane, LanePool, Taps
from darknet_py.engines.graph import Graph, describe
from darknet_py.errors import DarknetError
from darknet_py.inference import resize
from darknet_py.layers.heads import Head
from darknet_py.media.pixels import Image, with_channels
from darknet_py.network import Darknet
from darknet_py.options import Options, usable_cores

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
GPU_BATCH = 32
_cuda_settings = threading.RLock()


def open_device(name: str) -> torch.device:
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        count = torch.cuda.device_count()
        cause = f"it sees {count} CUDA GPUs" if torch.version.cuda else "this is its CPU build"
        raise DarknetError(f"torch cannot use {name}: {cause}; use --device cpu")
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise DarknetError("torch finds no Apple GPU here; use --device cpu")
    return device


def _check_precision(device: torch.device, precision: str) -> None:
    if precision == "fp32" or device.type == "mps":
        return
    if device.type == "cuda":
        supported = precision == "fp16" or torch.cuda.get_device_capability(device)[0] >= 8
    else:
        features = torch.cpu.get_capabilities()
        supported = any(on is True and precision in name for name, on in features.items())
    if not supported:
        raise DarknetError(
            f"this {'CPU' if device.type == 'cpu' else 'GPU'} has no {precision} instructions; "
            "use --precision fp32"
        )


@contextmanager
def true_float32() -> Iterator[None]:
    """CUDA picks TF32, with 10 bits, unless told not to. The settings are put back afterwards."""
    backends: list[Any] = [torch.backends.cudnn.conv, torch.backends.cuda.matmul]  # type: ignore[attr-defined]
    with _cuda_settings:
        before = [backend.fp32_precision for backend in backends]
        benchmark = torch.backends.cudnn.benchmark
        try:
            for backend in backends:
                backend.fp32_precision = "ieee"
            torch.backends.cudnn.benchmark = True
            yield
        finally:
            for backend, value in zip(backends, before, strict=True):
                backend.fp32_precision = value
            torch.backends.cudnn.benchmark = benchmark


@dataclass(frozen=True)
class Program:
    """What lanes run. They do not point back to the engine, so dropping it frees its memory."""

    graph: Graph
    dtype: torch.dtype
    place: torch.device
    batch: int
    stateful: bool

    def forward(self, x: Tensor) -> list[Tensor]:
        x = x.to(self.dtype)
        if self.graph.taps:
            x = x.contiguous(memory_format=torch.channels_last)
        with torch.no_grad():
            return list(self.graph(x))


class TorchEngine(Engine):
    name = "torch"

    def __init__(self, net: Darknet, options: Options, device: str, taps: Taps = ()) -> None:
        """Takes `net` for its own and changes it."""
        super().__init__(describe(net))
        self.device, place = device, open_device(device)
        _check_precision(place, options.precision)
        on_cpu = place.type == "cpu"
        self.batch = options.batch or (1 if on_cpu else GPU_BATCH)
        if self.spec.stateful and not taps:
            self.batch = 1  # frames follow one another in time
        self.threads = options.threads or usable_cores()
        if options.threads:
            torch.set_num_threads(options.threads)
        dtype, graph = DTYPES[options.precision], Graph(net, taps)
        net.place(place)
        for layer in net.layers:
            if not isinstance(layer, Head):
                layer.to(dtype)
        self.program = Program(graph, dtype, place, self.batch, self.spec.stateful)
        self._pool = LanePool(partial(HostLane if on_cpu else DeviceLane, self.program), 1)

    def workers(self, many: bool) -> int:
        if self.spec.stateful or self.threads == 1:
            return 1
        return 2 if self.device == "cpu" else min(self.threads, 12)  # all but one decode

    def pool(self, many: bool) -> LanePool:
        return self._pool

    def reset(self) -> None:
        with self._pool.lane():
            self.program.graph.net.reset()


class HostLane(Lane):
    def __init__(self, program: Program) -> None:
        self.program = program
        self.input = np.zeros((program.batch, *program.graph.input_shape), np.float32)

    def run(self, count: int) -> list[Any]:
        return [y.numpy() for y in self.program.forward(torch.from_numpy(self.input[:count]))]


def _take(x: Tensor, index: Tensor, axis: int) -> Tensor:
    return x.index_select(axis, index)


class DeviceLane(Lane):
    """Bytes go up to the device, and only the boxes that pass the threshold come back."""

    arrays = torch

    def __init__(self, program: Program) -> None:
        self.program = program
        self.input = torch.zeros(program.batch, *program.graph.input_shape, device=program.place)
        self._plans: dict[tuple[int, int, str], resize.Plan] = {}
        self._captured: dict[int, tuple[torch.cuda.CUDAGraph, list[Tensor]]] = {}

    def _upload(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.program.place)

    def fill(self, images: Sequence[Image], mode: str) -> None:
        _, height, width, channels = self.input.shape
        images = [resize.by_opencv(image, (width, height), mode) for image in images]
        start = 0
        for (h, w), alike in groupby(images, lambda image: image.shape[:2]):
            if (h, w, mode) not in self._plans:
                if len(self._plans) >= 256:
                    self._plans.clear()
                plan = resize.plan((w, h), (width, height), channels, mode)
                self._plans[h, w, mode] = plan.converted(self._upload)
            plan = self._plans[h, w, mode]
            pixels = torch.stack(
                [self._upload(np.ascontiguousarray(with_channels(i, channels))) for i in alike]
            )
            target = self.input[start : start + len(pixels)]
            target.fill_(resize.CANVAS)
            resized = resize.interpolate(pixels.flatten(2), plan.rows, plan.columns, _take)
            target[:, *plan.window] = resized.unflatten(2, (-1, channels))
            start += len(pixels)

    def put(self, values: np.ndarray) -> None:
        self.input[: len(values)] = self._upload(values)

    def run(self, count: int) -> list[Any]:
        program = self.program
        if program.place.type != "cuda":
            return program.forward(self.input[:count])
        with torch.cuda.device(program.place):
            if program.stateful:  # a recorded graph would replay the first step's state
                with true_float32():
                    return program.forward(self.input[:count])
            size = min(program.batch, 1 << (count - 1).bit_length())
            if size not in self._captured:
                self._captured[size] = self._capture(self.input[:size])
            graph, outputs = self._captured[size]
            graph.replay()
            return [output[:count] for output in outputs]

    def _capture(self, x: Tensor) -> tuple[torch.cuda.CUDAGraph, list[Tensor]]:
        """Record the kernels once, so that a run costs one launch instead of hundreds."""
        with true_float32():
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                for _ in range(3):  # cuDNN chooses its kernels, which it cannot do in a recording
                    self.program.forward(x)
            torch.cuda.current_stream().wait_stream(side)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                return graph, self.program.forward(x)

    def fetch(self, array: Any) -> np.ndarray:
        return np.asarray(array.cpu())
