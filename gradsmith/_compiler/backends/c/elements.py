"""What a pointwise `forward` does to one element, as C expressions.

The entry's source is run on Terms, which record each ufunc that meets them. So conditions on options
and dtypes are decided by Python itself, and promotion by NumPy itself.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

C_TYPES: dict[np.dtype[Any], str] = {
    np.dtype(np.float32): "float",
    np.dtype(np.float64): "double",
    np.dtype(np.bool_): "_Bool",
    np.dtype(np.uint8): "uint8_t",
    **{np.dtype(f"i{size}"): f"int{8 * size}_t" for size in (1, 2, 4, 8)},
}

_ANY_KIND = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "negative": "-{0}",
    "positive": "{0}",
    "conjugate": "{0}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "greater": "{0} > {1}",
    "greater_equal": "{0} >= {1}",
    "logical_and": "({0} != 0) & ({1} != 0)",
    "logical_or": "({0} != 0) | ({1} != 0)",
    "logical_xor": "({0} != 0) ^ ({1} != 0)",
    "logical_not": "{0} == 0",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
    "maximum": "({0} > {1}) | ({0} != {0}) ? {0} : {1}",
    "minimum": "({0} < {1}) | ({0} != {0}) ? {0} : {1}",
    "isnan": "{0} != {0}",
}
_NUMBERS = {
    "multiply": "{0} * {1}",
    "square": "{0} * {0}",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0} == 0 ? 0 : {0}",
}
_EXACT = "sqrt floor ceil trunc rint fabs".split()
_INEXACT = "exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh cbrt erf erfc".split()
# In a form, `@` is the suffix of the function for this precision, and `#` is the type.
_FORMS = {
    "b": {**_ANY_KIND, "multiply": "{0} & {1}", "invert": "!{0}", "absolute": "{0}"},
    "i": {**_ANY_KIND, **_NUMBERS, "invert": "~{0}", "absolute": "{0} < 0 ? -{0} : {0}"},
    "u": {**_ANY_KIND, **_NUMBERS, "invert": "~{0}", "absolute": "{0}"},
    "f": {
        **_ANY_KIND,
        **_NUMBERS,
        **{name: name + "@({0})" for name in _EXACT},
        "divide": "{0} / {1}",
        "reciprocal": "1 / {0}",
        "absolute": "fabs@({0})",
        "copysign": "copysign@({0}, {1})",
        "fmax": "({0} > {1}) | ({1} != {1}) ? {0} : {1}",
        "fmin": "({0} < {1}) | ({1} != {1}) ? {0} : {1}",
        "fmod": "fmod@({0}, {1})",
        "exp": "exp_#({0})",
        "tanh": "tanh_#({0})",
        "isinf": "fabs@({0}) == INFINITY",
        "isfinite": "fabs@({0}) < INFINITY",
        "signbit": "copysign@(1, {0}) < 0",
    },
}
# The last bit of these may differ between a vector lane and the scalar end of a loop.
_LIBRARY = {
    **{name: name + "@({0})" for name in _INEXACT},
    **{f"arc{name}": f"a{name}@({{0}})" for name in "sin cos tan sinh cosh tanh".split()},
    "power": "pow@({0}, {1})",
    "arctan2": "atan2@({0}, {1})",
    "hypot": "hypot@({0}, {1})",
}


class Untranslatable(TypeError):
    """The forward does something that has no C form."""


class Term(NDArrayOperatorsMixin):
    """One element of an array. With no form, it is an argument."""

    def __init__(self, dtype: Any, form: str = "", *operands: Term, exact: bool = True) -> None:
        if dtype not in C_TYPES:
            raise Untranslatable(dtype)
        self.dtype, self.form, self.operands, self.exact = dtype, form, operands, exact

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.nout != 1:
            raise Untranslatable(ufunc)
        kinds = [
            np.dtype(bool) if type(x) is bool else getattr(x, "dtype", type(x)) for x in inputs
        ]
        *wanted, result = ufunc.resolve_dtypes((*kinds, None))
        terms = [converted(x, dtype) for x, dtype in zip(inputs, wanted, strict=True)]
        name, dtype = ufunc.__name__, wanted[0]
        if dtype.kind == "f" and name in _COMPOUND:
            return _COMPOUND[name](*terms)
        exact = dtype.kind != "f" or name not in _LIBRARY
        form = (_FORMS[dtype.kind] if exact else _LIBRARY).get(name)
        if form is None:
            raise Untranslatable(ufunc)
        form = form.replace("@", "f" * (dtype.itemsize == 4)).replace("#", C_TYPES[dtype])
        return Term(result, form, *terms, exact=exact)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function not in _FUNCTIONS:
            raise Untranslatable(function)
        return _FUNCTIONS[function](*arguments, **options)

    def __array__(self, *arguments: Any, **options: Any) -> Any:
        raise Untranslatable("an element is not an array")

    def __bool__(self) -> bool:
        raise Untranslatable("a branch on a value")

    def astype(self, dtype: Any) -> Term:
        return converted(self, np.dtype(dtype))

    def clip(self, low: Any = None, high: Any = None) -> Term:
        if low is None or high is None:
            return np.minimum(self, high) if low is None else np.maximum(self, low)
        raised = where((self < low) | (low != low), low, self)
        return where((raised > high) | (high != high), high, raised)


def converted(x: Any, dtype: np.dtype[Any]) -> Term:
    if not isinstance(x, Term):
        if np.ndim(x) or np.iscomplexobj(x) or dtype not in C_TYPES:
            raise Untranslatable(x)
        return Term(dtype, literal(dtype.type(x)))
    if x.dtype.kind == "f" and dtype.kind in "iu":
        raise Untranslatable("C leaves this cast undefined for numbers out of range")
    return x if x.dtype == dtype else Term(dtype, "{0}", x)


def literal(number: Any) -> str:
    """A NumPy scalar in C, exactly."""
    if number.dtype.kind != "f":
        wide = "LL" * (number.dtype.itemsize == 8)  # Or arithmetic on two of them would be narrow.
        return "INT64_MIN" if int(number) == -(2**63) else f"({int(number)}{wide})"
    if math.isfinite(number):
        text = repr(abs(float(number))) + "f" * (number.dtype.itemsize == 4)
    else:
        text = f"({C_TYPES[number.dtype]}){'NAN' if math.isnan(number) else 'INFINITY'}"
    return f"(-{text})" if np.signbit(number) else text


def where(condition: Any, x: Any, y: Any) -> Term:
    dtype = _result_type(x, y)
    chooser = converted(condition, np.dtype(bool))
    return Term(dtype, "{0} ? {1} : {2}", chooser, converted(x, dtype), converted(y, dtype))


def _result_type(*items: Any) -> np.dtype[Any]:
    return np.result_type(*[item.dtype if isinstance(item, Term) else item for item in items])


def _logaddexp(x: Any, y: Any) -> Term:
    return where(x == y, x + math.log(2), np.maximum(x, y) + np.log1p(np.exp(-abs(x - y))))


def _remainder(x: Any, y: Any) -> Term:
    rest = np.fmod(x, y)
    return where(rest == 0, np.copysign(0, y), where((y < 0) != (rest < 0), rest + y, rest))


def _floor_divide(x: Any, y: Any) -> Term:
    """The quotient that goes with the remainder, which `floor(x / y)` need not be."""
    rest = np.fmod(x, y)
    nearly = (x - rest) / y - ((rest != 0) & ((y < 0) != (rest < 0)))
    whole = np.floor(nearly) + (nearly - np.floor(nearly) > 0.5)
    return where(y == 0, x / y, where(nearly == 0, np.copysign(0, x / y), whole))


def _nan_to_num(x: Any, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Term:
    limits = np.finfo(x.dtype)
    high, low = limits.max if posinf is None else posinf, limits.min if neginf is None else neginf
    return where(x != x, nan, where(x == math.inf, high, where(x == -math.inf, low, x)))


_COMPOUND: dict[str, Any] = {
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "floor_divide": _floor_divide,
    "logaddexp": _logaddexp,
    "remainder": _remainder,
    "expit": lambda x: 1 / (1 + np.exp(-x)),
}
_FUNCTIONS: dict[Any, Any] = {
    np.where: where,
    np.nan_to_num: _nan_to_num,
    np.clip: Term.clip,
    np.result_type: _result_type,
    np.zeros_like: lambda x: converted(0, x.dtype),
    np.ones_like: lambda x: converted(1, x.dtype),
}


class Line(NamedTuple):
    dtype: np.dtype[Any]
    form: str
    operands: tuple[int, ...]  # Positions among the arguments and then the lines.


@dataclass(frozen=True)
class Formula:
    lines: tuple[Line, ...]
    results: tuple[int, ...]
    exact: bool  # Whether it gives the same bits wherever it is computed.


def formula(arguments: Sequence[Term], results: Sequence[Term]) -> Formula:
    places = {id(term): at for at, term in enumerate(arguments)}
    lines: list[Line] = []
    exact = []

    def place(term: Term) -> int:
        if id(term) not in places:
            lines.append(Line(term.dtype, term.form, tuple(map(place, term.operands))))
            places[id(term)] = len(arguments) + len(lines) - 1
            exact.append(term.exact)
        return places[id(term)]

    ends = tuple(map(place, results))
    return Formula(tuple(lines), ends, all(exact))


COPY = Formula((), (0,), True)


def binary(form: str, dtype: np.dtype[Any]) -> Formula:
    return Formula((Line(dtype, form, (0, 1)),), (2,), True)
