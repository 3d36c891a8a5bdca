"""The Jacobian of a pointwise operator is diagonal, so its NumPy backward body gives tangents too."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from runtime.autograd.duals import Dual
from runtime.autograd.zeros.masks import Mask, settled
from runtime.dispatch.boxes import Interpreter
from runtime.facts import may_alias
from runtime.graph.recording import mode
from runtime.operators.operator import Operator
from runtime.operators.promotion import keeps_floats
from runtime.operators.saving import picker
from runtime.scopes import QUIET
from runtime.tensor import Array, Tensor, wrap

FEW = 24  # Elements that Python goes through sooner than NumPy can start.
NUMBERS = frozenset({int, float})
_WANTED, _FIRST, _SECOND = (True,), (True, None), (None, True)


class Small(Dual):
    """A plain, real number or short vector. Its plain tangent has `zeros` zeros, all of them exact.

    Arithmetic reads `value` and `slope`. Those of a number are NumPy scalars, which are far quicker,
    until something asks for memory that it can write to. Until then, boxes may share a slope.
    """

    live: Mask = True
    zeros = 0
    is_lent = False  # Whether `tangent` has been asked for.

    def __init__(self, level: Interpreter, value: Array, slope: Array) -> None:
        self.interpreter, self.value, self.slope = level, value, slope
        self.shape, self.dtype = value.shape, value.dtype
        if type(value) is np.ndarray:
            self.primal = value

    @functools.cached_property
    def primal(self) -> np.ndarray:
        self.value = np.asarray(self.value)
        return self.value

    @functools.cached_property
    def tangent(self) -> Tensor:  # type: ignore[override]
        self.slope, self.is_lent = np.array(self.slope), True
        return wrap(self.slope)


class Diagonal:
    """It reads a list of values: the call's arguments, and then its result."""

    def __init__(self, operator: Operator) -> None:
        backward, names = operator.backward, (*operator.names, *operator.outputs)
        assert backward is not None
        self.operator, self.body = operator, backward.on_arrays
        # The body runs at once, so it needs no private copies.
        self.saved, self.options = picker([*map(names.index, backward.saves)]), operator.noter
        count = len(backward.inputs)
        # For each input: its place among the arguments and among the gradients, and `wanted`.
        self.inputs = [
            (at, place, tuple(k == place or None for k in range(count)))
            for place, at in enumerate(operator.input_positions)
        ]
        self.others = [
            at for at in range(len(operator.names)) if at not in operator.input_positions
        ]
        self.is_cone = backward.cone is not None
        # Numbers need no conversion, so a vector needs nothing of the generated function.
        takes_numbers = keeps_floats(operator.promotion) and all(
            operator.types[at] in ("Scalar", "Scalar?") for at in self.others
        )
        self.forward: Any = operator.forward if takes_numbers else None
        self.is_fresh = not may_alias(operator)
        self.selects = bool(operator.kind & {"linear", "selection"})  # A slope of zero is exact.
        self.on_small: Callable[[Interpreter, Sequence[Any]], Small | None] | None = None
        if takes_numbers:
            self.on_small = {(0,): self._unary, (0, 1): self._binary}.get(operator.input_positions)

    def _unary(self, level: Interpreter, given: Sequence[Any]) -> Small | None:
        """The commonest calls have small operands of one shape, and there each step counts."""
        tensor = given[0]
        box = tensor._box if type(tensor) is Tensor else None
        if type(box) is not Small or box.interpreter is not level or tensor._edge is not None:
            return None
        values = [*given]
        values[0] = box.value
        for at in self.others:
            if type(given[at]) not in NUMBERS:
                return None
        values.append(result := self.forward(*values))
        saved, options = self.saved(values), self.options(values)
        (slope,) = QUIET.copy().run(self.body, box.slope, _WANTED, saved, options)
        return self._small(level, result, slope, box, None)

    def _binary(self, level: Interpreter, given: Sequence[Any]) -> Small | None:
        values, first, second = [*given], given[0], given[1]
        if type(first) is not Tensor or type(second) is not Tensor or first._edge or second._edge:
            return None
        left, right = first._box, second._box
        for box in (left, right):
            if box is not None and (type(box) is not Small or box.interpreter is not level):
                return None
        values[0] = one = first._array if left is None else left.value
        values[1] = other = second._array if right is None else right.value
        if one.shape != other.shape or one.dtype is not other.dtype or not (left or right):
            return None
        for at in self.others:
            if type(given[at]) not in NUMBERS:
                return None
        values.append(result := self.forward(*values))
        if result is one or result is other:
            return None
        slope = QUIET.copy().run(self._sum, left, right, self.saved(values), self.options(values))
        return self._small(level, result, slope, left or right, left and right)

    def _sum(
        self, left: Small | None, right: Small | None, saved: Sequence[Any], options: Sequence[Any]
    ) -> Any:
        first: Any = left and self.body(left.slope, _FIRST, saved, options)[0]
        second: Any = right and self.body(right.slope, _SECOND, saved, options)[1]
        if left is None or right is None:
            return second if left is None else first
        return first + second if hasattr(first, "dtype") and hasattr(second, "dtype") else None

    def _small(
        self, level: Interpreter, result: Array, slope: Any, box: Small, other: Small | None
    ) -> Small | None:
        """The box for a result, unless its slope has a NaN or a zero that is not known to be exact."""
        kind, dtype = type(slope), box.dtype
        if result.dtype is not dtype or result is box.value or (self.is_cone and mode.levels[1:]):
            return None
        if not self.is_fresh and box.shape and result.base is not None:
            return None
        if slope is box.slope and not box.is_lent:
            if not box.zeros:
                return Small(level, result, slope)
        elif kind is not np.ndarray:
            if kind is not dtype.type or box.shape:
                return None
        elif slope.shape != box.shape or slope.dtype is not dtype:
            return None
        elif slope is box.slope or slope.base is not None:
            slope = slope.copy()
        items = slope.tolist() if box.shape else [float(slope)]
        if (product := math.prod(items)) != product:
            return None
        found = Small(level, result, slope)
        if not product:
            found.live, found.zeros = box.live, items.count(0)
            if found.zeros != box.zeros or (other is not None and other.live is not box.live):
                if other is not None or not self.selects:
                    return None
                found.live = settled(wrap(slope != 0))
        return found
