"""The C back end's view of a graph: steps that read and write strided views of buffers.

All writes to a buffer come before any read of the finished value, so a step waits only for the
writers of what it reads.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gradsmith._compiler.backends.c.elements import DType, Formula
from gradsmith._compiler.ir import Branch, Node, Scan, Value, While

Shape = tuple[int, ...]


@dataclass(eq=False)
class Buffer:
    """Memory in C order."""

    shape: Shape
    dtype: DType
    given: Value | None = None  # The input, or the result of NumPy, that arrives as an array.
    constant: Any = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_computed(self) -> bool:
        return self.given is None and self.constant is None

    def whole(self) -> View:
        is_static = self.given is None or self.given.is_static
        return View(self, 0, self.shape, dense_strides(self.shape) if is_static else ())


class View(NamedTuple):
    """The offset and the strides count elements."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_dense(self) -> bool:
        squeezed = self.squeezed()
        return squeezed.strides == dense_strides(squeezed.shape)

    @property
    def is_whole(self) -> bool:
        return self.is_dense and self.size == math.prod(self.buffer.shape)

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


@functools.lru_cache(maxsize=1024)
def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def along(shape: Sequence[int], dims: Sequence[int] | None) -> dict[str, int] | None:
    """The sizes before, of and after some adjacent axes. None stands for all."""
    if not shape:
        return None
    axes = sorted(dim % len(shape) for dim in dims or range(len(shape)))
    start, end = axes[0], axes[-1] + 1
    outer, n, inner = (math.prod(shape[a:b]) for a, b in ((0, start), (start, end), (end, None)))
    return dict(outer=outer, n=n, inner=inner) if end - start == len(axes) else None


def scratch(count: int, dtype: DTypeLike) -> View:
    return Buffer((count,), np.dtype(dtype)).whole()


@dataclass(frozen=True, eq=False)
class Map:
    """A formula at each point of a shape, which every view has and which has no axis of one."""

    shape: Shape
    formula: Formula
    reads: tuple[View, ...]
    writes: tuple[View, ...]
    reduction: str | None = None  # "sum", "max" or "min", over the axes that the write broadcasts.
    updates: bool = False  # Whether it overwrites part of what other steps wrote.


@dataclass(frozen=True, eq=False)
class Routine:
    """C text that defines `int ${name}(arrays p)`, on the reads, the writes and the scratch."""

    title: str
    text: str
    reads: tuple[View, ...]
    writes: tuple[View, ...]
    updates: bool = False


@dataclass(frozen=True, eq=False)
class Control:
    """A loop or a branch. It reads its arguments and writes its outputs, all of which are dense."""

    node: Scan | While | Branch
    regions: tuple[Procedure, ...]
    reads: tuple[View, ...]
    writes: tuple[View, ...]


@dataclass(frozen=True, eq=False)
class Foreign:
    """A node that NumPy runs. It reads the views of `values`."""

    node: Node
    values: tuple[Value, ...]
    reads: tuple[View, ...]
    writes: tuple[View, ...]


Step = Map | Routine | Control | Foreign


@dataclass(frozen=True, eq=False)
class Procedure:
    """A computed output is the whole of a buffer of its own. Any other is still to be copied."""

    inputs: tuple[Buffer, ...]
    steps: tuple[Step, ...]
    outputs: tuple[View, ...]

    @property
    def is_native(self) -> bool:
        return not any(isinstance(step, Foreign) for step in self.steps)
