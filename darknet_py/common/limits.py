"""Bounds on what a file may ask for, checked before anything is allocated."""

CFG_BYTES = 4 << 20  # also .data, data.yaml, label and VOC files
LIST_BYTES = 512 << 20  # image lists, names, trees and COCO files
LAYERS = 10_000
ANCHORS = 1000
PARAMETERS = 2_000_000_000
ACTIVATION_BYTES = 4 << 30  # layer outputs alive at one time, for one image
IMAGE_PIXELS = 1 << 28
DUMP_BYTES = 32 << 30

# For `dpy serve`.
UPLOAD_BYTES = 32 << 20
UPLOADS_BYTES = 256 << 20  # of all the requests in hand
UPLOAD_PIXELS = 1 << 26
UPLOAD_SECONDS = 30
WAITING = 32
LEAST_THRESHOLD = 0.001  # at 0, every class of every row would go through NMS
