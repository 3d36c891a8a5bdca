"""The Jacobian of a pointwise operator is diagonal, so its NumPy backward body gives tangents too."""

from __future__ import annotations

import math
import operator as builtin
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from runtime.autograd.duals import Dual
from runtime.autograd.zeros.masks import Mask
from runtime.dispatch.boxes import Interpreter
from runtime.graph.recording import mode
from runtime.operators.operator import Operator
from runtime.scopes import QUIET
from runtime.tensor import Tensor, new_object

FEW = 24  # Elements that Python goes through sooner than NumPy can start.
NUMBERS = frozenset({int, float})


class Small(Dual):
    """A plain, real number or short vector. Its plain tangent has `zeros` zeros, all of them exact."""

    def __init__(
        self,
        level: Interpreter,
        primal: np.ndarray,
        tangent: Any,
        live: Mask = True,
        zeros: int = 0,
    ) -> None:
        self.interpreter, self.primal, self.live, self.zeros = level, primal, live, zeros
        self.shape, self.dtype = primal.shape, primal.dtype
        self.tangent = wrapped = new_object(Tensor)
        wrapped._array, wrapped._edge = tangent, None


class Diagonal:
    """It reads a list of values: the call's arguments, and then its result."""

    def __init__(self, operator: Operator) -> None:
        backward, names = operator.backward, (*operator.names, *operator.outputs)
        assert backward is not None
        self.operator, self.body = operator, backward.on_arrays
        self.saved, self.options = taker(names, backward.saves), taker(names, backward.notes)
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
        takes_numbers = all(operator.types[at] in ("Scalar", "Scalar?") for at in self.others)
        self.forward = operator.forward if takes_numbers else None
        self.count = count if takes_numbers and operator.input_positions in ((0,), (0, 1)) else 0

    def on_small(self, level: Interpreter, given: Sequence[Any]) -> Tensor | None:
        """The commonest call: one or two small operands of one shape, where each step counts."""
        count, first = self.count, given[0]
        if not count or type(first) is not Tensor or first._edge is not None:
            return None
        values, left, right = [*given], first._box, None
        if left is None:
            values[0] = like = first._array
        elif type(left) is Small and left.interpreter is level:
            values[0] = like = left.primal if left.shape else left.primal[()]
        else:
            return None
        shape, dtype = like.shape, like.dtype
        if count == 2:
            second = given[1]
            if type(second) is not Tensor or second._edge is not None:
                return None
            if (right := second._box) is None:
                values[1] = like = second._array
            elif type(right) is Small and right.interpreter is level:
                values[1] = like = right.primal if shape else right.primal[()]
            else:
                return None
            if like.shape != shape or like.dtype is not dtype:
                return None
        box = left or right
        if box is None or (self.is_cone and len(mode.levels) > 1):
            return None
        for at in self.others:
            if type(given[at]) not in NUMBERS:
                return None
        result = self.forward(*values)
        if shape and (result.base is not None or result is like or result is values[0]):
            return None
        values.append(result)
        total = QUIET.copy().run(self._along, left, right, values)
        if getattr(total, "shape", None) != shape or not total.dtype is result.dtype is dtype:
            return None
        items = total.tolist() if shape else [total := total[()]]
        product = math.prod(items) if shape else total
        if product != product:
            return None
        primal = result if shape else np.array(result)
        if product:
            box = Small(level, primal, total)
        elif items.count(0) == box.zeros and (right or box).live is box.live:
            box = Small(level, primal, total, box.live, box.zeros)
        else:
            return None
        tensor = new_object(Tensor)
        tensor._box, tensor._edge = box, None
        return tensor

    def _along(self, left: Small | None, right: Small | None, values: list[Any]) -> Any:
        saved, options, total = self.saved(values), self.options(values), None
        if left is not None:
            tangent = left.tangent._array
            total = self.body(tangent, self.inputs[0][2], saved, options)[0]
        if right is not None:
            tangent = right.tangent._array
            term = self.body(tangent, self.inputs[1][2], saved, options)[1]
            if total is None or not hasattr(term, "dtype") or not hasattr(total, "dtype"):
                total = term if left is None else None
            else:
                return total + term
        if type(total) is np.ndarray and (total is tangent or total.base is not None):
            return total.copy()  # It may be written in place.
        return total


def taker(names: Sequence[str], taken: Any) -> Callable[[list[Any]], Sequence[Any]]:
    """The function that picks these values, or fields of them such as `self.dtype`."""
    parts = [name.partition(".") for name in taken]
    positions = [names.index(name) for name, _, _ in parts]
    if any(field for _, _, field in parts):
        pairs = [(at, field) for at, (_, _, field) in zip(positions, parts, strict=True)]
        return lambda values: [getattr(values[at], f) if f else values[at] for at, f in pairs]
    if len(positions) > 1:
        return builtin.itemgetter(*positions)
    return builtin.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))
