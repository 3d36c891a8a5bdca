"""The C back end.

A program goes through `recomputation`, `lowering` to steps, `fusion` into loops, and `emission` of
one C file. `cache` builds and loads that, and `driver` writes the Python that calls it.
"""

import warnings

from gradsmith._compiler import expansion, numpy_backend, primitives
from gradsmith._compiler.ir import Call, Executable, Program
from gradsmith._compiler.native import driver, lowering, recomputation, toolchain, translation

__all__ = ["build"]

_reported: set[str] = set()


def build(program: Program) -> Executable:
    try:
        tools = toolchain.find()
        forward = expansion.expanded(program.forward, _has_no_twin)
        backward = program.backward and expansion.expanded(program.backward, _has_no_twin)
        cheaper = recomputation.recomputing(Program(forward, backward))
        graphs = [graph for graph in (cheaper.forward, cheaper.backward) if graph is not None]
        return driver.executable(lowering.lowered(graphs), tools)
    except toolchain.BuildError as error:
        if str(error) not in _reported:
            _reported.add(str(error))
            warnings.warn(f"compile is using the NumPy back end: {error}", stacklevel=2)
        return numpy_backend.build(program)


def _has_no_twin(call: Call) -> bool:
    """A pack's pointwise kernel is opaque, but its composite can fuse."""
    is_pointwise = "pointwise" in call.operator.kind
    return is_pointwise and not primitives.label(call.operator) and not translation.formula_of(call)
