"""Sparse arguments, which are differentiated by the entries on their patterns."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from typing import Any

from gradsmith.func import _trees
from runtime.errors import BadType


def _is_sparse(value: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


def has_sparse(tree: Any) -> bool:
    return "scipy.sparse" in sys.modules and any(map(_is_sparse, _trees.leaves(tree)))


def entries(tree: Any) -> Any:
    """The nest with each sparse matrix's entries in its place."""
    leaves = _trees.leaves(tree)
    for leaf in filter(_is_sparse, leaves):
        if leaf.format not in ("coo", "csr", "csc"):
            raise BadType(f"cannot differentiate by a {type(leaf).__name__}. Pass its `.tocsr()`.")
    return _trees.rebuilt(tree, [leaf.data if _is_sparse(leaf) else leaf for leaf in leaves])


def on_patterns(like: Any, tree: Any) -> Any:
    """The inverse of `entries`, for other values."""
    pairs = zip(_trees.leaves(like), _trees.leaves(tree), strict=True)
    leaves = [copy.deepcopy(a, {id(a.data): b}) if _is_sparse(a) else b for a, b in pairs]
    return _trees.rebuilt(tree, leaves)


def call_on_patterns(like: Any, call: Callable[[Any], Any], tree: Any) -> Any:
    return call(on_patterns(like, tree))
