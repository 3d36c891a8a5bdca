"""Sparse Jacobians and Hessians.

| Module | Job |
|---|---|
| `tapes` | Writes down what a backward pass does to its cotangents, without computing them |
| `patterns` | Which results of that can depend on which cotangents, from the table's facts |
| `colouring` | Rows, or columns, that can share a pass |
| `matrices` | The functions that users call |
"""
