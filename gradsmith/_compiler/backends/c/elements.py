"""What a pointwise `forward` does to one element, as C expressions.

The entry's own code, kernels included, is run on Terms, which record each ufunc that meets them. So
conditions on options and dtypes are decided by Python itself, and promotion by NumPy itself.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike

DType = np.dtype[Any]

C_TYPES: dict[DType, str] = {
    np.dtype(np.float32): "float",
    np.dtype(np.float64): "double",
    np.dtype(np.bool_): "_Bool",
    **{np.dtype(f"u{size}"): f"uint{8 * size}_t" for size in (1, 2, 4, 8)},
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
    "gamma": "tgamma({0})",
    "gammaln": "log_gamma({0})",
    "psi": "digamma({0})",
}


class Untranslatable(TypeError):
    """The forward does something that has no C form."""


@dataclass(frozen=True, eq=False)
class _Expression:
    dtype: DType
    form: str
    operands: tuple[_Expression, ...]
    exact: bool


class _Many:
    """The size of a Term's array. It answers one question, which a kernel asks to pick a method."""

    def __lt__(self, bound: int) -> bool:
        return False


class Term(NDArrayOperatorsMixin):
    """One element of a large array. With no form it is an argument, and cannot be written to."""

    size = _Many()

    def __init__(self, dtype: DType, form: str = "", *operands: Term, exact: bool = True) -> None:
        if dtype not in C_TYPES:
            raise Untranslatable(dtype)
        self.dtype = dtype
        self.now: _Expression = _Expression(
            dtype, form, tuple([term.now for term in operands]), exact
        )

    def __array_ufunc__(
        self,
        ufunc: np.ufunc,
        method: str,
        *inputs: Element,
        out: tuple[Term | None] = (None,),
        dtype: DType | None = None,
    ) -> Term:
        if method != "__call__" or ufunc.nout != 1:
            raise Untranslatable(ufunc)
        kinds = [
            np.dtype(bool) if type(x) is bool else getattr(x, "dtype", type(x)) for x in inputs
        ]
        signature = (*[None] * ufunc.nin, None if dtype is None else np.dtype(dtype))
        *wanted, result = ufunc.resolve_dtypes((*kinds, None), signature=signature)
        if {dtype.kind for dtype in wanted} == {"i", "u"}:
            raise Untranslatable("C would compare these as unsigned")
        terms = [converted(x, dtype) for x, dtype in zip(inputs, wanted, strict=True)]
        return _stored(_applied(ufunc.__name__, terms, result), *out)

    def __array_function__(
        self, function: object, types: object, arguments: Sequence[object], options: dict[str, Any]
    ) -> object:
        if function not in _FUNCTIONS:
            raise Untranslatable(function)
        return _FUNCTIONS[function](*arguments, **options)

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        raise Untranslatable("an element is not an array")

    def __bool__(self) -> bool:
        raise Untranslatable("a branch on a value")

    def astype(self, dtype: DTypeLike, copy: bool = True) -> Term:
        result = converted(self, np.dtype(dtype))
        return Term(self.dtype, "{0}", self) if copy and result is self else result

    def clip(self, low: Any = None, high: Any = None, out: Term | None = None) -> Term:
        if low is None or high is None:
            ufunc, bound = (np.minimum, high) if low is None else (np.maximum, low)
            return self.__array_ufunc__(ufunc, "__call__", self, bound, out=(out,))
        raised = where((self < low) | (low != low), low, self)
        return _stored(where((raised > high) | (high != high), high, raised), out)


Element = Term | ArrayLike


def _applied(name: str, terms: Sequence[Term], result: DType) -> Term:
    dtype = terms[0].dtype
    if dtype.kind == "f" and name in _COMPOUND:
        return _COMPOUND[name](*terms)
    exact = dtype.kind != "f" or name not in _LIBRARY
    form = (_FORMS[dtype.kind] if exact else _LIBRARY).get(name)
    if form is None:
        raise Untranslatable(name)
    form = form.replace("@", "f" * (dtype.itemsize == 4)).replace("#", C_TYPES[dtype])
    return Term(result, form, *terms, exact=exact)


def _stored(result: Term, out: Term | None) -> Term:
    if out is None:
        return result
    if not out.now.form:
        raise Untranslatable("a write to an argument")
    out.now = converted(result, out.dtype).now
    return out


def converted(x: Element, dtype: DType) -> Term:
    if not isinstance(x, Term):
        if np.ndim(x) or np.iscomplexobj(x) or dtype not in C_TYPES:
            raise Untranslatable(x)
        return Term(dtype, literal(dtype.type(x)))
    if x.dtype.kind == "f" and dtype.kind in "iu":
        if dtype.itemsize < 4 or dtype.kind == "u":
            raise Untranslatable("what this cast gives out of range depends on NumPy's build")
        # C leaves it undefined out of range. The least integer is what NumPy gives on x86.
        bits = 8 * dtype.itemsize
        return Term(dtype, f"fabs({{0}}) < 0x1p{bits - 1} ? (int{bits}_t){{0}} : INT{bits}_MIN", x)
    if x.dtype.kind == "b" and dtype.kind == "f":  # GCC vectorises the choice, and not the cast.
        return Term(dtype, "{0} ? {1} : {2}", x, converted(1, dtype), converted(0, dtype))
    return x if x.dtype == dtype else Term(dtype, "{0}", x)


def literal(number: np.floating | np.integer | np.bool_) -> str:
    """A NumPy scalar in C, exactly."""
    if number.dtype.kind != "f":
        # Or arithmetic on two of them would be narrow, or signed.
        wide = "U" * (number.dtype in (np.uint32, np.uint64)) + "LL" * (number.dtype.itemsize == 8)
        return "INT64_MIN" if int(number) == -(2**63) else f"({int(number)}{wide})"
    if math.isfinite(number):
        text = repr(abs(float(number))) + "f" * (number.dtype.itemsize == 4)
    else:
        text = f"({C_TYPES[number.dtype]}){'NAN' if math.isnan(number) else 'INFINITY'}"
    return f"(-{text})" if np.signbit(number) else text


def where(condition: Element, x: Element, y: Element) -> Term:
    dtype = _result_type(x, y)
    chooser = converted(condition, np.dtype(bool))
    return Term(dtype, "{0} ? {1} : {2}", chooser, converted(x, dtype), converted(y, dtype))


def _result_type(*items: Element) -> DType:
    return np.result_type(*[item.dtype if isinstance(item, Term) else item for item in items])


def _logaddexp(x: Term, y: Term) -> Term:
    return where(x == y, x + math.log(2), np.maximum(x, y) + np.log1p(np.exp(-abs(x - y))))


def _remainder(x: Term, y: Term) -> Term:
    rest = np.fmod(x, y)
    return where(rest == 0, np.copysign(0, y), where((y < 0) != (rest < 0), rest + y, rest))


def _floor_divide(x: Term, y: Term) -> Term:
    """The quotient that goes with the remainder, which `floor(x / y)` need not be."""
    rest = np.fmod(x, y)
    nearly = (x - rest) / y - ((rest != 0) & ((y < 0) != (rest < 0)))
    whole = np.floor(nearly) + (nearly - np.floor(nearly) > 0.5)
    return where(y == 0, x / y, where(nearly == 0, np.copysign(0, x / y), whole))


def _nan_to_num(
    x: Term, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Term:
    limits = np.finfo(x.dtype)
    high, low = limits.max if posinf is None else posinf, limits.min if neginf is None else neginf
    return where(x != x, nan, where(x == math.inf, high, where(x == -math.inf, low, x)))


_COMPOUND: dict[str, Callable[..., Term]] = {
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "floor_divide": _floor_divide,
    "logaddexp": _logaddexp,
    "remainder": _remainder,
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "ndtr": lambda x: 0.5 * _applied("erfc", [x * -math.sqrt(0.5)], x.dtype),
}
_FUNCTIONS: dict[object, Callable[..., object]] = {
    np.where: where,
    np.nan_to_num: _nan_to_num,
    np.clip: Term.clip,
    np.result_type: _result_type,
    np.empty_like: lambda x: converted(0, x.dtype),
    np.zeros_like: lambda x: converted(0, x.dtype),
    np.ones_like: lambda x: converted(1, x.dtype),
}


class Line(NamedTuple):
    dtype: DType
    form: str
    operands: tuple[int, ...]  # Positions among the arguments and then the lines.


@dataclass(frozen=True)
class Formula:
    lines: tuple[Line, ...]
    results: tuple[int, ...]
    exact: bool  # Whether it gives the same bits wherever it is computed.

    def on(self, arguments: Sequence[Term]) -> list[Term]:
        terms = list(arguments)
        for dtype, form, operands in self.lines:
            terms.append(Term(dtype, form, *[terms[at] for at in operands], exact=self.exact))
        return [terms[at] for at in self.results]


def formula(arguments: Sequence[Term], results: Sequence[Term]) -> Formula:
    places = {term.now: at for at, term in enumerate(arguments)}
    lines: list[Line] = []

    def place(node: _Expression) -> int:
        if node not in places:
            lines.append(Line(node.dtype, node.form, tuple(map(place, node.operands))))
            places[node] = len(arguments) + len(lines) - 1
        return places[node]

    ends = tuple([place(term.now) for term in results])
    return Formula(tuple(lines), ends, all(node.exact for node in places))


COPY = Formula((), (0,), True)


def binary(form: str, dtype: DType) -> Formula:
    return Formula((Line(dtype, form, (0, 1)),), (2,), True)
