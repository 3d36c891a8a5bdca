"""Gradients that are zero outside a small part, and are added to a sum in place."""

from collections.abc import Callable
from typing import Any


class Patch:
    """`add(total, values, *where)` adds it to an array of the input's shape, or both are tensors."""

    __slots__ = ("add", "size", "values", "where")
    shape = None  # Unlike any edge's, which takes it off the engine's short path.

    def __init__(self, add: Callable[..., None], values: Any, *where: Any) -> None:
        self.add, self.values, self.where = add, values, where
        self.size = values.size

    def add_to(self, total: Any) -> None:
        self.add(total, self.values, *self.where)
