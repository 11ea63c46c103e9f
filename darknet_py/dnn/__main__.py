"""`python -m darknet_py.dnn script.py ARGS`: run a script with the stand-in installed."""

import argparse

from darknet_py import dnn
from darknet_py.common.scripts import run_script

parser = argparse.ArgumentParser(
    "python -m darknet_py.dnn", description="Run a script whose cv2.dnn reads Darknet files."
)
parser.add_argument(
    "--opencv", dest="version", help="the OpenCV version that it was written for, such as 4.5.3"
)
run_script(parser, dnn.install)
