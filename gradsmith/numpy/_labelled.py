"""pandas' Series and DataFrames as data. Arithmetic with one keeps its labels and its meaning."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gradsmith.numpy._array import Array, lift, ndarray
from gradsmith.numpy._values import NotDifferentiable, mapped, values_of


def is_labelled(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, (pandas.Series, pandas.DataFrame, pandas.Index))


def without_labels(value: Any) -> Any:
    """The array of a pandas object, also where a list holds those. Anything else as it is."""
    if type(value) in (list, tuple) and "pandas" in sys.modules:
        kinds = set(map(type, value))
        if any(kind.__module__.startswith("pandas") for kind in kinds):
            return type(value)(map(without_labels, value))
    return _array_of(value) if is_labelled(value) else value


def _array_of(table: Any) -> Any:
    array = table.to_numpy()
    return table.to_numpy(float, na_value=np.nan) if array.dtype.hasobject else array


def labelled(table: Any) -> Any:
    """A pandas object as an operand of differentiable values."""
    array = _array_of(table)
    return with_axes(lift(array), table.axes) if hasattr(table, "axes") else array


def with_axes(array: object, axes: Sequence[Any]) -> Any:
    if type(array) is tuple:
        return tuple(with_axes(each, axes) for each in array)
    if not isinstance(array, ndarray) or not axes or array.shape != tuple(map(len, axes)):
        return array
    result = Labelled()
    result._tensor, result._scalar, result.axes = array._tensor, False, list(axes)
    return result


def has_axes(value: object) -> bool:
    return isinstance(value, Labelled) or (is_labelled(value) and hasattr(value, "axes"))


def bare(value: Any) -> Any:
    """Without labels, ours or pandas', in a nest too."""
    if "pandas" not in sys.modules:
        return value
    if type(value) in (list, tuple) and not {int, float}.issuperset(map(type, value)):
        items = list(map(bare, value))
        return value if all(map(operator.is_, items, value)) else type(value)(items)
    if type(value) is dict:
        return {name: bare(item) for name, item in value.items()}
    return value.values if isinstance(value, Labelled) else without_labels(value)


def _as_key(key: object) -> Any:
    """What pandas is to pick or group by. A mask keeps its labels."""
    return mapped(key, ndarray, lambda a: a._as_plain(np.array(values_of(a._tensor, "a key"))))


def _check_aligned(axes: Sequence[Any], others: Sequence[Any]) -> None:
    """pandas matches elements by label, so it agrees with NumPy only where the labels do."""
    if not all(a.equals(b) for a, b in zip(axes[::-1], others[::-1], strict=False)):
        raise NotDifferentiable(
            "pandas would align these operands by their labels, which differ. Align the data "
            "first, with `reindex`, or take `.to_numpy()` to go by position."
        )


def aligned(compute: Callable[..., Any], operands: Sequence[Any]) -> Any:
    tables = [v.axes for v in operands if hasattr(v, "axes")]
    axes = max(tables, key=len)
    for other in tables:
        _check_aligned(axes, other)
    return with_axes(compute(*map(bare, operands)), axes)


def _operator(name: str) -> Any:
    return lambda self, *other: aligned(getattr(ndarray, name), (self, *other))


def _in_place(name: str) -> Callable[[Labelled, object], Labelled]:
    def method(self: Labelled, other: object) -> Labelled:
        self._tensor = getattr(self, name)(other)._tensor
        return self

    return method


def _any(a: Array, axis: int | None = None) -> Array | np.bool_:
    return np.any((a != 0) & ~np.isnan(a), axis)


def _reduced(
    function: Callable[..., Any], table: Labelled, axis: Any = None, *given: object, **named: object
) -> Any:
    axis = {"index": 0, "columns": 1}.get(axis, axis)
    result = function(table.values, axis, *given, **named)
    return with_axes(result, [] if axis is None else table.axes[:axis] + table.axes[axis + 1 :])


def _statistic(function: Callable[..., Any], **defaults: object) -> Any:
    return lambda self, axis=0, **options: _reduced(function, self, axis, **(defaults | options))


# NumPy hands these to a table's own methods, which skip NaN or keep the labels.
_SKIPPING: dict[object, Callable[..., Any]] = {
    getattr(np, name): getattr(np, f"nan{name}")
    for name in "argmax argmin max mean min prod std sum var".split()
}
_SKIPPING |= {np.amax: np.nanmax, np.amin: np.nanmin, np.all: np.all, np.any: _any}
_KEEPING: dict[object, str] = {
    getattr(np, name): name
    for name in "clip cumprod cumsum repeat round squeeze take transpose".split()
}
_KEEPING[np.around] = "round"


def _keeping(compute: Callable[..., Any]) -> Any:
    return lambda self, *given, **named: aligned(lambda *a: compute(*a, **named), (self, *given))


def _running(scan: Callable[..., Any]) -> Any:
    return _keeping(lambda a, axis=0: np.where(np.isnan(a), np.nan, scan(a, axis or 0)))


def _clipped(a: ArrayLike, lower: ArrayLike | None = None, upper: ArrayLike | None = None) -> Any:
    return np.clip(lift(a), bare(lower), bare(upper))


def _product(left: ArrayLike, right: ArrayLike) -> Any:
    left, right = (v if hasattr(v, "axes") else lift(v) for v in (left, right))
    first, second = getattr(left, "axes", None), getattr(right, "axes", None)
    if first and second:
        _check_aligned(first[-1:], second[:1])
    result = lift(bare(left)) @ bare(right)
    return with_axes(result, [*(first or [None])[:-1], *(second or [None])[1:]])


def gathered(values: Array, positions: Any) -> Any:
    """The elements at these positions, under the positions' labels. A missing one gives NaN."""
    places = np.asarray(positions)
    elements = values.reshape(-1)[np.nan_to_num(places).astype(int)]
    if places.dtype.kind == "f":
        elements = np.where(np.isnan(places), np.nan, elements)
    return with_axes(elements, positions.axes) if is_labelled(positions) else elements[()]


class _Picker:
    def __init__(self, table: Labelled, positions: Any) -> None:
        self.table, self.positions = table, positions

    def __getitem__(self, key: object) -> Any:
        return gathered(self.table.values, self.positions[_as_key(key)])

    def __setitem__(self, key: object, value: Any) -> None:
        picked = self.positions[_as_key(key)]
        if hasattr(value, "axes") and is_labelled(picked):
            _check_aligned(picked.axes, value.axes)
        places, value = np.asarray(picked), bare(value)
        if places.dtype.kind == "f":  # A mask of the whole table leaves NaN where it does not hold.
            chosen = ~np.isnan(places)
            places, value = places[chosen].astype(int), np.broadcast_to(value, places.shape)[chosen]
        self.table.values[np.unravel_index(places, self.table.shape)] = value


class _Groups:
    """pandas groups the positions, and each group's elements are then reduced as a table is."""

    def __init__(self, table: Labelled, groups: Any) -> None:
        self.table, self.groups = table, groups

    def __iter__(self) -> Any:
        return ((key, gathered(self.table.values, part)) for key, part in self.groups)

    def _reduced(self, how: str | Callable[..., Any], **options: object) -> Any:
        if self.table.ndim != 1:
            raise NotDifferentiable("only one differentiated column can be reduced by groups")
        reduce = operator.methodcaller(how, **options) if isinstance(how, str) else how
        return lift([reduce(gathered(self.table.values, part)) for _, part in self.groups])

    def agg(self, how: str | Callable[..., Any], **options: object) -> Any:
        return with_axes(self._reduced(how, **options), self.groups.size().axes)

    def transform(self, how: str) -> Any:
        return gathered(self._reduced(how), self.groups.ngroup())

    def __getattr__(self, name: str) -> Any:
        if name not in "count max mean median min prod std sum var".split():
            raise NotDifferentiable(f"GroupBy.{name} cannot take differentiated values")
        return functools.partial(self.agg, name)


def _arranging(name: str) -> Any:
    """A method that only moves elements about, whatever their values."""

    def method(self: Labelled, *given: object, **named: object) -> Any:
        adds_labels = name == "reset_index" and not named.get("drop")
        if adds_labels or named.get("inplace") or "fill_value" in named:
            raise NotDifferentiable(f"{name} cannot take differentiated values with these options")
        given, named = _as_key((given, named))
        return gathered(self.values, getattr(self._positions(), name)(*given, **named))

    return method


class Labelled(ndarray):
    """What would be a Series or a DataFrame, if those could hold differentiable values."""

    __slots__ = ("axes",)
    axes: list[Any]

    @property
    def values(self) -> Any:
        return ndarray.__getitem__(self, ...)

    @property
    def index(self) -> Any:
        return self.axes[0]

    def to_numpy(self, dtype: DTypeLike | None = None, copy: bool = False) -> Any:
        return self.values.astype(dtype or self.dtype, copy=copy)

    def _as_plain(self, values: np.ndarray) -> Any:
        pandas = sys.modules["pandas"]
        return (pandas.Series if values.ndim == 1 else pandas.DataFrame)(values, *self.axes)

    def _plain_type(self) -> type:
        return type(self._as_plain(np.empty(self.shape)))

    def _positions(self) -> Any:
        """pandas picks from a table of positions, so that a key means what it does there."""
        return self._as_plain(np.arange(self.size).reshape(self.shape))

    def __getitem__(self, key: object) -> Any:
        return _Picker(self, self._positions())[key]

    def __setitem__(self, key: object, value: object) -> None:
        _Picker(self, self._positions())[key] = value

    @property
    def loc(self) -> _Picker:
        return _Picker(self, self._positions().loc)

    @property
    def iloc(self) -> _Picker:
        return _Picker(self, self._positions().iloc)

    @property
    def T(self) -> Any:
        return self if self.ndim == 1 else with_axes(self.values.T, self.axes[::-1])

    def shift(self, *given: object, fill_value: ArrayLike = np.nan, **named: object) -> Any:
        positions = self._positions().shift(*given, **named)
        return gathered(self.values, positions).where(positions.notna(), fill_value)

    def diff(self, periods: int = 1, axis: int | str = 0) -> Any:
        return self - self.shift(periods, axis=axis)

    def where(self, cond: ArrayLike, other: ArrayLike = np.nan) -> Any:
        return aligned(np.where, (cond, self, other))

    def isna(self) -> Any:
        return np.isnan(self)

    def notna(self) -> Any:
        return ~np.isnan(self)

    def fillna(self, value: ArrayLike) -> Any:
        return self.where(self.notna(), value)

    def count(self, axis: int | str = 0) -> Any:
        return self.notna().sum(axis)

    def groupby(self, by: object = None, **options: object) -> _Groups:
        return _Groups(self, self._positions().groupby(_as_key(by), **options))

    def dot(self, other: ArrayLike) -> Any:
        return _product(self, other)

    __matmul__ = dot

    def __rmatmul__(self, other: ArrayLike) -> Any:
        return _product(other, self)

    def __iter__(self) -> Any:
        return iter(self.values if self.ndim == 1 else self.axes[1])

    def __contains__(self, label: object) -> bool:
        return label in self.axes[-1]

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: ArrayLike, **keywords: object
    ) -> Any:
        def compute(*operands: object) -> Any:
            return getattr(ufunc, method)(*operands, **keywords)

        if method == "__call__" and not ufunc.signature:
            return aligned(compute, inputs)
        return _product(*inputs) if ufunc is np.matmul else compute(*map(bare, inputs))

    def __array_function__(
        self,
        func: Callable[..., Any],
        types: Collection[type],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        if func in _KEEPING and args[0] is self:
            return getattr(self, _KEEPING[func])(*args[1:], **kwargs)
        if func in _SKIPPING and args[0] is self:
            return _reduced(_SKIPPING[func], *args, **kwargs)
        return func(*bare(args), **bare(kwargs))

    def abs(self) -> Any:
        return abs(self)

    def copy(self, deep: bool = True) -> Any:
        return with_axes(self.values.copy(), self.axes)

    def dropna(self) -> Any:
        return self[~np.isnan(self.values).reshape(len(self), -1).any(1)]

    def __getattr__(self, name: str) -> Any:
        if name[0] != "_" and name != "axes":
            if name in self.axes[-1] and not hasattr(self._plain_type(), name):
                return self[name]
            if hasattr(self._plain_type(), name) and name not in ("mask", "columns"):
                raise NotDifferentiable(
                    f"{self._plain_type().__name__}.{name} cannot take differentiated values. Go on "
                    "with `.to_numpy()`, and NumPy's functions."
                )
        raise AttributeError(name)

    clip, round, astype = _keeping(_clipped), _keeping(np.round), _keeping(ndarray.astype)
    cumsum, cumprod = _running(np.nancumsum), _running(np.nancumprod)
    add, sub, mul, pow = map(_operator, ("__add__", "__sub__", "__mul__", "__pow__"))
    div = truediv = divide = _operator("__truediv__")
    subtract, multiply = sub, mul
    sum, prod = _statistic(np.nansum), _statistic(np.nanprod)
    min, max = _statistic(np.nanmin), _statistic(np.nanmax)
    mean, median = _statistic(np.nanmean), _statistic(np.nanmedian)
    argmin, argmax = _statistic(np.nanargmin), _statistic(np.nanargmax)
    all, any = _statistic(np.all), _statistic(_any)
    std, var = _statistic(np.nanstd, ddof=1), _statistic(np.nanvar, ddof=1)


for _name in "add sub mul truediv floordiv mod pow and or".split():
    for _special in (f"__{_name}__", f"__r{_name}__"):
        setattr(Labelled, _special, _operator(_special))
    setattr(Labelled, f"__i{_name}__", _in_place(f"__{_name}__"))
_ARRANGING = "drop head reindex repeat reset_index set_axis sort_index squeeze tail take transpose"
for _name in (*_ARRANGING.split(), "unstack"):
    setattr(Labelled, _name, _arranging(_name))
for _name in "eq ne lt le gt ge neg pos abs invert".split():
    setattr(Labelled, f"__{_name}__", _operator(f"__{_name}__"))
