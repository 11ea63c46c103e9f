"""Proof that our numbers are Darknet's: drive libdarknet, and compare layer by layer."""

from darknet_py.common.installs import needs_full

needs_full("torch", "comparing layers")
