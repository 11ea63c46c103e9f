"""The torch module: its layers, loading and saving, and the engine that runs it."""

from darknet_py.common.installs import RUNNING_A_PAIR, needs_full

needs_full("torch", RUNNING_A_PAIR)
