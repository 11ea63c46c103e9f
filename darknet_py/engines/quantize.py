"""int8 by NNCF's post-training quantisation, calibrated on the user's images."""

from collections.abc import Sequence

import numpy as np

from darknet_py.common.installs import needs_extra
from darknet_py.engines.runtime import ov
from darknet_py.media import resize
from darknet_py.media.images import read_image

MAX_SAMPLES = 300
PRODUCTS = ("Convolution", "GroupConvolution", "ConvolutionBackpropData", "MatMul")


def quantize(model: ov.Model, samples: Sequence[str], mode: str) -> ov.Model:
    with needs_extra("int8", "int8"):
        import nncf

    def load(path: str) -> np.ndarray:
        batch = np.empty(tuple(model.input().shape), np.float32)
        resize.fit(read_image(path), batch[0], mode)
        batch[1:] = batch[0]
        return batch

    chosen = list(samples[:: -(-len(samples) // MAX_SAMPLES)])
    return nncf.quantize(
        model,
        nncf.Dataset(chosen, load),
        subset_size=len(chosen),
        preset=nncf.QuantizationPreset.MIXED,
        ignored_scope=nncf.Scope(names=_decoding(model), validate=False),
    )


def _decoding(model: ov.Model) -> list[str]:
    """The operations after the last convolutions. Boxes and scores need more than 8 bits."""
    feeds_product: set[str] = set()
    tail = []
    for node in reversed(model.get_ordered_ops()):
        if node.get_type_name() in PRODUCTS or node.get_name() in feeds_product:
            feeds_product.update(value.get_node().get_name() for value in node.input_values())
        elif node.get_type_name() not in ("Constant", "Result"):
            tail.append(node.get_friendly_name())
    return tail
