"""Pick the engine that the options and the machine call for."""

import ctypes
import importlib.util
import os
import sys

from darknet_py.cores import limit_threads
from darknet_py.engines.base import Engine, Taps
from darknet_py.errors import DarknetError, warn
from darknet_py.formats.cfg import Config
from darknet_py.formats.source import Source
from darknet_py.formats.weights import WeightsFile
from darknet_py.options import Options


class UnsupportedError(DarknetError):
    """OpenVINO cannot run this network, though torch can."""

    def __init__(self, message: str, expected: bool = False) -> None:
        super().__init__(message)
        self.expected = expected


def open_engine(config: Config, weights: Source, options: Options, taps: Taps = ()) -> Engine:
    limit_threads(options.threads)
    needs_openvino = options.needs_openvino
    if options.precision == "int8" and options.engine == "torch":
        raise DarknetError("int8 runs only on the openvino engine; leave out --engine torch")
    if needs_openvino and options.device not in ("auto", "cpu"):
        raise DarknetError(f"int8 and the openvino engine run on the CPU, not {options.device}")
    installed = importlib.util.find_spec("openvino") is not None
    if needs_openvino and not installed:
        raise DarknetError("OpenVINO is not installed; pip install openvino, or use --engine torch")
    device = "cpu" if needs_openvino else pick_device(options.device)

    if installed and device == "cpu" and options.engine != "torch":
        from darknet_py.engines.openvino_engine import OpenVinoEngine

        with weights.open() as stream:  # refuse a wrong file before gigabytes of it are hashed
            WeightsFile.inspect(weights, stream)
        try:
            return OpenVinoEngine.open(config, weights, options, taps)
        except UnsupportedError as error:
            if needs_openvino:
                raise DarknetError(f"{error}; use --engine torch") from error
            if not error.expected:
                warn(f"{error}; the torch engine runs it instead")

    from darknet_py.engines.torch_engine import TorchEngine

    return TorchEngine.open(config, weights, options, device, taps)


def pick_device(asked: str) -> str:
    if asked != "auto":
        return str(asked)
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "cpu"
    try:  # without a driver, torch need not be imported to find out
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return "cpu"
    import torch

    from darknet_py.engines.devices import cuda_fault

    if not torch.cuda.is_available():
        return "cpu"
    if fault := cuda_fault(torch.device("cuda")):
        warn(f"running on the CPU, since torch cannot use the GPU: {fault}")
    return "cpu" if fault else "cuda"
