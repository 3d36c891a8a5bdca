"""Derivatives of SciPy's solvers. SciPy finds each value, and the mathematics gives the derivative.

calls                     one call of a solver: SciPy's run on plain values, and what may go wrong
optimize                  roots and minima, as the zeros of a residual
probes, switches          what an integral must resolve, and the jumps that it must not miss
quadrature, collocation   the rules that differentiate integrals and initial value problems
integrate                 SciPy's names for those
systems                   equations on arrays
"""
