"""Watches the switches of a callback as it runs, for `runtime.kernels.switches`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from gradsmith._transforms._implicit import Array, Map, moves, values
from gradsmith._transforms._switches import Kind, kind_of, outcome_of
from runtime.dispatch import general, views
from runtime.dispatch.boxes import Box, Interpreter, detach, has_tangent
from runtime.dispatch.saved import buffers_of
from runtime.graph.recording import switched
from runtime.kernels.switches import Sample, jumps
from runtime.memory import write_log
from runtime.operators.operator import Operator
from runtime.scopes import ensured
from runtime.tensor import Tensor, make

Outcomes = list[tuple[str, bytes]]


class _Watched(Box):
    """A value that varies along the integral. It is no more differentiable than what it holds."""

    def __init__(self, watch: _Watch, payload: Any, moves: bool) -> None:
        self.interpreter: _Watch = watch
        self.payload, self.moves = payload, moves
        self.shape, self.dtype = payload.shape, payload.dtype

    def concrete(self, purpose: str) -> Any:
        found = self.payload.concrete(purpose) if isinstance(self.payload, Box) else self.payload
        if purpose == "int()" and self.moves and self.interpreter.open:
            self.interpreter.choices.append((purpose, (np.trunc(found) + 0).tobytes()))
        return found

    def has_tangent(self) -> bool:
        return has_tangent(make(self.payload))

    def detached(self) -> Any:
        return detach(make(self.payload))._payload

    def arrays(self) -> Iterable[Any]:
        return buffers_of(self.payload)

    def aliases(self, source: Any) -> bool:
        inner = source.payload if type(source) is _Watched else source
        return views.shares_memory(self.payload, inner)


class _Watch(Interpreter):
    """Runs each operator as it is, and notes which way it goes if it is a switch."""

    def __init__(self) -> None:
        self.level, self.open = write_log.tick(), True
        self.choices: Outcomes = []  # These may make a jump.
        self.kinks: Outcomes = []

    def watched(self, tensor: Tensor) -> Tensor:
        return make(_Watched(self, tensor._payload, moves(tensor)), tensor._edge)

    def _bare(self, tensor: Tensor) -> Tensor:
        box = tensor._box
        return make(box.payload, tensor._edge) if box and box.interpreter is self else tensor

    def expands(self, operator: Operator, arguments: Sequence[Any]) -> bool:
        return operator.backward is None

    def call(self, operator: Operator, arguments: Sequence[Any]) -> list[Tensor]:
        given = general.each_tensor(arguments, self._bare)
        outputs = operator.unpacked(general.general_call(operator, given))
        if self.open and any(map(moves, general.tensors_in(given))):
            if kind := kind_of(operator, given, outputs):
                with switched(enabled=False):
                    outcome = values(outcome_of(operator, given, outputs)) + 0
                noted = self.choices if kind is Kind.JUMP else self.kinks
                noted.append((operator.name, np.asarray(outcome).tobytes()))
        # The function may have kept an array. A view of that must stay one, or a write would be lost.
        is_boxed = self.open or "view" in operator.kind
        return list(map(self.watched, outputs)) if is_boxed else outputs


class Switches:
    """Samples `function(point, watched)`, which passes its arguments through `watched`."""

    def __init__(self, function: Callable[[Array, Map], Tensor]) -> None:
        self.function = function
        self.order = sys.maxsize  # How many derivatives of the integral are right.
        self._last: Sample | None = None

    def _sample(self, point: Array) -> Sample:
        watch = _Watch()
        with ensured(setattr, watch, "open", False):
            value = values(self.function(point, watch.watched))
        return Sample(point, value, (watch.choices, watch.kinks))

    def visit(self, *point: float) -> None:
        """Looks at the stretch from the last place to this one."""
        if not self.order:
            return
        left, self._last = self._last, self._sample(np.array(point))
        if left is not None and left.outcome != self._last.outcome:
            self.order = 1
            # A switch at a fixed place is not noted, but may change which others there are.
            for (before, _), (after, _) in jumps(self._sample, left, self._last):
                pairs = zip(before, after, strict=False)
                if any(one[0] == other[0] and one != other for one, other in pairs):
                    self.order = 0
                    return
