"""Numbers that depend on values, as traced code sees them: lengths of axes, and indices.

Equal sums are one symbol, and what follows from a symbol's bounds is neither computed nor checked.
Each symbol also has a `grown` value, as if the data had been larger. It tells sizes that must be
equal from those that happen to be.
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
from gradsmith._compiler.trace import bounds
from gradsmith._compiler.trace.bounds import Bounds, Terms
from gradsmith._compiler.trace.scopes import Scope
from gradsmith.numpy._array import apply_ufunc, lift, ndarray
from runtime.graph.recording import mode
from runtime.operators.operator import Operator
from runtime.tensor import Symbolic

_OPPOSITE = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_LARGE = 1024


class Recorder(Protocol):
    """What sizes need of a tracer."""

    scope: Scope
    open_handlers: set[object]

    def guess(self) -> None: ...

    def emit(
        self,
        operator: Operator,
        arguments: Sequence[object],
        outputs: tuple[ir.Value, ...],
        scope: Scope | None = None,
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
        if relation in ("==", "!="):
            return self.sizes.are_equal(self, other) == (relation == "==")
        return self.sizes.compared(self, relation, other)

    return method


def _is_number(value: object) -> bool:
    return isinstance(value, Symbol | int | float | np.integer | np.float64)


class Symbol(Symbolic):
    """A number whose uses are traced. Whatever Python learns of it, the graph checks."""

    def __init__(
        self, sizes: Sizes, example: Any, known: Bounds, is_real: bool, scope: Scope
    ) -> None:
        self.sizes, self.example, self.is_real, self.scope = sizes, example, is_real, scope
        self.kind, self.is_defined = type(example), True
        self.value = ir.Size((), np.dtype(self.kind), bounds=known, example=example)
        self.terms: Terms = {self.value: 1}
        self.grown = 29 + 13 * len(sizes.symbols) + abs(example)
        self.same_as: tuple[Length, Scope] | None = None  # What a check there shows it to equal.
        sizes.symbols[self.value] = self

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

    def __divmod__(self, other: Length) -> tuple[Length, Length]:
        return self // other, self % other

    def __bool__(self) -> bool:
        return self.sizes.compared(self, "!=", 0)

    def __index__(self) -> int:
        return operator.index(self._fixed())

    def __float__(self) -> float:
        return float(self._fixed())

    def _fixed(self) -> Any:
        self.sizes.compared(self, "==", example := example_of(self))
        return example

    def __int__(self) -> int:
        return int(float(self))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> ir.Array:
        return np.array(self.kind(float(self)), dtype)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **keywords: object
    ) -> object:
        arrays = np.ndarray, np.generic, ndarray
        if not any(isinstance(item, arrays) for item in inputs):
            return getattr(ufunc, method)(*ir.mapped(inputs, lift, Symbol), **keywords)
        # Beside an array it must stay a Python number, which takes that array's dtype.
        return apply_ufunc(ufunc, method, ir.mapped(inputs, lift, arrays), keywords)

    def __repr__(self) -> str:
        return format(self)

    def __format__(self, style: str) -> str:
        is_live = mode.interceptor is self.sizes.tracer
        return format(self.kind(float(self)) if is_live else self.example, style)


Length = Symbol | int | float


def resolved(size: Any) -> Any:
    """The simplest thing that a size is known to equal here."""
    while isinstance(size, Symbol) and size.same_as is not None and not size.same_as[1].closed:
        size = size.same_as[0]
    return size


def example_of(size: object) -> Any:
    size = resolved(size)
    return size.example if isinstance(size, Symbol) else size


def bounds_of(size: Length) -> Bounds:
    return size.value.bounds if isinstance(size, Symbol) else (size, size)


def is_real(*sizes: Length) -> bool:
    """Whether their examples are what the traced call computes, and not made up."""
    return all([getattr(resolved(size), "is_real", True) for size in sizes])


def recorded(argument: object) -> Any:
    """An argument or a shape as the graph holds it."""
    return ir.mapped(argument, value_of, Symbol)


def value_of(symbol: Symbol) -> ir.Size:
    if symbol.scope.closed and symbol.scope.depth:
        raise origins.Untraceable("a size is used outside the branch or the loop that has it")
    return symbol.value


def _terms(size: Length) -> Terms:
    return size.terms if isinstance(size, Symbol) else {None: int(size)} if size else {}


def _are_integers(*sizes: Length) -> bool:
    return all([getattr(size, "kind", type(size)) in (int, bool) for size in sizes])


def _difference(left: Length, right: Length) -> Bounds:
    rough = bounds.combined(bounds_of(left), "-", bounds_of(right))
    if not _are_integers(left, right):
        return rough
    return bounds.within(rough, bounds.of_terms(bounds.summed(_terms(left), _terms(right), -1)))


def _age(size: Length) -> tuple[int, int]:
    """Of two equal sizes, the one that is defined further out stands for both."""
    return (size.scope.depth, len(size.terms)) if isinstance(size, Symbol) else (-1, 0)


class Sizes:
    """The symbols of one trace."""

    def __init__(self, tracer: Recorder) -> None:
        self.tracer = tracer
        self.symbols: dict[ir.Value, Symbol] = {}
        self.known: dict[Hashable, Symbol] = {}
        self.met_pack = False  # Whether a formula of the user's may see a symbol.
        self.fitting: bool | None = None  # While shapes are matched: whether they must agree.

    @property
    def is_in_formula(self) -> bool:
        """Whether it is our own backward pass that asks."""
        return mode.current_pass is not None and not self.met_pack

    def shape_of(self, value: ir.Value) -> tuple[Any, ...]:
        return tuple([self.symbols.get(length, length) for length in value.shape])

    def find(self, key: Hashable) -> Symbol | None:
        found = self.known.get(key)
        return None if found is None or found.scope.closed else found

    def computed(self, left: Length, sign: str, right: Length) -> Any:
        """What cannot fail is computed as far out as it can be, and so once."""
        pair = left, right = resolved(left), resolved(right)
        symbols = [size for size in pair if isinstance(size, Symbol)]
        if not symbols:
            return ARITHMETIC[sign](left, right)
        if self.tracer.open_handlers:
            self._check_divisor(left, sign, right)
        terms, is_whole = None, _are_integers(*pair)
        known = bounds.combined(bounds_of(left), sign, bounds_of(right))
        if sign in ("min", "max"):
            low, high = _difference(left, right)
            if low >= 0 or high <= 0:
                return left if (high <= 0) == (sign == "min") else right
        elif not is_whole:
            known = bounds.ANY
        elif (terms := bounds.linear(_terms(left), sign, _terms(right))) is not None:
            known = bounds.within(known, bounds.of_terms(terms))
            if terms.keys() <= {None}:
                return terms.get(None, 0)
            if len(terms) == 1 and 1 in terms.values():
                return self.symbols[next(filter(None, terms))]
        key = frozenset(terms.items()) if terms else (sign, ir.key_of(recorded(pair)))
        if (symbol := self.find(key)) is None:
            is_total = sign not in ("/", "//", "%", "**") or (
                sign != "**" and bounds.decided(bounds_of(right), "!=")
            )
            scope = max((symbol.scope for symbol in symbols), key=lambda scope: scope.depth)
            scope = scope if is_total else self.tracer.scope
            example = example_of(left), example_of(right)
            if not (is_total or example[1] or sign == "**" or (scope.runs and is_real(*pair))):
                example = example[0], 1
            made = ARITHMETIC[sign](*example), known, is_real(*pair), scope
            symbol = self.known[key] = Symbol(self, *made)
            symbol.terms = terms or symbol.terms
            if sign not in ("min", "max"):
                symbol.grown = ARITHMETIC[sign](*(getattr(size, "grown", size) for size in pair))
            given = recorded((left, sign, right))
            self.tracer.emit(primitives.COMPUTE, given, (symbol.value,), scope)
        return symbol

    def _check_divisor(self, left: Length, sign: str, right: Length) -> None:
        """A handler makes a division by zero a branch, so the graph checks which way was taken."""
        if sign in ("/", "//", "%") or (sign == "**" and bounds_of(right)[0] < 0):
            divisor = left if sign == "**" else right
            is_zero = self.tracer.scope.runs and is_real(divisor) and not example_of(divisor)
            self.require(divisor, "==" if is_zero else "!=", 0)

    def number(
        self, value: ir.Value, example: int, known: Bounds, is_real: bool, scope: Scope
    ) -> Symbol:
        """An integer of the graph that is defined in `scope`."""
        if (symbol := self.find(value)) is None:
            example = int(min(max(example, known[0]), known[1]))
            symbol = self.known[value] = Symbol(self, example, known, is_real, scope)
            self.tracer.emit(primitives.NUMBER, (value,), (symbol.value,), scope)
        return symbol

    def unknown(self, is_real: bool, most: float = bounds.LENGTHS[1]) -> Symbol:
        """A length that the first result with such an axis will define."""
        symbol = Symbol(self, int(min(2, most)), (0, most), is_real, self.tracer.scope)
        symbol.is_defined = False
        return symbol

    def defined(self, value: ir.Value, shape: Sequence[object], lengths: Sequence[int]) -> None:
        """Make the nodes for the new symbols in a result's shape."""
        for axis, length in enumerate(shape):
            if isinstance(length, Symbol) and not length.is_defined:
                length.example, length.is_defined = lengths[axis], True
                self.tracer.emit(primitives.EXTENT, (value, axis), (length.value,))

    def are_equal(self, left: Length, right: Length) -> bool:
        left, right = resolved(left), resolved(right)
        if left is right:
            return True
        if self.fitting is not None:
            is_special = any(type(size) is int and size <= 1 for size in (left, right))
            if is_special and not is_real(left, right):
                return bool(bounds.decided(_difference(left, right), "=="))
            return self.agree(left, right) or (
                is_real(left, right) and self.compared(left, "==", right)
            )
        if self.is_in_formula:
            # A backward pass compares shapes only to find a short cut, so a miss needs no check.
            # Two counts may have to agree, as in `x[a] = y[b]`, so their equality is checked.
            are_counts = isinstance(left, Symbol) and isinstance(right, Symbol)
            if not (are_counts and is_real(left, right) and not self.tracer.scope.depth):
                if getattr(left, "grown", left) != getattr(right, "grown", right):
                    return False
            if example_of(left) != example_of(right):
                return False
        return self.compared(left, "==", right)

    def agree(self, left: Length, right: Length) -> bool:
        """Whether two lengths that an operator lines up are equal. If so, the graph checks it."""
        left, right = resolved(left), resolved(right)
        if (known := bounds.decided(_difference(left, right), "==")) is not None:
            return known
        holds = example_of(left) == example_of(right)
        if not is_real(left, right):  # It could be broadcast on this step, but hardly on all.
            if self.fitting and not holds:
                self.tracer.guess()
            holds = self.fitting or (
                holds and 1 not in (v for v in (left, right) if type(v) is int)
            )
        if holds:
            self.require(left, "==", right)
        return bool(holds)

    def compared(self, left: Length, relation: str, right: Length) -> bool:
        left, right = resolved(left), resolved(right)
        if (known := bounds.decided(_difference(left, right), relation)) is not None:
            return known
        holds = bool(COMPARISONS[relation](example_of(left), example_of(right)))
        if self.is_in_formula and relation != "==" and type(right) is int and right >= _LARGE:
            return holds  # It only chooses between two ways to one result.
        assumed = relation if holds else _OPPOSITE[relation]
        are_lined_up = assumed == "==" and isinstance(left, Symbol) and isinstance(right, Symbol)
        if not (are_lined_up or is_real(left, right)):
            self.tracer.guess()
        self.require(left, assumed, right)
        return holds

    def require(self, left: Length, relation: str, right: Length, is_new: bool = True) -> None:
        """Make the graph stop unless this holds. If it is not new, that is known already."""
        left, right = resolved(left), resolved(right)
        if left is right or bounds.decided(_difference(left, right), relation):
            return
        if is_new:
            self.tracer.emit(primitives.REQUIRE, recorded((left, relation, right)), ())
        simple, other = sorted((right, left), key=_age)
        if relation == "==" and isinstance(other, Symbol):
            simple = simple if isinstance(simple, Symbol) else other.kind(simple)
            other.same_as = simple, self.tracer.scope
