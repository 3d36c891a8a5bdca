"""Forward mode's short paths, for plain, real values of which nothing is recorded.

A pointwise operator has its `Diagonal`. A view, a linear operator or a product is applied to the
tangents themselves, and any other has a formula. Each path gives up where a NaN, or a zero that it
cannot explain, needs the rules for zeros.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from runtime.autograd.duals import Dual, TooWide
from runtime.autograd.tangents.diagonals import FEW, NUMBERS, Diagonal, Small
from runtime.autograd.tangents.multilinear import is_full, on_small
from runtime.autograd.tangents.rules import by_linearity, by_product_rule
from runtime.autograd.zeros.masks import Mask, any_of, settled, spread
from runtime.dispatch import general, views, writes
from runtime.dispatch.boxes import Interpreter
from runtime.dispatch.gradients import has_nan
from runtime.dtypes import NOT_COMPLEX, REAL
from runtime.graph.recording import mode
from runtime.kernels.blocks import LARGE
from runtime.memory import write_log
from runtime.operators.operator import Operator
from runtime.operators.registry import ops
from runtime.scopes import QUIET
from runtime.tensor import ARRAYS, Array, Tensor, make, new_object, wrap

_OPTIONS = frozenset({bool, str, type(None)})
_REAL = ((), ("same",), ("real",), ("float",))  # The rules for dtypes that keep a real one.
_COPIED = 1 << 12  # Elements. A larger view borrows its mask.


class _Rules(dict[Operator, Diagonal | str | None]):
    """For each operator a `Diagonal`, or the name of another way to its tangent, or None."""

    def __missing__(self, operator: Operator) -> Diagonal | str | None:
        # A path that gives up has called `forward` in vain, and a user's may be slow or have effects.
        if not operator.built_in:
            return None
        found = self[operator] = _rule_for(operator)
        return found


def _rule_for(operator: Operator) -> Diagonal | str | None:
    backward = operator.backward
    if operator.returns is list or operator.is_random or operator.forward is None:
        return None
    if backward is None:
        return None if operator.composite or "view" in operator.kind else "constant"
    stated = backward.forward_mode
    if operator.returns is not None:
        return stated if stated == "formula" else None
    # The formula of a cone differs from its gradient's only for complex values.
    is_diagonal = "pointwise" in operator.kind and (stated != "formula" or backward.cone)
    if is_diagonal and operator.operands == tuple((at, True) for at in operator.input_positions):
        return None if backward.opaque_inputs or operator.dtype not in _REAL else Diagonal(operator)
    if "view" in operator.kind:
        return None if operator.dtype else "view"
    if operator.factors == backward.inputs and stated != "linear":
        return "product"
    return stated if stated in ("linear", "formula") else None


_RULES = _Rules()


class ShortPaths(Interpreter):
    """The part of a level that every operator tries first."""

    hasty = False  # It follows no exact zeros, since its owner will start again after a NaN.
    widest = math.inf  # The most elements that a value with a tangent may have.

    def short_call(self, operator: Operator, given: Sequence[Any]) -> Tensor | None:
        """The result of a common call on plain values, or None to send it the general way."""
        rule = _RULES[operator]
        if rule is None or mode.interceptor is not None:
            return None
        if type(rule) is Diagonal:
            box = rule.on_small and rule.on_small(self, given)
            if box is None:
                return self._pointwise(rule, given)
            tensor = new_object(Tensor)
            tensor._box, tensor._edge = box, None
            return tensor
        if rule == "view":
            return self._view(operator, given)
        if rule == "constant":
            return self._constant(operator, given)
        if rule == "product" or (rule == "linear" and len(operator.input_positions) == 1):
            if not self.hasty and (box := on_small(self, operator, given)) is not None:
                return make(box)
        return self._by_operators(operator, rule, given)

    def _constant(self, operator: Operator, given: Sequence[Any]) -> Any:
        """A comparison, say, has no derivative and so needs only the primals."""
        primals, is_dual = [*given], False
        for at in operator.tensor_positions:
            if isinstance(given[at], Tensor) and (box := given[at]._box) is not None:
                if box.interpreter is not self:
                    return None
                primals[at], is_dual = make(box.value if type(box) is Small else box.primal), True
        return operator.call(primals) if is_dual else None

    def _pointwise(self, rule: Diagonal, given: Sequence[Any]) -> Tensor | None:
        values, moving, numbers, forward = [*given], [], [], rule.forward
        dtype: Any = None
        for entry in rule.inputs:
            array = value = given[entry[0]]
            if isinstance(value, Tensor):
                box = value._box
                if value._edge is not None and (mode.enabled or mode.unrecorded is not None):
                    return None
                if box is None:
                    array = value._array
                else:
                    if box.interpreter is not self or box.jumps:
                        return None
                    array = box.value if type(box) is Small else box.primal
                    if not isinstance(array, ARRAYS):
                        return None
                    moving.append((box, entry))
            elif type(value) is float or type(value) is int:
                numbers.append(entry[0])
                continue
            elif type(value) is not np.ndarray:
                return None
            if array.dtype.kind in "bi" and rule.operator.promotion in ("common", "float"):
                numbers.append(entry[0])
            elif array.dtype is not dtype:
                if dtype is not None or array.dtype not in REAL:
                    return None
                dtype = array.dtype
            rank = array.ndim
            if not rank:
                array = array[()]  # Arithmetic on a scalar is far quicker.
            elif rank > 1 or array.size >= LARGE:
                forward = None
            values[entry[0]] = array
        if not moving or dtype is None or (rule.is_cone and len(mode.levels) > 1):
            return None
        for at in numbers:
            values[at] = dtype.type(values[at])
        for at in rule.others:
            kind = type(given[at])
            if kind is not float and kind is not int:
                if kind not in _OPTIONS:
                    return None
                forward = None
        result = forward and forward(*values)
        if isinstance(result, np.generic):
            primal = np.array(result)
        elif result is None or result.base is not None or result is array or result is values[0]:
            primals = [wrap(v) if isinstance(v, ARRAYS) else v for v in values]
            result = primal = _in_memory(rule.operator.call(primals))
        else:
            primal = result
        values.append(result)
        if result.dtype is not dtype:
            return None
        dual = QUIET.copy().run(self.short_tangent, rule, values, moving, primal)
        if dual is None:
            return None
        tensor = new_object(Tensor)
        tensor._box, tensor._edge = dual, None
        return tensor

    def short_tangent(
        self, rule: Diagonal, values: list[Any], moving: list[Any], primal: np.ndarray
    ) -> Dual | None:
        saved, options, shape = rule.saved(values), rule.options(values), primal.shape
        total: Any = None
        terms = []
        for box, (_, place, wanted) in moving:
            if (tangent := _plain_tangent(box)) is None:
                return None
            if box.shape != shape:
                tangent = _stretched(tangent, primal)
            term = rule.body(tangent, wanted, saved, options)[place]
            if getattr(term, "shape", None) != shape:
                return None
            total = term if total is None else total + term
            terms.append(term)
        if total.dtype is not primal.dtype:
            return None
        if not shape:
            total = total[()]
        elif total is tangent or total.base is not None:  # It may be written in place.
            total = total.copy()
        if is_full(total):
            return Small(self, primal if shape else primal[()], total)
        operator, boxes = rule.operator, [box for box, _ in moving]
        is_factor = len(moving) == 1 and operator.names[moving[0][1][0]] in operator.factors
        live = _mask(total, boxes, terms if rule.selects or is_factor else None)
        if live is None and not has_nan(total):
            # Where no slope is zero, any other zero was computed, and is an ordinary number.
            ones = np.ones_like(primal)
            slopes = [rule.body(ones, wanted, saved, options)[at] for _, (_, at, wanted) in moving]
            if all([np.all(slope) for slope in slopes]):
                live = any_of([box.lasting_mask() for box in boxes])
        return None if live is None else self._boxed(primal, total, live)

    def _boxed(self, primal: np.ndarray, tangent: Array, live: Mask) -> Dual:
        if primal.ndim < 2 and primal.size < FEW:
            if (count := np.count_nonzero(tangent)) == _count(live, primal.size):
                box = Small(self, primal, tangent)
                box.live, box.zeros = live, primal.size - int(count)
                return box
        return Dual(self, primal, wrap(tangent), live)

    def _by_operators(self, operator: Operator, rule: object, given: Sequence[Any]) -> Any:
        """From the operator itself if it is linear or a product, and otherwise from its formula."""
        primals = [*given]
        tangents: list[Any] = [None] * len(given)
        boxes: list[Dual] = []
        for at in operator.tensor_positions:
            value = given[at]
            if type(value) is list or type(value) is tuple:
                if rule != "linear" or "[]" not in operator.types[at]:
                    return None
                found = [self._opened(item, boxes) for item in value]
                if None in found:
                    return None
                primals[at], tangents[at] = [p for p, _ in found], [t for _, t in found]
            elif (pair := self._opened(value, boxes)) is not None:
                primals[at], tangents[at] = pair
            elif rule != "formula" or type(value) not in NUMBERS:
                return None
        if not boxes or ("cone" in operator.kind and len(mode.levels) > 1):
            return None
        if operator.returns and math.prod(boxes[0].shape) > _COPIED:  # To give up would cost much.
            return None
        outputs = operator.unpacked(operator.call(primals))
        positions = operator.differentiable_outputs(len(outputs)) if operator.returns else (0,)
        for at in positions:
            if outputs[at]._box is not None or outputs[at]._array.dtype not in REAL:
                return None
            if outputs[at]._array.size > self.widest:
                raise TooWide(self, outputs[at]._array.size)
        run: Any = QUIET.copy().run
        again = functools.partial(run, _tangents, operator, rule, primals, [*outputs])
        found = again(tangents)
        taken = [*map(id, tangents)]
        for k, (at, tangent) in enumerate(zip(positions, found, strict=True)):
            if type(tangent) is not Tensor or tangent._edge is not None:
                return None
            primal, values = outputs[at]._array, tangent._box or tangent._array
            if values.shape != primal.shape or values.dtype != primal.dtype:
                return None
            if tangent._view is not None or id(tangent) in taken:
                tangent = ops.clone(tangent)
            taken.append(id(tangent))
            if self.hasty:
                box = Dual(self, _in_memory(outputs[at]), tangent, True)
            elif tangent._box is not None:
                return None
            elif is_full(values):
                box = Small(self, primal if primal.ndim else primal[()], values)
            elif (live := _reached(operator, again, k, tangents, boxes, values)) is not None:
                box = self._boxed(_in_memory(outputs[at]), _in_memory(tangent), live)
            else:
                return None
            outputs[at] = make(box)
        return operator.packed(outputs)

    def _opened(self, operand: object, boxes: list[Dual]) -> Any:
        """An operand's primal and its tangent or None, if it is plain. Its box is noted."""
        if not isinstance(operand, Tensor):
            if type(operand) is np.ndarray and operand.dtype in NOT_COMPLEX:
                return wrap(operand), None
            return (None, None) if operand is None else None
        box = operand._box
        if operand._edge is not None and (mode.enabled or mode.unrecorded is not None):
            return None
        if box is None:
            return (operand, None) if operand._array.dtype in NOT_COMPLEX else None
        if type(box) is Small and box.interpreter is self and not box.is_lent:
            boxes.append(box)
            return wrap(box.value), wrap(box.slope)
        if box.interpreter is not self or box.jumps or type(box.primal) is not np.ndarray:
            return None
        if box.tangent._edge is not None or box.dtype not in REAL:
            return None
        boxes.append(box)
        return wrap(box.primal), box.tangent

    def _view(self, operator: Operator, given: Sequence[Any]) -> Tensor | None:
        """Scalar code takes a slice as often as it computes."""
        source = given[0]
        box = source._box if isinstance(source, Tensor) else None
        if box is None or box.interpreter is not self or source._edge or box.jumps:
            return None
        if type(box.primal) is not np.ndarray or box.dtype not in REAL:
            return None
        live, options = box.live, tuple(given[1:])
        if operator.types[1:] != ("Index",):  # That needs no conversion.
            try:
                pairs = zip(operator.converters[1:], options, strict=True)
                options = tuple([convert(value) for convert, value in pairs])
            except TypeError:
                return None
        primal = operator.forward(box.primal, *options)
        if not isinstance(live, bool):
            if live._box is not None or primal.size > _COPIED:
                return None
            mask = live._array if live._array.shape == box.shape else spread(live, box.shape)._array
            part = operator.forward(mask, *options)
            live = settled(wrap(part.copy())) if part.ndim else bool(part)
        if type(box) is Small and not box.is_lent:
            values = operator.forward(np.asarray(box.slope), *options)
            values = values.copy() if values.ndim else values[()]
        elif _plain_tangent(box) is not None:
            values = operator.forward(write_log.addressable(box.tangent), *options)
            values = values.copy() if values.size < FEW else values
        else:
            values = None
        if values is None:
            box = Dual(self, primal, writes.alias(operator.call((box.tangent, *options))), live)
        elif is_full(values):
            box = Small(self, primal, values)
        else:
            box = self._boxed(primal, values, live)
        view = views.note_view(make(box), source, operator, options)
        if view._view is None:  # The primal is a copy, and may be written by itself.
            view._box = Dual(self, primal, ops.clone(box.tangent), live)
        return view


def _in_memory(result: Tensor) -> np.ndarray:
    """`write_log.addressable`, for a result that no node has saved."""
    is_array = type(result._array) is np.ndarray
    return write_log.addressable(result) if is_array else np.array(result._array)


def _stretched(tangent: Array, like: np.ndarray) -> np.ndarray:
    if like.size >= LARGE:
        return np.broadcast_to(tangent, like.shape)
    stretched = np.empty_like(like)  # Filling it is quicker than making that view.
    stretched[...] = tangent
    return stretched


def _tangents(
    operator: Operator, rule: object, primals: list[Any], outputs: list[Tensor], tangents: list[Any]
) -> Sequence[Any]:
    if rule == "linear":
        return by_linearity(operator, primals, tangents)
    if rule == "product":
        return [by_product_rule(operator.call, operator.input_positions, primals, tangents)]
    assert operator.backward is not None
    inputs, dtype = operator.input_positions, outputs[0]._array.dtype
    for at in inputs:
        if type(primals[at]) in NUMBERS or (
            primals[at] is not None and primals[at]._array.dtype is not dtype
        ):
            primals = general.prepared(operator, primals)
    return operator.backward.tangent([*map(tangents.__getitem__, inputs)], primals, outputs)


def _reached(
    operator: Operator,
    again: Callable[[list[Any]], Any],
    output: int,
    tangents: list[Any],
    boxes: list[Dual],
    tangent: Array,
) -> Mask | None:
    """The mask of a call that is not known to be pointwise. NaN goes wherever a linear map reaches."""
    if operator.kind >= {"pointwise", "selection"}:
        return _mask(tangent, boxes, [tangent])
    if has_nan(tangent):
        return None
    count = np.count_nonzero(tangent)
    if count == tangent.size:
        return True
    rule = _RULES[operator]
    if rule != "linear" and (rule != "formula" or not 0 < count <= _COPIED):
        return None
    if not all(map(_has_only_exact_zeros, boxes)):
        return None

    def tainted(tensor: Tensor) -> Tensor:
        return wrap(np.where(tensor._array, tensor._array.dtype.type(math.nan), 0))

    taints = general.each_tensor(tangents, tainted)
    try:
        live = again(taints)[output]._array != 0
    except ValueError:  # It checks that its input is finite.
        return None
    # A zero that NaN reaches may yet be exact, by a zero of the data.
    return settled(wrap(live)) if rule == "linear" or np.count_nonzero(live) == count else None


def _mask(tangent: Array, boxes: list[Dual], exact: list[Any] | None) -> Mask | None:
    """That of a pointwise call. `exact` has its terms, if the zeros of their slopes are exact."""
    if has_nan(tangent):
        return None
    count = np.count_nonzero(tangent)
    if count == tangent.size:
        return True
    live = any_of([box.lasting_mask() for box in boxes])
    if live is not True and count == _count(live, tangent.size):
        return live
    if exact is None or not all(map(_has_only_exact_zeros, boxes)):
        return None
    return settled(wrap(functools.reduce(np.logical_or, [term != 0 for term in exact])))


def _has_only_exact_zeros(box: Dual) -> bool:
    if type(box) is Small:
        return True
    values = _plain_tangent(box)
    return values is not None and bool(np.count_nonzero(values) == _count(box.live, values.size))


def _plain_tangent(box: Dual) -> Array | None:
    """Its values, only to be read, unless it is in a box or a graph."""
    if type(box) is Small and not box.is_lent:
        return box.slope
    tangent = box.tangent
    return tangent._array if tangent._box is None and tangent._edge is None else None


def _count(live: Mask, size: int) -> int | None:
    """How many of `size` elements a mask leaves, if that can be seen."""
    if isinstance(live, bool):
        return size * live
    if live._box is not None:
        return None
    return int(np.count_nonzero(live._array)) * (size // max(live._array.size, 1))
