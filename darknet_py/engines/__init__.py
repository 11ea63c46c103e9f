"""Engines run a network fast. They share one definition of it: the torch module."""
