"""A stand-in for the darknet.py of AlexeyAB, hank-ai and pjreddie.

Write `from darknet_py import darknet` for `import darknet`, or call `darknet.install()`.
"""

import ctypes
import math
import os
import random
import sys
from ctypes import *  # noqa: F403
from typing import Unpack

from darknet_py.darknet.candidates import (
    do_nms_obj,
    do_nms_sort,
    get_network_boxes,
    network_predict_batch,
)
from darknet_py.darknet.library import lib, nothing
from darknet_py.darknet.loading import (
    configure,
    load_meta,
    load_net,
    load_net_custom,
    load_network,
    set_gpu,
)
from darknet_py.darknet.network import (
    network_dimensions,
    network_height,
    network_width,
    predict,
    predict_image,
    predict_image_letterbox,
    reset_rnn,
)
from darknet_py.darknet.pictures import (
    copy_image_from_bytes,
    letterbox_image,
    load_image,
    make_image,
    rgbgr_image,
)
from darknet_py.darknet.results import (
    classify,
    decode_detection,
    detect,
    detect_image,
    remove_negatives,
    remove_negatives_faster,
    sample,
)
from darknet_py.darknet.showing import (
    bbox2points,
    class_colors,
    draw_boxes,
    print_detections,
    show_version_info,
    version_short,
    version_string,
)
from darknet_py.darknet.structures import BOX, DETECTION, DETNUMPAIR, IMAGE, METADATA, c_array
from darknet_py.engines.options import EngineOptions

__all__ = [
    "BOX",
    "DETECTION",
    "DETNUMPAIR",
    "IMAGE",
    "METADATA",
    "bbox2points",
    "c_array",
    "class_colors",
    "classify",
    "configure",
    "copy_image_from_bytes",
    "decode_detection",
    "detect",
    "detect_image",
    "do_nms_obj",
    "do_nms_sort",
    "draw_boxes",
    "free_batch_detections",
    "free_detections",
    "free_image",
    "free_network_ptr",
    "free_ptrs",
    "get_network_boxes",
    "init_cpu",
    "letterbox_image",
    "lib",
    "load_image",
    "load_meta",
    "load_net",
    "load_net_custom",
    "load_network",
    "make_image",
    "math",
    "network_dimensions",
    "network_height",
    "network_predict",
    "network_predict_batch",
    "network_width",
    "os",
    "predict",
    "predict_image",
    "predict_image_letterbox",
    "print_detections",
    "random",
    "remove_negatives",
    "remove_negatives_faster",
    "reset_rnn",
    "rgbgr_image",
    "sample",
    "set_gpu",
    "set_output_stream",
    "set_verbose",
    "show_version_info",
    "version_short",
    "version_string",
]
# Scripts take ctypes from darknet.py, as they do math, os and random.
__all__ += [name for name in dir(ctypes) if name in globals() and not name.startswith("_")]


free_image = free_detections = free_batch_detections = free_network_ptr = free_ptrs = nothing
init_cpu = set_verbose = set_output_stream = nothing
network_predict = predict


def install(**options: Unpack[EngineOptions]) -> None:
    """Make `import darknet` give this module, whatever lies on the path."""
    if options:
        configure(**options)
    # From above a clone of Darknet, scripts write `from darknet import darknet`.
    ours = sys.modules["darknet"] = sys.modules["darknet.darknet"] = sys.modules[__name__]
    vars(ours)["darknet"] = ours
