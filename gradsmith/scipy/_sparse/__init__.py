"""Sparse matrices with differentiated entries: a plain pattern, and a vector of values on it.

storage     the pattern and the values, and the operations that only move entries about
drafts      a matrix that is being filled by assignment
dense       the stand-in for the `np.matrix` that an `spmatrix` gives
matrix      the stand-in for SciPy's classes, with their arithmetic
building    SciPy's constructors and methods, which lead to the stand-in
operands    a matrix as the table's solvers take it
operators   solvers on a `LinearOperator`, whose product is traced
iterating, solving   the iterative and the direct half of `scipy.sparse.linalg`
"""
