"""Integers that are known only at run time, as polynomials with bounds.

Equal polynomials compare equal, so loops of one length fuse, and a check that follows from the
bounds is never emitted. A polynomial that is constant is a plain int.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

WIDEST = (1 << 63) - 1
BOUNDED = 1 << 40  # An upper bound beyond this says nothing.
_USUAL = 1 << 10  # What a length without a bound is taken for, where only speed depends on it.
_serials = itertools.count()


@dataclass(frozen=True, order=True)
class _Atom:
    """The contents of a cell, or a C function of two integers. It sorts after all in its bounds."""

    rank: tuple[int, int]
    key: str
    lows: tuple[Int, ...] = field(compare=False)
    highs: tuple[Int, ...] = field(compare=False)
    cell: Any = field(default=None, compare=False)
    function: str = field(default="", compare=False)
    operands: tuple[Int, ...] = field(default=(), compare=False)


_Product = tuple[_Atom, ...]


class Symbol:
    """A polynomial that is not constant."""

    def __init__(self, terms: Mapping[_Product, int]) -> None:
        self.terms = dict(sorted(terms.items(), reverse=True))
        self.atoms = sorted({atom for product in terms for atom in product})
        self.key = self._text(lambda atom: atom.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbol) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return self.key

    def __add__(self, other: Int) -> Int:
        return _collected([*self.terms.items(), *_terms(other)])

    def __mul__(self, other: Int) -> Int:
        pairs = itertools.product(self.terms.items(), _terms(other))
        return _collected((tuple(sorted(a + b)), m * n) for (a, m), (b, n) in pairs)

    def __neg__(self) -> Int:
        return self * -1

    def __sub__(self, other: Int) -> Int:
        return self + -other

    def __rsub__(self, other: Int) -> Int:
        return -self + other

    __radd__, __rmul__ = __add__, __mul__

    @functools.cached_property
    def cells(self) -> tuple[Any, ...]:
        """The buffers that hold the numbers of which it is made."""
        found = [atom.cell for atom in self.atoms if atom.cell is not None]
        found += cells_in(operand for atom in self.atoms for operand in atom.operands)
        return tuple(dict.fromkeys(found))

    def _text(self, spell: Callable[[_Atom], str]) -> str:
        parts = []
        for product, factor in self.terms.items():
            factors = [*map(spell, product), *[_literal(abs(factor))] * (abs(factor) != 1)]
            parts.append(f"{'-' if factor < 0 else '+'} {' * '.join(factors) or 1}")
        text = " ".join(parts).removeprefix("+ ")
        return text if [*self.terms.values()] == [1] and len(factors) == 1 else f"({text})"


Int = int | Symbol


def _terms(x: Int) -> Iterable[tuple[_Product, int]]:
    return x.terms.items() if isinstance(x, Symbol) else [((), int(x))]


def _collected(terms: Iterable[tuple[_Product, int]]) -> Int:
    sums: dict[_Product, int] = {}
    for product, factor in terms:
        sums[product] = sums.get(product, 0) + factor
    sums = {product: factor for product, factor in sums.items() if factor}
    return Symbol(sums) if any(sums) else sums.get((), 0)


def _literal(number: int) -> str:
    return str(number) if abs(number) <= WIDEST else f"(int64_t){number % (1 << 64)}u"


def cells_in(numbers: Iterable[object]) -> list[Any]:
    return [cell for x in numbers if type(x) is Symbol for cell in x.cells]


def in_c(x: Int, contents: Callable[[Any], str]) -> str:
    """`contents` gives the C for what a cell holds."""

    def spell(atom: _Atom) -> str:
        if atom.cell is not None:
            return contents(atom.cell)
        return f"{atom.function}({', '.join(in_c(operand, contents) for operand in atom.operands)})"

    return x._text(spell) if isinstance(x, Symbol) else _literal(x)


def variable(cell: object, low: Int = -WIDEST - 1, high: Int = WIDEST) -> Symbol:
    serial = next(_serials)
    return Symbol({(_Atom((serial, 0), f"n{serial:09}", (low,), (high,), cell),): 1})


def _applied(function: str, a: Int, b: Int, lows: Iterable[Int], highs: Iterable[Int]) -> Symbol:
    serial, depth = max(x.atoms[-1].rank for x in (a, b) if isinstance(x, Symbol))
    key = f"{function}({a}, {b})"
    return Symbol(
        {(_Atom((serial, depth + 1), key, (*lows,), (*highs,), None, function, (a, b)),): 1}
    )


def most(x: Int) -> int:
    """An upper bound."""
    return _most(x) if isinstance(x, Symbol) else x


def least(x: Int) -> int:
    return -most(-x)


@functools.lru_cache(maxsize=4096)
def _most(x: Symbol) -> int:
    """The newest atom gives way to its own bounds, so `i - j` is positive where `j < i`."""
    last = x.atoms[-1]
    if all(product == (last,) for product in x.terms if last in product):
        factor = x.terms[last,]
        rest = _collected(term for term in x.terms.items() if term[0] != (last,))
        return min(most(rest + factor * b) for b in (last.highs if factor > 0 else last.lows))
    total = 0
    for product, factor in x.terms.items():
        ends = [factor]
        for atom in product:
            sides = max(map(least, atom.lows)), min(map(most, atom.highs))
            ends = [end * side for end in (min(ends), max(ends)) for side in sides]
        total += max(ends)
    return total


def usual(x: Int) -> int:
    """A likely magnitude."""
    if not isinstance(x, Symbol):
        return abs(x)
    bound = max(most(x), 0)
    return bound if bound < BOUNDED else _USUAL


def follows(left: Int, relation: str, right: Int) -> bool:
    """Whether the bounds show that a comparison holds."""
    low, high = least(left - right), most(left - right)
    return {
        "<": high < 0,
        "<=": high <= 0,
        ">": low > 0,
        ">=": low >= 0,
        "==": low == high == 0,
        "!=": low > 0 or high < 0,
    }[relation]


def smaller(a: Int, b: Int) -> Int:
    if follows(a, "<=", b) or follows(b, "<=", a):
        return a if follows(a, "<=", b) else b
    a, b = sorted((a, b), key=str)
    return _applied("gs_least", a, b, [min(least(a), least(b))], [a, b])


def larger(a: Int, b: Int) -> Int:
    if follows(a, "<=", b) or follows(b, "<=", a):
        return b if follows(a, "<=", b) else a
    a, b = sorted((a, b), key=str)
    return _applied("gs_most", a, b, [a, b], [max(most(a), most(b))])


def quotient(a: Int, b: Int) -> Int:
    """Rounded down. The divisor is not 0."""
    if isinstance(b, int):
        if all(factor % b == 0 for product, factor in _terms(a) if product):
            return _collected((product, factor // b) for product, factor in _terms(a))
        low, high = sorted((least(a) // b, most(a) // b))
    else:
        high = max(most(a), -least(a))
        low = 0 if least(a) >= 0 and least(b) >= 0 else -high
    return _applied("gs_quotient", a, b, [low], [high])


def remainder(a: Int, b: Int) -> Int:
    if isinstance(a, int) and isinstance(b, int):
        return a % b
    if least(b) < 0:
        return _applied("gs_remainder", a, b, [least(b)], [max(most(b), 0)])
    is_within = least(a) >= 0 and follows(a, "<", b)
    return a if is_within else _applied("gs_remainder", a, b, [0], [b - 1])


def wrapped(index: Int, extent: Int) -> Int:
    """An index that counts from the end if it is negative."""
    if least(index) >= 0 or most(index) < 0:
        return index if least(index) >= 0 else index + extent
    low, high = min(0, least(index + extent)), max(most(index), most(extent) - 1)
    return _applied("gs_wrapped", index, extent, [low], [high])


def steps_between(start: Int, stop: Int, step: int) -> Int:
    """The length of a range."""
    distance = stop - start if step > 0 else start - stop
    return larger(quotient(distance + abs(step) - 1, abs(step)), 0)


def coefficients(x: Int) -> tuple[int, list[int]]:
    """The constant term, and the factors of the others."""
    terms = dict(_terms(x))
    return terms.pop((), 0), [*terms.values()]
