"""The C back end.

A program goes through `preparation`, `lowering` to steps, `fusion` into loops,
and `emission` of one C file. `cache` builds and loads that, and `driver` writes the Python for it.
"""

from collections.abc import Collection

from gradsmith._compiler import ir
from gradsmith._compiler.backends.c import driver, lowering, preparation, toolchain
from gradsmith._compiler.backends.python import building as numpy_backend
from gradsmith._compiler.ir import Executable, Program, origins
from gradsmith._compiler.passes.isolation import isolated
from gradsmith._compiler.passes.witnesses import with_total

__all__ = ["build"]

_reported: set[str] = set()


def _with_total(backward: ir.Graph) -> ir.Graph | None:
    """A sum runs inside the loop that makes its terms, so the search for NaN reads nothing again."""
    grads = backward.outputs
    if not grads or not all(grad.is_static and grad.dtype.char in "fd" for grad in grads):
        return None
    return with_total(backward, grads)


def build(program: Program, steady: Collection[int] = ()) -> Executable:
    try:
        tools = toolchain.find()
        cheaper = isolated(preparation.prepared(program), program, steady)
        totalled = cheaper.backward and _with_total(cheaper.backward)
        graphs = [graph for graph in (cheaper.forward, totalled or cheaper.backward) if graph]
        return driver.executable(lowering.lowered(graphs), tools)._replace(has_total=bool(totalled))
    except toolchain.BuildError as error:
        if (cause := str(error).partition(":")[0]) not in _reported:
            _reported.add(cause)
            origins.warn(f"compile is using the NumPy back end: {error}")
        return numpy_backend.build(program)
