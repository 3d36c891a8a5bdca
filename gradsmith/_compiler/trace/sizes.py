"""Sizes that depend on values, as traced code sees them, and the shapes that calls give.

The table has no rules for shapes. A call that involves such a size is therefore made twice, the
second time with every size grown, and the axes that grow too are the ones that depend on values.
That is a guess, so the graph checks it each time that it runs.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.ir import origins, primitives
from gradsmith._compiler.ir.primitives import ARITHMETIC, COMPARISONS
from runtime import kernels
from runtime.dispatch import general
from runtime.dispatch.boxes import Box
from runtime.graph.recording import mode
from runtime.operators.operator import Operator
from runtime.tensor import Symbolic

if TYPE_CHECKING:
    from gradsmith._compiler.trace.tracing import Traced, Tracer

_OPPOSITE = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
# For each operator whose result is as long as its input's values say, the outputs that are.
_COUNTING = {
    "argwhere": (0,),
    "_argwhere": (0,),
    "_bins": (0,),
    "_count_bins": (0,),
    "_groups": (0, 2),
    "_repeated_positions": (0,),
}


def _arithmetic(sign: str, reflected: bool = False) -> Any:
    def method(self: Symbol, other: Any) -> Any:
        if not _is_number(other):
            return NotImplemented
        other = other.item() if isinstance(other, np.generic) else other
        left, right = (other, self) if reflected else (self, other)
        return self.sizes.computed(left, sign, right)

    return method


def _comparison(relation: str) -> Any:
    def method(self: Symbol, other: Any) -> Any:
        if not _is_number(other):
            return NotImplemented
        by_user = not origins.is_library(sys._getframe(1).f_globals.get("__name__"))
        other = other.item() if isinstance(other, np.generic) else other
        return self.sizes.compared(self, relation, other, by_user)

    return method


def _is_number(value: Any) -> bool:
    return isinstance(value, Symbol | int | float | np.integer | np.float64)


class Symbol(Symbolic):
    """A number whose uses are traced. Whatever Python learns of it, the graph checks."""

    def __init__(self, sizes: Sizes, example: Any, grown: Any, is_count: bool) -> None:
        self.sizes, self.example, self.grown, self.is_count = sizes, example, grown, is_count
        self.kind = type(example)
        self.value = ir.Size((), np.dtype(self.kind))
        self.same_as: Symbol | int | None = None  # What a check has shown it to equal.

    __add__, __radd__ = _arithmetic("+"), _arithmetic("+", True)
    __sub__, __rsub__ = _arithmetic("-"), _arithmetic("-", True)
    __mul__, __rmul__ = _arithmetic("*"), _arithmetic("*", True)
    __truediv__, __rtruediv__ = _arithmetic("/"), _arithmetic("/", True)
    __floordiv__, __rfloordiv__ = _arithmetic("//"), _arithmetic("//", True)
    __mod__, __rmod__ = _arithmetic("%"), _arithmetic("%", True)
    __pow__ = _arithmetic("**")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")

    def __hash__(self) -> int:
        if origins.is_library(sys._getframe(1).f_globals.get("__name__")):
            return object.__hash__(self)
        return hash(float(self))

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.kind(float(self)), digits)

    def conjugate(self) -> Symbol:
        return self

    def __neg__(self) -> Any:
        return 0 - self

    def __bool__(self) -> bool:
        return self.sizes.compared(self, "!=", 0, True)

    def __index__(self) -> int:
        self.sizes.compared(self, "==", self.example, True)
        return operator.index(self.example)

    def __float__(self) -> float:
        self.sizes.compared(self, "==", self.example, True)
        return float(self.example)

    def __int__(self) -> int:
        return int(float(self))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.kind(float(self)), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        from gradsmith.numpy._array import lift

        return getattr(ufunc, method)(*ir.mapped(inputs, lift, Symbol), **keywords)

    def __repr__(self) -> str:
        return format(self)

    def __format__(self, style: str) -> str:
        is_live = mode.interceptor is self.sizes.tracer
        return format(self.kind(float(self)) if is_live else self.example, style)


def example_of(size: Any) -> Any:
    return size.example if isinstance(size, Symbol) else size


def _grown(size: Any) -> Any:
    size = _resolved(size)
    return size.grown if isinstance(size, Symbol) else size


def _resolved(size: Any) -> Any:
    while isinstance(size, Symbol) and size.same_as is not None:
        size = size.same_as
    return size


def recorded(argument: Any) -> Any:
    """An argument or a shape as the graph holds it."""
    return ir.mapped(argument, lambda symbol: symbol.value, Symbol)


class Sizes:
    """The symbols of one trace."""

    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self.known: dict[Any, Symbol] = {}
        self.count = 0

    def computed(self, left: Any, sign: str, right: Any) -> Any:
        self._outside_loops()
        for one, other in ((left, right), (right, left)):
            if type(other) is int and (sign, other) in (("*", 1), ("+", 0)):
                return one
        key = sign, ir.key_of(recorded((left, right)))
        if key not in self.known:
            function = ARITHMETIC[sign]
            example = function(example_of(left), example_of(right))
            counts = all(v.is_count if isinstance(v, Symbol) else v >= 0 for v in (left, right))
            grown = function(_grown(left), _grown(right))
            symbol = self.known[key] = Symbol(self, example, grown, counts and sign != "-")
            self.tracer.emit(primitives.COMPUTE, recorded((left, sign, right)), (symbol.value,))
        return self.known[key]

    def compared(self, left: Any, relation: str, right: Any, by_user: bool) -> bool:
        left, right = _resolved(left), _resolved(right)
        holds = bool(COMPARISONS[relation](example_of(left), example_of(right)))
        if left is right or not (isinstance(left, Symbol) or isinstance(right, Symbol)):
            return holds
        if isinstance(left, Symbol) and left.is_count and not isinstance(right, Symbol):
            if right < 0 or (right == 0 and relation in ("<", ">=")):
                return holds
        equal = example_of(left) == example_of(right)
        if relation in ("==", "!=") and not by_user:
            # Our own code compares shapes to find a short cut, and the long way is always right.
            coincidence = mode.current_pass is not None and _grown(left) != _grown(right)
            if not equal or coincidence:
                return relation == "!="
        self._outside_loops()
        assumed = relation if holds else _OPPOSITE[relation]
        self.tracer.emit(primitives.REQUIRE, recorded((left, assumed, right)), ())
        if assumed == "==":
            first, second = (left, right) if isinstance(left, Symbol) else (right, left)
            first.same_as = second if isinstance(second, Symbol) else first.example
        return holds

    def shapes(
        self, operator: Operator, arguments: Sequence[Any], results: Sequence[Any]
    ) -> tuple[list[list[Any]], bool] | None:
        """The results' shapes and whether they need a check, or None if they are as they look.

        An axis that needs a new symbol holds a tuple, with its length when sizes are grown.
        """
        boxes = ir.values_in(arguments, Box)
        name = primitives.label(operator)
        masks = [
            box
            for box in (arguments[1] if name in ("index", "_written") else ())
            if box is not None and box.dtype.kind == "b" and box.varies
        ]
        counting = _COUNTING.get(name, ()) if boxes and boxes[0].varies else ()
        symbols = ir.values_in([*(box.shape for box in boxes), *arguments], Symbol)
        if not (symbols or masks or counting):
            return None
        self._outside_loops()
        if "pointwise" in operator.kind:
            return [self._broadcast([box.shape for box in boxes])] * len(results), False
        if masks:
            return self._masked(arguments[0], arguments[1], results[0]), len(masks) > 1
        if counting:
            shapes = [list(result.shape) for result in results]
            for at, shape in enumerate(shapes):
                if at in counting:
                    shape[0] = (self._new_length(shape[0]),)
                elif symbols:
                    shapes[at] = [(self._new_length(length),) for length in shape]
            return shapes, False
        if name in ("sum", "mean"):
            form = kernels.axes.kept_shape if arguments[2] else kernels.axes.dropped_shape
            return [list(form(boxes[0].shape, arguments[1]))], False
        return self._probed(operator, arguments, results, symbols), True

    def defined(self, box: Traced, shape: list[Any]) -> None:
        """Make the nodes for the new symbols in a result's shape."""
        for axis, length in enumerate(shape):
            if isinstance(length, Symbol) and length.example < 0:
                length.example = box.example.shape[axis]
                self.tracer.emit(primitives.EXTENT, (box.value, axis), (length.value,))

    def named(self, shape: list[Any]) -> list[Any]:
        """A shape with a symbol, not yet defined, for each axis that needs one."""
        return [Symbol(self, -1, n[0], True) if type(n) is tuple else n for n in shape]

    def _outside_loops(self) -> None:
        if self.tracer.scope is not self.tracer.root:
            raise origins.Untraceable("a loop's body has a size that depends on values")

    def _new_length(self, example: int) -> int:
        self.count += 1
        return example + 16 + 13 * self.count

    def _broadcast(self, shapes: list[tuple[Any, ...]]) -> list[Any]:
        result: list[Any] = [1] * max(map(len, shapes))
        for shape in shapes:
            for axis, length in enumerate(shape, len(result) - len(shape)):
                other = result[axis]
                if type(other) is int and other == 1:
                    result[axis] = length
                elif type(length) is not int or length != 1:
                    if example_of(length) == example_of(other):
                        self.compared(length, "==", other, True)
                    else:
                        one, result[axis] = sorted(
                            (length, other), key=lambda n: example_of(n) != 1
                        )
                        self.compared(one, "==", 1, True)
        return result

    def _masked(self, array: Traced, indices: list[Any], result: Any) -> list[list[Any]]:
        """NumPy puts the indexed axes where they were, or first if they stood apart."""
        whole, places, axis = [], [], 0
        for at, index in enumerate(indices):
            if index is None:
                whole.append(array.shape[axis])
            else:
                places.append(at)
            axis += len(index.shape) if index is not None and index.dtype.kind == "b" else 1
        whole += array.shape[axis:]
        first = places[0] if places[-1] - places[0] == len(places) - 1 else 0
        block: list[Any] = list(result.shape[first : first + result.ndim - len(whole)])
        if len(places) > 1:
            block = [(self._new_length(length),) for length in block]
        else:
            key = "count", indices[places[0]].value
            if key not in self.known:
                self.known[key] = Symbol(self, -1, self._new_length(block[0]), True)
            block = [self.known[key]]
        return [[*whole[:first], *block, *whole[first:]]]

    def _probed(
        self,
        operator: Operator,
        arguments: Sequence[Any],
        results: Sequence[Any],
        symbols: list[Symbol],
    ) -> list[list[Any]]:
        masks = [b for b in ir.values_in(arguments, Box) if b.dtype.kind == "b"]
        grown = None
        if not (masks and operator.name in ("index_put", "_index_backward")):
            grown = _with_grown_sizes(operator, arguments)
        if grown is None and len({symbol.example for symbol in symbols}) < len(set(symbols)):
            if not masks:  # The operator may need two sizes to agree.
                for symbol in symbols:
                    twin = next(other for other in symbols if other.example == symbol.example)
                    self.compared(symbol, "==", twin, True)
                grown = _with_grown_sizes(operator, arguments)
        if operator.name in ("index_put", "_index_backward"):
            return [list(arguments[0].shape if operator.name == "index_put" else arguments[1])]
        if grown is None or [g.ndim for g in grown] != [result.ndim for result in results]:
            for symbol in symbols:  # The results keep the sizes that they have now, so these must.
                self.compared(symbol, "==", symbol.example, True)
            return [list(result.shape) for result in results]
        by_length = {(symbol.example, _grown(symbol)): symbol for symbol in symbols}
        return [
            [
                by_length.get((length, longer), length if length == longer else (longer,))
                for length, longer in zip(result.shape, other.shape, strict=True)
            ]
            for result, other in zip(results, grown, strict=True)
        ]


def _with_grown_sizes(operator: Operator, arguments: Sequence[Any]) -> list[Any] | None:
    def stand_in(item: Any, is_regular: bool) -> Any:
        if isinstance(item, Symbol):
            return _grown(item)
        array = np.resize(item.example, [_grown(length) for length in item.shape])
        if is_regular and array.ndim > 1 and array.dtype.kind in "fc":
            array[...] = np.eye(*array.shape[-2:])
        return array

    for is_regular in (False, True):  # Repeating a matrix's elements makes it singular.
        grown = ir.mapped(
            arguments, functools.partial(stand_in, is_regular=is_regular), (Box, Symbol)
        )
        with contextlib.suppress(ValueError, IndexError, RuntimeError):
            return general.evaluate(operator, grown)
    return None
