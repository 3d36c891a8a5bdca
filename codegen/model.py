"""The frozen records of a table: as written (Entry), and as analysed (Operator)."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import Any

from codegen.imports import Imports
from codegen.reading import Text
from codegen.schema import Argument, Schema
from codegen.syntax import Formula
from codegen.trees import Block


@dataclass(frozen=True)
class Derivative:
    """The formula for the gradients of one or more inputs."""

    inputs: tuple[str, ...]
    key: Text
    formula: Formula
    refusal: str | None = None  # The reason given to `not_implemented`.


@dataclass(frozen=True, eq=False)
class Entry:
    family: str
    name: Text
    schema: Schema
    forward: Formula | None
    composite: Formula | None
    derivatives: tuple[Derivative, ...]
    tangent: Formula | None
    differentiable_outputs: tuple[str, ...]
    kind: tuple[str, ...]
    complex: bool
    variants: tuple[str, ...]
    aliases: tuple[str, ...]
    promote: tuple[str, tuple[str, ...]] | None  # As written; the names may be empty.
    copies: tuple[str, ...]  # The inputs that are saved as private copies.
    factors: tuple[str, ...]  # The inputs in each of which, separately, the result is linear.
    patch: Formula | None
    ufunc: Formula | None
    sharding: str | None
    samples: tuple[Text, ...]
    verify_through: Formula | None
    doc: str | None

    @property
    def inputs(self) -> tuple[Argument, ...]:
        """The differentiable ones, in schema order."""
        names = {name for derivative in self.derivatives for name in derivative.inputs}
        return tuple(argument for argument in self.schema.arguments if argument.name in names)

    @property
    def has_several_grads(self) -> bool:
        return self.schema.returns_list or len(self.differentiable_outputs) > 1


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

    @property
    def schema(self) -> Schema:
        return self.entry.schema


@dataclass(frozen=True, eq=False)
class Table:
    """What `load_derivatives` gives: every entry of one file, checked and analysed."""

    path: str
    imports: Imports
    operators: tuple[Operator, ...]
    catalog: Any  # The Catalog, which lowering asks about the operators that formulas call.

    @property
    def is_built_in(self) -> bool:
        return self.catalog.built_in is None
