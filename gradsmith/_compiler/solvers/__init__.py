"""Solvers that take functions, as operators.

A callback is traced once, into a graph whose last inputs are what it closes over. One call of SciPy
with such functions is then an operator like any other, which runs eagerly or is a node of a trace.
Its derivative is another such operator, on graphs that are derived from the first, and so on.

    callbacks   a function as a graph, and those that are derived from it
    closures, mirrors   tracing the user's function, and knowing it again on a later call
    scalars     the code of a tiny derived function, on Python's floats
    nodes       the operator, and the one that applies a callback to each row
    watching    the switches in a callback that may make it jump
    roots, integrals, flows   the derivatives of the three kinds of answer
    stepping    the steps of SciPy's explicit methods, in C
"""
