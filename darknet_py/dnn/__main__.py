"""`python -m darknet_py.dnn script.py ARGS`: run a script with the stand-in installed."""

import os
import runpy
import sys

from darknet_py import dnn

if len(sys.argv) < 2 or not os.path.exists(sys.argv[1]):
    sys.exit("usage: python -m darknet_py.dnn SCRIPT.py [ARGS], with a script that exists")
dnn.install()
sys.argv = sys.argv[1:]
sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
