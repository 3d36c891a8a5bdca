"""Source for whole functions, from the same table that serves single operators.

The folders are the stages, and each imports only those before it. `ir` is the graph. `trace` writes
one down as a function runs, and derives its backward. `guards` runs the user's function so, and notes
what else it reads. `passes` simplify graphs, and `backends` turn them into something that runs.
"""
