"""The torch module: its layers, loading and saving, and the engine that runs it."""

from darknet_py.common.installs import needs_full

needs_full("torch", "running a cfg and weights, unlike an ONNX export,")
