"""Lists to which a loop or a branch appends. One Run stands in such a list for many items."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from gradsmith._compiler.control import merging
from gradsmith._compiler.control.merging import Absent
from gradsmith._compiler.control.sharing import owner_of
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.trace import sizes
from gradsmith._compiler.trace.carried import number
from gradsmith.frontend.shadows import seen
from gradsmith.numpy._values import tensor_of
from runtime.graph.recording import mode
from runtime.methods.indexing import as_size
from runtime.operators.registry import ops
from runtime.tensor import Tensor

NEST = "nest"  # The form of items that are tuples or lists, and are kept as arrays.
_MOST_PADDED, _FEW = 2**16, 8


def refuse(*arguments: object, **keywords: object) -> NoReturn:
    raise Untraceable("a list that a loop or a branch appends to is used as no array can be")


class TooShort(BaseException):
    """A step reads an item from further back than its loop carries."""

    def __init__(self, run: Run) -> None:
        self.run = run


class Run:
    """The items are the `rows` for which `mask` holds. Inside their own loop they have no rows."""

    most = math.inf  # A bound on the number of rows, beside their symbol's own.

    def __init__(
        self, form: str, rows: Tensor | None, mask: Tensor | None = None, count: Any = None
    ) -> None:
        self.form, self.rows, self.mask = form, rows, mask
        self.count = count if rows is None or mask is not None else rows._payload.shape[0]

    @property
    def stack(self) -> Tensor:
        """The rows, where they must be known."""
        return refuse() if self.rows is None else self.rows

    @property
    def full_mask(self) -> Tensor:
        return ops.full(self.stack.shape[:1], True) if self.mask is None else self.mask

    def padded(self) -> Run:
        """The same items in a fixed number of rows, so that steps or arms may differ in how many."""
        rows = self.stack
        count, *shape = rows._payload.shape
        if type(count) is int:
            return self
        if (most := min(self.most, sizes.bounds_of(count)[1])) > _MOST_PADDED:
            refuse()
        known, parts = mode.interceptor.sizes, []
        known.require(known.computed(count, "min", int(most)), "==", count)
        for part, tail in ((rows, shape), (self.full_mask, ())):
            blanks = ops.zeros((int(most), *tail), dtype=part.dtype)
            parts.append(ops._slice_put(blanks, (slice(None, count),), part))
        return Run(self.form, *parts)

    def picked(self) -> Tensor:
        return self.stack if self.mask is None else ops.index(self.stack, [self.mask])

    def item(self, index: object) -> object:
        if self.form == NEST:
            refuse()
        row = ops._slice(rows := self.picked(), (index, ...))
        mode.interceptor.sharing.freeze(owner_of(rows))  # The items may be held elsewhere too.
        return merging.shown(self.form, row if self.form in ("array", "tensor") else ops.clone(row))

    __array__ = __bool__ = __eq__ = __float__ = __index__ = __iter__ = __len__ = __repr__ = refuse
    __hash__ = None  # type: ignore[assignment]


def has_run(value: object) -> bool:
    if type(value) is not list or id(value) not in getattr(mode.interceptor, "lists", ()):
        return False
    return Run in map(type, value)


def note(items: list[Any]) -> list[Any]:
    mode.interceptor.lists[id(items)] = items
    return items


def length(items: Sequence[object]) -> Any:
    runs = [item for item in items if type(item) is Run]
    counts = (run.picked()._payload.shape[0] if run.count is None else run.count for run in runs)
    return sum(counts, len(items) - len(runs))


def for_region(items: Sequence[Any]) -> Run:
    """One run of them all, with a number of rows that is known outside the current region."""
    return joined([item.padded() if _is_sized_here(item) else item for item in items])


def _is_sized_here(item: object) -> bool:
    if type(item) is not Run or item.rows is None:
        return False
    return getattr(item.rows._payload.shape[0], "scope", None) is mode.interceptor.scope


def as_row(item: Any) -> tuple[str, Tensor]:
    """The form of an item, and its tensor."""
    way = merging.held(item := number(item), mode.interceptor.scope.depth)
    if type(item) in (list, tuple) and item:
        run = joined(item)
        return NEST if run.form != "tensor" else refuse(), run.picked()
    if not way.form:
        refuse()
    return way.form, item if isinstance(item, Tensor) else tensor_of(seen(item))


def joined(items: Sequence[Any]) -> Run:
    """One run of them all."""
    if len(items) == 1 and type(items[0]) is Run:
        return items[0]
    runs = [
        item if type(item) is Run else Run((row := as_row(item))[0], ops._slice(row[1], (None,)))
        for item in items
    ]
    form, parts = alike(runs)
    masks = [run.full_mask for run in runs] if any(run.mask is not None for run in runs) else None
    return Run(form, ops.cat(parts) if parts[1:] else parts[0], ops.cat(masks) if masks else None)


def alike(runs: Sequence[Run]) -> tuple[str, list[Tensor]]:
    """The form that serves for all, and the rows of each in one dtype."""
    parts = [run.stack for run in runs]
    form, dtype = common([(run.form, part.dtype) for run, part in zip(runs, parts, strict=True)])
    if len({part.ndim for part in parts}) > 1:
        refuse()
    return form, [part if part.dtype == dtype else ops._cast(part, dtype) for part in parts]


def common(kinds: Sequence[tuple[str, Any]]) -> tuple[str, np.dtype[Any]]:
    forms = {form for form, _ in kinds}
    strong = {dtype for form, dtype in kinds if form != "number"}
    dtype = np.result_type(*(dtype for _, dtype in kinds))
    if strong - {dtype} or ("tensor" in forms and len(forms) > 1):
        refuse()
    return NEST if NEST in forms else min(forms, key=merging.FORMS.index), dtype


class Either:
    """What the arms of a branch append to one list, each padded to the same number of rows."""

    def __init__(self, runs: Sequence[Run | None]) -> None:
        stacks = [(run.form, run.stack._payload) for run in runs if run is not None]
        counts = [0 if run is None else run.stack._payload.shape[0] for run in runs]
        if not all(type(count) is int for count in counts):
            refuse()
        self.form, self.dtype = common([(form, rows.dtype) for form, rows in stacks])
        self.count, self.shape = max(counts), stacks[0][1].shape[1:]
        has_mask = any(run is not None and run.mask is not None for run in runs)
        self.has_mask = has_mask or min(counts) < self.count

    def padded(self, run: Run | None) -> list[Tensor]:
        parts = [] if run is None else [(ops._cast(run.stack, self.dtype), run.full_mask)]
        if lacking := self.count - sum(len(rows) for rows, _ in parts):
            blanks = ops.zeros((lacking, *self.shape), dtype=self.dtype)
            mode.interceptor.blanks.add(blanks._box.value)
            parts.append((blanks, ops.full((lacking,), False)))
        both = [ops.cat(part) if part[1:] else part[0] for part in zip(*parts, strict=True)]
        return both if self.has_mask else both[:1]

    def merged(self, results: Iterator[Tensor]) -> Run:
        return Run(self.form, next(results), next(results) if self.has_mask else None)


def flattened(stack: Tensor) -> Tensor:
    """The rows of each step, one after another."""
    shape = stack._payload.shape
    return ops.reshape(stack, (math.prod(shape[:2]), *shape[2:]))


def last(items: Sequence[Any], back: int) -> object:
    """`items[-back]`, if there is certain to be one that can be told without the others."""
    for at in reversed(range(len(items))):
        if type(item := items[at]) is not Run:
            if (back := back - 1) == 0:
                return item
        elif item.rows is None:
            raise TooShort(item)
        elif item.mask is not None and back == 1:
            return _last_or(item, last(items[:at], 1))
        elif item.mask is not None or item.form == NEST:
            break
        elif sizes.bounds_of(item.count)[0] >= back:
            return item.item(-back)
        elif type(item.count) is int:
            back -= item.count
        else:
            break
    return Absent.UNBOUND


def _last_or(run: Run, earlier: object) -> object:
    """The last of a few items that a branch may have appended, or else the one before them."""
    count = run.full_mask._payload.shape[0]
    if earlier is Absent.UNBOUND or run.form == NEST or type(count) is not int or count > _FEW:
        return Absent.UNBOUND
    mode.interceptor.keep([earlier])
    form, (first, rows) = alike([joined([earlier]), run])
    found = first[0]
    for at in range(count):
        found = ops.where(run.full_mask[at], rows[at], found)
    mode.interceptor.sharing.freeze(found)
    return merging.shown(form, found)


def item(items: list[Any], key: Any) -> object:
    if type(key) is slice:
        run, ends = joined(items), (key.start, key.stop, key.step)
        return note([Run(run.form, ops._slice(run.picked(), (slice(*map(as_size, ends)),)))])
    index = as_size(key)
    index = index if isinstance(index, sizes.Symbol) else operator.index(index)
    if type(index) is int and index >= 0 and Run not in map(type, items[: index + 1]):
        return items[index]
    is_counted = all(run.count is not None for run in items if type(run) is Run)
    back = index if type(index) is int and index < 0 or not is_counted else index - length(items)
    found = last(items, -back) if type(back) is int and back < 0 else Absent.UNBOUND
    return joined(items).item(index) if found is Absent.UNBOUND else found


def spelt_out(items: Sequence[Any]) -> list[object]:
    """A plain list, which costs the graph a node for each item."""
    made: list[object] = []
    for part in items:
        made += map(part.item, range(length([part]))) if type(part) is Run else [part]
    return made


def all_rows(run: Run, may_be_empty: bool = True) -> Tensor:
    """Without items a list has no shape of theirs either, so only one of numbers may be empty."""
    rows = run.picked()
    count, *shape = rows._payload.shape
    if (shape or not may_be_empty) and sizes.bounds_of(count := sizes.resolved(count))[0] <= 0:
        has_items = ops.gt(ops.full((), count, dtype=np.dtype(np.int64)), 0)
        mode.interceptor.check(has_items, "ValueError", "a list of arrays is empty")
    return rows


def as_array(items: Sequence[Any], may_be_empty: bool = True) -> Any:
    run = joined(items)
    form = "tensor" if run.form == "tensor" else "array"
    return merging.shown(form, ops.clone(all_rows(run, may_be_empty)))
