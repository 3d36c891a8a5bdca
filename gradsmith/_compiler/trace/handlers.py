"""Keeps a call that the function may make only to see whether it fails, as `try: cholesky(m)` does.

Where it fails, the compiled code does too, and the function is run eagerly to reach its handler.
"""

from __future__ import annotations

import sys
import types
from collections.abc import Iterator

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.ir import primitives


class Handlers:
    def __init__(self) -> None:
        self.spans: dict[types.CodeType, set[tuple[int, float]]] = {}  # The lines that have one.

    def note(self, frame: types.FrameType, last: float) -> None:
        self.spans.setdefault(frame.f_code, set()).add((frame.f_lineno, last))

    def keeping(self, call: ir.Node, is_open: bool) -> Iterator[ir.Call]:
        """A check of the call's result that always holds, if its error would now be handled."""
        is_open = is_open or bool(self.spans and self._is_open())
        if is_open and isinstance(call, ir.Call) and _may_fail(call):
            count, holds = ir.Value((), np.dtype(np.int64)), ir.Value((), np.dtype(bool))
            counting, test = map(primitives.built_in, ("count_nonzero", "ne.Scalar"))
            yield ir.Call(counting, (call.outputs[0], None), (count,), call.origin)
            yield ir.Call(test, (count, -1), (holds,), call.origin)
            yield ir.Call(primitives.CHECK, (holds, "RuntimeError", "never"), (), call.origin)

    def _is_open(self) -> bool:
        frame: types.FrameType | None = sys._getframe()
        while frame is not None:
            if any(a <= frame.f_lineno <= b for a, b in self.spans.get(frame.f_code, ())):
                return True
            frame = frame.f_back
        return False


def _may_fail(call: ir.Call) -> bool:
    """Arithmetic on floats gives NaN or infinity instead."""
    operator = call.operator
    if not call.outputs or operator.function is None:
        return False
    is_arithmetic = (operator.kind or operator.factors) and not operator.is_users
    return not (is_arithmetic and all(value.dtype.kind in "fcb" for value in call.operands))
