"""The second backward pass, which follows exact zeros. It runs when the first has met a NaN."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from runtime.autograd.accumulators import Eager
from runtime.autograd.visits import Visitor
from runtime.autograd.zeros.marks import is_marked, live_in, marked, unmarked
from runtime.autograd.zeros.masks import Mask, all_of, any_of, settled, tainted
from runtime.autograd.zeros.motion import Motion
from runtime.dispatch import general
from runtime.dispatch.gradients import ZERO, Gradient, Gradients, each_gradient, has_nan
from runtime.dispatch.writes import CopySlices
from runtime.errors import OpaqueObject
from runtime.graph.nodes import Node, Share
from runtime.graph.recording import mode, switched
from runtime.operators.registry import ops
from runtime.tensor import Tensor, wrap


class _Pair(NamedTuple):
    """A gradient as the ordinary pass has it, and the same with NaN at all but its exact zeros."""

    value: Any
    taint: Any


class _Paired(Eager):
    """Adds up marked gradients as pairs of arrays, so that a loop over `x[i]` stays linear."""

    def __init__(self, kind: type[Eager]) -> None:
        super().__init__(tensors=True)
        self.lanes = [Visitor(kind(False), None, False, False) for _ in _Pair._fields]

    def add(self, edge: Node, grad: object, source: int) -> None:
        for lane, part in zip(self.lanes, self._pair(grad), strict=True):
            lane.accumulator.add(edge, part, source)

    def _pair(self, grad: Any) -> Sequence[Any]:
        if type(grad) is Share:
            return [Share(grad.index, part) for part in self._pair(grad.grad)]
        if type(grad) is _Pair:
            return grad
        if grad is ZERO:
            return grad, grad
        grad = _as_flow(grad)
        return unmarked(grad)._array, tainted(live_in(grad), grad)._array

    def take(self, node: Node) -> Any:
        values, taints = (lane.accumulator.take(node) for lane in self.lanes)
        supply = iter(
            [t for t in taints if t is not None] if type(taints) is Gradients else [taints]
        )
        return each_gradient(
            values, lambda value: marked(wrap(value), settled(wrap(next(supply) != 0))), True
        )

    def moved(self, node: Node, wanted: tuple[Any, ...]) -> Sequence[Any]:
        """The results of a linear node, whose NumPy body serves both halves of a pair."""
        values, taints = (lane.visit(node, wanted) for lane in self.lanes)
        return [v if v is None else _Pair(v, t) for v, t in zip(values, taints, strict=True)]


class Careful(Visitor):
    """Takes over from `first`, and shows users' code nothing that it has already been shown.

    Its gradients are marked tensors. With `keeps_marks`, so are those that it captures.
    """

    def __init__(self, first: Visitor, motion: Motion, keeps_marks: bool) -> None:
        kind = type(first.accumulator)
        accumulator = kind(True) if first.tensors else _Paired(kind)
        super().__init__(accumulator, first.targets, first.accumulate, first.create_graph)
        self.tensors, self.motion, self.keeps_marks = first.tensors, motion, keeps_marks
        self.captured, self.callbacks, self.done = first.captured, first.callbacks, first.done
        self.has_nested = first.has_nested

    def visit(self, node: Node, wanted: tuple[Any, ...]) -> Sequence[Any]:
        extras = node.extras
        is_seen = mode.monitors or (extras is not None and (extras.hooks or extras.retained))
        if isinstance(self.accumulator, _Paired) and not (is_seen or node in (self.targets or ())):
            moves = node.forward_mode == "linear" and not (node.pointwise or node.opaque_inputs)
            if moves or type(node) is CopySlices:
                return self.accumulator.moved(node, wanted)
        return super().visit(node, wanted)

    def once(
        self, node: Node, step: str, given: Any, action: Callable[[Any], Any], like: object = None
    ) -> Any:
        if step == "kept" and self.keeps_marks and node in (self.targets or ()):
            self.captured[node] = _as_flow(given)
            return None
        if (node, step) not in self.done:
            with switched(careful=False):
                self.done[node, step] = action(each_gradient(given, self._plain, self.tensors))
        return _marked_like(self.done[node, step], like)

    def _plain(self, grad: object) -> Any:
        if not isinstance(grad, Tensor):
            return grad
        return unmarked(grad) if self.tensors else unmarked(grad)._array

    def _run(self, node: Node, grad: object, wanted: Any, owned: bool) -> Sequence[Any]:
        if not node.repeatable:
            return self._mended(node, grad, wanted, super()._run(node, grad, wanted, False))
        grad = each_gradient(grad, _as_flow, True)
        try:
            results = self._on_tensors(node, grad, wanted, self.motion.saved_by(node))
        except OpaqueObject:  # Nothing can be followed through it.
            plain = each_gradient(grad, self._plain, self.tensors)
            results = _marked_like(list(self._body(node, wanted, plain)), None)
        if node.pointwise and node.opaque_inputs and type(grad) is not Gradients:
            # Whatever foreign code does with the gradient, the Jacobian is diagonal.
            return each_gradient(list(results), lambda r: _limited(r, live_in(grad)), True)
        return results

    def _mended(
        self, node: Node, grad: object, wanted: Any, results: Sequence[Any]
    ) -> Sequence[Any]:
        """What a user's backward gave, less the NaN that it made of exact zeros.

        It takes a second call to follow those, so the first must have shown no effect.
        """
        grad = each_gradient(grad, _as_flow, True)
        lives = [
            live_in(flow)
            for flow in general.tensors_in([*grad] if type(grad) is Gradients else [grad])
        ]
        if mode.interceptor is not None or all(live is True for live in lives):
            return results
        values = each_gradient(list(results), unmarked, True)
        if not has_nan(general.tensors_in(values)):
            return results
        if all(live is False for live in lives):
            return each_gradient(values, lambda value: marked(value, False, rough=True), True)
        if self.has_nested or not getattr(node, "is_pure", False):
            return results
        try:
            again = self._on_tensors(node, grad, wanted, self.motion.saved_by(node))
        except RuntimeError:
            return results
        return [
            (
                marked(ops.where(ops.isnan(old), unmarked(new), old), live_in(new))
                if is_marked(new)
                else first
            )
            for first, old, new in zip(results, values, again, strict=True)
        ]


def _as_flow(grad: Gradient) -> Tensor:
    """A formula may return a constant, such as `zeros_like(grad)`."""
    tensor = grad if isinstance(grad, Tensor) else wrap(grad)
    if is_marked(tensor) and tensor._box.flows:
        return tensor
    return marked(unmarked(tensor), live_in(tensor))


def _limited(result: Tensor, live: Mask) -> Tensor:
    return marked(unmarked(result), all_of([live, live_in(result)]), rough=True)


def _marked_like(result: Any, like: Any) -> Any:
    """What a user's code returned. Where it left an exact zero of `like` alone, that stays exact."""
    if isinstance(result, list):
        items = Gradients(result.likes, True) if type(result) is Gradients else []
        items[:] = map(_marked_like, result, like or [None] * len(result))
        return items
    if result is None or result is ZERO:
        return result
    tensor = result if isinstance(result, Tensor) else wrap(result)
    if not isinstance(like, Tensor):
        return marked(tensor)
    return marked(tensor, any_of([live_in(like), settled(tensor != 0)]))
