"""Values that know their exact zeros, and the interpreter that runs formulas on them.

A formula reads three sorts of value. A *flow* is the gradient or the tangent, or is computed from
it. A *coefficient* varies with the differentiated inputs. Both are `Marked`. Any other tensor is a
constant, and every zero of a constant is exact.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from runtime.autograd.zeros.masks import (
    Mask,
    all_of,
    any_of,
    filled,
    negated,
    settled,
    spread,
    tainted,
)
from runtime.dispatch import general
from runtime.dispatch.boxes import Box, Interpreter, detach, has_tangent
from runtime.dispatch.saved import buffers_of
from runtime.graph.recording import mode
from runtime.operators.operator import Operator
from runtime.operators.registry import ops
from runtime.tensor import Payload, Symbolic, Tensor, make


class Marked(Box):
    """A payload, and the mask `live` of its elements that are not exact zeros.

    A `rough` payload may hold anything at the others. So a chain of products is cleaned only once.
    """

    def __init__(self, inner: Payload, live: Mask, flows: bool, rough: bool) -> None:
        self.interpreter = _RULES
        self.inner, self.live, self.flows = inner, live, flows
        self.rough = rough and live is not True
        self.shape, self.dtype = inner.shape, inner.dtype
        self.clean: Tensor | None = None

    def concrete(self, purpose: str) -> Any:
        payload = unmarked(make(self))._payload
        return payload.concrete(purpose) if isinstance(payload, Box) else payload

    def has_tangent(self) -> bool:
        return has_tangent(make(self.inner))

    def detached(self) -> Marked:
        return Marked(detach(make(self.inner))._payload, self.live, self.flows, self.rough)

    def arrays(self) -> Iterable[Any]:
        return buffers_of(unmarked(make(self))._payload)

    def aliases(self, source: Payload) -> bool:
        return False


def marked(tensor: Tensor, live: Mask = True, flows: bool = True, rough: bool = False) -> Tensor:
    if tensor._payload.dtype.kind not in "fc":
        return tensor
    return make(Marked(tensor._payload, live, flows, rough), tensor._edge)


def as_seed(tensor: Tensor) -> Tensor:
    """A gradient or tangent that the user gave. Its zeros are exact, unless it varies itself."""
    if is_marked(tensor):
        return tensor
    varies = (tensor._edge is not None and mode.enabled) or has_tangent(tensor)
    return marked(tensor, varies or settled(tensor != 0))


def is_marked(value: object) -> bool:
    return isinstance(value, Tensor) and type(value._box) is Marked


def unmarked(tensor: Tensor) -> Tensor:
    """The value, with 0 at its exact zeros."""
    box = tensor._box
    if type(box) is not Marked or not box.rough:
        return raw(tensor)
    if box.clean is None or (mode.enabled and tensor._edge and not box.clean._edge):
        _note_repair()
        value, live = raw(tensor), box.live
        if mode.strong_zero:  # A zero that was computed still has a derivative of its own.
            live = any_of([live, value == value])
        if isinstance(live, bool):
            box.clean = value if live else ops.zeros(value.shape, dtype=value.dtype)
        else:
            box.clean = ops.where(live, value, 0)
    return box.clean


def live_in(tensor: Tensor) -> Mask:
    """Where the tensor is not an exact zero."""
    box = tensor._box
    if type(box) is not Marked:
        return settled(tensor != 0)
    return all_of([box.live, settled(raw(tensor) != 0)]) if mode.strong_zero else box.live


def raw(tensor: Tensor) -> Tensor:
    """The value, with whatever it holds at its exact zeros."""
    box = tensor._box
    return make(box.inner, tensor._edge) if type(box) is Marked else tensor


def _note_repair() -> None:
    if mode.interceptor is not None:
        mode.interceptor.saw_repair = True


def _flows(tensor: Tensor) -> bool:
    return type(tensor._box) is Marked and tensor._box.flows


def _is_fused(operator: Operator, arguments: Sequence[Any]) -> bool:
    """Whether the kernel may hide what it selects and multiplies, which a composite would show."""
    flows = any(map(_flows, general.tensors_in(arguments)))
    return operator.backward is None or (flows and "linear" not in operator.kind)


def _is_elementwise(operator: Operator) -> bool:
    return "pointwise" in operator.kind and operator.returns is None


class _Rules(Interpreter):
    """Each rule gives the outputs, each with its mask and whether it is rough."""

    level = sys.maxsize  # No other transform opens inside a formula.

    def expands(self, operator: Operator, arguments: Sequence[Any]) -> bool:
        return _is_fused(operator, arguments) and not _is_elementwise(operator)

    def call(self, operator: Operator, arguments: Sequence[Any]) -> list[Tensor]:
        call = _Call(operator, arguments)
        found: Sequence[tuple[Tensor, Mask, bool]]
        if operator.composite is not None and _is_fused(operator, arguments):
            found = call.fused()
        elif operator.backward is None:
            found = call.unknown()
        elif operator.built_in == "where.self":  # The one rule that no fact gives.
            found = call.choice()
        elif "pointwise" in operator.kind and "linear" in operator.kind:
            found = call.weighted_sum()
        elif "linear" in operator.kind or "view" in operator.kind:
            found = call.linear()
        elif "pointwise" in operator.kind and call.factors:
            found = call.product()
        elif len(call.factors) > 1:
            found = call.contraction()
        else:
            found = call.kernel() if call.factors or call.flows else call.unknown()
        return [marked(value, live, bool(call.flows), rough) for value, live, rough in found]


_RULES = _Rules()
_Results = list[tuple[Tensor, Mask, bool]]


class _Call:
    """One call of an operator. Operands are known by their place among all its tensors."""

    def __init__(self, operator: Operator, arguments: Sequence[Any]) -> None:
        self.operator, self.arguments = operator, arguments
        named = zip(operator.names, arguments, strict=True)
        cells = [(name, t) for name, value in named for t in general.tensors_in([value])]
        self.tensors = [tensor for _, tensor in cells]
        inputs = operator.backward.inputs if operator.backward else ()
        self.inputs = [at for at, (name, _) in enumerate(cells) if name in inputs]
        self.factors = [at for at, (name, _) in enumerate(cells) if name in operator.factors]
        self.flows = [at for at, tensor in enumerate(self.tensors) if _flows(tensor)]

    def run(self, changed: dict[int, Tensor] | None = None) -> list[Tensor]:
        """The outputs on clean values, or on others in their place."""
        others = changed or {}
        supply = (others[at] if at in others else unmarked(t) for at, t in enumerate(self.tensors))
        arguments = general.with_tensors(self.arguments, supply)
        return self.operator.unpacked(general.general_call(self.operator, arguments))

    def reach(self, changed: dict[int, Tensor]) -> list[Mask]:
        """Where the outputs are not zero on these stand-ins."""
        given = {
            at: detach(changed[at] if at in changed else unmarked(t))
            for at, t in enumerate(self.tensors)
        }
        return [settled(output != 0) for output in self.run(given)]

    def unknown(self) -> _Results:
        return [(output, True, False) for output in self.run()]

    def fused(self) -> _Results:
        """The composite gives the mask. The kernel gives the value, which it keeps from overflow."""
        shadow = self.operator.composite(*general.each_tensor(self.arguments, detach))
        return [(self.run()[0], live_in(shadow) if is_marked(shadow) else True, True)]

    def choice(self) -> _Results:
        condition, first, second = self.tensors
        one, other = live_in(first), live_in(second)
        chosen = settled(condition)
        taken = False if one is False else all_of([chosen, one])
        left = False if other is False else all_of([negated(chosen), other])
        return [(self.run()[0], one if one is other else any_of([taken, left]), False)]

    def weighted_sum(self) -> _Results:
        weights = {at: self._weight(at) for at in self.inputs}
        terms = [at for at, weight in weights.items() if weight != 0]
        if len(self.inputs) == 1:
            term = self.tensors[self.inputs[0]]
            if not (terms and np.isfinite(weights[terms[0]])) or term._box.rough:
                return self._rough(self.inputs, bool(terms) and live_in(term))
        if len(terms) < len(weights):
            _note_repair()
        absent = {at: filled(False, 0, self.tensors[at]) for at in self.inputs if at not in terms}
        return [(self.run(absent)[0], any_of(live_in(self.tensors[at]) for at in terms), False)]

    def _weight(self, place: int) -> Any:
        """What one operand of a weighted sum is multiplied by: the sum, when it alone is 1."""
        if any(isinstance(value, Symbolic) for value in self.arguments):
            return 1
        units = (np.array(at == place, t._payload.dtype) for at, t in enumerate(self.tensors))
        return self.operator.forward(*general.with_tensors(self.arguments, units))

    def product(self) -> _Results:
        return self._rough(self.factors, all_of(live_in(self.tensors[at]) for at in self.factors))

    def _rough(self, places: Sequence[int], live: Mask) -> _Results:
        return [(out, live, True) for out in self.run({at: raw(self.tensors[at]) for at in places})]

    def linear(self) -> _Results:
        outputs = self.run()
        lives = {at: live_in(self.tensors[at]) for at in self.inputs}
        is_view = "view" in self.operator.kind
        adds_none = is_view or "reduction" in self.operator.kind or not self.flows
        if adds_none and all(live is True for live in lives.values()):
            return [(output, True, False) for output in outputs]
        source, live = self.tensors[0], lives[self.inputs[0]]
        if is_view and not isinstance(live, bool) and outputs[0].dtype == source.dtype:
            masks = list(map(settled, self.run({0: spread(live, source.shape)})))
        else:
            masks = self._taint_reaches(lives, {}, len(outputs))
        return [(output, mask, False) for output, mask in zip(outputs, masks, strict=True)]

    def _taint_reaches(
        self, lives: dict[int, Mask], others: dict[int, Tensor], count: int
    ) -> list[Mask]:
        taints = {at: tainted(live, self.tensors[at]) for at, live in lives.items()}
        try:
            return self.reach(others | taints)
        except ValueError:  # It checks that its input is finite.
            return [True] * count

    def kernel(self) -> _Results:
        """All that is known is that it is linear in some operands, as a formula is in its flows."""
        carriers = self.factors or self.flows
        lives = {at: live_in(self.tensors[at]) for at in carriers}
        is_pointwise = "pointwise" in self.operator.kind
        if not is_pointwise and all(live is True for live in lives.values()):
            return self.unknown()
        finite = {
            at: settled(ops.isfinite(unmarked(tensor)))
            for at, tensor in enumerate(self.tensors)
            if at not in lives and tensor.dtype.kind in "fc" and not is_pointwise
        }
        tame, other = (
            {at: _tamed(unmarked(self.tensors[at]), mask, level) for at, mask in finite.items()}
            for level in (2, 3)
        )
        outputs, results = self.run(), []
        masks = self._taint_reaches(lives, tame, len(outputs))
        if any(mask is not True for mask in finite.values()):
            # What is the same whatever stands in for NaN and infinity met them only at exact zeros.
            _note_repair()
            counts = {at: filled(live, 1, self.tensors[at]) for at, live in lives.items()}
            trials = zip(
                self.run(counts | tame), self.run(counts | other), self.run(tame), strict=True
            )
            outputs = [
                ops.where(first == second, tamed, output)
                for output, (first, second, tamed) in zip(outputs, trials, strict=True)
            ]
        for output, live in zip(outputs, masks, strict=True):
            if is_pointwise and len(lives) == 1:
                live = all_of([live, *lives.values()])
            if live is not True and not self.factors:  # A formula may bend its flow after all.
                live = any_of([live, settled(ops.abs(detach(output)) > 0)])
            results.append((output, live, True))
        return results

    def contraction(self) -> _Results:
        """A sum of products, from which the terms that have an exact zero are left out."""
        lives = {at: live_in(self.tensors[at]) for at in self.factors}
        if all(live is True for live in lives.values()):
            return self.unknown()
        values = {at: unmarked(self.tensors[at]) for at in self.factors}
        counts = {at: filled(live, 1, values[at]) for at, live in lives.items()}
        finite = {
            at: settled(ops.isfinite(value))
            for at, value in values.items()
            if any(live is not True for other, live in lives.items() if other != at)
        }
        unruly = {at: mask for at, mask in finite.items() if mask is not True}
        (live,), (value,) = self.reach(counts), self.run()
        if unruly:
            _note_repair()
            met = any_of(
                self.reach(counts | {at: filled(negated(mask), 1, values[at])})[0]
                for at, mask in unruly.items()
            )
            tamed = self.run({at: _chosen(mask, values[at], 0) for at, mask in unruly.items()})[0]
            value = _chosen(met, value, tamed)
        return [(value, live, False)]


def _chosen(mask: Mask, value: Tensor, other: Tensor | int) -> Tensor:
    return (
        value
        if mask is True
        else ops.where(mask if mask is not False else spread(mask, ()), value, other)
    )


def _tamed(tensor: Tensor, finite: Mask, level: float) -> Tensor:
    """Irregular numbers near `level` for the others, since equal ones could make a matrix singular."""
    if finite is True:
        return tensor
    places = ops.reshape(ops.arange(tensor.numel(), dtype=np.float64), tensor.shape)
    return _chosen(finite, tensor, ops._cast(level + ops.sin(places * places), tensor.dtype))
