"""Turn the torch module into another runtime's model, and check that it agrees."""

from darknet_py.common.installs import needs_full

needs_full("torch", "exporting")
