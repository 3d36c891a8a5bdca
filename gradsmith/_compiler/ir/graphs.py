"""The compiler's one representation: functional graphs of calls to the table's operators.

Every record is frozen and compared by identity. A value is defined once, before it is read.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from runtime.operators.operator import Operator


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
    def size(self) -> int:
        """The number of elements of a static value."""
        return math.prod(self.shape)


class Size(Value):
    """A Python number that is known only at run time, such as how many elements a mask picks."""

    __slots__ = ()

    @property
    def is_static(self) -> bool:
        return False


class Origin(NamedTuple):
    """The line of the user's code that a node comes from."""

    file: str
    line: int


class _Step:
    arguments: Any
    outputs: tuple[Value, ...]
    operands: tuple[Value, ...]  # Every value that is read, in order and with repeats.
    is_static: bool

    def __post_init__(self) -> None:
        operands = self.__dict__["operands"] = tuple(values_in(self.arguments))
        self.__dict__["is_static"] = all([v.is_static for v in (*operands, *self.outputs)])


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


@dataclass(frozen=True, eq=False)
class Scan(_Step):
    """A loop of `length` steps over a closed, static body that has no effects.

    `arguments` are the first carries, then the sequences, then the invariants. The body takes the
    carries, one row of each sequence and the invariants. It gives the next carries, and then one
    row of each further output. `outputs` are the last carries and those rows, stacked. With
    `reverse` the rows are visited from last to first, and each keeps its place.
    """

    body: Graph
    length: int
    reverse: bool
    carries: int
    sequences: int
    arguments: tuple[Value, ...]
    outputs: tuple[Value, ...]
    origin: Origin | None = None

    is_random = False
    has_effect = False


Node = Call | Scan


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
    backward: Graph | None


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


class Backend(Protocol):
    def __call__(self, program: Program, steady: Collection[int] = (), /) -> Executable:
        """The inputs at `steady` are leaves or private copies: no write comes before backward."""


_NESTS = (list, tuple, slice)


def mapped(argument: Any, change: Callable[[Any], Any], kind: Any = Value) -> Any:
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
            else mapped(v, change, kind) if isinstance(v, _NESTS) else v
        )
        for v in argument
    ]
    return items if isinstance(argument, list) else tuple(items)


def values_in(arguments: Iterable[Any], kind: Any = Value) -> list[Any]:
    found = []
    for item in arguments:
        if isinstance(item, kind):
            found.append(item)
        elif isinstance(item, _NESTS):
            nest: Any = item
            parts = (nest.start, nest.stop, nest.step) if type(item) is slice else nest
            found += values_in(parts, kind)
    return found


def key_of(argument: Any) -> Any:
    """A key that tells apart what `==` does not: 1, 1.0 and True, or 0.0 and -0.0."""
    kind = type(argument)
    if kind is Value or kind is int or argument is None:
        return argument
    if kind is slice:
        return kind, key_of((argument.start, argument.stop, argument.step))
    if isinstance(argument, list | tuple):
        return tuple([key_of(item) for item in argument])
    return kind, repr(argument) if isinstance(argument, float | complex | np.inexact) else argument


def substituted(node: Any, replacements: Mapping[Value, Value]) -> Any:
    """The node, reading other values."""
    if replacements.keys().isdisjoint(node.operands):
        return node
    arguments = mapped(node.arguments, lambda value: replacements.get(value, value))
    if isinstance(node, Call):
        return Call(node.operator, arguments, node.outputs, node.origin)
    return dataclasses.replace(node, arguments=arguments)


def constant(contents: Any) -> Value:
    """A value that holds a private copy of an array, or a NumPy scalar."""
    array = np.array(contents)
    array.flags.writeable = False
    return Value(array.shape, array.dtype, array if array.ndim else array[()])


def free_values(graph: Graph) -> tuple[Value, ...]:
    """What a graph reads and does not define, constants aside, in order of first use."""
    defined = {*graph.inputs, *(value for node in graph.nodes for value in node.outputs)}
    read = [*(value for node in graph.nodes for value in node.operands), *graph.outputs]
    return tuple(dict.fromkeys(v for v in read if v not in defined and v.constant is None))


def subgraph(nodes: Iterable[Node], outputs: Iterable[Value]) -> Graph:
    """The closed graph of some nodes, whose inputs are whatever they read from elsewhere."""
    graph = Graph((), tuple(nodes), tuple(outputs))
    return dataclasses.replace(graph, inputs=free_values(graph))


def split(program: Program) -> tuple[Graph, Graph | None]:
    """Closed graphs with an Executable's signatures, in which nothing is computed twice."""
    forward, backward = program.forward, program.backward
    if backward is None:
        return forward, None
    residuals = free_values(backward)
    return (
        dataclasses.replace(forward, outputs=(*forward.outputs, *residuals)),
        dataclasses.replace(backward, inputs=(*residuals, *backward.inputs)),
    )


def contents_of(graph: Graph) -> Any:
    """Equal for two graphs that make the same calls on the same constants."""
    numbers = {value: at for at, value in enumerate(graph.inputs)}

    def described(value: Value) -> Any:
        return numbers[value] if value.constant is None else value.constant.tobytes()

    steps = []
    for node in graph.nodes:
        kind = node.operator if isinstance(node, Call) else contents_of(node.body)
        steps.append((kind, key_of(mapped(node.arguments, described))))
        numbers.update({value: len(numbers) + at for at, value in enumerate(node.outputs)})
    return steps, mapped(graph.outputs, described)
