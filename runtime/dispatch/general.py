"""The general way to call an operator.

A generated function is this module specialised to plain, real, small tensors of one dtype.
Everything else comes here: numbers and ndarrays, promotion, large arrays, lists and boxes.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from runtime import dtypes
from runtime.dispatch import boxes, layouts, views
from runtime.dtypes import NUMBERS
from runtime.graph.nodes import Node, producer
from runtime.graph.recording import mode, note_unrecorded, record_general, record_several
from runtime.kernels import blocks
from runtime.memory import strides
from runtime.memory.ownership import fresh, fresh_each
from runtime.memory.snapshots import snapshot
from runtime.memory.write_log import addressable
from runtime.operators import meaning
from runtime.operators.operator import Operator
from runtime.operators.promotion import common_dtype
from runtime.operators.registry import ops
from runtime.tensor import ARRAYS, Symbolic, Tensor, make, wrap

_PAYLOADS = (*ARRAYS, boxes.Box)
boxes_recorded = False  # Until there are some, the engine need not look for them.


def prepared(operator: Operator, given: Sequence[Any]) -> list[Any]:
    """The arguments checked, converted and promoted."""
    arguments: list[Any] = []
    try:
        for convert, value in zip(operator.converters, given, strict=True):
            arguments.append(convert(value))
    except TypeError as error:
        raise TypeError(f"argument `{operator.names[len(arguments)]}`: {error}") from None
    _promote(operator, arguments)
    return arguments


def _promote(operator: Operator, arguments: list[Any]) -> None:
    """Turn numbers and ndarrays into tensors, and cast those that the operator promotes."""
    rule = operator.promotion
    sharing: list[Any] = []
    cells: list[tuple[list[Any], int, bool]] = []  # Each operand that may need another dtype.
    for at, shares in operator.operands:
        holder = arguments[at] if type(arguments[at]) is list else arguments
        for index in (at,) if holder is arguments else range(len(holder)):
            value = holder[index]
            if value is None:
                continue
            if type(value) is np.ndarray:
                value = wrap(_private(value, operator, operator.names[at], arguments))
                holder[index] = value
            if (shares and rule) or not isinstance(value, Tensor):
                cells.append((holder, index, shares))
            if shares:
                sharing.append(_operand(value))
    if not cells:
        return
    scalars = [arguments[at] for at in operator.promoted_scalars]
    sharing += [_operand(value) for value in scalars if value is not None]
    dtype: Any = common_dtype(rule, sharing) if sharing else None
    for holder, index, shares in cells:
        value = holder[index]
        if not isinstance(value, Tensor):
            wanted = dtype if shares else common_dtype(None, [_operand(value)])
            if type(value) in NUMBERS and mode.interceptor is None:
                holder[index] = wrap(wanted.type(value))
            else:
                holder[index] = ops.full((), value, dtype=wanted)
        elif value._payload.dtype != dtype:
            holder[index] = ops._cast(value, dtype)


def _operand(value: object) -> Any:
    """What stands for an argument in promotion: a payload or a Python number."""
    if isinstance(value, Tensor):
        return value._array if value._box is None else value._box
    return value.kind() if isinstance(value, Symbolic) else value


def _simply_wrapped(operator: Operator, given: Sequence[Any]) -> list[Any] | None:
    """The arguments with plain ndarrays and numbers made tensors, if there are any and no box.

    NumPy code meets its data like this all the time, and can then take the short path.
    """
    if mode.interceptor is not None or operator.function is None:
        return None
    sharing, loose = [], []
    for at, shares in operator.operands:
        value = given[at]
        if isinstance(value, Tensor) and value._box is None:
            value = value._array
        elif type(value) is np.ndarray and value.dtype in dtypes.PUBLIC:
            loose.append(at)
        elif shares and type(value) in (int, float) and not operator.promoted_scalars:
            loose.append(at)
        elif value is None:
            continue
        else:
            return None
        if shares:
            sharing.append(value)
    if not loose:
        return None
    arguments = list(given)
    for at in loose:
        if type(given[at]) is np.ndarray:
            arguments[at] = wrap(_private(given[at], operator, operator.names[at], given))
        else:
            arguments[at] = wrap(common_dtype(operator.promotion, sharing).type(given[at]))
    return arguments


def general_call(operator: Operator, given: Sequence[Any]) -> Any:
    if mode.levels and (dual := mode.levels[-1].short_call(operator, given)) is not None:
        return dual
    if (batch := boxes.batch.get()) and (member := batch.short_call(operator, given)) is not None:
        return member
    arguments = _simply_wrapped(operator, given)
    if arguments is not None:
        return operator.call(arguments)
    arguments = prepared(operator, given)
    if operator.forward is None:
        interpreter = operator.sharding and boxes.interpreter_for(arguments)
        if interpreter:
            return interpreter.compose(operator, arguments)
        result = _composed(operator, arguments)
        return result if operator.returns is None else operator.packed(result)
    interpreter = boxes.interpreter_for(arguments)
    if operator.is_random and batch is not None:
        interpreter = (
            batch if interpreter is None or interpreter.level < batch.level else interpreter
        )
    if operator.composite is not None and (
        (operator.backward is None and is_recorded(arguments))
        or (interpreter is not None and interpreter.expands(operator, arguments))
    ):
        return _composed(operator, arguments)
    if interpreter is None:
        if operator.promote and _were_cast(operator, given, arguments):
            return operator.call(arguments)
        if "view" in operator.kind:
            addressable(arguments[0])
        outputs = recorded(operator, arguments, evaluate(operator, payloads_of(arguments)))
    else:
        outputs = interpreter.call(operator, arguments)
    if "view" in operator.kind:
        for index, output in enumerate(outputs):
            views.note_view(output, arguments[0], operator, tuple(arguments[1:]), index)
    return operator.packed(outputs)


def _composed(operator: Operator, arguments: Sequence[Any]) -> Any:
    result = operator.composite(*arguments)
    if operator.layout:
        layouts.lay_out_new(operator.layout, operator.unpacked(result), tensors_in(arguments))
    return result


def _were_cast(operator: Operator, given: Sequence[Any], arguments: Sequence[Any]) -> bool:
    for at in operator.tensor_positions:
        if arguments[at] is not given[at] and isinstance(arguments[at], Tensor):
            return True
    return False


def pack_call(operator: Operator, given: Sequence[Any]) -> Any:
    """`general_call` for the operator of a user's pack, which NumPy code may call too."""
    arguments = meaning.for_tensors(given, operator.tensor_positions)
    if arguments is None:
        return general_call(operator, given)
    return meaning.call_for_numpy(operator.call, arguments)


Operator.general_call, Operator.pack_call = general_call, pack_call


def tensors_in(arguments: Sequence[Any]) -> list[Tensor]:
    found = []
    for value in arguments:
        if isinstance(value, Tensor):
            found.append(value)
        elif type(value) is list:
            found += tensors_in(value)
    return found


def contents(value: object) -> Iterator[Any]:
    """A user's value itself, or everything inside it if it is a list, a tuple or a mapping."""
    if isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from contents(item)
    else:
        yield value


def each_tensor(arguments: Sequence[Any], change: Callable[..., Any]) -> list[Any]:
    """The arguments with `change` applied to each tensor."""
    return [
        change(v) if isinstance(v, Tensor) else each_tensor(v, change) if type(v) is list else v
        for v in arguments
    ]


def with_tensors(arguments: Sequence[Any], values: Iterable[object]) -> list[Any]:
    """The arguments with these values, in order, in place of their tensors."""
    supply = iter(values)
    return each_tensor(arguments, lambda _: next(supply))


def payloads_of(arguments: Sequence[Any]) -> list[Any]:
    return [
        (v._box or v._array) if isinstance(v, Tensor) else payloads_of(v) if type(v) is list else v
        for v in arguments
    ]


def is_recorded(arguments: Sequence[Any]) -> bool:
    return mode.enabled and any([tensor._edge for tensor in tensors_in(arguments)])


def _private(
    array: np.ndarray, operator: Operator, name: str, arguments: Sequence[Any]
) -> np.ndarray:
    """An ndarray operand, copied if its memory may outlive the call."""
    if mode.interceptor is not None:
        return array  # A trace reads its captured arrays afresh, so it needs the original.
    if "view" in operator.kind:
        return array.copy()
    if operator.backward is None:
        may_save = operator.composite is not None and mode.enabled
    else:
        may_save = name in operator.backward.saves and (is_recorded(arguments) or bool(mode.levels))
    return snapshot(array) if may_save else array


def evaluate(operator: Operator, values: Sequence[Any]) -> list[Any]:
    """The outputs of `forward` as arrays, from arrays."""
    if "view" in operator.kind:
        return operator.unpacked(operator.forward(*values))
    results = _computed(operator, values)
    for rule, result in zip(itertools.cycle(operator.layout), results):
        if result.ndim > 1:
            strides.lay_out(rule, result, *values)
    return results


def _computed(operator: Operator, values: Sequence[Any]) -> list[Any]:
    forward = operator.forward
    if operator.returns is not None:
        count = None if operator.returns is list else len(operator.outputs)
        return fresh_each(forward(*values), count)
    if (
        "pointwise" in operator.kind
        and max([getattr(v, "size", 0) for v in values]) >= blocks.LARGE
    ):
        if type(forward) is np.ufunc:
            return [blocks.apply_ufunc(forward, *values)]
        if getattr(forward, "blockwise", False):
            return fresh_each(blocks.apply(lambda *part: (forward(*part),), values))
    return [fresh(forward(*values))]


def recorded(operator: Operator, arguments: Sequence[Any], results: Sequence[Any]) -> list[Tensor]:
    """Tensors for the payloads that a call gave, with its node behind them if one is needed."""
    backward = operator.backward
    if backward is None or not mode.enabled:
        if backward is not None and mode.unrecorded is not None:
            note_unrecorded(tensors_in([arguments[at] for at in operator.input_positions]))
        return list(map(make, results))
    edges: list[Any] = []
    wanted = set()
    for name, at in zip(backward.inputs, operator.input_positions, strict=True):
        for tensor in arguments[at] if type(arguments[at]) is list else [arguments[at]]:
            edges.append(None if tensor is None else tensor._edge)
            if edges[-1] is not None:
                wanted.add(name)
    if not wanted:
        return list(map(make, results))
    values = payloads_of(arguments)
    saved, options = operator.what_is_saved(values, results, wanted)
    positions = operator.differentiable_outputs(len(results))
    if operator.returns is not list and len(positions) == 1:
        outputs = list(map(make, results))
        at = positions[0]
        outputs[at] = record_general(backward, results[at], tuple(edges), saved, options)
    else:
        outputs = record_several(backward, results, positions, tuple(edges), saved, options)
    if (node := node_of(outputs)) is None:
        return outputs
    is_boxed = False
    for value in (*values, *results):
        for item in value if type(value) is list else (value,):
            is_boxed = is_boxed or isinstance(item, boxes.Box)
            if type(item) is complex or isinstance(item, _PAYLOADS) and item.dtype.kind == "c":
                has_complex(operator, [item])
                node.extend().needs_operators = backward.assumes_real
    if is_boxed:
        note_boxed(node)
    elif backward.blockwise and results[0].size >= blocks.LARGE:
        node.extend()  # The engine's long path reuses large buffers.
    return outputs


def note_boxed(node: Node) -> None:
    """The node has met a box, so a pass that reaches it must run on tensors."""
    global boxes_recorded
    node.extend().boxed = boxes_recorded = True


def node_of(outputs: Sequence[Tensor]) -> Any:
    for output in outputs:
        if output._edge:
            return producer(output._edge)[0]
    return None


def has_complex(operator: Operator, values: Sequence[Any]) -> bool:
    """Whether a call that is being differentiated has complex values, if it may have any."""
    found = any([type(value) is complex or value.dtype.kind == "c" for value in values])
    if found and not operator.complex:
        raise RuntimeError("its derivative is not defined for complex values")
    return found
