"""One training step in pjreddie's libdarknet. Usage: darknet_step.py LIB CFG IN OUT X.npy Y.npy"""

import ctypes
import sys
from ctypes import POINTER, c_int, c_void_p
from itertools import islice

import numpy as np


class Matrix(ctypes.Structure):
    _fields_ = (("rows", c_int), ("cols", c_int), ("vals", POINTER(c_void_p)))


class Data(ctypes.Structure):
    _fields_ = (
        ("w", c_int),
        ("h", c_int),
        ("X", Matrix),
        ("y", Matrix),
        ("shallow", c_int),
        ("num_boxes", c_void_p),
        ("boxes", c_void_p),
    )


def matrix(array):
    return Matrix(*array.shape, (c_void_p * len(array))(*(row.ctypes.data for row in array)))


def mend_region(library, net):
    """The body of backward_region_layer() is commented out, so the errors that it computes go
    nowhere. This points the last layer at the [yolo] function, which only passes them on."""

    def address(function):
        return ctypes.cast(function, c_void_p).value

    layers = (c_void_p * 8).from_address(net.value)[4]  # struct network's `layers`
    count = c_int.from_address(net.value).value
    words = ctypes.cast(layers, POINTER(c_void_p))
    known = {address(library.backward_convolutional_layer), address(library.backward_maxpool_layer)}
    first, second = islice((at for at in range(999) if words[at] in known), 2)
    last = first + (count - 1) * (second - first)
    if words[last] == address(library.backward_region_layer):
        words[last] = address(library.backward_yolo_layer)


if __name__ == "__main__":
    library = ctypes.CDLL(sys.argv[1])
    library.load_network.restype = c_void_p
    net = c_void_p(library.load_network(sys.argv[2].encode(), sys.argv[3].encode(), 0))
    mend_region(library, net)
    x, y = np.load(sys.argv[5]), np.load(sys.argv[6])
    library.train_network(net, Data(X=matrix(x), y=matrix(y)))
    library.save_weights(net, sys.argv[4].encode())
