"""Python's `if`, `while` and `for`, as the branches and loops of a graph.

A function is first traced as it stands. If that ends at a branch on a value or at a long loop, it is
traced again in a form whose statements can become regions:

    jumps         `break`, `continue` and `return` become flags
    closures      the arms, bodies and comprehensions become functions, which go to the dispatcher
    statements    the dispatcher runs each as Python does, unless it depends on values or is long
    stager, loops then the tracer makes regions of them
    merging       what a variable holds afterwards, if that depends on the way taken

`advice` learns which loops to keep, and `courses` what a `for` goes over. `surroundings` finds what
else a statement changes, such as the `lists` that it appends to. `expressions`, `numbers` and
`readers` give those and traced integers their Python meaning. `sharing` and `differences` refuse a
function that could tell the graph from its own statements.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

from gradsmith._compiler.control.advice import Advice, explained, is_long
from gradsmith._compiler.control.statements import Statements
from gradsmith._compiler.guards.capture import Capture, Given, capture
from gradsmith._compiler.guards.code import Watching
from gradsmith._compiler.guards.staging import Unrolled, WorldTracer
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.trace.tracing import Runner
from gradsmith.frontend.origins import Origin, origin_of
from gradsmith.frontend.rewriting import Pass, hook
from runtime.graph.recording import mode
from runtime.tensor import Tensor

_LONG = "it has a long loop"
_TO_STAGE = (
    "bool() needs",
    "a branch needs",
    "int() needs",
    "an index needs",
    "a solver is",
    _LONG,
)


def captured(
    function: Callable[..., object],
    given: Given,
    inputs: Sequence[Tensor],
    run: Runner,
    naming: bool = False,
    careful: bool = False,
    generic: Collection[int] = (),
) -> Capture:
    """The inputs at `generic` may have any lengths, or are Python ints if they are integer scalars."""
    attempt = functools.partial(capture, function, given, inputs, run, naming, careful)
    try:
        if not generic:
            return attempt(_First)
    except Untraceable as refusal:
        if not refusal.reason.startswith(_TO_STAGE):
            raise
    advice = Advice()
    while True:
        try:
            return attempt(functools.partial(Statements, advice=advice), generic)
        except Untraceable as refusal:
            refusal.reason = explained(refusal)
            if not advice.retreat(refusal):
                raise


class _Paced(Pass):
    """Makes each of the user's loops tell the dispatcher of its steps."""

    def _step(self, at: ast.expr) -> ast.expr:
        return hook("stepped", f"{self.source.filename}:{at.lineno}:{at.col_offset}", at=at)

    def visit_For(self, node: Any) -> ast.AST:
        self.generic_visit(node)
        if origin_of(self.source.filename) is Origin.USER:
            at = node.test if isinstance(node, ast.While) else node.iter
            if isinstance(node, ast.comprehension):
                node.ifs.insert(0, self._step(at))
            else:
                node.body.insert(0, ast.copy_location(ast.Expr(self._step(at)), at))
        return node

    visit_While = visit_comprehension = visit_For


class _Pacing(Watching):
    passes = (_Paced, *Watching.passes)

    def stepped(self, loop: object) -> bool:
        if type(tracer := mode.interceptor) is _First and not tracer.in_region:
            steps, first = tracer.loops.get(loop, (1, work := len(tracer.root.nodes)))
            tracer.loops[loop] = steps + 1, first
            if is_long(steps, work - first):
                raise Untraceable(_LONG)
        return True


class _First(WorldTracer):
    """The tracer of a function as it stands, which gives up at a long loop."""

    dispatcher = _Pacing()

    def __init__(self, run: Runner, unrolled: Unrolled) -> None:
        super().__init__(run, unrolled)
        # The steps that each loop has taken, and the number of nodes before it.
        self.loops: dict[object, tuple[int, int]] = {}
