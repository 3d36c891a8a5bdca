"""Collects the steps of a graph, and knows where each value lies and what may be overwritten."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gradsmith._compiler import ir
from gradsmith._compiler.backends.c import sizes, support
from gradsmith._compiler.backends.c.elements import C_TYPES, COPY, DType, Formula
from gradsmith._compiler.backends.c.orders import axis_order
from gradsmith._compiler.backends.c.sizes import Int, Symbol
from gradsmith._compiler.backends.c.steps import (
    INTEGER,
    INTEGERS,
    TINY,
    Buffer,
    Instruction,
    Map,
    Routine,
    Shape,
    Step,
    View,
    buffers_written,
    dense_strides,
    integer,
)
from gradsmith._compiler.backends.c.views import Key, may_overlap, sliced, viewed
from gradsmith._compiler.ir import Call, Graph, Node, Size, Value

_MOST_RESERVED = 1 << 24  # Bytes. An array that may be no larger gets a place for its largest size.
_BAD_SIZE = "gs_fail(GS_BAD_SIZE)"


class Unsupported(Exception):
    """C cannot run this node. What has been added for it so far does no harm."""


def fits(value: Value) -> bool:
    """Whether C can hold it, and its size is known and not 0."""
    return value.is_static and value.dtype in C_TYPES and value.size > 0


def stored_as(value: Value) -> DType:
    """A tape is the address of its last record."""
    return INTEGER if value.dtype.kind == "O" else value.dtype


class Builder:
    def __init__(self, graph: Graph, later: Sequence[Graph] = (), outer: Builder | None = None):
        """`later` graphs may read this one's values. `outer` has the node of which it is a region."""
        self.graph, self.outer = graph, outer
        self.steps: list[Step] = []
        self.views: dict[Value, View] = {}
        self.readers: dict[Value, list[Node | None]] = defaultdict(list)  # None is the caller.
        self.last: dict[Value, float] = {}  # The position of the last reader.
        for part in (graph, *later):
            for at, node in enumerate(part.nodes):
                for value in node.operands:
                    self.readers[value].append(node)
                    if node.operator is not ir.primitives.EXTENT:  # That reads no element.
                        self.last[value] = at if part is graph else math.inf
            for value in part.outputs:
                self.readers[value].append(None)
                self.last[value] = math.inf
        self.runs: int = outer.runs if outer else 1  # How many records of each PUSH may pile up.
        self.position = -1  # Of the node that is being lowered.
        self.homes: dict[Value, View] = {}  # Dense memory in which a value is wanted.
        self.carries: list[View] = []
        self.carried: dict[Value, View] = {}  # The carry that a value will become.
        self.records: dict[Node, tuple[Int, list[View]]] = {}  # The address and fields of a PUSH.
        self.owned: set[Buffer] = set()  # They may be overwritten, if their values are dead.
        self._aliases: dict[Buffer, dict[Value, None]] = defaultdict(dict)
        self._copies: dict[View, View] = {}
        self._numbers: dict[Value, Int] = {}
        self._checked: set[object] = set(outer._checked) if outer else set()

    def nodes(self) -> Iterator[Node]:
        for position, node in enumerate(self.graph.nodes):
            self.position = position
            yield node
        self.position += 1

    # Where values lie.

    def view(self, value: Value) -> View:
        if value not in self.views:
            if value.constant is None:
                raise Unsupported("a length is known only after the call")
            self.views[value] = self.constant(value.constant)
        return self.views[value]

    def constant(self, contents: ArrayLike) -> View:
        array = np.asarray(contents, order="C")
        return Buffer(array.shape, array.dtype, constant=array).whole()

    def bind(self, value: Value, view: View) -> None:
        """The view's lengths define the value's Sizes, or else must agree with them."""
        if value.shape != view.shape and view.buffer.given is not value:
            for extent, actual in zip(value.shape, view.shape, strict=True):
                if type(extent) is Size and extent not in self.views:
                    self.views[extent] = integer(actual)
            view = self.fitted(view, self.shape(value))
        self.views[value] = view
        self._aliases[view.buffer][value] = None

    def new(self, shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> View:
        """New memory, with its axes in some order."""
        order = range(len(shape)) if order is None else order
        stored = tuple(shape[axis] for axis in order)
        buffer = self._room(stored, dtype) if Symbol in map(type, shape) else Buffer(stored, dtype)
        view = View(buffer, 0, stored, dense_strides(stored))
        return view.permuted([order.index(axis) for axis in range(len(shape))])

    def _room(self, shape: Shape, dtype: DType) -> Buffer:
        """For an array whose lengths vary."""
        most = math.prod(max(0, sizes.most(extent)) for extent in shape)
        if most * dtype.itemsize <= _MOST_RESERVED:
            return Buffer((most,), dtype)
        if most >= sizes.BOUNDED:
            product = " * ".join(f"(double){{{axis}}}" for axis in range(len(shape)))
            self.check(f"{product} < 0x1p50", [*map(integer, shape)], "gs_fail(GS_NO_MEMORY)")
        return Buffer((0,), dtype, address=self.taken(math.prod(shape) * dtype.itemsize))

    def taken(self, nbytes: Int, alignment: int = 64, lasts: bool = False) -> Symbol:
        """The address of memory from an arena."""
        cell, arena = Buffer((), INTEGER), "lasting" if lasts or not self.outer else "scratch"
        taking = f"{{1}} = gs_take({{{arena}}}, {{0}}, {alignment})"
        text = f"if (UNLIKELY(!({taking}))) return gs_fail(GS_NO_MEMORY);"
        self.add(Instruction(text, (integer(nbytes),), (cell.whole(),)))
        return sizes.variable(cell)

    def define(self, value: Value, order: Sequence[int] | None = None) -> View:
        """Memory for a value, with its axes in some order."""
        shape, home = self.shape(value), self.homes.get(value)
        if home is None or home.shape != shape or (order and [*order] != sorted(order)):
            home = self.new(shape, stored_as(value), order)
        else:
            self.homes = {other: place for other, place in self.homes.items() if place != home}
        self.views[value] = home
        return home

    def recycled(self, value: Value, reads: Sequence[View]) -> View | None:
        """A dead carry, for a pointwise result that is carried on. Its own needs no swap."""
        own = self.carried.get(value)
        if own is None or value in self.homes or sizes.most(own.size) <= TINY:
            return None
        maps = [step for step in self.steps if isinstance(step, Map)]
        least = sizes.usual(own.size) // 2
        seen = [
            *map(View.squeezed, reads),
            *(v for m in maps for v in m.reads if sizes.usual(v.size) > least),
        ]
        for carry in (own, *self.carries):
            # A loop that reads it in another order could not fuse with the write.
            is_aligned = {view for view in seen if view.buffer is carry.buffer} == {
                carry.squeezed()
            }
            if carry[1:] == own[1:] and carry.dtype == own.dtype and is_aligned:
                is_taken = any(
                    self.views.get(v) == carry for v in self.graph.nodes[self.position].outputs
                )
                if not is_taken and not self.living(carry.buffer) and self.claim(carry):
                    self.views[value] = carry
                    return carry
        return None

    def results(self, call: Call) -> list[View]:
        return [self.define(value) for value in call.outputs]

    # Integers.

    def number(self, given: Value | float) -> Int:
        """An integer with no axes, as it is now."""
        if not isinstance(given, Value):
            return int(given)
        view = self.view(given)
        if view.dtype.kind not in "iub":
            raise Unsupported("a number is not whole")
        if view.buffer is INTEGERS:
            return view.offset
        if view.buffer.constant is not None and view.is_fixed:
            return int(view.buffer.constant.flat[view.offset])
        if given not in self._numbers:
            low, high = given.bounds if isinstance(given, Size) else (-math.inf, math.inf)
            bounds = int(max(low, -sizes.WIDEST - 1)), int(min(high, sizes.WIDEST))
            self._numbers[given] = self.variable(view, *bounds)
        return self._numbers[given]

    def variable(self, view: View, *bounds: Int) -> Symbol:
        return sizes.variable(self.copy(view.squeezed(), INTEGER).buffer, *bounds)

    def shape(self, value: Value) -> Shape:
        if value.is_static:
            return value.shape
        shape = tuple(map(self.number, value.shape))
        for extent in shape:
            self.require(extent, ">=", 0)
        return shape

    def check(self, condition: str, reads: Sequence[View], failure: str) -> None:
        key = condition, *reads
        if key not in self._checked:
            if all(view.buffer is INTEGERS for view in reads):  # Memory may change.
                self._checked.add(key)
            text = f"if (UNLIKELY(!({condition}))) return {failure};"
            self.add(Instruction(text, tuple(reads), (), True))

    def require(self, left: Int, relation: str, right: Int, failure: str = _BAD_SIZE) -> None:
        if not sizes.follows(left, relation, right):
            self.check(f"{{0}} {relation} {{1}}", [integer(left), integer(right)], failure)

    def _check_index(self, index: Int, extent: Int) -> None:
        if not (sizes.follows(index, "<", extent) and sizes.follows(index, ">=", -extent)):
            numbers = [integer(x) for x in (sizes.wrapped(index, extent), extent, index)]
            self.check("(uint64_t){0} < (uint64_t){1}", numbers, "gs_out_of_bounds({2}, {1})")
            if not isinstance(index - extent, Symbol):
                raise Unsupported("an index is always out of range")

    # Views of views.

    def part(self, view: View, key: object) -> View:
        """`view[key]`, whose indices are checked. The key may hold Sizes."""
        known: Key = ir.mapped(key, self.number)
        if any(isinstance(part, slice) and isinstance(part.step, Symbol) for part in known):
            raise Unsupported("a slice's step varies")
        return sliced(view, known, self._check_index)

    def fitted(self, view: View, shape: Shape) -> View:
        """The view, broadcast. Lengths that are not known to agree are checked."""
        if view.shape == shape:
            return view
        for own, wanted in zip(
            view.shape[::-1], (*shape[::-1], *[1] * len(view.shape)), strict=False
        ):
            if own != 1:
                self.require(own, "==", wanted)
        return view.broadcast(shape)

    def common_shape(self, views: Sequence[View]) -> Shape:
        """What they broadcast to, if they do."""
        rank = max(len(view.shape) for view in views)
        axes = zip(*[(1,) * (rank - len(view.shape)) + view.shape for view in views], strict=True)
        return tuple(next((n for n in extents if n != 1), 1) for extents in axes)

    def copy(self, view: View, dtype: DTypeLike | None = None) -> View:
        result = self.new(view.shape, np.dtype(dtype or view.dtype))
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
            own = view.squeezed()
            if own.shape == tuple(extent for extent in shape if extent != 1):
                strides = iter(own.strides)
                steps = tuple(0 if extent == 1 else next(strides) for extent in shape)
                return View(view.buffer, view.offset, shape, steps)
        self.require(view.size, "==", math.prod(shape))
        return self.dense(view)._replace(shape=shape, strides=dense_strides(shape))

    # Steps.

    def add(self, step: Step) -> None:
        self.steps.append(step)
        self.owned.update(buffers_written(step))

    def map(
        self,
        formula: Formula,
        reads: Sequence[View],
        writes: Sequence[View],
        reduction: str | None = None,
    ) -> None:
        shape = writes[0].shape
        if 0 in shape:
            if reduction:
                raise Unsupported("there is nothing to combine")
            return
        targets, sources = tuple(view.squeezed() for view in writes), []
        for view in reads:
            source = self.fitted(view, shape).squeezed()
            if any(source != target and may_overlap(source, target) for target in targets):
                source = self._spared(source)
            sources.append(source)
        self.add(Map(targets[0].shape, formula, tuple(sources), targets, reduction))

    def combined(
        self, kind: str, term: Formula, reads: Sequence[View], kept: Shape, dtype: DType
    ) -> View:
        """The sums or extremes of a formula, over the axes for which `kept` has 1."""
        total = self.new(kept, dtype, axis_order(reads[0].shape, reads))
        self.map(term, reads, [total.broadcast(reads[0].shape)], reduction=kind)
        return total

    def routine(
        self, title: str, reads: Sequence[View], writes: Sequence[View], /, **parameters: object
    ) -> None:
        """A parameter may be a Symbol, or a list of integers. A read may also be a write."""
        numbers: list[Int] = []

        def spelled(x: object) -> object:
            if isinstance(x, list):
                return ", ".join(str(spelled(item)) for item in x)
            if not isinstance(x, Symbol):
                return x
            numbers.append(x)
            return f"((long)p[{len(reads) + len(writes) + len(numbers) - 1}])"

        texts = {name: spelled(x) for name, x in parameters.items()}
        text = support.filled(f"{title}.c", **{"real": C_TYPES[reads[0].dtype], **texts})
        given = [self.dense(view) if view.buffer is INTEGERS else view for view in reads]
        self.add(Routine(title, text, tuple(given), tuple(writes), tuple(numbers)))

    # Writing in place.

    def _spared(self, view: View) -> View:
        return self.copy(view.without_repeats()).broadcast(view.shape)

    def living(self, buffer: Buffer, also: Collection[Value] = ()) -> list[Value]:
        """The values in a buffer that are read after this node, or are among `also`."""
        aliases = self._aliases[buffer]
        for value in [*aliases]:
            if self.views[value].buffer is not buffer or self.last.get(value, -1) < self.position:
                del aliases[value]
        return [value for value in aliases if self.last[value] > self.position or value in also]

    def claim(self, view: View, part: View | None = None, also: Collection[Value] = ()) -> bool:
        """Whether a part of a view, or else all of its buffer, can now be overwritten.

        The values there that are still needed move elsewhere, if that costs less than a copy of it.
        """
        if view.buffer not in self.owned or not view.is_compact:
            return False
        living = self.living(view.buffer, also)
        moved = [v for v in living if part is None or may_overlap(self.views[v], part)]
        cost = sum(sizes.usual(self.views[value].without_repeats().size) for value in moved)
        if moved and cost >= sizes.usual(view.size):
            return False
        for value in moved:
            self.bind(value, self._spared(self.views[value]))
        for pair in [*self._copies.items()]:
            if view.buffer in (pair[0].buffer, pair[1].buffer):
                del self._copies[pair[0]]
        return True

    def overwritten(self, old: Value, new: Value, part: View) -> View:
        """Memory for `new` that starts as `old`. It is the same, if a part of that can be claimed."""
        view = self.view(old)
        if self.claim(view, part):
            self.views[new] = view
        else:
            self.map(COPY, [view], [self.define(new)])
        return self.views[new]
