"""Derivatives of SciPy's solvers. SciPy finds each value, and the mathematics gives the derivative.

calls, records            one call of a solver: SciPy's run on plain values, and what may go wrong
staging                   that run as a node of a trace
optimize                  roots and minima, as the zeros of a residual
integrate, quadrature     integrals, as those of functions on [0, 1]
ode, trajectories         initial value problems
probes, switches, memory, collocation   for callbacks that are recorded as they run, and not traced

`gradsmith._compiler.solvers` has the derivatives for callbacks that are traced.
"""
