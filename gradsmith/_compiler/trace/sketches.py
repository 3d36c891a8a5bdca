"""Traces a function of the compiler's own, such as a derivative or a decomposition."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from gradsmith._compiler import ir
from gradsmith._compiler.trace.tracing import Tracer
from runtime.graph.recording import switched
from runtime.tensor import Tensor

# The mode in which nothing that the caller has switched on reaches a trace.
QUIET: dict[str, Any] = {
    **dict.fromkeys(("levels", "observers", "monitors"), ()),
    **dict.fromkeys(("savers", "unrecorded", "current_pass"), None),
    **dict.fromkeys(("strong_zero", "careful", "transposing"), False),
    "enabled": True,
}


@ir.stage
def sketch(
    tracer: Tracer,
    function: Callable[..., Iterable[Tensor]],
    likes: Sequence[ir.Value],
    examples: Sequence[ir.Array],
    is_differentiable: bool = False,
) -> ir.Graph:
    """Its graph, for inputs like these values. No line of the user's is looked for."""
    tracer.origins = {}
    with tracer.active(), switched(**QUIET):
        given = tracer.inputs(likes, examples, [is_differentiable and v.is_inexact for v in likes])
        inputs = tuple(tensor._box.value for tensor in given)
        outputs = tuple(tracer.lifted(result)._box.value for result in function(*given))
    return ir.without_dead_code(ir.Graph(inputs, tuple(tracer.root.nodes), outputs))
