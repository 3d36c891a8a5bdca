"""Python's `if` and `while` on traced values, as the branches and loops of a graph.

A function is first traced as it stands. If that ends at a branch on a value, it is traced again in
a form that can go both ways:

    jumps       `break`, `continue` and `return` become flags
    closures    the arms and bodies become functions, which go to the dispatcher
    statements  the dispatcher runs each as Python does, unless its condition is traced
    stager      then the tracer makes regions of them
    merging     what a variable holds afterwards, if that depends on the way taken

`sharing` and `differences` refuse a function that could tell the graph from its own statements.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gradsmith._compiler.control.statements import Statements
from gradsmith._compiler.guards.capture import Capture, Given, capture
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.trace.tracing import Runner
from runtime.tensor import Tensor

_AT_A_BRANCH = ("bool() needs", "a branch needs")


def captured(
    function: Callable[..., object],
    given: Given,
    inputs: Sequence[Tensor],
    run: Runner,
    naming: bool = False,
    careful: bool = False,
) -> Capture:
    try:
        return capture(function, given, inputs, run, naming, careful)
    except Untraceable as refusal:
        if not refusal.reason.startswith(_AT_A_BRANCH):
            raise
    try:
        return capture(function, given, inputs, run, naming, careful, Statements)
    except Untraceable as refusal:
        if isinstance(refusal.__cause__, NameError):
            refusal.reason = "a branch or a loop on a value leaves different kinds of result"
        raise
