"""Checks what an entry states or implies about its result against what its code gives."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from codegen.commands.verification.checks import Outcome, attempt
from codegen.commands.verification.differences import SINGLE, Mismatch, agree
from runtime.dispatch import general
from runtime.dispatch.objects import ObjectOperator
from runtime.facts import Facts, Labels, Unknown, may_alias, widened
from runtime.graph.recording import switched
from runtime.operators.operator import Operator
from runtime.tensor import Tensor, wrap

Array = np.ndarray[Any, Any]

AXES, DTYPE, COMBINE, MEMORY = "`axes`", "`dtype`", "`combine`", "`fresh`"
_JOINS = {"sum": np.add, "mean": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def outcomes(operator: Operator, given: Sequence[Any]) -> Iterator[Outcome]:
    if isinstance(operator, ObjectOperator):
        operator, given = operator.inner_call(given)
    if not operator.outputs:
        return
    arguments = general.prepared(operator, given)
    _results(operator, general.payloads_of(arguments))  # A sample that raises shows nothing.
    try:
        facts = Facts(operator, arguments)
    except ValueError as error:
        if operator.axes is not None:  # Otherwise such a call just goes without facts.
            yield Outcome(AXES, None, Mismatch(str(error)))
        return
    problem = attempt(_shapes, facts)
    if problem is None and not operator.is_random:
        problem = attempt(_carried, facts) or attempt(_stacked, facts)
        yield Outcome(COMBINE, None, None if problem else attempt(_combined, facts))
    yield Outcome(AXES, None, problem)
    yield Outcome(DTYPE, None, attempt(_dtypes, operator, given))
    if operator.forward is not None:
        yield Outcome(MEMORY, None, attempt(_memory, facts))
    for kind in sorted(operator.kind & {"copy", "selection"}):
        yield Outcome(f"`kind: {kind}`", None, attempt(_chosen, facts, kind == "selection"))
    if operator.switch in ("step", "wrap"):
        yield Outcome("`switch`", None, attempt(_between_jumps, facts))


def _results(operator: Operator, values: Sequence[Any]) -> list[Array]:
    if operator.forward is not None:
        return list(map(np.asarray, general.evaluate(operator, values)))
    with switched(enabled=False):
        results = operator.unpacked(operator.dispatch(*values))
    return [np.asarray(result._payload) for result in results if isinstance(result, Tensor)]


def _arrays(facts: Facts) -> list[Array]:
    return [np.asarray(array) for _, array in facts.tensors]


def _shapes(facts: Facts) -> None:
    results = _results(facts.operator, facts.arguments)
    if facts.is_static and len(results) != len(facts.shapes):
        raise Mismatch(f"it gives {len(results)} outputs, and not {len(facts.shapes)}")
    for result, shape in zip(results, facts.shapes, strict=False):
        if shape is not None:
            pairs = zip(shape, result.shape, strict=False)
            if len(shape) != result.ndim or any(
                type(a) is not Unknown and a != b for a, b in pairs
            ):
                raise Mismatch(f"a result has shape {result.shape}, and not {shape}")
    if facts.regrouped is not None:
        if not np.array_equal(results[0].ravel(), _arrays(facts)[0].ravel(), equal_nan=True):
            raise Mismatch("it does not keep the order of the elements")


def _cut(array: Array, labels: Labels, label: str, part: slice) -> Array:
    key: Any = (*(part if own == label else slice(None) for own in labels), ...)
    return array[key]


def _on_parts(facts: Facts, label: str) -> Iterator[tuple[slice, int, list[Array]]]:
    """The results on the first index of a label and on the others, with how many those are."""
    arrays, whole = _arrays(facts), _results(facts.operator, facts.arguments)[0]
    sides = zip((*facts.inputs, facts.outputs[0]), (*arrays, whole), strict=True)
    size = next(array.shape[labels.index(label)] for labels, array in sides if label in labels)
    for part in (slice(1), slice(1, None)) if size > 1 else ():
        cut = [_cut(*pair, label, part) for pair in zip(arrays, facts.inputs, strict=True)]
        if label in facts.combined and part.start:
            is_added = (facts.operator.names[at] in facts.operator.added for at, _ in facts.tensors)
            cut = [
                0 * array if added else array for array, added in zip(cut, is_added, strict=True)
            ]
        values = facts.with_tensors(cut, _cut(whole, facts.outputs[0], label, part).shape)
        yield part, len(range(size)[part]), _results(facts.operator, values)


def _carried(facts: Facts) -> None:
    wholes = _results(facts.operator, facts.arguments)
    labels = {label for axes in facts.outputs for label in axes if label}
    for label in sorted(labels) if facts.regrouped is None else ():
        for part, _, results in _on_parts(facts, label):
            for at, (result, whole) in enumerate(zip(results, wholes, strict=True)):
                axes = facts.outputs[min(at, len(facts.outputs) - 1)]
                if at not in facts.caches and not agree(result, _cut(whole, axes, label, part)):
                    raise Mismatch(
                        f"the indices along axis {axes.index(label)} of the result depend on each "
                        "other. If they must, put that axis in parentheses"
                    )


def _combined(facts: Facts) -> None:
    operator, how = facts.operator, facts.operator.combine
    if how is None:
        return
    whole = _results(operator, facts.arguments)[0]
    for label in sorted(facts.combined):
        parts = [(count, results[0]) for _, count, results in _on_parts(facts, label)]
        total = sum(count for count, _ in parts)
        shares = [part * (count / total) if how == "mean" else part for count, part in parts]
        if shares and not agree(np.asarray(functools.reduce(_JOINS[how], shares)), whole):
            raise Mismatch(f"the result is not the {how} of the results on parts of the input")
    if operator.term is not None:
        terms = np.asarray(operator.term(*facts.arguments))
        found = getattr(np, how)(terms, facts.consumed_axes)
        if not agree(np.asarray(found).reshape(whole.shape).astype(whole.dtype), whole):
            raise Mismatch(f"the result is not the {how} of these terms")


def _stacked(facts: Facts) -> None:
    """Two calls at once, as `vmap` makes them, give what they give one by one."""
    if (found := widened(facts, 2)) is None:
        return
    wide, label = found
    firsts, seconds, stacks = _arrays(facts), [], []
    for first, (_, typed), labels in zip(firsts, wide.tensors, wide.inputs, strict=True):
        seconds.append(
            np.asarray(first * 0.75) if label in labels and first.dtype.kind in "fc" else first
        )
        pair = np.stack([first, seconds[-1]]).reshape(typed.shape) if label in labels else first
        stacks.append(pair)
    try:
        members = [_results(facts.operator, facts.with_tensors(x)) for x in (firsts, seconds)]
    except Exception:  # The table's code is the user's, and these values are not its sample's.
        return
    for at, result in enumerate(_results(facts.operator, wide.with_tensors(stacks))):
        if at not in facts.caches:
            expected = np.stack([member[at] for member in members], wide.outputs[at].index(label))
            if not agree(result, expected):
                raise Mismatch("it does not treat one more leading axis as `...` promises")


def _dtypes(operator: Operator, given: Sequence[Any]) -> None:
    """On the sample, in single precision, and on integers unless only formulas call it."""
    changes: list[dict[Any, Any]] = [{}, SINGLE]
    if not operator.name.startswith("_"):
        changes.append({np.dtype("f8"): np.dtype("i4")})
    for change in changes:

        def cast(tensor: Tensor, change: Any = change) -> Tensor:
            return wrap(tensor._array.astype(change.get(tensor._array.dtype, tensor._array.dtype)))

        found = stated = None
        with contextlib.suppress(Exception):  # It need not accept them.
            facts = Facts(operator, general.prepared(operator, general.each_tensor(given, cast)))
            found = tuple(result.dtype for result in _results(operator, facts.arguments))
        if found and (stated := facts.dtypes) and found[: len(stated)] != stated:
            inputs, ours, theirs = (
                ", ".join(map(str, dtypes))
                for dtypes in ([array.dtype for array in _arrays(facts)], found, stated)
            )
            raise Mismatch(f"on ({inputs}) it gives {ours}, and not {theirs}")


def _chosen(facts: Facts, may_be_option: bool) -> None:
    """Each element of the result is zero, an element of an input or, if it may be, an option."""
    options = [v for v in facts.arguments if may_be_option and type(v) in (int, float, complex)]
    for result in _results(facts.operator, facts.arguments):
        sources = [np.asarray(x).astype(result.dtype).ravel() for x in (*_arrays(facts), *options)]
        if not (np.isin(result, np.concatenate([[0], *sources])) | (result != result)).all():
            raise Mismatch("an element of its result comes from none of its inputs")


def _between_jumps(facts: Facts) -> None:
    """A small move of the first input leaves a `step` as it is, and moves a `wrap` along."""
    first, *others = _arrays(facts)
    if first.dtype != np.float64:
        return
    before = _results(facts.operator, facts.arguments)[0]
    is_right = np.zeros(before.shape, bool)
    for move in (1e-6, -1e-6):  # A sample may sit on a jump, which lies on one side only.
        after = _results(facts.operator, facts.with_tensors([first + move, *others]))[0]
        expected = before + move * (facts.operator.switch == "wrap")
        is_right |= np.isclose(after, expected, rtol=1e-12, atol=1e-9, equal_nan=True)
    if not is_right.all():
        raise Mismatch(f"between its jumps it does not behave as a `{facts.operator.switch}`")


def _memory(facts: Facts) -> None:
    operator, arrays = facts.operator, _arrays(facts)
    for result in operator.unpacked(operator.forward(*facts.arguments)):
        if not may_alias(operator) and isinstance(result, np.ndarray) and result.ndim:
            if any(np.may_share_memory(result, x) for x in arrays) or not result.flags.writeable:
                raise Mismatch("its result is not a new array")
