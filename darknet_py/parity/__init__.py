"""Proof that our numbers are Darknet's: drive libdarknet, and compare layer by layer."""
