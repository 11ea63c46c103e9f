"""Bounds on what a file may ask for, checked before anything is allocated."""

CFG_BYTES = 4 << 20  # also .data and label files
LIST_BYTES = 512 << 20  # image lists, names and trees
LAYERS = 10_000
ANCHORS = 1000
PARAMETERS = 2_000_000_000
ACTIVATION_BYTES = 4 << 30  # layer outputs alive at one time, for one image
IMAGE_PIXELS = 1 << 28
DUMP_BYTES = 32 << 30
