"""Graphs as Python functions on NumPy arrays."""
