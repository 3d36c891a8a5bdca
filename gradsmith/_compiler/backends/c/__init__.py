"""The C back end.

A program goes through `decompositions`, `recomputation`, `lowering` to steps, `fusion` into loops,
and `emission` of one C file. `cache` builds and loads that, and `driver` writes the Python for it.
"""

from collections.abc import Collection

from gradsmith._compiler.backends.c import (
    decompositions,
    driver,
    lowering,
    recomputation,
    toolchain,
)
from gradsmith._compiler.backends.python import building as numpy_backend
from gradsmith._compiler.ir import Executable, Program, origins
from gradsmith._compiler.passes.isolation import isolated

__all__ = ["build"]

_reported: set[str] = set()


def build(program: Program, steady: Collection[int] = ()) -> Executable:
    try:
        tools = toolchain.find()
        cheaper = recomputation.recomputing(decompositions.decomposed(program))
        cheaper = cheaper if cheaper is program else isolated(cheaper, program, steady)
        graphs = [graph for graph in (cheaper.forward, cheaper.backward) if graph is not None]
        return driver.executable(lowering.lowered(graphs), tools)
    except toolchain.BuildError as error:
        if (cause := str(error).partition(":")[0]) not in _reported:
            _reported.add(cause)
            origins.warn(f"compile is using the NumPy back end: {error}")
        return numpy_backend.build(program)
