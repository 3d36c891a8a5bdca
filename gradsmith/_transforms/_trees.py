"""Nests of lists, tuples, dicts and dataclasses, taken apart and put together again.

None holds nothing. Nor do a dataclass's settings: its names, counts, flags and so on. A sparse
matrix holds the vector of its entries.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from gradsmith._transforms import _patterns
from runtime.errors import BadValue
from runtime.operators.arguments import is_wrapped
from runtime.tensor import Tensor

_NESTS = (list, tuple, dict)
_COMMON = frozenset({np.ndarray, Tensor, float, np.float64, int})
_is_dataclass: Callable[[type], bool] = functools.lru_cache(maxsize=64)(dataclasses.is_dataclass)


_has_members: Callable[[type], bool] = functools.lru_cache(maxsize=64)(
    lambda kind: dataclasses.is_dataclass(kind) or _patterns.is_sparse(kind)
)


def is_sparse(value: object) -> bool:
    return _patterns.is_sparse(type(value))


def is_record(value: object) -> bool:
    return type(value) not in _COMMON and _is_dataclass(type(value))


def is_nest(value: object) -> bool:
    return isinstance(value, _NESTS) or (type(value) not in _COMMON and _has_members(type(value)))


def _is_flat(value: object) -> bool:
    """A quick test for the commonest nest, which is a function's arguments."""
    return type(value) is tuple and _COMMON.issuperset(map(type, value))


def attributes(record: Any) -> dict[str, Any]:
    """All that a dataclass holds, apart from what it would compute again."""
    names = [field.name for field in dataclasses.fields(record) if hasattr(record, field.name)]
    return {
        name: getattr(record, name)
        for name in [*names, *getattr(record, "__dict__", ())]
        if not isinstance(getattr(type(record), name, None), functools.cached_property)
    }


def _members(record: Any) -> dict[str, Any]:
    # `rate: float = 2` is a parameter that was written as an integer, and no setting.
    floats = {f.name for f in dataclasses.fields(record) if f.type in (float, "float")}
    return {n: v for n, v in attributes(record).items() if n in floats or _is_continuous(v)}


def _is_continuous(value: object) -> bool:
    if is_nest(value):
        return any(map(_is_continuous, leaves(value)))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "fc"
    return isinstance(value, float | complex | Tensor) or is_wrapped(value)


def settings(record: object) -> dict[str, Any]:
    """What a dataclass holds beside its leaves."""
    members = _members(record)
    return {name: value for name, value in attributes(record).items() if name not in members}


def records(tree: object) -> list[Any]:
    """The dataclasses in a nest, inner ones first."""
    if _is_flat(tree) or not is_nest(tree):
        return []
    inner = [record for item in _items(tree) for record in records(item)]
    return [*inner, tree] if is_record(tree) else inner


def _items(nest: Any) -> Iterable[Any]:
    if isinstance(nest, list | tuple):
        return nest
    if isinstance(nest, dict):
        return nest.values()
    return [nest.data] if is_sparse(nest) else _members(nest).values()


def leaves(tree: object) -> list[Any]:
    if type(tree) is tuple and _COMMON.issuperset(map(type, tree)):
        return list(tree)
    if tree is None or type(tree) in _COMMON or not is_nest(tree):
        return [] if tree is None else [tree]
    return [leaf for item in _items(tree) for leaf in leaves(item)]


def rebuilt(like: object, values: Iterable[Any]) -> Any:
    """A nest like `like`, with `values` for its leaves. No `__post_init__` is run."""
    return _filled(like, iter(values))


def _filled(like: Any, supply: Iterator[Any]) -> Any:
    if _is_flat(like):
        return tuple([next(supply) for _ in like])
    if type(like) in _COMMON or not is_nest(like):
        return None if like is None else next(supply)
    if isinstance(like, list | tuple):
        items = [_filled(item, supply) for item in like]
        return type(like)(*items) if hasattr(like, "_fields") else type(like)(items)
    if is_sparse(like):
        return _patterns.filled(like, next(supply))
    result = copy.copy(like)  # Keeps the class, and whatever its constructor needs.
    if isinstance(like, dict):
        for key, item in like.items():
            result[key] = _filled(item, supply)
        return result
    for name in getattr(like, "__dict__", {}).keys() - attributes(like).keys():
        del vars(result)[name]
    for name, item in _members(like).items():
        object.__setattr__(result, name, _filled(item, supply))
    return result


def skeleton(tree: object) -> Any:
    """The nest without its leaves, safe from later changes to it."""
    return rebuilt(tree, [0.0] * len(leaves(tree)))


def leaves_like(like: object, tree: object, what: str) -> list[Any]:
    """The leaves of `tree` in the order of those of `like`, which must be nested alike."""
    if isinstance(like, dict):
        if isinstance(tree, dict) and tree.keys() == like.keys():
            return [
                v for key in like for v in leaves_like(like[key], tree[key], f"{what}[{key!r}]")
            ]
    elif isinstance(like, _NESTS):
        if isinstance(tree, list | tuple) and len(tree) == len(like):
            pairs = enumerate(zip(like, tree, strict=True))
            return [v for at, pair in pairs for v in leaves_like(*pair, f"{what}[{at}]")]
    elif is_sparse(like):
        return [_patterns.entries_like(like, tree, what)]
    elif is_record(like):
        if type(tree) is type(like):
            members = _members(like).items()
            return [v for n, m in members for v in leaves_like(m, getattr(tree, n), f"{what}.{n}")]
    elif (tree is None) == (like is None) and not is_nest(tree):
        return leaves(tree)
    raise BadValue(f"{what} must be {described(like)}, and is {described(tree)}")


def described(tree: object) -> str:
    if isinstance(tree, dict):
        return f"a dict with the keys {list(tree)}"
    if isinstance(tree, _NESTS):
        return f"a {type(tree).__name__} of {len(tree)}"
    if is_nest(tree):
        return f"a {type(tree).__name__}"
    return "None" if tree is None else "one array"
