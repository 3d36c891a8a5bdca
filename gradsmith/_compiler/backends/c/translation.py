"""The formula for one element of a call, from what its entry states."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.backends.c import elements
from gradsmith._compiler.backends.c.elements import C_TYPES, DType, Formula, Term
from gradsmith._compiler.ir import Call, Value
from gradsmith._compiler.passes import expansion
from runtime.operators.operator import Operator

# Any other package might read state that changes between calls.
_PURE = {"math", "numpy", "runtime", "scipy"}

# For each argument, a tensor's dtype and None, or else an option and its text. The text tells apart
# options that compare equal, such as 0.0 and -0.0.
_Signature = tuple[tuple[Any, str | None], ...]


def formula_of(call: Call) -> Formula | None:
    """A pointwise call's `forward`, or failing that its `composite`, on its operands in order."""
    if "pointwise" not in call.operator.kind or (signature := _signature(call)) is None:
        return None
    return _pointwise(call.operator, signature, tuple([value.dtype for value in call.outputs]))


def term_of(call: Call) -> Formula | None:
    """What a reduction combines, on its operands in order."""
    if call.operator.term is None or (signature := _signature(call)) is None:
        return None
    return _term(call.operator.term, signature)


def _signature(call: Call) -> _Signature | None:
    if call.has_effect or not call.is_static or list in map(type, call.arguments):
        return None
    return tuple(
        [(a.dtype, None) if isinstance(a, Value) else (a, repr(a)) for a in call.arguments]
    )


@functools.lru_cache(maxsize=4096)
def _pointwise(
    operator: Operator, signature: _Signature, dtypes: tuple[DType, ...]
) -> Formula | None:
    if operator.source and _are_pure(line.split()[1] for line in operator.source[2]):
        if found := _on_terms(
            lambda *given: operator.unpacked(operator.forward(*given)), signature, dtypes
        ):
            return found
    return _composed(operator, signature, dtypes) if operator.composite else None


@functools.lru_cache(maxsize=1024)
def _term(term: Callable[..., object], signature: _Signature) -> Formula | None:
    read = inspect.getclosurevars(term).globals.values()
    if not _are_pure(item.__name__ if inspect.ismodule(item) else "" for item in read):
        return None
    return _on_terms(lambda *given: [term(*given)], signature)


def _are_pure(modules: Iterable[str]) -> bool:
    return all(name.partition(".")[0] in _PURE for name in modules)


def _on_terms(
    function: Callable[..., list[Any]],
    signature: _Signature,
    dtypes: tuple[DType, ...] | None = None,
) -> Formula | None:
    try:
        arguments = [Term(item) if text is None else item for item, text in signature]
        with np.errstate(all="ignore"):
            results = function(*arguments)
    except Exception:  # Code for whole arrays may object to an element in any way that it likes.
        return None
    if not all(isinstance(result, Term) for result in results):
        return None
    if dtypes is not None and tuple(result.dtype for result in results) != dtypes:
        return None
    return elements.formula([a for a in arguments if isinstance(a, Term)], results)


def _composed(
    operator: Operator, signature: _Signature, dtypes: tuple[DType, ...]
) -> Formula | None:
    """The formulas of a composite's calls as one, so that later stages see a single step."""
    arguments = tuple(Value((2,), item) if text is None else item for item, text in signature)
    call = Call(operator, arguments, tuple(Value((2,), dtype) for dtype in dtypes))
    if any(value.dtype not in C_TYPES for value in call.operands):
        return None
    if (graph := expansion.traced(operator.composite, call)) is None:
        return None
    terms = {value: Term(value.dtype) for value in graph.inputs}
    for value in ir.values_in([graph.outputs, *(node.operands for node in graph.nodes)]):
        if value.constant is not None:
            if value.shape or value.dtype not in C_TYPES:
                return None
            terms[value] = elements.converted(value.constant, value.dtype)
    for node in graph.nodes:
        if not isinstance(node, Call) or node.operator is operator:
            return None
        if (part := formula_of(node)) is None:
            return None
        terms.update(zip(node.outputs, part.on([terms[v] for v in node.operands]), strict=True))
    return elements.formula(*([terms[v] for v in side] for side in (graph.inputs, graph.outputs)))
