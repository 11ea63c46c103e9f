"""Readers and writers of Darknet's files. Nothing here imports torch."""
