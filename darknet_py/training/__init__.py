"""Fine-tune a detector on the module that runs it, and write Darknet weights."""

from darknet_py.common.installs import needs_full

needs_full("torch", "training")
