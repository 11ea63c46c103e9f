"""`python -m darknet_py.darknet script.py ARGS`: run a script whose `import darknet` gets ours."""

import argparse

from darknet_py import darknet
from darknet_py.common.scripts import run_script
from darknet_py.darknet.wrappers import execute
from darknet_py.engines.options import CHOICES

parser = argparse.ArgumentParser(
    "python -m darknet_py.darknet",
    description="Run a script that was written for Darknet's darknet.py.",
    argument_default=argparse.SUPPRESS,
)
parser.add_argument("--dialect", choices=CHOICES["dialect"], help="the Darknet that it ran on")
parser.add_argument("--device", help="auto, cpu, cuda[:N] or mps")
parser.add_argument("--threads", type=int, metavar="N")
run_script(parser, darknet.install, execute)
