"""Which results of a tape can depend on which cotangents.

A pattern is a boolean matrix with a row for each element of a value, and a column for each element
of the cotangents. Each step is a *map*: such a matrix from the elements of an output to those of
one operand. The entry's `axes` always give one that is large enough.
"""

from __future__ import annotations

import functools
import math
import operator as builtin
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from gradsmith._transforms._sparse.tapes import (
    Operand,
    Step,
    is_contraction,
    is_improvised,
    operands_in,
)
from runtime.autograd import engine
from runtime.dispatch import general
from runtime.facts import Facts, Labels
from runtime.graph.recording import switched
from runtime.scopes import errstate
from runtime.tensor import Shape, Tensor, wrap

Pattern: TypeAlias = sparse.csr_array
Map = list[Pattern]  # Its factors, of which the last is applied first.
_MOST_ENTRIES, _WIDEST_STENCIL = 1 << 28, 32


def patterns_of(
    steps: Sequence[Step], sizes: Sequence[int], wanted: Sequence[int | None]
) -> list[Pattern | None]:
    """The pattern of each wanted flow. The first flows are the cotangents, with these sizes."""
    starts, total = np.cumsum([0, *sizes]), sum(sizes)
    known: dict[int | None, Pattern] = {
        at: _picking(np.arange(n) + starts[at], total) for at, n in enumerate(sizes)
    }
    last_use = {x.flow: at for at, step in enumerate(steps) for x in operands_in(step.arguments)}
    last_use.update(dict.fromkeys(wanted, len(steps)))
    for at, step in enumerate(steps):
        operands = operands_in(step.arguments)
        for output, maps in zip(step.outputs, _maps(step, operands), strict=True):
            parts = [_applied(step, found, known[operands[k].flow]) for k, found in maps.items()]
            if output.flow in last_use:
                known[output.flow] = functools.reduce(builtin.add, parts)
        for flow in {x.flow for x in operands if x.flow is not None and last_use[x.flow] == at}:
            del known[flow]
    return [None if flow is None else known[flow] for flow in wanted]


def _applied(step: Step, factors: Map, pattern: Pattern) -> Pattern:
    for factor in reversed(factors):
        is_picking = factor.nnz <= factor.shape[0]
        if is_picking and np.diff(pattern.indptr)[factor.indices].sum() > _MOST_ENTRIES:
            raise MemoryError(
                f"the matrix is not sparse: at {step.operator.name}, more than {_MOST_ENTRIES} "
                "pairs of elements may depend on each other"
            )
        pattern = factor @ pattern
    return pattern


def _maps(step: Step, operands: list[Operand]) -> list[dict[int, Map]]:
    """For each output, a map to each operand that is a flow."""
    operator = step.operator
    flows = [at for at, operand in enumerate(operands) if operand.flow is not None]
    if "pointwise" in operator.kind:
        shapes = [output.shape for output in step.outputs]
        return [{at: _broadcast(operands[at].shape, shape) for at in flows} for shape in shapes]
    try:
        facts = Facts(operator, step.arguments)
    except ValueError:
        facts = Facts(operator, step.arguments, opaque=True)
    if facts.regrouped is not None:
        return [{0: []}]
    if "reduction" not in operator.kind and (exact := _rearrangement(step, operands, flows)):
        return exact
    if is_contraction(operator) and len(flows) == 1 and len(operands) == 2:
        if (found := _by_constant(facts, operands, flows[0], step.outputs[0])) is not None:
            return [{flows[0]: [found]}]
    if len(operator.factors) == len(operands) == 2 and len(flows) == 1 and not operator.combine:
        if (found := _stencil(_Probe(step, operands, flows[0], np.ones))) is not None:
            return [{flows[0]: [found]}]
    labels = [*facts.outputs, *[()] * len(step.outputs)]
    return [
        {at: _by_labels(operands[at], facts.inputs[at], output, own) for at in flows}
        for output, own in zip(step.outputs, labels, strict=False)
    ]


def _picking(positions: np.ndarray, count: int) -> Pattern:
    """Each row has one entry, at its position, or none where that is negative."""
    positions = np.ravel(positions)
    kept = positions >= 0
    ends = np.concatenate([[0], np.cumsum(kept)])
    return Pattern((np.ones(ends[-1], bool), positions[kept], ends), (positions.size, count))


def _broadcast(source: tuple[int, ...], target: tuple[int, ...]) -> Map:
    count = math.prod(source)
    if count == math.prod(target):
        return []
    return [_picking(np.broadcast_to(np.arange(count).reshape(source), target), count)]


def _by_labels(operand: Operand, labels: Labels, output: Operand, own: Labels) -> Map:
    """An element can depend on all those that agree with it along the axes which they share."""
    sizes = dict(zip(own, output.shape, strict=False))
    pairs = zip(labels, operand.shape, strict=True)
    shared = {label: size for label, size in pairs if label and sizes.get(label) == size}
    count = math.prod(shared.values())
    gathered = _picking(_groups(operand.shape, labels, shared), count).T.tocsr()
    return [_picking(_groups(output.shape, own, shared), count), gathered]


def _groups(shape: tuple[int, ...], labels: Labels, shared: dict[str, int]) -> np.ndarray:
    groups = np.zeros(shape, np.intp)
    along = dict(zip(labels, np.indices(shape, sparse=True), strict=False))
    for label, size in shared.items():
        groups = groups * size + along[label]
    return groups


def _by_constant(facts: Facts, operands: list[Operand], at: int, output: Operand) -> Pattern | None:
    """A product with a constant has a term only where that is not zero, as in `A @ x`."""
    flow, constant = operands[at], operands[1 - at]
    sides = facts.inputs[at], facts.inputs[1 - at], facts.outputs[0]
    if constant.contents is None or not constant.shape or any(None in side for side in sides):
        return None
    found = np.nonzero(np.frombuffer(constant.contents, bool).reshape(constant.shape))
    free = {x: n for x, n in zip(sides[0], flow.shape, strict=True) if x not in sides[1]}
    terms, *rest = np.indices((len(found[0]), *free.values()), sparse=True)
    along = dict(zip(free, rest, strict=True))
    along.update((label, index[terms]) for label, index in zip(sides[1], found, strict=True))
    rows, columns = (
        np.ravel_multi_index([along[x] for x in labels], like.shape) if labels else 0
        for labels, like in ((sides[2], output), (sides[0], flow))
    )
    rows, columns, _ = (part.ravel() for part in np.broadcast_arrays(rows, columns, terms))
    shape = math.prod(output.shape), math.prod(flow.shape)
    return Pattern((np.ones(rows.size, bool), (rows, columns)), shape)


def _rearrangement(
    step: Step, operands: list[Operand], flows: list[int]
) -> list[dict[int, Map]] | None:
    """The exact maps of a step that only moves elements, or adds them up, as indexing does.

    A backward formula is linear in its cotangents. Without a coefficient the step is one fixed
    matrix, and is known by what it makes of the elements' own numbers.
    """
    is_fixed = all(x.flow is not None or x.dtype.kind not in "fc" for x in operands)
    if is_improvised(step.operator):
        return None
    if step.operator.backward is None or not (is_fixed or "linear" in step.operator.kind):
        return None
    if any(x.dtype.kind != "f" for x in (*(operands[at] for at in flows), *step.outputs)):
        return None
    found: list[dict[int, Map]] = [{} for _ in step.outputs]
    for at in flows:
        probe = _Probe(step, operands, at)
        for place, maps in enumerate(found):
            if (picks := _picks(probe.forward, operands[at].shape, place)) is not None:
                maps[at] = [picks]
            elif (picks := _picks(probe.backward, step.outputs[place].shape, place)) is not None:
                maps[at] = [picks.T.tocsr()]
            else:
                return None
    return found


def _stencil(probe: _Probe) -> Pattern | None:
    """The map of a product in which each result reads a few elements, as a convolution's does.

    With ones for the other factor, every n-th element alone is a step that only moves elements.
    """
    if probe.step.operator.is_users or any(x.dtype.kind != "f" for x in probe.step.outputs):
        return None
    counts = probe.forward(np.ones(probe.shape), 0)
    most = int(counts.max(initial=1))
    if (counts < 0).any() or most > _WIDEST_STENCIL:
        return None
    places = np.arange(math.prod(probe.shape)).reshape(probe.shape)
    for period in range(max(most, 1), 4 * most):
        parts = []
        for teeth in (places % period == start for start in range(period)):
            picks = _picks(
                lambda values, at, t=teeth: probe.forward(values * t, at), probe.shape, 0
            )
            if picks is None:
                break
            parts.append(picks)
        else:
            found = functools.reduce(builtin.add, parts)
            return found if np.array_equal(np.diff(found.indptr), counts.ravel()) else None
    return None


def _picks(linear: Callable[..., np.ndarray], shape: tuple[int, ...], place: int) -> Pattern | None:
    """The matrix of a linear map in which each result is one input, or zero. Any other gives None."""
    count = math.prod(shape)
    positions = linear(np.arange(1.0, count + 1).reshape(shape), place).ravel() - 1
    if not ((positions >= -1) & (positions < count) & (positions % 1 == 0)).all():
        return None
    positions = positions.astype(np.intp)
    # A sum can land on another's number, but not on its random value too.
    values = np.random.default_rng(0).uniform(1, 2, count)
    is_exact = np.array_equal(
        linear(values.reshape(shape), place).ravel(), np.append(values, 0)[positions]
    )
    return _picking(positions, count) if is_exact else None


class _Probe:
    """A step as a linear map of one operand, in doubles, with constants for the others."""

    def __init__(
        self,
        step: Step,
        operands: list[Operand],
        at: int,
        fill: Callable[[Shape], np.ndarray] = np.zeros,
    ) -> None:
        self.step, self.at, self.shape = step, at, operands[at].shape
        self.tensors = [
            wrap(
                fill(x.shape)
                if x.dtype.kind in "fc"
                else np.frombuffer(x.contents or b"", x.dtype).reshape(x.shape)
            )
            for x in operands
        ]

    def _outputs(self, value: Tensor) -> list[Tensor]:
        supply = (value if at == self.at else other for at, other in enumerate(self.tensors))

        def given(item: object) -> Any:
            if type(item) is list:
                return list(map(given, item))
            return next(supply) if type(item) is Operand else item

        operator = self.step.operator
        with errstate(all="ignore"):
            return operator.unpacked(general.general_call(operator, given(self.step.arguments)))

    def forward(self, values: np.ndarray, place: int) -> Any:
        return np.asarray(self._outputs(wrap(values))[place]._array)

    def backward(self, values: np.ndarray, place: int) -> np.ndarray:
        with switched(enabled=True):
            start = wrap(np.zeros(self.shape)).requires_grad_()
            output = self._outputs(start)[place]
        (found,) = engine.gradients([output], [wrap(values)], [start], create_graph=False)
        return np.full(self.shape, np.nan) if found is None else np.asarray(found._array)
