"""Sizes that depend on values, as traced code sees them, and the shapes that calls give.

The table's facts say how a result's shape follows from such sizes. Each symbol also has a `grown`
value, as if the data had been larger. It tells sizes that must be equal from those that happen to be.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from gradsmith._compiler import ir
from gradsmith._compiler.ir import origins, primitives
from gradsmith._compiler.ir.primitives import ARITHMETIC, COMPARISONS
from runtime.dispatch.boxes import Box
from runtime.facts import Facts, Unknown, may_count
from runtime.graph.recording import mode
from runtime.operators.operator import Operator
from runtime.tensor import Symbolic

_OPPOSITE = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}


class Recorder(Protocol):
    """What sizes need of a tracer."""

    @property
    def in_region(self) -> bool: ...

    def emit(
        self, operator: Operator, arguments: Sequence[object], outputs: tuple[ir.Value, ...]
    ) -> None: ...


def _arithmetic(sign: str, reflected: bool = False) -> Callable[[Symbol, Any], Any]:
    def method(self: Symbol, other: Any) -> Any:
        if not _is_number(other):
            return NotImplemented
        other = other.item() if isinstance(other, np.generic) else other
        left, right = (other, self) if reflected else (self, other)
        return self.sizes.computed(left, sign, right)

    return method


def _comparison(relation: str) -> Callable[[Symbol, Any], Any]:
    def method(self: Symbol, other: Any) -> Any:
        if not _is_number(other):
            return NotImplemented
        other = other.item() if isinstance(other, np.generic) else other
        if relation in ("==", "!=") and self.sizes.may_pass_as_different(self, other):
            return relation == "!="
        return self.sizes.compared(self, relation, other)

    return method


def _is_number(value: object) -> bool:
    return isinstance(value, Symbol | int | float | np.integer | np.float64)


class Symbol(Symbolic):
    """A number whose uses are traced. Whatever Python learns of it, the graph checks."""

    def __init__(self, sizes: Sizes, example: Any, grown: float, is_count: bool) -> None:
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
        return hash(float(self))

    def __round__(self, digits: int | None = None) -> float:
        return round(self.kind(float(self)), digits)

    def conjugate(self) -> Symbol:
        return self

    def __neg__(self) -> Length:
        return 0 - self

    def __bool__(self) -> bool:
        return self.sizes.compared(self, "!=", 0)

    def __index__(self) -> int:
        self.sizes.compared(self, "==", self.example)
        return operator.index(self.example)

    def __float__(self) -> float:
        self.sizes.compared(self, "==", self.example)
        return float(self.example)

    def __int__(self) -> int:
        return int(float(self))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> ir.Array:
        return np.array(self.kind(float(self)), dtype)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **keywords: object
    ) -> object:
        from gradsmith.numpy._array import lift

        return getattr(ufunc, method)(*ir.mapped(inputs, lift, Symbol), **keywords)

    def __repr__(self) -> str:
        return format(self)

    def __format__(self, style: str) -> str:
        is_live = mode.interceptor is self.sizes.tracer
        return format(self.kind(float(self)) if is_live else self.example, style)


Length = Symbol | int | float


def example_of(size: object) -> Any:
    return size.example if isinstance(size, Symbol) else size


def _grown(size: Length) -> float:
    size = _resolved(size)
    return size.grown if isinstance(size, Symbol) else size


def _resolved(size: Length) -> Length:
    while isinstance(size, Symbol) and size.same_as is not None:
        size = size.same_as
    return size


def recorded(argument: object) -> Any:
    """An argument or a shape as the graph holds it."""
    return ir.mapped(argument, lambda symbol: symbol.value, Symbol)


class Sizes:
    """The symbols of one trace."""

    def __init__(self, tracer: Recorder) -> None:
        self.tracer = tracer
        self.known: dict[Hashable, Symbol] = {}
        self.count = 0
        self.met_pack = False  # Whether a formula of the user's may see a symbol.

    def computed(self, left: Length, sign: str, right: Length) -> Length:
        self._outside_loops()
        for one, other in ((left, right), (right, left)):
            if type(other) is int and (sign, other) in (("*", 1), ("+", 0)):
                return one
        if (
            type(right) is int
            and (sign, right) in (("-", 0), ("//", 1))
            and getattr(left, "kind", 0) is int
        ):
            return left
        key = sign, ir.key_of(recorded((left, right)))
        if key not in self.known:
            function = ARITHMETIC[sign]
            example = function(example_of(left), example_of(right))
            counts = all(v.is_count if isinstance(v, Symbol) else v >= 0 for v in (left, right))
            grown = function(_grown(left), _grown(right))
            symbol = self.known[key] = Symbol(self, example, grown, counts and sign != "-")
            self.tracer.emit(primitives.COMPUTE, recorded((left, sign, right)), (symbol.value,))
        return self.known[key]

    def may_pass_as_different(self, left: Length, right: Length) -> bool:
        """A backward pass compares shapes only to find a short cut, so a miss needs no check."""
        if mode.current_pass is None or self.met_pack:
            return False
        if example_of(left) != example_of(right):
            return True
        # Two counts may have to agree, as in `x[a] = y[b]`, so their equality is checked.
        return not isinstance(_resolved(right), Symbol) and _grown(left) != _grown(right)

    def compared(self, left: Length, relation: str, right: Length) -> bool:
        left, right = _resolved(left), _resolved(right)
        holds = bool(COMPARISONS[relation](example_of(left), example_of(right)))
        if left is right or not (isinstance(left, Symbol) or isinstance(right, Symbol)):
            return holds
        if isinstance(left, Symbol) and left.is_count and not isinstance(right, Symbol):
            if right < 0 or (right == 0 and relation in ("<", ">=")):
                return holds
        self._outside_loops()
        assumed = relation if holds else _OPPOSITE[relation]
        self.tracer.emit(primitives.REQUIRE, recorded((left, assumed, right)), ())
        if assumed == "==":
            if isinstance(left, Symbol):
                left.same_as = right if isinstance(right, Symbol) else left.example
            elif isinstance(right, Symbol):
                right.same_as = right.example
        return holds

    def shapes(
        self, operator: Operator, arguments: Sequence[Any], results: Sequence[ir.Array]
    ) -> tuple[list[list[Any]], bool] | None:
        """The results' shapes and whether they need a check, or None if they are as they look.

        An axis that needs a new symbol holds a tuple, with its length when sizes are grown.
        """
        boxes = ir.values_in(arguments, Box)
        symbols = ir.values_in([*(box.shape for box in boxes), *arguments], Symbol)
        if symbols and "pointwise" not in operator.kind:  # A region's own loops have tapes.
            self._outside_loops()
        elif not symbols and not (may_count(operator) and any(box.varies for box in boxes)):
            return None
        self.met_pack |= operator.is_users
        try:
            facts = Facts(operator, arguments, self._equal)
        except (IndexError, ValueError):
            facts = Facts(operator, arguments, opaque=True)
        # A reshape may drop whichever axes have size 1, and a pack need not have been verified.
        shapes: list[list[Any]] = []
        needs_check = operator.is_users or facts.regrouped is not None
        for at, result in enumerate(results):
            stated = facts.shapes[at] if at < len(facts.shapes) else None
            if at in facts.caches:
                shapes.append([(self._new_length(length),) for length in result.shape])
            elif stated is not None and _describes(stated, result.shape):
                shapes.append(list(map(self._length, stated, result.shape)))
            else:  # A guess: an axis as long as a symbol is now will always be.
                by_length = {symbol.example: symbol for symbol in symbols if symbol.kind is int}
                shapes.append([by_length.get(length, length) for length in result.shape])
                needs_check = True
        if not symbols:
            if all(type(length) is int for shape in shapes for length in shape):
                return None
            self._outside_loops()
        return shapes, needs_check

    def _equal(self, left: Length, right: Length) -> bool:
        return example_of(left) == example_of(right) and self.compared(left, "==", right)

    def _length(self, size: Length | Unknown, length: int) -> Length | tuple[int]:
        """What one mask picks has one symbol, however often it is used."""
        if not isinstance(size, Unknown):
            return size
        if size.masks and not any(mask.varies for mask in size.masks):
            return length
        if len(size.masks) != 1:
            return (self._new_length(length),)
        key = "count", size.masks[0].value
        if key not in self.known:
            self.known[key] = Symbol(self, -1, self._new_length(length), True)
        return self.known[key]

    def defined(self, value: ir.Value, shape: Sequence[object], lengths: Sequence[int]) -> None:
        """Make the nodes for the new symbols in a result's shape."""
        for axis, length in enumerate(shape):
            if isinstance(length, Symbol) and length.example < 0:
                length.example = lengths[axis]
                self.tracer.emit(primitives.EXTENT, (value, axis), (length.value,))

    def unknown(self) -> Symbol:
        """A count that the first result with an axis of this length will define."""
        return Symbol(self, -1, self._new_length(0), True)

    def named(self, shape: list[Any]) -> list[Any]:
        """A shape with a symbol, not yet defined, for each axis that needs one."""
        return [Symbol(self, -1, n[0], True) if type(n) is tuple else n for n in shape]

    def _outside_loops(self) -> None:
        if self.tracer.in_region:
            raise origins.Untraceable("a loop's body has a size that depends on values")

    def _new_length(self, example: int) -> int:
        self.count += 1
        return example + 16 + 13 * self.count


def _describes(stated: Sequence[Any], shape: tuple[int, ...]) -> bool:
    examples = zip(map(example_of, stated), shape, strict=False)
    fits = (type(size) is Unknown or (type(size) is int and size == n) for size, n in examples)
    return len(stated) == len(shape) and all(fits)
