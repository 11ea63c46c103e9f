"""Run the module itself, on a CPU or a GPU."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from darknet_py.common.cores import limit_threads, usable_cores
from darknet_py.common.errors import DarknetError
from darknet_py.engines import cache
from darknet_py.engines.base import LIVE, Engine, Lane, LanePool, R, T, Taps, abandon
from darknet_py.engines.options import Options
from darknet_py.formats.cfg import Config
from darknet_py.formats.source import Source
from darknet_py.media import resize
from darknet_py.media.pixels import Image, with_channels
from darknet_py.network.darknet import Darknet, load_network
from darknet_py.network.devices import open_device, plain_torch
from darknet_py.network.graph import Graph, describe
from darknet_py.network.layers.heads import Head

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
GPU_BATCH = 32
_cuda_settings = threading.RLock()


def check_precision(device: torch.device, precision: str) -> None:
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
            "use `precision=fp32`"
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


class Memory(threading.local):
    """The state of recurrent layers, by layer number. Each thread has its own."""

    def __init__(self) -> None:
        self.states: dict[int, dict[str, Tensor]] = {}

    @contextmanager
    def lent_to(self, net: Darknet) -> Iterator[None]:
        layers = [layer for layer in net.layers if layer.stateful]
        for layer in layers:
            layer.state = self.states.get(layer.index, {})
        yield
        self.states.update((layer.index, layer.state) for layer in layers)


@dataclass(frozen=True)
class Program:
    """What lanes run. They do not point back to the engine, so dropping it frees its memory."""

    graph: Graph
    dtype: torch.dtype
    place: torch.device
    batch: int
    stateful: bool
    memory: Memory = field(default_factory=Memory)

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        x = x.to(self.dtype)
        if self.graph.taps:
            x = x.contiguous(memory_format=torch.channels_last)
        with plain_torch(), self.memory.lent_to(self.graph.net):
            return self.graph.named(x)


class TorchEngine(Engine):
    name = "torch"

    @plain_torch()
    def __init__(self, net: Darknet, options: Options, device: str, taps: Taps = ()) -> None:
        """Takes `net` for its own and changes it."""
        super().__init__(describe(net), options.precision)
        place = open_device(device)
        self.device = str(place)
        check_precision(place, options.precision)
        on_cpu = place.type == "cpu"
        self.batch = options.batch or (1 if on_cpu else GPU_BATCH)
        if self.spec.stateful and not taps:
            self.batch = 1  # frames follow one another in time
        self.threads = options.threads or usable_cores()
        limit_threads(options.threads)
        net.cpu()  # folding takes float64, which MPS lacks
        dtype, graph = DTYPES[options.precision], Graph(net, taps)
        net.place(place)
        for layer in net.layers:
            if not isinstance(layer, Head):
                layer.to(dtype)
        self.program = Program(graph, dtype, place, self.batch, self.spec.stateful)
        self._pool = LanePool(partial(HostLane if on_cpu else DeviceLane, self.program), 1)
        LIVE.add(self)

    @classmethod
    def open(
        cls, config: Config, weights: Source, options: Options, device: str, taps: Taps
    ) -> "TorchEngine":
        limit_threads(options.threads)  # loading computes too
        with plain_torch():
            net = load_network(config, weights, options.dialect, options.size)
        engine = cls(net, options, device, taps)
        engine.digest = cache.digest_of(weights)
        return engine

    def workers(self, many: bool) -> int:
        if self.spec.stateful or self.threads == 1:
            return 1
        return 2 if self.device == "cpu" else min(self.threads, 12)  # all but one decode

    def pool(self, many: bool) -> LanePool:
        return self._pool

    def reset(self) -> None:
        self.program.memory.states.clear()

    def in_sequence(self, step: Callable[[T], R], fresh: bool) -> Callable[[T], R]:
        memory = self.program.memory
        states = memory.states = {} if fresh else memory.states

        def resumed(item: T) -> R:
            memory.states = states
            return step(item)

        return resumed

    def after_fork(self) -> None:
        """A new pool, since another thread may have held the lane."""
        make = partial(HostLane, self.program) if self.device == "cpu" else self._refuse_child
        if self.device != "cpu":
            abandon(self._pool)
        self._pool = LanePool(make, 1)

    def _refuse_child(self) -> Lane:
        raise DarknetError(
            f"a forked process cannot use its parent's {self.device} device; start it with "
            "multiprocessing's 'spawn' method"
        )


class HostLane(Lane):
    def __init__(self, program: Program) -> None:
        self.program = program
        self.input = np.zeros((program.batch, *program.graph.input_shape), np.float32)

    def run(self, count: int) -> dict[str, Any]:
        outputs = self.program.forward(torch.from_numpy(self.input[:count]))
        return {name: y.numpy() for name, y in outputs.items()}


def _take(x: Tensor, index: Tensor, axis: int) -> Tensor:
    return x.index_select(axis, index)


class DeviceLane(Lane):
    """Bytes go up to the device, and only the boxes that pass the threshold come back."""

    arrays = torch

    @plain_torch()
    def __init__(self, program: Program) -> None:
        self.program = program
        self.input = torch.zeros(
            program.batch, *program.graph.input_shape, dtype=torch.float32, device=program.place
        )
        self._plans: dict[tuple[int, int, str], resize.Sampling] = {}
        self._captured: dict[int, tuple[torch.cuda.CUDAGraph, dict[str, Tensor]]] = {}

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
                plan = resize.sampling((w, h), (width, height), channels, mode)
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

    def run(self, count: int) -> dict[str, Any]:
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
            return {name: y[:count] for name, y in outputs.items()}

    @plain_torch()
    def _capture(self, x: Tensor) -> tuple[torch.cuda.CUDAGraph, dict[str, Tensor]]:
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
