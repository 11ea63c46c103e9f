"""Run libdarknet in a process of its own, since it exits and crashes freely.

Usage: child.py LIBRARY FOLDER. It writes FOLDER/fork. If FOLDER/job.json exists, it runs that
network and writes FOLDER/N.npy for each layer N that the library exposes.
"""

import ctypes
import json
import sys
from ctypes import POINTER, c_char_p, c_float, c_int, c_void_p
from pathlib import Path

import numpy as np


class Image(ctypes.Structure):
    _fields_ = (("w", c_int), ("h", c_int), ("c", c_int), ("data", POINTER(c_float)))


class NetworkCopy(ctypes.Structure):
    """AlexeyAB's takes its network by value. This is larger than the struct in any version."""

    _fields_ = (("bytes", ctypes.c_char * 2048),)


def fork_of(library: ctypes.CDLL) -> str:
    if not (hasattr(library, "load_network") and hasattr(library, "get_network_image_layer")):
        return ""
    if hasattr(library, "load_network_custom"):
        return "alexeyab"
    return "pjreddie" if hasattr(library, "forward_network_gpu") else "pjreddie-cpu"


class Network:
    def __init__(self, library: ctypes.CDLL, cfg: bytes, weights: bytes) -> None:
        self.library, self.by_value = library, fork_of(library) == "alexeyab"
        load = library.load_network_custom if self.by_value else library.load_network
        load.argtypes, load.restype = [c_char_p, c_char_p, c_int, c_int], c_void_p
        self.pointer = c_void_p(load(cfg, weights, 0, 1))
        if self.by_value:  # as its commands do; loading has folded batch norm
            library.calculate_binary_weights(self.argument())

    def argument(self) -> c_void_p | NetworkCopy:
        return NetworkCopy.from_address(self.pointer.value or 0) if self.by_value else self.pointer

    def predict(self, x: np.ndarray, size: int) -> np.ndarray:
        call = self.library.network_predict_ptr if self.by_value else self.library.network_predict
        call.restype = POINTER(c_float)
        return np.ctypeslib.as_array(call(self.pointer, c_void_p(x.ctypes.data)), (size,))

    def output(self, index: int) -> np.ndarray | None:
        self.library.get_network_image_layer.restype = Image
        image = self.library.get_network_image_layer(self.argument(), index)
        if min(image.w, image.h, image.c) < 1 or not image.data:
            return None
        return np.ctypeslib.as_array(image.data, (image.w * image.h * image.c,))


def main(library_path: str, folder: Path) -> None:
    try:
        library = ctypes.CDLL(library_path)
    except OSError as error:
        sys.exit(str(error))
    (folder / "fork").write_text(fork_of(library))
    if not (folder / "job.json").exists():
        return
    job = json.loads((folder / "job.json").read_text())
    net = Network(library, bytes(folder / "net.cfg"), bytes(Path(job["weights"])))
    for x in np.load(folder / "input.npy"):  # several are time steps
        last = net.predict(x, job["last_size"])
    for index in job["layers"]:
        output = net.output(index)
        if output is None and index == job["last"]:
            output = last
        if output is not None:
            np.save(folder / f"{index}.npy", output)
    (folder / "done").touch()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
