"""Training steps in libdarknet. Usage: darknet_step.py LIB CFG IN OUT X.npy Y.npy

The arrays are (steps, batch, values).
"""

import ctypes
import sys
from ctypes import POINTER, c_int, c_void_p
from itertools import islice

import numpy as np


class NetworkCopy(ctypes.Structure):
    """AlexeyAB's takes its network by value. This is larger than the struct."""

    _fields_ = (("bytes", ctypes.c_char * 2048),)


class LayerStart(ctypes.Structure):
    _fields_ = (("enums", c_int * 4), ("pointers", c_void_p * 7), ("train", c_int))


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


def mend_train_flags(library, net):
    """AlexeyAB's leaves a layer's `train` at 0 in [connected], [route], [upsample] and others.
    update_network() then skips the layer, and forward_network() never clears its delta."""
    library.get_network_layer.restype = POINTER(LayerStart)
    for index in range(c_int.from_address(net.value).value):
        library.get_network_layer(net, index).contents.train = 1


def train_pjreddie(library, net, steps):
    mend_region(library, net)
    for x, y in steps:
        library.train_network(net, Data(X=matrix(x), y=matrix(y)))
    return net


def train_alexeyab(library, pointer, steps):
    """The calls of its train_network(), which needs the struct's exact size to find its data."""
    mend_train_flags(library, pointer)
    net = NetworkCopy.from_address(pointer.value)
    mini_batch = (c_int * 2).from_address(pointer.value)[1]  # struct network's `batch`
    for x, y in steps:
        for at in range(0, len(x), mini_batch):
            library.train_network_datum(net, *(c_void_p(part[at].ctypes.data) for part in (x, y)))
        library.update_network(net)
    return net


if __name__ == "__main__":
    library = ctypes.CDLL(sys.argv[1])
    library.load_network.restype = c_void_p
    net = c_void_p(library.load_network(sys.argv[2].encode(), sys.argv[3].encode(), 0))
    train = train_alexeyab if hasattr(library, "load_network_custom") else train_pjreddie
    steps = zip(np.load(sys.argv[5]), np.load(sys.argv[6]), strict=True)
    library.save_weights(train(library, net, steps), sys.argv[4].encode())
