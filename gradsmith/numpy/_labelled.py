"""pandas' Series and DataFrames as data. Arithmetic with one keeps its labels and its meaning."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from gradsmith.numpy._array import lift, ndarray
from gradsmith.numpy._values import NotDifferentiable, plain, values_of


def is_labelled(value: Any) -> bool:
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
    return (
        _with_axes(lift(_array_of(table)), table.axes)
        if hasattr(table, "axes")
        else _array_of(table)
    )


def _with_axes(array: Any, axes: Any) -> Any:
    if not isinstance(array, ndarray) or array.shape != tuple(map(len, axes)):
        return array
    result = Labelled()
    result._tensor, result._scalar, result.axes = array._tensor, False, list(axes)
    return result


def _bare(value: Any) -> Any:
    return value.values if isinstance(value, Labelled) else without_labels(value)


def _aligned(compute: Any, operands: Any) -> Any:
    """pandas matches elements by label, so it agrees with NumPy only where the labels do."""
    tables = [v.axes for v in operands if hasattr(v, "axes")]
    axes = max(tables, key=len)
    for other in tables:
        if not all(a.equals(b) for a, b in zip(axes[::-1], other[::-1], strict=False)):
            raise NotDifferentiable(
                "pandas would align these operands by their labels, which differ. Align the data "
                "first, with `reindex`, or take `.to_numpy()` to go by position."
            )
    return _with_axes(compute(*map(_bare, operands)), axes)


def _operator(name: str) -> Any:
    return lambda self, *other: _aligned(getattr(ndarray, name), (self, *other))


def _statistic(function: Any, **defaults: Any) -> Any:
    def method(self: Any, axis: Any = 0, **options: Any) -> Any:
        axis = {"index": 0, "columns": 1}.get(axis, axis)
        result = function(self.values, axis, **(defaults | options))
        return (
            result if axis is None else _with_axes(result, self.axes[:axis] + self.axes[axis + 1 :])
        )

    return method


_SKIPPING = {np.sum: np.nansum, np.mean: np.nanmean, np.min: np.nanmin, np.max: np.nanmax}
_SKIPPING |= {np.prod: np.nanprod, np.std: np.nanstd, np.var: np.nanvar}


class Labelled(ndarray):
    """What would be a Series or a DataFrame, if those could hold differentiable values."""

    __slots__ = ("axes",)
    axes: list[Any]

    @property
    def values(self) -> Any:
        return ndarray.__getitem__(self, ...)

    iloc = values

    @property
    def index(self) -> Any:
        return self.axes[0]

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Any:
        return self.values.astype(dtype or self.dtype, copy=copy)

    def _as_plain(self, values: Any) -> Any:
        pandas = sys.modules["pandas"]
        return (pandas.Series if values.ndim == 1 else pandas.DataFrame)(values, *self.axes)

    def _plain_type(self) -> type:
        return type(self._as_plain(np.empty(self.shape)))

    def __getitem__(self, key: Any) -> Any:
        """pandas picks from a table of positions, so that a key means what it does there."""
        positions = self._as_plain(np.arange(self.size).reshape(self.shape))
        picked = positions[
            plain(_bare(key) if isinstance(key, ndarray) else key, "a key", values_of)
        ]
        elements = self.values.reshape(-1)[np.asarray(picked)]
        return _with_axes(elements, picked.axes) if is_labelled(picked) else elements

    def __setitem__(self, key: Any, value: Any) -> None:
        positions = self._as_plain(np.arange(self.size).reshape(self.shape))
        picked = positions[
            plain(_bare(key) if isinstance(key, ndarray) else key, "a key", values_of)
        ]
        if hasattr(value, "axes"):
            value = _aligned(lambda _, new: new, (picked, value))
        self.values[np.unravel_index(np.asarray(picked), self.shape)] = _bare(value)

    def __iter__(self) -> Any:
        return iter(self.values if self.ndim == 1 else self.axes[1])

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        def compute(*operands: Any) -> Any:
            return getattr(ufunc, method)(*operands, **keywords)

        if method == "__call__" and not ufunc.signature:
            return _aligned(compute, inputs)
        return compute(*map(_bare, inputs))

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        def bare(value: Any) -> Any:
            return type(value)(map(bare, value)) if type(value) in (list, tuple) else _bare(value)

        named = {name: bare(value) for name, value in kwargs.items()}
        return _SKIPPING.get(func, func)(*bare(args), **named)

    def abs(self) -> Any:
        return abs(self)

    def copy(self, deep: Any = True) -> Any:
        return _with_axes(self.values.copy(), self.axes)

    def dropna(self) -> Any:
        return self[~np.isnan(self.values).reshape(len(self), -1).any(1)]

    sum, prod = _statistic(np.nansum), _statistic(np.nanprod)
    min, max = _statistic(np.nanmin), _statistic(np.nanmax)
    mean, median = _statistic(np.nanmean), _statistic(np.nanmedian)
    std, var = _statistic(np.nanstd, ddof=1), _statistic(np.nanvar, ddof=1)


for _name in "add sub mul truediv floordiv mod pow and or".split():
    for _special in (f"__{_name}__", f"__r{_name}__"):
        setattr(Labelled, _special, _operator(_special))
    setattr(Labelled, f"__i{_name}__", _operator(f"__{_name}__"))
for _name in "eq ne lt le gt ge neg pos abs invert".split():
    setattr(Labelled, f"__{_name}__", _operator(f"__{_name}__"))
