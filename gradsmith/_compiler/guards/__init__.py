"""What a traced function reads and does apart from computing on its arguments.

A trace never holds anything that existed before it. It runs in a `world.World` of *twins*: private
copies of the variables, objects, classes and arrays that it reaches. Making a twin writes a line of
the guard, so nothing is read unguarded, and a change lands on a twin, so nobody else sees it. What
has no faithful twin is sealed, and using it ends the trace.
"""
