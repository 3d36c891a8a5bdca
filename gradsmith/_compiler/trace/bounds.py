"""What is known of an integer before it is computed: its interval, and its form as a sum."""

from __future__ import annotations

import math

from gradsmith._compiler import ir

Bounds = tuple[float, float]
Terms = dict[ir.Size | None, int]  # The factor of each size in a sum. None has the constant.

ANY: Bounds = -math.inf, math.inf
LENGTHS: Bounds = 0, 2**48


def summed(left: Terms, right: Terms, factor: int) -> Terms:
    terms = {size: left.get(size, 0) + factor * right.get(size, 0) for size in left | right}
    return {size: count for size, count in terms.items() if count}


def linear(left: Terms, sign: str, right: Terms) -> Terms | None:
    """The terms of the result, if it is a sum of the same sizes."""
    if sign in ("+", "-"):
        return summed(left, right, 1 if sign == "+" else -1)
    if sign == "*" and left.keys() <= {None}:
        left, right = right, left
    if right.keys() <= {None}:
        number = right.get(None, 0)
        if sign == "*":
            return summed({}, left, number)
        if sign in ("//", "%") and number and not any(n % number for n in left.values()):
            return {size: count // number for size, count in left.items() if sign == "//"}
    return None


def of_terms(terms: Terms) -> Bounds:
    parts = [combined((n, n), "*", size.bounds if size else (1, 1)) for size, n in terms.items()]
    return sum(low for low, _ in parts), sum(high for _, high in parts)


def within(one: Bounds, other: Bounds) -> Bounds:
    return max(one[0], other[0]), min(one[1], other[1])


def combined(left: Bounds, sign: str, right: Bounds) -> Bounds:
    (a, b), (c, d) = left, right
    match sign:
        case "+":
            return a + c, b + d
        case "-":
            return a - d, b - c
        case "*":
            corners = [x * y if x and y else 0 for x in left for y in right]
            return min(corners), max(corners)
        case "min":
            return min(a, c), min(b, d)
        case "max":
            return max(a, c), max(b, d)
        case "%" if c > 0:
            return 0, d - 1
        case "//" if c == d and c:
            ends = [x * c if math.isinf(x) else x // c for x in left]
            return min(ends), max(ends)
        case "//" | "/" | "**" if a >= 0 and c >= 0:
            return 0, b if sign == "//" else math.inf
    return ANY


def decided(difference: Bounds, relation: str) -> bool | None:
    """How a number in this interval compares with zero, if that is certain."""
    low, high = difference
    if relation in ("==", "!="):
        is_known = low > 0 or high < 0 or low == high
        return (low == high == 0) == (relation == "==") if is_known else None
    if relation in ("<", ">="):
        return (high < 0) == (relation == "<") if high < 0 or low >= 0 else None
    return (low > 0) == (relation == ">") if low > 0 or high <= 0 else None
