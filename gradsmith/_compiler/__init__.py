"""Source for whole functions, from the same table that serves single operators.

The folders are the stages, and each imports only those before it. `ir` is the graph. `trace` writes
one down as a function runs, and derives its backward. `guards` runs the user's function so, and notes
what else it reads. `control` keeps that function's branches and loops. `passes` simplify graphs, and
`backends` turn them into something that runs. `solvers` use all of these for SciPy's callbacks.
"""
