"""The frozen record of an entry, as it is written."""

from __future__ import annotations

from dataclasses import dataclass

from codegen.parse.facts import Stated
from codegen.parse.reading import Text
from codegen.parse.schema import Argument, Schema
from codegen.parse.syntax import Formula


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
    contiguous: bool  # Whether its foreign code is given only C-ordered arrays.
    locally_constant: tuple[str, ...]  # Outputs that stay the same when the inputs move a little.
    switch: str | None  # How the result jumps or bends.
    layout: tuple[str, ...]  # How each output seems to lie in memory: see `runtime.memory.strides`.
    patch: Formula | None
    ufuncs: tuple[Formula, ...]
    replaces: tuple[Formula, ...]  # The functions whose calls reach this entry.
    sharding: str | None
    facts: Stated
    samples: tuple[Text, ...]
    tolerance: float  # The relative error of `forward`, where that is more than rounding.
    verify_through: Formula | None
    doc: str | None
    derived: tuple[Text, tuple[str, ...]] | None  # The key `derive`, and the inputs that it covers.
    is_stated: bool = True  # It stands in the table, and was not made for a `derive`.

    @property
    def inputs(self) -> tuple[Argument, ...]:
        """The differentiable ones, in schema order."""
        names = {name for derivative in self.derivatives for name in derivative.inputs}
        return tuple(argument for argument in self.schema.arguments if argument.name in names)

    @property
    def has_several_grads(self) -> bool:
        return self.schema.returns_list or len(self.differentiable_outputs) > 1
