"""The short path of an operator, made from its record: the call on plain, real, small tensors.

The generator writes this path out only for operators so cheap that reading the record would show.
Every other generated function calls one of the functions here, which hand whatever is not plain to
`Operator.dispatch`. They are closures because a cell is the quickest place to read a fact from.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from types import NoneType
from typing import Any, NoReturn

import numpy as np

from runtime.dispatch.boxes import unbatched_generator
from runtime.dtypes import NOT_COMPLEX, PUBLIC, REAL
from runtime.graph.recording import mode, record_several
from runtime.kernels.blocks import LARGE
from runtime.memory.ownership import fresh, fresh_each
from runtime.memory.strides import lay_out
from runtime.operators.arguments import converter
from runtime.operators.operator import Operator
from runtime.operators.promotion import keeps_floats
from runtime.tensor import Tensor, wrap

Call = Callable[..., Any]
# The exact types of an option that needs no conversion, and the conversions of the others.
_PLAIN = {"Scalar": (int, float), "int": (int,), "float": (float,), "bool": (bool,), "str": (str,)}
_CONVERSIONS = {
    "int[]": converter("int[]"),
    "ScalarType": converter("ScalarType"),
    "Generator": unbatched_generator,
}
_KNOWN = {"Tensor", "Index", *_PLAIN, *_CONVERSIONS}


def short_path(operator: Operator) -> Call:
    """A function that takes what `operator.dispatch` takes, and gives the same sooner."""
    if any(kind.removesuffix("?") not in _KNOWN for kind in operator.types):
        return operator.dispatch
    if operator.forward is None:
        is_bare = not (operator.promote or operator.sharding or operator.layout or operator.returns)
        if not is_bare:
            return operator.dispatch
        return _unary_composite(operator) if operator.types == ("Tensor",) else _composite(operator)
    backward = operator.backward
    if operator.returns is list or "view" in operator.kind:
        return operator.dispatch
    if (dtypes := _plain_dtypes(operator)) is None:
        return operator.dispatch
    is_simple = not (backward.notes or backward.copies) if backward else operator.composite is None
    if is_simple and operator.layout == ("operands",) and "pointwise" in operator.kind:
        if operator.types == ("Tensor",):
            return _unary(operator, *dtypes)
        if operator.types == ("Tensor", "Tensor") and dtypes[1] is None:
            return _binary(operator, dtypes[0])
    return _any_kernel(operator, dtypes)


def _plain_dtypes(operator: Operator) -> list[Any] | None:
    """For each Tensor, the dtypes that need no promotion, or None if it must be like an earlier one.

    Complex inputs take the general path, which knows whether they can be differentiated.
    """
    rule, sharing = operator.promote or (None, ())
    inputs = operator.backward.inputs if operator.backward else ()
    names = [operator.names[at] for at in operator.tensor_positions]
    found: dict[str, Any] = {name: NOT_COMPLEX if name in inputs else PUBLIC for name in names}
    if alike := [name for name in names if name in sharing]:
        if operator.types[operator.names.index(alike[0])].endswith("?"):
            return None
        if not keeps_floats(rule):
            first: Collection[Any] = {np.dtype(rule)}
            if np.dtype(rule) not in NOT_COMPLEX:
                return None
        elif rule == "float" or len(alike) < len(sharing):  # A Python float may promote integers.
            first = REAL
        else:
            first = NOT_COMPLEX if rule == "real" or set(alike) & set(inputs) else PUBLIC
        found |= dict.fromkeys(alike) | {alike[0]: first}
    return list(found.values())


def _gives_new_array(operator: Operator) -> bool:
    """A pack's word is not taken for it, since a mistake there would alias in silence."""
    return type(operator.forward) is np.ufunc or (operator.fresh and not operator.is_users)


def _saver(operator: Operator, wanted: int) -> Call:
    """Picks a node's `saved` from a tuple of the arguments, the outputs and then None.

    `wanted` has a bit for each input, from the lowest, which is set if it requires grad.
    """
    assert operator.backward is not None
    names = operator.backward.inputs
    return operator.saver(tuple(name for bit, name in enumerate(names) if wanted >> bit & 1))


def _unary(operator: Operator, dtypes: Collection[Any]) -> Call:
    """An elementwise function of one tensor."""
    forward, backward, is_new = operator.forward, operator.backward, _gives_new_array(operator)
    save: Any = backward and _saver(operator, 1)

    def run(tensor: Tensor, *, out: Tensor | None = None) -> Any:
        try:
            array, record = tensor._array, mode.record
        except AttributeError:
            return operator.dispatch(tensor, out=out)
        if out is not None or array.dtype not in dtypes or array.size >= LARGE:
            return operator.dispatch(tensor, out=out)
        try:
            result = forward(array) if is_new else fresh(forward(array))
            if result.ndim > 1:
                lay_out("operands", result, array)
            if record and backward and tensor._edge:
                return record(backward, result, (tensor._edge,), save((array, result)))
            return wrap(result)
        except Exception as error:
            raise operator.failure(error, tensor) from None

    return run


def _binary(operator: Operator, dtypes: Collection[Any]) -> Call:
    """An elementwise function of two tensors of one dtype."""
    forward, backward, is_new = operator.forward, operator.backward, _gives_new_array(operator)
    if backward and backward.inputs != operator.names:
        return _any_kernel(operator, [dtypes, None])
    savers = [_saver(operator, wanted) for wanted in range(4)] if backward else []

    def run(first: Tensor, second: Tensor, *, out: Tensor | None = None) -> Any:
        try:
            left, right, record = first._array, second._array, mode.record
        except AttributeError:
            return operator.dispatch(first, second, out=out)
        is_plain = out is None and left.dtype in dtypes and right.dtype == left.dtype
        if not is_plain or left.size + right.size >= LARGE:
            return operator.dispatch(first, second, out=out)
        try:
            result = forward(left, right) if is_new else fresh(forward(left, right))
            if result.ndim > 1:
                lay_out("operands", result, left, right)
            if record and backward and (first._edge or second._edge):
                save = savers[(3 if second._edge else 1) if first._edge else 2]
                saved = save((left, right, result, None))
                return record(backward, result, (first._edge, second._edge), saved)
            return wrap(result)
        except Exception as error:
            raise operator.failure(error, first, second) from None

    return run


def _refuse(option: object) -> NoReturn:
    raise TypeError


def _options(operator: Operator) -> Sequence[tuple[int, Collection[type], Call]]:
    """Where each option stands, the types that are plain for it, and what converts the others."""
    found = []
    for at, kind in enumerate(operator.types):
        base, is_optional = kind.removesuffix("?"), kind.endswith("?")
        if base not in ("Tensor", "Index"):
            types = _PLAIN.get(base, ()) + (NoneType,) * (is_optional and base != "Generator")
            found.append((at, frozenset(types), _CONVERSIONS.get(base, _refuse)))
    return found


def _unary_composite(operator: Operator) -> Call:
    """A formula of other operators in one tensor, such as a transpose."""
    composite = operator.composite

    def run(tensor: Tensor, *, out: Tensor | None = None) -> Any:
        if out is not None or not isinstance(tensor, Tensor):
            return operator.dispatch(tensor, out=out)
        try:
            return composite(tensor)
        except Exception as error:
            raise operator.failure(error, tensor) from None

    return run


def _composite(operator: Operator) -> Call:
    """A formula of other operators, which do their own promotion and recording."""
    composite, options = operator.composite, _options(operator)
    tensors = [
        (at, (Tensor, NoneType) if operator.types[at].endswith("?") else Tensor)
        for at in operator.tensor_positions
    ]

    def run(*arguments: Any, out: Any = None, spelling: dict[str, Any] | None = None) -> Any:
        values = [*arguments]
        try:
            if out is not None or spelling:
                raise TypeError
            for at, kinds in tensors:
                if not isinstance(values[at], kinds):
                    raise TypeError
            for at, types, convert in options:
                if type(values[at]) not in types:
                    values[at] = convert(values[at])
        except Exception:
            pass  # The general path converts the argument, or says what is wrong with it.
        else:
            try:
                return composite(*values)
            except Exception as error:
                raise operator.failure(error, *arguments) from None
        return operator.dispatch(*arguments, out=out, spelling=spelling)

    return run


def _any_kernel(operator: Operator, dtypes: Sequence[Any]) -> Call:
    """A `forward` on any number of tensors and options, with any number of outputs."""
    forward, is_new = operator.forward, _gives_new_array(operator)
    backward: Any = operator.backward
    # A kernel with no formulas leaves it to its composite to record a graph.
    is_fused = backward is None and operator.composite is not None
    inputs = operator.tensor_positions if is_fused else operator.input_positions
    bits = {at: 1 << index for index, at in enumerate(inputs)}
    first = next((at for at, shares in operator.operands if shares), 0)
    tensors = [
        (at, operator.types[at].endswith("?"), allowed, bits.get(at))
        for at, allowed in zip(operator.tensor_positions, dtypes, strict=True)
    ]
    options, savers = _options(operator), functools.cache(functools.partial(_saver, operator))
    noter = backward and operator.noter
    is_pointwise, layout = "pointwise" in operator.kind, operator.layout
    count = 0 if operator.returns is None else len(operator.outputs)
    positions = operator.differentiable_outputs(count) if backward else ()

    def run(*arguments: Any, out: Any = None, spelling: dict[str, Any] | None = None) -> Any:
        values, edges, wanted = [*arguments], [], 0
        try:
            record = mode.record
            for at, is_optional, allowed, bit in tensors:
                tensor, edge = values[at], None
                if tensor is not None or not is_optional:
                    array = values[at] = tensor._array
                    edge = tensor._edge
                    if array.dtype not in (allowed or (values[first].dtype,)):
                        raise TypeError
                    if is_pointwise and array.size >= LARGE:
                        raise TypeError
                if bit:
                    edges.append(edge)
                    if edge and record:
                        wanted |= bit
            for at, types, convert in options:
                if type(values[at]) not in types:
                    values[at] = convert(values[at])
            is_plain = out is None and not spelling and not (wanted and is_fused)
        except Exception:  # The general path converts the argument, or says what is wrong with it.
            is_plain = False
        if not is_plain:
            return operator.dispatch(*arguments, out=out, spelling=spelling)
        try:
            if count:
                results = fresh_each(forward(*values), count)
                for at, result in enumerate(results):
                    if result.ndim > 1:
                        _lay_out(layout[at], result, values)
                if not wanted:
                    return operator.packed([*map(wrap, results)])
                everything = (*values, *results, None)
            else:
                result = forward(*values) if is_new else fresh(forward(*values))
                if result.ndim > 1:
                    _lay_out(layout[0], result, values)
                if not wanted:
                    return wrap(result)
                everything = (*values, result, None)
            saved, noted = savers(wanted)(everything), noter(everything)
            if not count:
                return record(backward, result, (*edges,), saved, noted)
            if len(positions) > 1:
                outputs = record_several(backward, results, positions, (*edges,), saved, noted)
            else:
                outputs, (at,) = [*map(wrap, results)], positions
                outputs[at] = record(backward, results[at], (*edges,), saved, noted)
            return operator.packed(outputs)
        except Exception as error:
            raise operator.failure(error, *arguments) from None

    return run


def _lay_out(rule: str, result: np.ndarray, values: Sequence[Any]) -> None:
    if rule not in ("rows", "columns"):
        lay_out(rule, result, *values)
    elif rule == "columns" or not result.flags.c_contiguous:
        lay_out(rule, result)  # These rules do not look at the operands.
