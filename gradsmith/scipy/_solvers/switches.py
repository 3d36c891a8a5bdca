"""Finds the places along an integral where its function switches on a differentiated value.

Such a place moves with the parameters. If the function jumps there, the derivative of the integral
has a term that no point of the integrand shows. If it only has a kink, the second derivative has.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradsmith.func._implicit import Array, Map, moves, values
from runtime.dispatch import general, views
from runtime.dispatch.boxes import Box, Interpreter, detach, has_tangent
from runtime.dispatch.saved import buffers_of
from runtime.memory import write_log
from runtime.operators.operator import Operator
from runtime.scopes import ensured
from runtime.tensor import Tensor, make

_STEPS = frozenset("sign sgn floor ceil round rint trunc floor_divide".split())
_WRAPS = frozenset("remainder fmod".split())
_KINKS = frozenset("abs fabs relu maximum minimum fmax fmin clamp clamp_min clamp_max".split())
_JUMP = 1e-5  # Of the function's size nearby.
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
            self._note(operator.name.partition(".")[0].strip("_"), given, outputs[0])
        # The function may have kept an array. A view of that must stay one, or a write would be lost.
        is_boxed = self.open or "view" in operator.kind
        return list(map(self.watched, outputs)) if is_boxed else outputs

    def _note(self, name: str, given: Sequence[Any], output: Tensor) -> None:
        name = name.removesuffix("_ufunc")
        if output.dtype.kind not in "fc" or name in _STEPS:
            self.choices.append((name, (values(output) + 0).tobytes()))
        elif name in _WRAPS:
            top, bottom = (values(x) if isinstance(x, Tensor) else x for x in given[:2])
            self.choices.append((name, (np.rint((top - values(output)) / bottom) + 0).tobytes()))
        elif name in _KINKS:
            self.kinks.append((name, np.asarray(values(output) == values(given[0])).tobytes()))


class _Sample(NamedTuple):
    at: float
    value: Array
    choices: Outcomes
    kinks: Outcomes


class Switches:
    """Samples `function(at, watched)`, which passes its arguments through `watched`."""

    def __init__(self, function: Callable[[float, Map], Tensor]) -> None:
        self.function = function
        self.order = sys.maxsize  # How many derivatives of the integral are right.
        self._last: _Sample | None = None

    def _sample(self, at: float) -> _Sample:
        watch = _Watch()
        with ensured(setattr, watch, "open", False):
            value = values(self.function(at, watch.watched))
        return _Sample(at, value, watch.choices, watch.kinks)

    def visit(self, at: float) -> None:
        """Looks at the stretch from the last place to this one."""
        if not self.order:
            return
        left, self._last = self._last, self._sample(at)
        if left is not None and left[2:] != self._last[2:]:
            self.order = 1
            while self.order and left.choices != self._last.choices:
                left = self._past_switch(left, self._last)

    def _past_switch(self, left: _Sample, right: _Sample) -> _Sample:
        size = np.maximum(np.abs(left.value), np.abs(right.value))
        for _ in range(40):
            if np.all(np.abs(right.value - left.value) <= _JUMP * size):
                return right
            middle = self._sample((left.at + right.at) / 2)
            left, right = (middle, right) if middle.choices == left.choices else (left, middle)
        pairs = zip(left.choices, right.choices, strict=False)
        if any(one[0] == other[0] and one != other for one, other in pairs):
            self.order = 0
        return right


def reason(order: int, remedy: str) -> str:
    what = "has a kink" if order else "jumps"
    which = "second derivative" if order else "derivative"
    return (
        f"the function {what} at a place that moves with a differentiated value, and the {which} "
        f"would miss that. {remedy}"
    )
