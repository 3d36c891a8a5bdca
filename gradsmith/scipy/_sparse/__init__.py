"""Sparse matrices with differentiated entries: a plain pattern, and a vector of values on it.

storage    the pattern and the values, and the operations that only move entries about
matrix     the stand-in for SciPy's classes, with their arithmetic
building   SciPy's constructors and methods, which lead to the stand-in
solving    `scipy.sparse.linalg`
"""
