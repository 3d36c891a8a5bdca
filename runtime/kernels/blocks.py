"""Runs pointwise code on large arrays one cache-sized block at a time.

Temporaries then stay in the cache and never reach the size at which they cost page faults.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from runtime.kernels import buffers, layouts, probes, threads

LARGE = 1 << 16  # Elements.
BLOCK_BYTES = 1 << 17
_SHARE = 1 << 19  # Elements, for each thread at the least.
_SHARED_BLOCK_BYTES = 1 << 19  # Threads wait for each other between NumPy's calls, so make fewer.
_SHORT_ROW = 16  # NumPy's cost for each row is most of the work on rows up to this length.
_LONG_ROW = 128
_SMALLER = 3  # How many times, for an operand to be worth laying out afresh.


class Layout:
    """An order of axes in memory, in which some values can be cut along one leading axis.

    Where all are dense in that order they become vectors. Otherwise they are cut into rows.
    """

    def __init__(self, like: np.ndarray, values: Sequence[Any]) -> None:
        self.order = layouts.axis_order(like)
        self.ordered = tuple([like.shape[axis] for axis in self.order])
        self.values = [self._arranged(value, like.shape) for value in _following(like, values)]
        arrays = [value for value in self.values if isinstance(value, np.ndarray)]
        is_flat = all([array.flags.c_contiguous or not any(array.strides) for array in arrays])
        self.shape = (like.size,) if is_flat else tuple([n for n in self.ordered if n > 1])
        self.values = [
            v.reshape(self.shape) if isinstance(v, np.ndarray) else v for v in self.values
        ]

    def _arranged(self, value: object, shape: tuple[int, ...]) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        if value.shape == shape:
            return value.transpose(self.order)
        if value.size == 1:
            return value[(0,) * value.ndim]
        return np.broadcast_to(value, shape).transpose(self.order)

    def restore(self, array: np.ndarray) -> Any:
        return array.reshape(self.ordered).transpose(np.argsort(self.order))


def _leading(values: Sequence[Any], shape: tuple[int, ...]) -> Any:
    """The operand whose layout the result should follow."""
    whole = [v for v in values if isinstance(v, np.ndarray) and v.shape == shape]
    return next((v for v in whole if all(v.strides)), whole[0] if whole else None)


def _for_outer(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Memory for a result that is larger than any operand, such as the gaps between points.

    Where its rows would be short, the longest axis lies last. Later results follow this one.
    """
    longest = shape.index(max(shape)) if len(shape) > 1 else 0
    if len(shape) < 2 or not 1 < shape[-1] <= _SHORT_ROW or shape[longest] < _LONG_ROW:
        return buffers.empty(shape, dtype)
    moved = buffers.empty((*shape[:longest], *shape[longest + 1 :], shape[longest]), dtype)
    return np.moveaxis(moved, -1, longest)


def _following(model: np.ndarray, values: Sequence[Any]) -> Sequence[Any]:
    """The values, with each small one that strides along the model's rows laid out as that is."""
    if model.flags.c_contiguous:
        return values
    inner = layouts.axis_order(model)[-1]

    def laid(value: np.ndarray) -> np.ndarray:
        whole = np.broadcast_to(value, model.shape)
        own = whole[tuple([slice(None if step else 1) for step in whole.strides])]
        if abs(whole.strides[inner]) <= value.itemsize or _SMALLER * own.size > model.size:
            return value
        copy = layouts.empty_like(model, own.dtype, own.shape)
        copy[...] = own
        return np.broadcast_to(copy, model.shape)

    return [laid(v) if isinstance(v, np.ndarray) and v.size > 1 else v for v in values]


def _shape(values: Sequence[Any]) -> tuple[int, ...]:
    shapes = {value.shape for value in values if isinstance(value, np.ndarray)}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


def _each_part(work: Callable[[slice], Any], starts: range, workers: int) -> None:
    parts = [slice(start, start + starts.step) for start in starts]
    threads.each(work, parts, workers, uses_blas=False)


def _parts(values: Sequence[Any], part: slice) -> list[Any]:
    return [value[part] if isinstance(value, np.ndarray) else value for value in values]


def apply_ufunc(ufunc: np.ufunc, *values: Any, spare: np.ndarray | None = None) -> Any:
    """`ufunc(*values)` into pooled memory, or over the array `spare` if that fits."""
    shape = _shape(values)
    kinds = [type(v) if type(v) in (int, float, complex) else np.asarray(v).dtype for v in values]
    dtype = ufunc.resolve_dtypes((*kinds, None))[-1]
    if spare is not None and (spare.shape, spare.dtype) == (shape, dtype):
        result = spare
    elif (like := _leading(values, shape)) is None:
        result = _for_outer(shape, dtype)
    else:
        result = layouts.empty_like(like, dtype)
    values = (*_following(result, values),)
    workers = threads.count(result.size // _SHARE)
    if workers == 1:
        return ufunc(*values, out=result)
    # The parts are runs of the axis that is outermost in memory.
    order = layouts.axis_order(result)
    axis = next((axis for axis in order if shape[axis] >= workers), order[0])
    after = [slice(None)] * (len(shape) - axis - 1)
    is_cut = [np.ndim(v) > len(after) and np.shape(v)[-1 - len(after)] > 1 for v in values]

    def work(part: slice) -> None:
        key: tuple[Any, ...] = (..., part, *after)
        ufunc(
            *[v[key] if cut else v for v, cut in zip(values, is_cut, strict=True)], out=result[key]
        )

    step = max(1, shape[axis] * (_SHARE // 2) // result.size)
    _each_part(work, range(0, shape[axis], step), workers)
    return result


def _as_planned(plan: list[Any], spare: np.ndarray | None) -> list[Any]:
    """The last call may write over `spare`, unless that is a result itself."""
    calls = [at for at, item in enumerate(plan) if type(item) is probes.Planned]
    if any(item is spare for item in plan):
        spare = None
    for at in calls:
        call = plan[at]
        plan[at] = apply_ufunc(call.ufunc, *call.inputs, spare=spare if at == calls[-1] else None)
    return plan


def apply(
    function: Callable[..., Sequence[Any]], values: Sequence[Any], reuse: bool = False
) -> Sequence[Any]:
    """`function(*values)`, for a pointwise function that returns a sequence of arrays or None.

    With `reuse`, the first value belongs to the call, and a result may take over its memory.
    """
    plan = probes.planned(function, values)
    if plan is not None:
        return _as_planned(plan, values[0] if reuse else None)
    like = _leading(values, _shape(values))
    if like is None:
        return function(*values)
    layout = Layout(like, values)
    flat, length = layout.values, layout.shape[0]
    row_bytes = like.nbytes // max(1, length)
    if not 0 < row_bytes <= _SHARED_BLOCK_BYTES:
        return function(*values)
    workers = threads.count(like.size // _SHARE)
    step = max(1, (BLOCK_BYTES if workers == 1 else _SHARED_BLOCK_BYTES) // row_bytes)
    # The first block shows what the results are.
    size = max(1, min(BLOCK_BYTES // row_bytes, length))
    given = _parts(flat, slice(size))
    blocks = function(*given)
    # A result that is the first value, or does not vary, needs no memory of its own.
    results = [values[0] if block is given[0] else block for block in blocks]
    reuse = reuse and not any(
        isinstance(block, np.ndarray) and np.may_share_memory(block, given[0]) for block in blocks
    )
    targets: dict[int, Any] = {}
    for at, block in enumerate(blocks):
        if block is not given[0] and np.shape(block) == (size, *layout.shape[1:]):
            if reuse and block.dtype == values[0].dtype and values[0].shape == like.shape:
                targets[at], reuse = flat[0], False
            else:
                targets[at] = buffers.empty(layout.shape, block.dtype)
            targets[at][:size] = block
            results[at] = layout.restore(targets[at])

    def work(part: slice) -> None:
        found = function(*_parts(flat, part))
        for at, target in targets.items():
            target[part] = found[at]

    if targets:
        _each_part(work, range(size, length, step), workers)
    return results
