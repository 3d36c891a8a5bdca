"""Collects the steps of a procedure, and knows where each value lies."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from types import EllipsisType

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gradsmith._compiler.backends.c import support
from gradsmith._compiler.backends.c.elements import C_TYPES, COPY, DType, Formula
from gradsmith._compiler.backends.c.steps import (
    Buffer,
    Map,
    Routine,
    Shape,
    Step,
    View,
    dense_strides,
)
from gradsmith._compiler.ir import Array, Call, Graph, Node, Value

Key = tuple[int | slice | EllipsisType | None, ...]


def fits(value: Value) -> bool:
    """Whether C can hold it."""
    return value.is_static and value.dtype in C_TYPES and value.size > 0


class Builder:
    def __init__(self, graphs: Sequence[Graph], in_region: bool) -> None:
        self.in_region = in_region
        self.steps: list[Step] = []
        self.views: dict[Value, View] = {}
        self.readers: dict[Value, list[Node | None]] = defaultdict(list)  # None is the caller.
        for graph in graphs:
            for node in graph.nodes:
                for value in node.operands:
                    self.readers[value].append(node)
            for value in graph.outputs:
                self.readers[value].append(None)
        self.owners: set[Value] = set()  # Values of this procedure that have their own buffers.
        self.patches: dict[Value, tuple[View, Key]] = {}  # Zeros but for a view at a key.
        self._copies: dict[View, View] = {}

    def view(self, value: Value) -> View:
        if value not in self.views:
            self.views[value] = self.constant(value.constant)
        return self.views[value]

    def constant(self, contents: ArrayLike) -> View:
        array = np.asarray(contents, order="C")
        return Buffer(array.shape, array.dtype, constant=array).whole()

    def define(self, value: Value, order: Sequence[int] | None = None) -> View:
        """New memory for a value, with its axes in some order."""
        self.owners.add(value)
        self.views[value] = new_view(value.shape, value.dtype, order)
        return self.views[value]

    def results(self, call: Call) -> list[View]:
        return [self.define(value) for value in call.outputs]

    def map(
        self,
        formula: Formula,
        reads: Sequence[View],
        writes: Sequence[View],
        reduction: str | None = None,
        updates: bool = False,
    ) -> None:
        shape = writes[0].shape
        if 0 in shape:
            return
        sources = tuple(view.broadcast(shape).squeezed() for view in reads)
        targets = tuple(view.squeezed() for view in writes)
        self.steps.append(Map(targets[0].shape, formula, sources, targets, reduction, updates))

    def routine(
        self,
        title: str,
        reads: Sequence[View],
        writes: Sequence[View],
        updates: bool = False,
        /,
        **parameters: object,
    ) -> None:
        text = support.filled(f"{title}.c", real=C_TYPES[reads[0].dtype], **parameters)
        self.steps.append(Routine(title, text, tuple(reads), tuple(writes), updates))

    def copy(self, view: View, dtype: DTypeLike | None = None) -> View:
        result = Buffer(view.shape, np.dtype(dtype or view.dtype)).whole()
        self.map(COPY, [view], [result])
        return result

    def dense(self, source: View | Value) -> View:
        view = self.view(source) if isinstance(source, Value) else source
        if view.is_dense:
            return view._replace(strides=dense_strides(view.shape))
        if view not in self._copies:
            self._copies[view] = self.copy(view)
        return self._copies[view]

    def reshaped(self, view: View, shape: Shape) -> View:
        if not view.is_dense:
            if found := viewed(view, lambda array: [array.reshape(shape)]):
                return found[0]
        return self.dense(view)._replace(shape=shape, strides=dense_strides(shape))

    def overwritten(self, old: Value, new: Value, dense: bool = False) -> View:
        """Memory for `new` that starts as `old`. It is the same if nothing else reads that."""
        is_free = old in self.owners and len(self.readers[old]) == 1
        if is_free and (self.views[old].is_dense or not dense):
            self.owners.add(new)
            self.views[new] = self.views[old]
        else:
            self.map(COPY, [self.view(old)], [self.define(new)])
        return self.views[new]


def new_view(shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> View:
    if order is None:
        return Buffer(shape, dtype).whole()
    stored = Buffer(tuple(shape[axis] for axis in order), dtype).whole()
    return stored.permuted([order.index(axis) for axis in range(len(shape))])


def viewed(view: View, function: Callable[[Array], Sequence[Array]]) -> list[View] | None:
    """The views that a function of arrays gives, found on blank memory. None if it copies."""
    item = view.dtype.itemsize
    blank = np.empty(view.buffer.shape, view.dtype)
    strides = [stride * item for stride in view.strides]
    with np.errstate(all="ignore"):
        arrays = function(np.ndarray(view.shape, view.dtype, blank, view.offset * item, strides))
    if not all(a.dtype == view.dtype and np.may_share_memory(a, blank) for a in arrays):
        return None
    offsets = [(array.ctypes.data - blank.ctypes.data) // item for array in arrays]
    return [
        View(view.buffer, offset, array.shape, tuple(step // item for step in array.strides))
        for offset, array in zip(offsets, arrays, strict=True)
    ]


def sliced(view: View, key: Key) -> View:
    key = key if ... in key else (*key, ...)
    if found := viewed(view, lambda array: [array[key]]):
        return found[0]
    shape = np.broadcast_to(0, view.shape)[key].shape  # It is empty.
    return View(view.buffer, 0, shape, dense_strides(shape))
