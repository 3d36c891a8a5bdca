"""The C back end's view of a graph: steps, in order, that read and write strided views of buffers."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gradsmith._compiler.backends.c import sizes
from gradsmith._compiler.backends.c.elements import DType, Formula
from gradsmith._compiler.backends.c.sizes import Int, Symbol
from gradsmith._compiler.ir import Node, Value

Shape = tuple[Any, ...]  # An int for each axis, or in a view a Symbol.
Dims = int | Sequence[int] | None
INTEGER = np.dtype(np.int64)  # Of sizes, addresses and tapes.
TINY = 8  # Elements. In a loop's body, such an array is so many scalars.


@dataclass(eq=False)
class Buffer:
    """Memory in C order."""

    shape: Shape
    dtype: DType
    given: Value | None = None  # The input, or the result of NumPy, that arrives as an array.
    constant: Any = None
    address: Int | None = None  # Where it lies, if that is in an arena that grows at run time.
    is_cold: bool = False  # Whether it is only copied to, and out of the caches before it is read.

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_computed(self) -> bool:
        return self.given is None and self.constant is None

    @property
    def needs_place(self) -> bool:
        return self.address is None and self is not INTEGERS

    def whole(self) -> View:
        is_static = self.given is None or self.given.is_static
        return View(self, 0, self.shape, dense_strides(self.shape) if is_static else ())


# It has no memory, and each element is its own position. Sizes and ranges are views of it.
INTEGERS = Buffer((0,), INTEGER)


class View(NamedTuple):
    """The offset and the strides count elements."""

    buffer: Buffer
    offset: Any
    shape: Shape
    strides: Shape

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def is_static(self) -> bool:
        """Whether its shape and strides are known now. Its offset need not be."""
        return Symbol not in map(type, (*self.shape, *self.strides))

    @property
    def is_fixed(self) -> bool:
        """Whether an ndarray could stand for it."""
        return self.buffer.needs_place and type(self.offset) is not Symbol and self.is_static

    @property
    def cells(self) -> list[Buffer]:
        """Those that hold the numbers on which it depends."""
        return sizes.cells_in((self.offset, self.buffer.address, *self.shape, *self.strides))

    @property
    def is_dense(self) -> bool:
        squeezed = self.squeezed()
        return squeezed.strides == dense_strides(squeezed.shape) and self.buffer is not INTEGERS

    @property
    def is_compact(self) -> bool:
        """Whether it is dense with its axes in some order."""
        axes = sorted(range(len(self.shape)), key=lambda axis: -sizes.usual(self.strides[axis]))
        return self.is_dense or self.permuted(axes).is_dense

    @property
    def is_whole(self) -> bool:
        return self.is_dense and self.fills_buffer

    @property
    def fills_buffer(self) -> bool:
        is_known = self.is_fixed and all(type(extent) is int for extent in self.buffer.shape)
        return is_known and self.size == math.prod(self.buffer.shape) and self.is_compact

    def squeezed(self) -> View:
        if 1 not in self.shape:
            return self
        return self.permuted([axis for axis, extent in enumerate(self.shape) if extent != 1])

    def permuted(self, axes: Sequence[int]) -> View:
        shape, strides = (tuple(items[a] for a in axes) for items in (self.shape, self.strides))
        return View(self.buffer, self.offset, shape, strides)

    def broadcast(self, shape: Shape) -> View:
        if shape == self.shape:
            return self
        own = [0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True)]
        strides = (*[0] * len(shape), *own)[len(own) :]
        return View(self.buffer, self.offset, shape, strides)

    def without_repeats(self) -> View:
        pairs = zip(self.shape, self.strides, strict=True)
        return self._replace(shape=tuple([1 if stride == 0 else n for n, stride in pairs]))

    def at(self, *indices: Int) -> View:
        """With its first axes fixed at indices that are in range."""
        count, steps = len(indices), zip(indices, self.strides, strict=False)
        offset = self.offset + sum(index * stride for index, stride in steps)
        return View(self.buffer, offset, self.shape[count:], self.strides[count:])


def is_tiny(shape: Shape, most: int = TINY) -> bool:
    size = math.prod(shape)
    return isinstance(size, int) and size <= most


def integer(number: Int) -> View:
    return View(INTEGERS, number, (), ())


@functools.lru_cache(maxsize=1024)
def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def along(shape: Shape, dims: Dims) -> dict[str, int] | None:
    """The sizes before, of and after some adjacent axes. None stands for all."""
    if not shape:
        return None
    dims = [dims] if isinstance(dims, int) else dims
    axes = sorted(dim % len(shape) for dim in dims or range(len(shape)))
    start, end = axes[0], axes[-1] + 1
    outer, n, inner = (math.prod(shape[a:b]) for a, b in ((0, start), (start, end), (end, None)))
    return dict(outer=outer, n=n, inner=inner) if end - start == len(axes) else None


def scratch(count: int, dtype: DTypeLike) -> View:
    return Buffer((count,), np.dtype(dtype)).whole()


@dataclass(frozen=True, eq=False)
class Map:
    """A formula at each point of a shape, which every view has and which has no axis of one.

    What it writes is either the very view that it reads, or shares no element with that.
    """

    shape: Shape
    formula: Formula
    reads: tuple[View, ...]
    writes: tuple[View, ...]
    reduction: str | None = None  # One of `loops.REDUCTIONS`, over the axes that the write repeats.

    has_effect = False


@dataclass(frozen=True, eq=False)
class Loop:
    """Maps of one shape that run together."""

    maps: tuple[Map, ...]
    reads: tuple[View, ...]  # From memory.
    writes: tuple[View, ...]  # To memory.

    has_effect = False

    @property
    def shape(self) -> Shape:
        return self.maps[0].shape


def joined(maps: Sequence[Map], needed: Collection[Buffer]) -> Loop:
    """The loop that leaves in memory what these maps write to those buffers."""
    stored = dict.fromkeys(view for step in maps for view in step.writes if view.buffer in needed)
    wanted, kept = dict(stored), []
    for step in reversed(maps):
        if any(view in wanted for view in step.writes):
            kept.append(step)
            for view in step.writes:
                wanted.pop(view, None)
            wanted.update(dict.fromkeys(reversed(step.reads)))
    return Loop(tuple(reversed(kept)), tuple(reversed(wanted)), tuple(stored))


@dataclass(frozen=True, eq=False)
class Routine:
    """C text that defines `int ${name}(arrays p)`, on the reads, the writes and the scratch.

    For a view of INTEGERS, `p` has the number itself and not an address. Those of `numbers` follow.
    """

    title: str
    text: str
    reads: tuple[View, ...]
    writes: tuple[View, ...]
    numbers: tuple[Int, ...] = ()
    node: Node | None = None  # What it has NumPy run, if it is only a call back into Python.

    @property
    def has_effect(self) -> bool:
        return self.node is not None and self.node.has_effect


@dataclass(frozen=True, eq=False)
class Instruction:
    """A C statement, which may `return 1`. `{0}` and so on are the scalars that it reads and writes.

    It may take memory from `{lasting}`, which lives as long as the residuals, or from `{scratch}`,
    which lives to the end of a loop's step.
    """

    text: str
    reads: tuple[View, ...]
    writes: tuple[View, ...]
    has_effect: bool = False


@dataclass(frozen=True, eq=False)
class Swap:
    """Two buffers of one size exchange their contents, by exchanging their addresses."""

    reads: tuple[View, ...]
    writes: tuple[View, ...]

    has_effect = False


@dataclass(frozen=True, eq=False)
class Control:
    """Steps under a condition or a count, the first of its reads.

    Of the buffers that it writes, only those of `writes` outlive one run of a body.
    """

    bodies: tuple[tuple[Step, ...], ...]
    reads: tuple[View, ...]
    writes: tuple[View, ...]
    has_effect: bool


class Choice(Control):
    """It runs its first body if the condition holds, and otherwise its second."""


@dataclass(frozen=True, eq=False)
class Repeat(Control):
    counter: Buffer
    is_counted: bool  # Or else it goes on while the condition holds.
    reverse: bool
    rewinds: bool  # Whether all lasting memory that a step takes is free again at its end.


@dataclass(frozen=True, eq=False)
class Tasks(Control):
    """Runs of a body that cannot fail, in any order or at once. They write different elements."""

    counter: Buffer


@dataclass(frozen=True, eq=False)
class Foreign:
    """A node that NumPy runs. It reads the views of `values`."""

    node: Node
    values: tuple[Value, ...]
    reads: tuple[View, ...]
    writes: tuple[View, ...]

    @property
    def has_effect(self) -> bool:
        return self.node.has_effect


Step = Map | Loop | Routine | Instruction | Swap | Control | Foreign


def cells_of(step: Step) -> list[Buffer]:
    """The buffers that a step reads to find its views."""
    if isinstance(step, Foreign):
        return []
    found = [cell for view in (*step.reads, *step.writes) for cell in view.cells]
    return found + sizes.cells_in(step.numbers) if isinstance(step, Routine) else found


def buffers_read(step: Step) -> list[Buffer]:
    return [view.buffer for view in step.reads] + cells_of(step)


def buffers_written(*steps: Step) -> list[Buffer]:
    return [*dict.fromkeys(view.buffer for step in steps for view in step.writes)]


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    """The steps, each followed by all that are in its bodies."""
    for step in steps:
        yield step
        for body in step.bodies if isinstance(step, Control) else ():
            yield from walk(body)


@dataclass(frozen=True, eq=False)
class Procedure:
    """A computed output is the whole of a buffer of its own. Any other is still to be copied."""

    inputs: tuple[Buffer, ...]
    steps: tuple[Step, ...]
    outputs: tuple[View, ...]

    @property
    def is_native(self) -> bool:
        return not any(isinstance(step, Foreign) for step in self.steps)
