"""A solver in a graph: a `Call` whose operator says how to call SciPy, or a kernel, with functions.

Those functions are closed graphs. No pass needs to know any of this.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from gradsmith._compiler.ir.graphs import Graph
from runtime.operators.operator import Operator


class Traced(Protocol):
    graph: Graph

    @property
    def code(self) -> Callable[..., tuple[Any, ...]]: ...


@dataclass(frozen=True)
class Argument:
    """One of the node's own."""

    at: int


@dataclass(frozen=True)
class Function:
    """A Python function of the first inputs of a graph. The others are arguments of the node."""

    name: str
    callback: Traced
    invariants: tuple[int, ...]
    gives_tuple: bool = False


@dataclass(frozen=True)
class Method:
    """The name of a method of `solve_ivp`, whose steps on this field may be taken in C."""

    name: str
    field: Function


@dataclass(frozen=True)
class Invocation:
    """Its arguments are nests of plain values and of the records above."""

    function: Callable[..., object]
    arguments: tuple[object, ...]
    keywords: Mapping[str, object] = field(default_factory=dict)


class Attribute(str):
    """A step of a path that is not a key."""

    __slots__ = ()


@dataclass(frozen=True)
class Output:
    """An array, and the path to it in the result.

    An axis has a length, or that of an argument, or with None one that depends on values.
    """

    shape: tuple[int | Argument | None, ...]
    dtype: np.dtype[Any] = field(default=np.dtype(float))
    path: tuple[int | str, ...] = ()

    @property
    def lengths(self) -> tuple[int, ...]:
        """The shape as `reshape` takes it."""
        return tuple(length if isinstance(length, int) else -1 for length in self.shape)


class Recipe(NamedTuple):
    call: object  # A nest of the records above.
    outputs: tuple[Output, ...]


class Solver(Operator):
    recipe: Recipe


def filled(part: Any, fill: Callable[[Any], object]) -> Any:
    """A nest with `fill` applied to each record in it."""
    if isinstance(part, Argument | Function | Method | Invocation):
        return fill(part)
    if type(part) is dict:
        return {key: filled(item, fill) for key, item in part.items()}
    return (
        type(part)([filled(item, fill) for item in part]) if type(part) in (list, tuple) else part
    )
