"""Lets a loop in C call back into NumPy, for a node that has no C of its own."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.backends.c import failures
from gradsmith._compiler.backends.c.builder import Builder, Unsupported
from gradsmith._compiler.backends.c.elements import C_TYPES
from gradsmith._compiler.backends.c.steps import INTEGER, Buffer, Routine, View
from gradsmith._compiler.backends.python import building as numpy_backend
from gradsmith._compiler.ir.primitives import SizeChanged

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_int64), ctypes.POINTER(ctypes.c_int))
_TEXT = """\
KERNEL int ${name}(arrays p) {
    int done = 0;
    (*(void (*const *)(arrays, int *))p[0])(p + 1, &done);
    return done ? 0 : gs_fail(GS_RAISED);
}
"""


class _Hook(np.ndarray):
    """The address of a function, which it keeps alive."""

    function: object


def add(builder: Builder, node: ir.Node) -> None:
    graph = ir.subgraph([node], node.outputs)
    values = (*graph.inputs, *graph.outputs)
    if any(value.dtype not in C_TYPES for value in values):
        raise Unsupported("C cannot hold its values")
    reads, writes = [*map(builder.dense, graph.inputs)], [*map(builder.define, graph.outputs)]
    hook = np.empty((), INTEGER).view(_Hook)
    hook.function = function = _SIGNATURE(_Callback(graph, [*reads, *writes]))
    hook[()] = ctypes.cast(function, ctypes.c_void_p).value
    extents = tuple(extent for view in (*reads, *writes) for extent in view.shape)
    given = Buffer((), INTEGER, constant=hook).whole(), *reads
    builder.add(Routine("numpy_call", _TEXT, given, tuple(writes), extents, node))


class _Callback:
    """It is given the address of each array, and then the lengths of all their axes."""

    def __init__(self, graph: ir.Graph, views: Sequence[View]) -> None:
        self.function = np.errstate(all="ignore")(numpy_backend.function(graph))
        self.inputs = graph.inputs
        self.kinds = [(len(view.shape), view.dtype) for view in views]

    def __call__(self, p: Any, done: Any) -> None:
        try:
            arrays, at = [], len(self.kinds)
            for place, (rank, dtype) in enumerate(self.kinds):
                shape, at = p[at : at + rank], at + rank
                memory = ctypes.c_char * (math.prod(shape) * dtype.itemsize)
                arrays.append(np.ndarray(shape, dtype, memoryview(memory.from_address(p[place]))))
            pairs = zip(self.inputs, arrays, strict=False)
            results = self.function(*[a.item() if type(v) is ir.Size else a for v, a in pairs])
            for target, result in zip(arrays[len(self.inputs) :], results, strict=True):
                if np.shape(result) != target.shape:
                    raise SizeChanged(f"the trace assumed a result of shape {target.shape}")
                target[...] = result
            done[0] = 1
        except BaseException as error:  # It is raised once C has returned.
            failures.note(error)
