"""Python's `if`, `while` and `for`, as the branches and loops of a graph.

A function is first traced as it stands. If that ends at a branch on a value or at a long loop, it is
traced again in a form whose statements can become regions:

    jumps       `break`, `continue` and `return` become flags
    closures    the arms and bodies become functions, which go to the dispatcher
    statements  the dispatcher runs each as Python does, unless its condition is traced
    stager      then the tracer makes regions of them
    merging     what a variable holds afterwards, if that depends on the way taken

`sharing` and `differences` refuse a function that could tell the graph from its own statements.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

from gradsmith._compiler.control.stager import FEW, Measuring
from gradsmith._compiler.control.statements import Statements
from gradsmith._compiler.guards.capture import Capture, Given, capture
from gradsmith._compiler.guards.code import Watching
from gradsmith._compiler.guards.staging import WorldTracer
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.trace.tracing import Runner
from runtime.graph.recording import mode
from runtime.tensor import Tensor

_AT_A_VALUE = ("bool() needs", "a branch needs", "int() needs", "an index needs")
_LONG = "it has a long loop"


def captured(
    function: Callable[..., object],
    given: Given,
    inputs: Sequence[Tensor],
    run: Runner,
    naming: bool = False,
    careful: bool = False,
) -> Capture:
    attempt = functools.partial(capture, function, given, inputs, run, naming, careful)
    try:
        return attempt(_First)
    except Untraceable as refusal:
        is_long = refusal.reason == _LONG
        if not (is_long or refusal.reason.startswith(_AT_A_VALUE)):
            raise
    try:
        return attempt(Statements)
    except Untraceable as refusal:
        if isinstance(refusal.__cause__, NameError):
            refusal.reason = "a branch or a loop on a value leaves different kinds of result"
        if not is_long:
            raise
    return attempt(WorldTracer)


class _Timing(Watching):
    def iterate(self, value: object) -> object:
        if type(value) is range and value[FEW:] and type(mode.interceptor) is _First:
            return _timed(mode.interceptor, value)
        return super().iterate(value)


def _timed(tracer: Measuring, items: range) -> Iterator[int]:
    before = tracer.work
    yield items[0]
    if tracer.is_too_long(items, before) and not tracer.in_region and not tracer.root.closed:
        raise Untraceable(_LONG)
    yield from items[1:]


class _First(Measuring):
    """The tracer of a function as it stands, which gives up at a long loop."""

    dispatcher = _Timing()
