"""In-place writes. Each is a new value for a region of a base, and a new history for that base."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from runtime import dtypes, kernels
from runtime.dispatch import boxes, general, views
from runtime.dispatch.gradients import ZERO
from runtime.dispatch.regions import Region
from runtime.dispatch.saved import Savers
from runtime.errors import BadType, BadValue, explained
from runtime.graph.nodes import AccumulateGrad, Edges, Extras, Node, Values, rebind
from runtime.graph.recording import announce, mode, note_unrecorded, switched
from runtime.memory import sharing, write_log
from runtime.memory.ownership import as_array
from runtime.operators.registry import ops
from runtime.tensor import Tensor, make, set_payload, wrap


class CopySlices(Node):
    """The gradient of a write: the region's goes to the value, and the rest to the old base."""

    __slots__ = ()
    inputs = ("self", "value")
    saves = {"indices": inputs}  # noqa: RUF012

    @staticmethod
    def on_arrays(
        grad: np.ndarray, wanted: Edges, saved: Values, options: Values
    ) -> tuple[Any, Any]:
        """The engine gives this node a buffer of its own, so the cost is that of the region."""
        region: Region = options[0]
        view = region.view_of_array(grad)
        if view is None:
            tensors = [[i if i is None else wrap(i) for i in indices] for indices in saved]
            rest, part = CopySlices.on_tensors(wrap(grad), wanted, tensors, options)
            return rest._array, None if part is None else part._array
        if not saved:
            part = as_array(view) if wanted[1] else None
            view[...] = 0
            return grad, part
        key = kernels.indexing.key_of(saved[0])
        part = view[key] if wanted[1] else None
        if not region.accumulate:
            if part is not None:
                survivors = kernels.indexing.survivors(view.shape, saved[0])
                part = part if survivors is np.True_ else np.where(survivors, part, 0)
            view[key] = 0
        return grad, part

    @staticmethod
    def on_tensors(grad: Tensor, wanted: Edges, saved: Any, options: Values) -> tuple[Any, Any]:
        region: Region = options[0]._replace(indices=saved[0] if saved else None)
        rest, part = grad, None
        if wanted[0] and not region.accumulate:
            rest = region.replaced(grad, ops.zeros((), dtype=grad.dtype))
        if wanted[1]:
            part = view = region.view_of(grad)
            if saved:
                part = ops._written(view, region.indices, region.accumulate)
        return rest, part


class CopyBackwards(Node):
    """The gradient of a write to all of a base. Its old value no longer matters."""

    __slots__ = ()
    inputs = ("self", "value")

    @staticmethod
    def on_arrays(
        grad: Tensor | np.ndarray, wanted: Edges, saved: Values, options: Values
    ) -> tuple[Any, Any]:
        return ZERO, grad

    on_tensors = on_arrays


def overwrite(
    target: Tensor, value: Tensor, indices: Sequence[Any] | None = None, accumulate: bool = False
) -> None:
    """Write `value`, broadcast and cast, to `target` or to `target[indices]`."""
    view = target._view
    if (
        view is not None
        and indices is None
        and mode.interceptor is None
        and view.same_as(value._view)
    ):
        return  # Python ends `x[i] += y` by assigning the view, already written, to itself.
    base = target if view is None else view.base
    cut = view and view.cut
    if not mode.enabled:
        note_unrecorded([value])
    recording = mode.enabled and (base._edge is not None or value._edge is not None)
    if recording and cut == "no_grad":
        raise RuntimeError(
            "this view was made under no_grad and is being written to outside it, so the write "
            "cannot be recorded. Make the view and the write in the same mode."
        )
    if recording and cut == "detach":
        if value._edge is not None:
            raise RuntimeError("a value that requires grad cannot be written through detach()")
        recording = False
    if recording and type(base._edge) is AccumulateGrad:
        what = "a leaf" if view is None else "a view of a leaf"
        raise RuntimeError(
            f"{what} that requires grad cannot be written in place, since its gradient would be "
            "that of a value which is gone. Write to a clone(), or under no_grad()."
        )
    dtype = (target._box or target._array).dtype
    if (value._box or value._array).dtype != dtype:
        value = ops._cast(value, dtype)
    interpreter = boxes.interpreter_for((base, value, *(indices or ())))
    if cut == "detach" and base._box is not None and type(base._box) is not type(target._box):
        # Detaching left a tangent behind. The values change, and the derivative stays as it was.
        if boxes.interpreter_for((target, value, *(indices or ()))) is not None:
            raise RuntimeError(
                "a write through detach() cannot be followed here. Write to the tensor itself."
            )
        interpreter = None
    if interpreter is None:
        _store(write_log.in_memory(target), value._array, indices, accumulate)
        if recording and dtype.kind in "fc":
            region = Region(view.steps() if view else (), indices, accumulate)
            rebind(base, history(base, region, value))
            views.invalidate(base)
        return
    if mode.interceptor not in (None, interpreter):
        mode.interceptor.may_write(base)
    with switched(enabled=recording):
        region = Region(view.steps() if view else (), indices, accumulate)
        written = interpreter.overwrite(base, region, value)
    set_payload(base, written._payload)
    if recording:
        rebind(base, written._edge)
    views.invalidate(base)


def write_region(base: Tensor, region: Region, value: Tensor) -> Tensor:
    """`base` after a write in place, for an interpreter that keeps other tensors inside its box."""
    overwrite(region.view_of(base), value, region.indices, region.accumulate)
    return base


def _store(array: np.ndarray, value: Any, indices: Sequence[Any] | None, accumulate: bool) -> None:
    if not array.flags.writeable:
        raise RuntimeError(
            "this tensor's memory is read-only, or several of its elements are one in memory, as "
            "after expand(). Write to a clone()."
        )
    key = None
    if indices is not None:
        indices = general.payloads_of(indices)
        key = kernels.indexing.key_of(indices)
    # Everything that can fail comes before the log and the memory change.
    shape = array.shape if key is None else array[key].shape
    if value.shape not in (shape, ()):
        value = kernels.indexing.fitted(value, shape)
    if array.ndim == 1 and value.base is not None and np.may_share_memory(array, value):
        value = value.copy()  # Along one axis, NumPy may read what it has already overwritten.
    write_log.note_write(array, key)
    if indices is None:
        array[...] = value
    else:
        kernels.indexing.store(array, indices, value, accumulate)


def history(base: Tensor, region: Region, value: Tensor) -> Node:
    """The node of a write that has been made in place."""
    node, payload = CopyBackwards() if region.is_whole else CopySlices(), base._box or base._array
    node.start((base._edge, value._edge), payload.shape, payload.dtype)
    if not region.is_whole:
        node.options = (Region(region.steps, None, region.accumulate),)
        node.extras = Extras()  # The long path is the one that gives it a buffer of its own.
    if region.indices is not None:
        node.saved = (general.payloads_of(region.indices),)
    announce(node)
    return node


def in_place(
    function: Callable[..., Any], target: Tensor, /, *arguments: object, **keywords: object
) -> Any:
    """The in-place variant of an operator: its value, written over its first argument."""
    if mode.enabled and mode.savers is None:
        return _protected(in_place, function, target, arguments, keywords)
    start = write_log.tick()
    result = function(target, *arguments, **keywords)
    try:
        _check_fit(target, result, resizable=False)
        _adopt(target, result, start)
    except RuntimeError as error:
        raise explained(error, f"{_name_of(function)}_", [("self", target)]) from None
    return target


def into(
    function: Callable[..., Any],
    out: Tensor | Sequence[Tensor],
    /,
    *arguments: object,
    **keywords: object,
) -> Any:
    """The `out=` variant of an operator."""
    if mode.enabled and mode.savers is None:
        return _protected(into, function, out, arguments, keywords)
    start = write_log.tick()
    results = function(*arguments, **keywords)
    results = (results,) if isinstance(results, Tensor) else tuple(results)
    targets = tuple(out) if isinstance(out, tuple | list) else (out,)
    try:
        if len(results) != len(targets):
            raise BadType(f"`out` must be {len(results)} tensors")
        for target, result in zip(targets, results, strict=True):
            _check_fit(target, result, resizable=True)
        for target, result in zip(targets, results, strict=True):
            if target._payload.shape != result._payload.shape:
                views.unlink(target)
                set_payload(target, np.empty(result._payload.shape, target._payload.dtype))
            _adopt(target, result, start)
    except RuntimeError as error:
        raise explained(error, _name_of(function), [("out", out)]) from None
    return out


def _protected(
    variant: Callable[..., Any],
    function: Callable[..., Any],
    target: Tensor | Sequence[Tensor],
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
) -> Any:
    """Whatever the call saves from the memory that it is about to overwrite, it must copy."""
    with switched(savers=Savers()):
        return variant(function, target, *arguments, **keywords)


def _name_of(function: Callable[..., Any]) -> str:
    """An overload's function is called `mul_scalar`, but its user wrote `mul`."""
    for operators in getattr(function, "__globals__", {}).get("OPERATORS", {}).values():
        for operator in operators:
            if operator.function is function:
                return str(operator.name)
    return str(function.__name__)


def _check_fit(target: Tensor, result: Tensor, resizable: bool) -> None:
    if not isinstance(target, Tensor):
        raise BadType("can only write to a Tensor")
    old, new = target._payload, result._payload
    if new.dtype != old.dtype and not dtypes.can_cast(new.dtype, old.dtype):
        raise BadType(f"a {new.dtype} result cannot be stored in a {old.dtype} tensor")
    if new.shape != old.shape and not (resizable and math.prod(old.shape) == 0):
        raise BadValue(f"the result has shape {list(new.shape)}, which does not fit")


def _adopt(target: Tensor, result: Tensor, start: int) -> None:
    """Write an operator's result, which was computed after the stamp `start`, over `target`."""
    node = result._edge
    if target._box or result._box or mode.interceptor or target._array.dtype != result._array.dtype:
        overwrite(target, result)
    elif not mode.enabled:
        _store(write_log.in_memory(target), result._array, None, False)
    elif (
        node is None
        or node.seq < start
        or target._view is not None
        or result._view is not None
        or type(target._edge) is AccumulateGrad
    ):
        overwrite(target, result)
    else:
        # The operator's own node becomes the target's, and keeps no second copy of its result.
        array = result._array
        _store(write_log.in_memory(target), array, None, False)
        is_saved = node.saved and any(value is array for value in node.saved)
        if is_saved and not sharing.is_shared(target._array):
            node.saved = tuple(target._array if value is array else value for value in node.saved)
            node.seq = write_log.tick()  # It saves what the write left there.
            mode.savers.new.append(weakref.ref(node))
        rebind(target, node)
        views.invalidate(target)


def alias(tensor: Tensor) -> Tensor:
    """Another tensor with the same payload and edge."""
    return make(tensor._box or write_log.addressable(tensor), tensor._edge)
