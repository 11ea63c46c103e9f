"""Record what Darknet computes for the small cfgs in tests/cases, beside them.

    python tools/record_cases.py LIBDARKNET...

A cfg's name starts with the fork that runs it. Use CPU builds without AVX. Each .npz holds the
weights, the input for each time step, and every layer's output that the library exposes.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from darknet_py import Darknet
from darknet_py.network.seeded import make_lively, seeded_input
from darknet_py.parity.libdarknet import Library

CASES = Path(__file__).resolve().parent.parent / "tests" / "cases"
STEPS = 3


def record(cfg: Path, library: Library) -> None:
    net = make_lively(Darknet.load(cfg, None, library.dialect))
    steps = STEPS if any(layer.stateful for layer in net.layers) else 1
    inputs = np.concatenate([seeded_input(net.input_shape, seed) for seed in range(steps)])
    with tempfile.TemporaryDirectory() as folder:
        net.save(path := Path(folder, "net.weights"))
        outputs = library.record(net, path, inputs, range(len(net.layers)))
        weights = np.fromfile(path, np.uint8)
    layers: dict[str, Any] = {f"layer_{index}": output for index, output in outputs.items()}
    np.savez_compressed(cfg.with_suffix(".npz"), weights=weights, input=inputs, **layers)
    print(f"{cfg.name}: {len(outputs)} of {len(net.layers)} layers")


if __name__ == "__main__":
    for library in map(Library.find, sys.argv[1:]):
        for cfg in sorted(CASES.glob(f"{library.dialect.fork}-*.cfg")):
            record(cfg, library)
