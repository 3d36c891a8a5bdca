"""Forward mode's short paths, for plain, real values of which nothing is recorded.

The Jacobian of a pointwise operator is diagonal, so the NumPy body of its backward class gives its
tangent too. A linear operator or a product is applied to the tangents themselves.
"""

from __future__ import annotations

import functools
import math
import operator as builtin
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from runtime.autograd.duals import Dual, TooWide
from runtime.autograd.zeros.masks import Mask, any_of, settled, spread
from runtime.dispatch import views, writes
from runtime.dispatch.boxes import (
    Interpreter,
)
from runtime.dispatch.gradients import has_nan
from runtime.dtypes import REAL
from runtime.graph.recording import mode
from runtime.kernels.blocks import LARGE
from runtime.memory import write_log
from runtime.operators.operator import Operator
from runtime.operators.registry import ops
from runtime.scopes import QUIET
from runtime.tensor import ARRAYS, Tensor, make, new_object, wrap

_OPTIONS = frozenset({bool, str, type(None)})


class Diagonal:
    """It reads a list of values: the call's arguments, and then its result."""

    def __init__(self, operator: Operator) -> None:
        backward, names = operator.backward, (*operator.names, *operator.outputs)
        assert backward is not None
        self.body = backward.on_arrays
        self.saved, self.options = _taker(names, backward.saves), _taker(names, backward.notes)
        count = len(backward.inputs)
        # For each input: its place among the arguments and among the gradients, and `wanted`.
        self.inputs = [
            (at, place, tuple(k == place or None for k in range(count)))
            for place, at in enumerate(operator.input_positions)
        ]
        self.others = [
            at for at in range(len(operator.names)) if at not in operator.input_positions
        ]
        # Numbers need no conversion, so a vector needs nothing of the generated function.
        takes_numbers = all(operator.types[at] == "Scalar" for at in self.others)
        self.forward = operator.forward if takes_numbers else None


def _taker(names: Sequence[str], taken: Any) -> Callable[[list[Any]], Sequence[Any]]:
    positions = [names.index(name) for name in taken]
    if len(positions) > 1:
        return builtin.itemgetter(*positions)
    return builtin.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


class _Diagonals(dict[Operator, Diagonal | None]):
    def __missing__(self, operator: Operator) -> Diagonal | None:
        if operator.is_users or operator.function is None:  # These come and go.
            return None
        backward, found = operator.backward, None
        if backward is not None and "pointwise" in operator.kind and operator.returns is None:
            is_plain = backward.forward_mode in ("pointwise", "linear") and backward.cone is None
            if is_plain and not operator.is_random and {*backward.notes} <= {*operator.names}:
                found = Diagonal(operator)
        self[operator] = found
        return found


DIAGONALS = _Diagonals()


class ShortPaths(Interpreter):
    """The part of a level that every operator tries first."""

    hasty = False  # It follows no exact zeros, since its owner will start again after a NaN.
    widest = math.inf  # The most elements that a value with a tangent may have.

    def short_call(self, operator: Operator, given: Sequence[Any]) -> Tensor | None:
        """The result of a common call on plain values, or None to send it the general way."""
        rule = DIAGONALS[operator]
        if rule is None:
            short = self._short_view if "view" in operator.kind else self._short_product
            return short(operator, given) if operator.backward and not operator.is_users else None
        values, moving = [*given], []
        forward, dtype = rule.forward, None
        for entry in rule.inputs:
            tensor = given[entry[0]]
            if not isinstance(tensor, Tensor) or tensor._edge is not None:
                return None
            box = tensor._box
            if box is None:
                array = tensor._array
            elif box.interpreter is not self or box.jumps or type(box.primal) is not np.ndarray:
                return None
            else:
                array = box.primal
                moving.append((box, entry))
            if array.dtype is not dtype and (dtype is not None or array.dtype not in REAL):
                return None
            if array.ndim > 1 or array.size >= LARGE:
                forward = None
            values[entry[0]], dtype = array, array.dtype
        for at in rule.others:
            kind = type(given[at])
            if kind is not float and kind is not int and (forward or kind not in _OPTIONS):
                return None
        if not moving or mode.interceptor is not None:
            return None
        result = forward and forward(*values)
        if isinstance(result, np.generic):
            result = np.array(result)
        elif result is None or result.base is not None or result is array or result is values[0]:
            primals = [wrap(v) if isinstance(v, ARRAYS) else v for v in values]
            result = write_log.addressable(operator.call(primals))
        values.append(result)
        dual = result.dtype is dtype and QUIET.copy().run(self.short_tangent, rule, values, moving)
        if not dual:
            return None
        tensor = new_object(Tensor)
        tensor._box, tensor._edge = dual, None
        return tensor

    def short_tangent(self, rule: Diagonal, values: list[Any], moving: list[Any]) -> Dual | None:
        """It gives up where a NaN, or a zero that no mask explains, needs the rules for zeros."""
        result, saved, options = values[-1], rule.saved(values), rule.options(values)
        total: Any = None
        shape = result.shape
        for box, (_, place, wanted) in moving:
            tangent = box.tangent
            if tangent._box is not None or tangent._edge is not None:
                return None
            tangent = (
                tangent._array if box.shape == shape else np.broadcast_to(tangent._array, shape)
            )
            term: Any = rule.body(tangent, wanted, saved, options)[place]
            if getattr(term, "shape", None) != shape:
                return None
            total = term if total is None else total + term
        if total is None or total.dtype is not result.dtype:
            return None
        if not shape:
            total = total[()]
            count, square = 1 if total else 0, total
        else:
            if total is tangent or total.base is not None:  # It may be written in place.
                total = total.copy()
            flat = total if len(shape) == 1 else total.ravel("K")
            count, square = int(np.count_nonzero(flat)), flat.dot(flat)
        if square != square:
            return None
        live: Mask = True
        if count != total.size:
            live = any_of([box.live for box, _ in moving])
            if live is True or count != _count(live, shape):
                return None
            for box, _ in moving:
                box.owns_mask = False
        return Dual(self, result, wrap(total), live)

    def _short_product(self, operator: Operator, given: Sequence[Any]) -> Tensor | None:
        """An operator that is linear in its inputs, together or in each, gives its own tangent."""
        is_linear = "linear" in operator.kind
        if operator.returns is not None or mode.interceptor is not None:
            return None
        inputs = operator.backward.inputs if operator.backward else None
        if not is_linear and (operator.factors != inputs or operator.composite):
            return None
        primals, tangents, moving = [*given], [*given], []
        for at in operator.tensor_positions:
            is_list = isinstance(given[at], list | tuple)
            pairs = [self._parts(item) for item in (given[at] if is_list else [given[at]])]
            if None in pairs or (is_list and not (is_linear and "[]" in operator.types[at])):
                return None
            boxes = [box for _, box in pairs if box is not None]
            primals[at] = tangents[at] = [p for p, _ in pairs] if is_list else pairs[0][0]
            if at in operator.input_positions and (boxes or is_linear):
                parts = [ops.zeros_like(p) if box is None else box.tangent for p, box in pairs]
                tangents[at] = parts if is_list else parts[0]
                moving += [at] * bool(boxes)
            elif boxes:
                return None
        if not moving or any(isinstance(v, Tensor) and v._box for v in primals):
            return None
        result = operator.call(primals)
        if result._box is not None or result._array.dtype not in REAL:
            return None
        if result.numel() > self.widest:
            raise TooWide(result.numel())
        calls = [[*primals[:at], tangents[at], *primals[at + 1 :]] for at in moving]
        terms = map(operator.call, [tangents] if is_linear else calls)
        tangent = QUIET.copy().run(functools.reduce, ops.add_tensor, terms)
        if not self.hasty:
            values = tangent._array if tangent._box is None else None
            if values is None or np.count_nonzero(values) < values.size or has_nan(values):
                return None
        return make(Dual(self, write_log.addressable(result), tangent, True))

    def _parts(self, operand: object) -> Any:
        """An operand's primal and its box or None. It is None itself if the operand is not plain."""
        if type(operand) is np.ndarray and operand.dtype in REAL:
            return wrap(operand), None
        if not isinstance(operand, Tensor) or operand._edge is not None:
            return None
        box = operand._box
        if box is None:
            return operand, None
        if box.interpreter is not self or box.jumps or type(box.primal) is not np.ndarray:
            return None
        return (wrap(box.primal), box) if box.tangent._edge is None else None

    def _short_view(self, operator: Operator, given: Sequence[Any]) -> Tensor | None:
        """A slice, which scalar code takes as often as it computes."""
        source = given[0]
        box = source._box if operator.name == "_slice" else None
        if box is None or box.interpreter is not self or source._edge or box.jumps:
            return None
        if type(box.primal) is not np.ndarray or mode.interceptor is not None:
            return None
        live, key = box.live, given[1]
        if not isinstance(live, bool):
            if live._box is not None:
                return None
            mask = live._array if live._array.shape == box.shape else spread(live, box.shape)._array
            part = mask[key]
            live = settled(wrap(part.copy())) if part.ndim else bool(part)
        primal, tangent = operator.forward(box.primal, key), box.tangent
        if tangent._box is None and tangent._edge is None:
            tangent = wrap(operator.forward(write_log.addressable(tangent), key))
        else:
            tangent = writes.alias(operator.function(tangent, key))
        return views.note_view(make(Dual(self, primal, tangent, live)), source, operator, (key,))


def _count(live: Mask, shape: tuple[int, ...]) -> int | None:
    """How many elements a mask that is not True leaves, if that can be seen."""
    if isinstance(live, bool):
        return 0
    if live._box is not None:
        return None
    return int(np.count_nonzero(live._array)) * (math.prod(shape) // max(live._array.size, 1))
