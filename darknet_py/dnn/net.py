"""`cv2.dnn.Net`, for Darknet files."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from darknet_py.common import boxes
from darknet_py.common.errors import DarknetError, nearest, warn
from darknet_py.dnn import layers
from darknet_py.dnn.versions import returns_vector
from darknet_py.engines.base import Engine
from darknet_py.engines.options import Options
from darknet_py.formats import dialect as dialects
from darknet_py.formats.cfg import Config
from darknet_py.formats.source import Source
from darknet_py.inference.nms import suppress
from darknet_py.inference.opening import open_engine, pick_device, read_spec
from darknet_py.media.opencv import cv2
from darknet_py.media.reading import suffix_of

_opencv_read_net = cv2.dnn.readNet  # before install() replaces it
GPU_TARGETS = {cv2.dnn.DNN_TARGET_CUDA: "fp32", cv2.dnn.DNN_TARGET_CUDA_FP16: "fp16"}
INPUT_TYPE = "__NetInputLayer__"
FLOPS_KEYWORDS = ("layerId", "netInputShape", "netInputShapes")
ENGINES_KEPT = 4  # each input shape has its own


class DnnError(DarknetError, cv2.error):
    """Also a `cv2.error`, which is what scripts catch."""


@contextmanager
def as_opencv_error() -> Iterator[None]:
    try:
        yield
    except DarknetError as error:
        raise DnnError(str(error)) from None


class LayerInfo(NamedTuple):
    name: str
    type: str
    outputs: tuple[str, ...] = ()  # only the input layer names them

    def outputNameToIndex(self, name: str) -> int:
        return self.outputs.index(name) if name in self.outputs else -1


def _source(given: Any, kind: str) -> Source:
    if isinstance(given, np.ndarray | list):
        given = np.asarray(given).astype(np.uint8, copy=False).tobytes()
    return Source.of(given, kind)


class Net:
    def __init__(self, cfg: Any, weights: Any) -> None:
        self._config = layers.with_defaults(Config.read(_source(cfg, "cfg")))
        self._weights = _source(weights, "weights").in_memory()  # it compiles later, at first use
        spec, config = read_spec(self._config, self._weights, Options()), self._config
        config.report([note for note in spec.notes if note.key not in layers.HEAD_KEYS])
        self._dialect = dialects.in_opencv(dialects.named(spec.dialect))
        named = list(layers.opencv_layers(spec, config))
        self._layers = [LayerInfo(name, kind) for name, kind, _ in named]
        self._darknet_layer = {name: index for name, _, index in named}
        last_id = {index: number for number, (_, _, index) in enumerate(named, 1)}
        read = {source for layer in spec.layers for source in layer.sources}
        self._output_ids = [number for index, number in last_id.items() if index not in read]
        self._flat = layers.flat_layers(spec)
        heads = {
            head["layer"]: layers.head_settings(config.layers[head["layer"]]) for head in spec.heads
        }
        self._floors = {index: floor for index, (floor, _) in heads.items()}
        self.inner_nms = {index: nms for index, (_, nms) in heads.items()}
        self.channels, self.size = spec.channels, (spec.width, spec.height)
        self._device, self._precision = "cpu", "fp32"
        self._engine = lru_cache(ENGINES_KEPT)(self._open)
        self._blob: np.ndarray | None = None
        self._seconds = 0.0
        self._input_names: tuple[str, ...] = ("data",)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """What `isinstance` asks. A real subclass of OpenCV's type crashes when it is freed."""
        return cv2.dnn.Net

    def _open(self, shape: tuple[int, ...], tapped: tuple[int, ...]) -> Engine:
        options = Options(
            self._dialect,
            size=(shape[3], shape[2]),
            batch=shape[0],
            device=self._device,
            precision=self._precision,
        )
        taps = tuple((index, self._floors.get(index, 0.0)) for index in tapped)
        return open_engine(self._config, self._weights, options, taps)

    def empty(self) -> bool:
        return False

    @returns_vector
    def getLayerNames(self) -> tuple[str, ...]:
        return tuple(layer.name for layer in self._layers)

    def getLayerId(self, layer: str) -> int:
        return int(self.getLayerNames().index(layer)) + 1 if layer in self._darknet_layer else -1

    def getLayer(self, layerId: int | str) -> LayerInfo:
        number = self.getLayerId(layerId) if isinstance(layerId, str) else int(layerId)
        if not 0 <= number <= len(self._layers):
            raise DnnError(f"the network has no layer {layerId!r}")
        return self._layers[number - 1] if number else LayerInfo("_input", "", self._input_names)

    @returns_vector
    def getLayerTypes(self) -> tuple[str, ...]:
        return tuple(sorted({INPUT_TYPE, *(layer.type for layer in self._layers)}))

    def getLayersCount(self, layerType: str) -> int:
        return [INPUT_TYPE, *(layer.type for layer in self._layers)].count(layerType)

    def getFLOPS(self, *args: Any, **keywords: Any) -> int:
        """OpenCV's count for ([layerId,] netInputShape or netInputShapes). OpenCV 5's
        netInputTypes may follow."""

        given = [*args, *(keywords[key] for key in FLOPS_KEYWORDS if key in keywords)]
        only = self.getLayer(given.pop(0)) if given and np.ndim(given[0]) == 0 else None
        shape = np.ravel(given[:1]).astype(int).tolist()
        self._check_shape(shape)
        with as_opencv_error():
            spec = read_spec(self._config, None, Options(self._dialect, size=(shape[3], shape[2])))
        counted = self._layers if only is None else [only] if only in self._layers else []
        one = sum(
            layers.flops(spec, self._config.layers[self._darknet_layer[name]], kind)
            for name, kind, _ in counted
        )
        return int(shape[0] * one)

    @returns_vector
    def getUnconnectedOutLayers(self) -> np.ndarray:
        return np.array(self._output_ids, np.int32)

    @returns_vector
    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        return tuple(self._layers[number - 1].name for number in self._output_ids)

    def setPreferableBackend(self, backendId: int) -> None:
        """The target alone decides where the network runs."""

    def setPreferableTarget(self, targetId: int) -> None:
        self._device = pick_device("auto") if targetId in GPU_TARGETS else "cpu"
        self._precision = "fp32" if self._device == "cpu" else GPU_TARGETS[targetId]
        if targetId in GPU_TARGETS and self._device == "cpu":
            warn("there is no CUDA GPU that torch can use; running on the CPU, as OpenCV would")
        self._engine.cache_clear()

    def enableWinograd(self, useWinograd: bool) -> None:
        """The engine decides this for each layer."""

    def enableFusion(self, fusion: bool) -> None:
        """Batch norm and activations are always fused."""

    def getPerfProfile(self) -> tuple[int, np.ndarray]:
        """The last pass in ticks. Fused layers have no times of their own, so those are 0."""
        return int(self._seconds * cv2.getTickFrequency()), np.zeros((len(self._layers), 1))

    def setInputsNames(self, inputBlobNames: Sequence[str]) -> None:
        self._input_names = tuple(inputBlobNames)

    def setInputShape(self, inputName: str, shape: Sequence[int]) -> None:
        """The blob's own shape decides."""
        self._check_name(inputName)

    def _check_name(self, name: str) -> None:
        if name and name not in self._input_names[:1]:
            raise DnnError(f"the network has no input {name!r}; name it with setInputsNames")

    def _check_shape(self, shape: Sequence[int]) -> None:
        if len(shape) != 4 or shape[1] != self.channels or min(shape) < 1:
            raise DnnError(f"the input is shaped (N, {self.channels}, H, W), not {tuple(shape)}")

    def setInput(self, blob: Any, name: str = "", scalefactor: float = 1.0, mean: Any = ()) -> None:
        blob = np.array(blob.get() if isinstance(blob, cv2.UMat) else blob, np.float32)
        self._check_name(name)
        self._check_shape(blob.shape)
        if scalefactor != 1 or np.any(mean):
            means = np.append(mean, np.zeros(self.channels))[: self.channels]
            blob = ((blob - means[:, None, None]) * scalefactor).astype(np.float32)
        self._blob = blob

    def forward(self, outputName: str | Sequence[str] = "", outBlobNames: Any = None) -> Any:
        """One array for a name or for none (the last layer); a tuple for a list of names."""
        names = outputName if outBlobNames is None else outBlobNames
        if self._blob is None:
            raise DnnError("call setInput before forward")
        if isinstance(names, str):
            return self.run(self._blob, [names or self._layers[-1].name])[0]
        return self.run(self._blob, names)

    @returns_vector
    def run(self, blob: np.ndarray, names: Sequence[str]) -> tuple[np.ndarray, ...]:
        """All the names of one cfg section give its final output."""
        for name in names:
            if name not in self._darknet_layer:
                hint = nearest(str(name), self._darknet_layer)
                raise DnnError(f"the network has no layer {name!r}; the nearest is {hint!r}")
        wanted = [self._darknet_layer[name] for name in names]
        tapped = tuple(sorted(set(wanted)))
        if not tapped:
            return ()
        with as_opencv_error(), self._engine(blob.shape, tapped).pool(False).lane() as lane:
            start = time.perf_counter()
            lane.put(blob)
            outputs = {name: lane.fetch(y).copy() for name, y in lane.run(len(blob)).items()}
            self._seconds = time.perf_counter() - start
        shaped = {index: self._shaped(index, outputs[f"layer_{index}"]) for index in tapped}
        return tuple(shaped[index] for index in wanted)

    def _shaped(self, index: int, output: np.ndarray) -> np.ndarray:
        if index not in self._floors:
            return output.reshape(len(output), -1) if index in self._flat else output
        for rows in output if self.inner_nms[index] > 0 else ():
            scores = rows[:, 5:]
            at, class_id = np.nonzero(scores)
            kept = suppress(
                boxes.corners(rows[at, :4]), scores[at, class_id], class_id, self.inner_nms[index]
            )
            scores[np.delete(at, kept), np.delete(class_id, kept)] = 0
        return output[0] if len(output) == 1 else output


def readNetFromDarknet(
    cfgFile: Any = None, darknetModel: Any = None, *, bufferCfg: Any = None, bufferModel: Any = None
) -> Net:
    """Read a cfg and its weights, each a path or a buffer."""
    weights = bufferModel if darknetModel is None else darknetModel
    if weights is None or (isinstance(weights, str) and not weights):
        raise DnnError("readNetFromDarknet needs the weights as well as the cfg")
    with as_opencv_error():
        return Net(bufferCfg if cfgFile is None else cfgFile, weights)


def is_darknet_file(path: Any) -> bool:
    return isinstance(path, str | os.PathLike) and suffix_of(path) in (".cfg", ".weights")


def readNet(*args: Any, **keywords: Any) -> Any:
    """(model, config, framework) in either order of the files, or (framework, buffers).
    Files of any other framework go to OpenCV."""
    buffered = "bufferModel" in keywords or (
        len(args) > 1 and not isinstance(args[1], str | os.PathLike)
    )
    order = (
        ("framework", "bufferModel", "bufferConfig")
        if buffered
        else ("model", "config", "framework")
    )
    given = dict(zip(order, args, strict=False)) | keywords
    framework = str(given.get("framework", "")).lower()
    if buffered and framework == "darknet":
        return readNetFromDarknet(given.get("bufferConfig"), given["bufferModel"])
    model, config = given.get("model", ""), given.get("config", "")
    if framework == "darknet" or (not framework and any(map(is_darknet_file, (model, config)))):
        swapped = suffix_of(model) == ".cfg" or suffix_of(config) == ".weights"
        if not config:
            raise DnnError(f"{model}: readNet needs both the cfg and the weights")
        return readNetFromDarknet(*((model, config) if swapped else (config, model)))
    return _opencv_read_net(*args, **keywords)
