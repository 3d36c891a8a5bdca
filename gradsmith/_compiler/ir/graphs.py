"""The compiler's one representation: functional graphs of calls to the table's operators.

Every record is frozen and compared by identity. A value is defined once, before it is read. A node
is a `Call`, or else is `Nested`: it holds graphs of its own, which are called its regions.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from runtime.operators.operator import Operator

Array = NDArray[Any]
_Kinds = type | tuple[type, ...]
NESTS = (list, tuple, slice)  # The arguments that may have values inside.


@dataclass(frozen=True, eq=False, slots=True)
class Value:
    """An array. With no axes it may be a NumPy scalar when it runs."""

    shape: tuple[Any, ...]  # An int for each axis, or a Size where that depends on values.
    dtype: np.dtype[Any]
    constant: Any = None  # Its read-only contents, if no node defines it and it is not an input.
    name: str | None = None  # What the user calls it. It is only a hint, and may come late.

    def suggest_name(self, name: str | None) -> None:
        if self.name is None and name is not None:
            object.__setattr__(self, "name", name)

    @property
    def is_static(self) -> bool:
        return not self.shape or all([type(extent) is int for extent in self.shape])

    @property
    def is_inexact(self) -> bool:
        return self.dtype.kind in "fc"

    @property
    def size(self) -> int:
        """The number of elements of a static value."""
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False, slots=True)
class Size(Value):
    """A Python number that is known only at run time: an index, or the length of an axis.

    One that is in a shape is defined in the same graph: before that value, or by an EXTENT of it.
    """

    bounds: tuple[float, float] = (-math.inf, math.inf)  # It is never outside these.
    example: int = 0  # For a NUMBER, what it was taken to be when it was traced.

    @property
    def is_static(self) -> bool:
        return False


class Origin(NamedTuple):
    """The line of the user's code that a node comes from."""

    file: str
    line: int


class _Step:
    arguments: tuple[Any, ...]
    outputs: tuple[Value, ...]
    origin: Origin | None
    operands: tuple[Value, ...]  # Every value that is read, in order and with repeats.
    is_static: bool

    @property
    def sizes(self) -> list[Size]:
        """Those in the shapes of its operands and outputs. It may need them, and not read them."""
        return [] if self.is_static else sizes_in((*self.operands, *self.outputs))

    def __post_init__(self) -> None:
        operands = self.__dict__["operands"] = tuple(values_in(self.arguments))
        self.__dict__["is_static"] = all([v.is_static for v in (*operands, *self.outputs)])

    def replace(self, **changes: object) -> Self:
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


@dataclass(frozen=True, eq=False)
class Call(_Step):
    """`outputs = operator.forward(*arguments)`.

    The arguments are in schema order, checked and promoted: a Value for a Tensor, a list for a
    `Tensor[]`, and a plain Python value for anything else.
    """

    operator: Operator
    arguments: tuple[Any, ...]
    outputs: tuple[Value, ...]
    origin: Origin | None = None

    regions: ClassVar[tuple[Graph, ...]] = ()
    region_names: ClassVar[tuple[str, ...]] = ()
    length: ClassVar[None] = None

    @property
    def is_random(self) -> bool:
        """Such a call is never merged with another, dropped, repeated or reordered."""
        return self.operator.is_random

    @property
    def has_effect(self) -> bool:
        """Whether it must run even if nothing reads it. A check has no outputs."""
        return self.is_random or not self.outputs

    def argument(self, name: str) -> Any:
        return self.arguments[self.operator.names.index(name)]


class Nested(_Step):
    """A node with regions. Those are closed graphs, in which nothing is random.

    The arguments are `carries` values that change from step to step, then `sequences` that are read
    a row at a time, and then the invariants. Each region has an input for each argument, and an
    output for each of the node's. An invariant may be a Size, and then its input is one too. A pass
    needs to know no more than this class says.
    """

    region_names: ClassVar[tuple[str, ...]] = ("body",)
    arguments: tuple[Value, ...]
    carries: int
    sequences: int
    length: int | None  # The number of steps of a loop that states it.
    operator: ClassVar[None] = None
    is_random = False

    @property
    def regions(self) -> tuple[Graph, ...]:
        return tuple([getattr(self, name) for name in self.region_names])

    def with_regions(self, regions: Iterable[Graph], **changes: object) -> Self:
        return self.replace(**dict(zip(self.region_names, regions, strict=True)), **changes)

    @property
    def varying(self) -> int:
        """How many arguments come before the invariants."""
        return self.carries + self.sequences

    @property
    def firsts(self) -> tuple[Value, ...]:
        """The carries before any step."""
        return self.arguments[: self.carries]

    @property
    def walked(self) -> tuple[Value, ...]:
        """The sequences."""
        return self.arguments[self.carries : self.varying]

    @property
    def invariants(self) -> tuple[Value, ...]:
        return self.arguments[self.varying :]

    @property
    def control(self) -> int | None:
        """The position of the argument that decides how often each region runs, if one does."""
        return None

    @property
    def has_effect(self) -> bool:
        return any(node.has_effect for region in self.regions for node in region.nodes)


class Loop(Nested):
    """The body gives the next carries, and then one row of each further output.

    The outputs are the last carries, and those rows stacked.
    """

    body: Graph
    reverse: bool

    @property
    def stacks(self) -> tuple[Value, ...]:
        return self.outputs[self.carries :]

    def with_carry(self, first: Value, old: Value, new: Value, last: Value) -> Self:
        """One more carry, which the body takes as `old` and gives as `new`."""

        def inserted(values: tuple[Value, ...], value: Value) -> tuple[Value, ...]:
            return (*values[: self.carries], value, *values[self.carries :])

        body = self.body
        return self.with_regions(
            [Graph(inserted(body.inputs, old), body.nodes, inserted(body.outputs, new))],
            carries=self.carries + 1,
            arguments=inserted(self.arguments, first),
            outputs=inserted(self.outputs, last),
        )


@dataclass(frozen=True, eq=False)
class Scan(Loop):
    """A loop of `length` steps, or with None of one step for each row of its first sequence.

    With `reverse` the rows are visited from last to first, and each keeps its place.
    """

    body: Graph
    length: int | None
    reverse: bool
    carries: int
    sequences: int
    arguments: tuple[Value, ...] = ()
    outputs: tuple[Value, ...] = ()
    origin: Origin | None = None

    @property
    def control(self) -> int | None:
        return self.carries if self.length is None else None


@dataclass(frozen=True, eq=False)
class While(Loop):
    """A loop that takes steps for as long as its first carry, a boolean, is true."""

    body: Graph
    carries: int
    arguments: tuple[Value, ...] = ()
    outputs: tuple[Value, ...] = ()
    origin: Origin | None = None

    sequences = control = 0
    length, reverse = None, False


@dataclass(frozen=True, eq=False)
class Branch(Nested):
    """Runs `then` if its first argument, a boolean, is true, and `otherwise` if it is not."""

    then: Graph
    otherwise: Graph
    arguments: tuple[Value, ...] = ()
    outputs: tuple[Value, ...] = ()
    origin: Origin | None = None

    region_names = ("then", "otherwise")
    carries = sequences = control = 0
    length = None


Node = Call | Nested


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in an order in which they can run. An output may be an input, a constant or a repeat."""

    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Value, ...]


@dataclass(frozen=True, eq=False)
class Program:
    """A function and its backward, whose inputs are cotangents and whose outputs are gradients.

    The backward also reads the forward's values. Which of those to keep and which to compute again
    is for the back end to choose.
    """

    forward: Graph
    backward: Graph | None = None

    @property
    def graphs(self) -> list[Graph]:
        return [self.forward] if self.backward is None else [self.forward, self.backward]


class Executable(NamedTuple):
    """What a back end makes of a Program.

    `forward(*inputs)` gives a tuple of the outputs and then any residuals, and
    `backward(*residuals, *cotangents)` gives a tuple of the gradients. A residual may be any
    object, but an input or output that the backward reads must be one itself, so that a write to it
    is noticed. Outputs share memory with no input, constant or other output. Neither function
    writes to its arguments, and both may be called again at any time, from any thread.
    """

    forward: Callable[..., tuple[Any, ...]]
    backward: Callable[..., tuple[Any, ...]] | None
    source: str
    has_total: bool = False  # The gradients are followed by the sum of them all, to show any NaN.


class Backend(Protocol):
    def __call__(self, program: Program, steady: Collection[int] = (), /) -> Executable:
        """The inputs at `steady` are leaves or private copies: no write comes before backward."""


def mapped(argument: object, change: Callable[[Any], Any], kind: _Kinds = Value) -> Any:
    """An argument with `change` applied to each instance of `kind` inside it."""
    if isinstance(argument, kind):
        return change(argument)
    if isinstance(argument, slice):
        return slice(*mapped((argument.start, argument.stop, argument.step), change, kind))
    if not isinstance(argument, (list, tuple)):
        return argument
    items = [
        (
            change(v)
            if isinstance(v, kind)
            else mapped(v, change, kind) if isinstance(v, NESTS) else v
        )
        for v in argument
    ]
    return items if isinstance(argument, list) else tuple(items)


def values_in(arguments: Iterable[object], kind: _Kinds = Value) -> list[Any]:
    found = []
    for item in arguments:
        if isinstance(item, kind):
            found.append(item)
        elif isinstance(item, NESTS):
            nest: Any = item
            parts = (nest.start, nest.stop, nest.step) if type(item) is slice else nest
            found += values_in(parts, kind)
    return found


def sizes_in(values: Iterable[Value]) -> list[Size]:
    """Those that are in these values' shapes."""
    return [extent for value in values for extent in value.shape if type(extent) is Size]


def like(value: Value, sizes: Mapping[Value, Value]) -> Value:
    """A new value of the same kind, whose shape has what `sizes` gives for its Sizes."""
    shape = tuple([sizes.get(extent, extent) for extent in value.shape])
    return dataclasses.replace(value, shape=shape, constant=None)


def key_of(argument: object) -> Hashable:
    """A key that tells apart what `==` does not: 1, 1.0 and True, or 0.0 and -0.0."""
    kind = type(argument)
    if kind is Value or kind is int or argument is None:
        return argument
    if isinstance(argument, slice):
        return "slice", key_of((argument.start, argument.stop, argument.step))
    if isinstance(argument, list | tuple):
        return tuple([key_of(item) for item in argument])
    return kind, repr(argument) if isinstance(argument, float | complex | np.inexact) else argument


def contents_of(array: Array) -> Hashable:
    """A key that is equal for two arrays of the same bits."""
    return array.shape, array.dtype, array.tobytes()


def constant(contents: ArrayLike) -> Value:
    """A value that holds a private copy of an array, or a NumPy scalar."""
    array = np.array(contents)
    array.flags.writeable = False
    return Value(array.shape, array.dtype, array if array.ndim else array[()])
