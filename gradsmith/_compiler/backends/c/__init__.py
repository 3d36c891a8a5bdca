"""The C back end.

A program goes through `preparation`, `lowering` to steps, `fusion` into loops,
and `emission` of one C file. `cache` builds and loads that, and `driver` writes the Python for it.
"""

import functools
from collections.abc import Collection

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.backends.c import driver, lowering, preparation, toolchain
from gradsmith._compiler.backends.python import building as numpy_backend
from gradsmith._compiler.ir import Executable, Program, origins
from gradsmith._compiler.passes.isolation import isolated

__all__ = ["build"]

_reported: set[str] = set()


def _with_total(backward: ir.Graph) -> ir.Graph | None:
    """A sum runs inside the loop that makes its terms, so the search for NaN reads nothing again."""
    grads = backward.outputs
    if not grads or not all(grad.is_static and grad.dtype.char in "fd" for grad in grads):
        return None
    nodes = list(backward.nodes)

    def made(name: str, *arguments: object) -> ir.Value:
        nodes.append(ir.call(name, *arguments))
        return nodes[-1].outputs[0]

    sums = [made("sum", grad, None, False, None) for grad in grads]
    wide = [made("_cast", part, np.dtype(np.float64)) for part in sums]
    total = functools.reduce(lambda first, second: made("add.Tensor", first, second, 1), wide)
    return ir.Graph(backward.inputs, tuple(nodes), (*grads, total))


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
