"""The frozen records of a table that has been analysed."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from codegen.check.catalog import Catalog
from codegen.parse.entry import Derivative, Entry
from codegen.parse.facts import Stated
from codegen.parse.imports import Imports
from codegen.parse.schema import Schema
from codegen.trees import Block


@dataclass(frozen=True)
class Gradient:
    """A derivative with every name resolved, and metadata read from notes."""

    derivative: Derivative
    body: Block
    values: tuple[str, ...]  # The arguments and outputs whose values it reads.
    notes: tuple[str, ...]  # The options and metadata that it reads: `dim`, `self.shape`.
    opaque_in_grad: bool


@dataclass(frozen=True)
class Backward:
    class_name: str
    gradients: tuple[Gradient, ...]
    saves: tuple[tuple[str, tuple[str, ...]], ...]  # Each value, and the inputs that need it.
    notes: tuple[str, ...]
    copies: tuple[str, ...]
    blockwise: bool
    assumes_real: bool  # Whether complex values must go to the operator body.
    forward_mode: str
    tangent: Block | None


@dataclass(frozen=True)
class Forward:
    """A `forward`, checked, on ndarrays."""

    body: Block
    ufunc: ast.expr | None  # The function, if the body only calls it on the arguments in order.
    is_arithmetic: bool  # Only operators and ufuncs: the result is new, and nothing is written.
    is_borrowed: bool = False  # It calls the declared operator that this entry gives a derivative.


@dataclass(frozen=True, eq=False)
class Operator:
    entry: Entry
    forward: Forward | None
    composite: Block | None
    backward: Backward | None
    kind: tuple[str, ...]
    promote: tuple[str, tuple[str, ...]] | None
    facts: Stated  # With those that the text of `forward` implies.

    @property
    def schema(self) -> Schema:
        return self.entry.schema


@dataclass(frozen=True, eq=False)
class Table:
    """What `load_derivatives` gives: every entry of one file, checked and analysed."""

    path: str
    imports: Imports
    operators: tuple[Operator, ...]
    catalog: Catalog  # Lowering asks it about the operators that formulas call.

    @property
    def stated(self) -> list[Operator]:
        return [operator for operator in self.operators if operator.entry.is_stated]

    @property
    def is_built_in(self) -> bool:
        return self.catalog.built_in is None
