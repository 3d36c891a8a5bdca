"""Nests of arguments and results, whose leaves are the graph's and whose frame is the world's."""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable
from typing import Any

from gradsmith._compiler import ir
from gradsmith._compiler.guards import purity
from gradsmith._compiler.guards.classes import native_base, storage_of
from gradsmith._compiler.guards.guards import is_constant
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._transforms import _patterns, _trees


def key_of(value: object) -> Hashable:
    """A trace's guard keeps alive whatever is known here by its id."""
    if type(value) is int:
        return int, value
    return ir.key_of(value) if is_constant(value) else id(value)


def structure(tree: object) -> Hashable:
    """Equal for nests that differ only in their leaves."""
    if isinstance(tree, list | tuple):
        return type(tree), *map(structure, tree)
    if isinstance(tree, dict):
        return type(tree), *map(key_of, tree), *map(structure, tree.values())
    if _trees.is_sparse(tree):
        return _patterns.key_of(tree), id(type(tree))
    if not _trees.is_record(tree):
        return tree is None
    settings = _trees.settings(tree)
    return type(tree), *(
        (name, key_of(value) if name in settings else structure(value))
        for name, value in _trees.attributes(tree).items()
    )


def recast(tree: Any, other: Callable[[Any], Any]) -> Any:
    """A copy with the same leaves, and `other` of each class, key and setting."""
    if not _trees.is_nest(tree) or _trees.is_sparse(tree):
        return tree
    kind = type(tree)
    base, storage = native_base(kind), storage_of(kind)
    if base is tuple:
        nest = tuple.__new__(other(kind), [recast(item, other) for item in tuple.__iter__(tree)])
    else:
        nest = base.__new__(other(kind))
    if base is list:
        list.extend(nest, [recast(item, other) for item in list.__iter__(tree)])
    elif base is dict:
        for key, item in storage.items(tree):
            storage.__setitem__(nest, other(key), recast(item, other))
    elif base is not tuple:
        settings = _trees.settings(tree)
        for name, item in _trees.attributes(tree).items():
            object.__setattr__(nest, name, other(item) if name in settings else recast(item, other))
        return nest
    if isinstance(tree, collections.defaultdict):
        nest.default_factory = other(tree.default_factory)
    if (attributes := getattr(tree, "__dict__", None)) is tree:
        nest.__dict__ = nest
    elif attributes and not purity.is_trusted(kind.__module__):
        raise Untraceable(f"a {kind.__name__} among its arguments or results has attributes")
    return nest
