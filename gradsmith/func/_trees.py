"""Nests of lists, tuples and dicts, taken apart and put together again. None holds nothing."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from typing import Any

from runtime.errors import BadValue

_NESTS = (list, tuple, dict)


def leaves(tree: Any) -> list[Any]:
    if not isinstance(tree, _NESTS):
        return [] if tree is None else [tree]
    return [
        leaf
        for item in (tree.values() if isinstance(tree, dict) else tree)
        for leaf in leaves(item)
    ]


def rebuilt(like: Any, values: Iterable[Any]) -> Any:
    """A nest like `like`, with `values` for its leaves."""
    return _filled(like, iter(values))


def _filled(like: Any, supply: Iterator[Any]) -> Any:
    if not isinstance(like, _NESTS):
        return None if like is None else next(supply)
    if isinstance(like, dict):
        result = copy.copy(like)  # Keeps the class, and whatever its constructor needs.
        for key, item in like.items():
            result[key] = _filled(item, supply)
        return result
    items = [_filled(item, supply) for item in like]
    return type(like)(*items) if hasattr(like, "_fields") else type(like)(items)


def skeleton(tree: Any) -> Any:
    """The nest without its leaves, safe from later changes to it."""
    return rebuilt(tree, [0] * len(leaves(tree)))


def leaves_like(like: Any, tree: Any, what: str) -> list[Any]:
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
    elif (tree is None) == (like is None) and not isinstance(tree, _NESTS):
        return leaves(tree)
    raise BadValue(f"{what} must be {_described(like)}, and is {_described(tree)}")


def _described(tree: Any) -> str:
    if isinstance(tree, dict):
        return f"a dict with the keys {list(tree)}"
    if isinstance(tree, _NESTS):
        return f"a {type(tree).__name__} of {len(tree)}"
    return "None" if tree is None else "one array"
