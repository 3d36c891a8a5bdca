"""Everything that can happen at one node of a backward pass, in order.

The gradient passes its tensor's hooks, is kept if someone asked for it, passes the node's
pre-hooks, and goes through the node or into a leaf. The results pass the node's post-hooks. Each of
those steps that a user can notice happens once, and never on a NaN that a careful pass would clear.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from runtime.autograd import cones, leaves, parts
from runtime.autograd.accumulators import Eager
from runtime.dispatch import boxes, saved
from runtime.dispatch.gradients import ZERO, Gradient, Gradients, fitted, zeros
from runtime.dispatch.writes import CopySlices
from runtime.errors import describe
from runtime.graph.nodes import AccumulateGrad, Edges, Node, Port, Values
from runtime.graph.recording import mode
from runtime.kernels import blocks, buffers
from runtime.kernels.patches import Patch
from runtime.memory.ownership import unshared
from runtime.operators.registry import ops
from runtime.tensor import Shape, Tensor, wrap


class Spoiled(BaseException):
    """A pass met a NaN. It is no error, so handlers for those must let it by."""


class Visitor:
    """The long path of one pass."""

    def __init__(
        self,
        accumulator: Eager,
        targets: Mapping[Node, Tensor] | None,
        accumulate: bool,
        create_graph: bool,
    ) -> None:
        self.accumulator, self.tensors = accumulator, accumulator.tensors
        self.targets, self.accumulate, self.create_graph = targets, accumulate, create_graph
        self.keeps_sums = False  # Whether its gradients are tensors that can be written in place.
        self.captured: dict[Node, Tensor] = {}
        self.callbacks: dict[int, Any] = {}
        self.is_spoiled: Callable[[Any], bool] | None = None  # The test for NaN, if one is wanted.
        self.done: dict[tuple[Node, str], Any] = {}  # The steps taken, with their results.
        self.has_nested = False  # Whether a user's code has run a `backward()` inside it.
        self.piled = 0  # Bytes of the gradients that were made to outlive their node.
        for target in targets or ():
            accumulator.wait_for(target)  # Keeps it off the short path.

    def finish(self) -> None:
        while self.callbacks:  # One may queue another.
            self.callbacks.pop(next(iter(self.callbacks)))()

    def once(
        self,
        node: Node,
        step: str,
        given: object,
        action: Callable[[Any], Any],
        like: object = None,
    ) -> Any:
        """`action(given)`, which a user can notice. Its result, if any, replaces the gradient `like`."""
        if self.is_spoiled is not None and self.is_spoiled(given):
            raise Spoiled
        result = self.done[node, step] = action(given)
        if mode.interceptor is None:  # A trace holds no memory, and its sizes may be symbols.
            self.piled += getattr(given, "nbytes", 0)
        return result

    def visit(self, node: Node, wanted: Edges) -> Sequence[Any]:
        grad = self.accumulator.take(node)
        extras = node.extras
        is_target = self.targets is not None and node in self.targets
        if type(grad) is Tensor and extras is None and not (is_target or mode.monitors):
            return self._run(node, grad, wanted, False) if any(wanted) else ()
        hooks = extras.hooks if extras is not None else None
        is_leaf = type(node) is AccumulateGrad
        is_kept = is_leaf or is_target or (extras is not None and extras.retained is not None)
        if grad is ZERO and node.shape is not None and (is_kept or hooks):
            grad = zeros(node.shape, node.dtype, self.tensors)
        if grad is None or grad is ZERO:
            return [grad] * len(wanted)
        if hooks and hooks.get("gradient"):
            grad = self.once(node, "gradient", grad, functools.partial(self._hooked, node), grad)
        owned = unshared(grad)
        if is_kept:
            is_last = owned and not any(wanted)
            self.once(node, "kept", grad, functools.partial(self._keep, node, is_last))
        if not any(wanted):
            return ()
        if not hooks:
            return self._monitored(node, grad, wanted, owned)
        if hooks.get("before"):
            grad = self.once(node, "before", grad, functools.partial(self._before, node), grad)
        if grad is None:
            return [None] * len(wanted)
        grads = self._monitored(node, grad, wanted, False)
        if not hooks.get("after"):
            return grads
        dense = [self._dense(item, edge) for item, edge in zip(grads, wanted, strict=True)]
        return self.once(node, "after", [dense, grad], lambda both: self._after(node, *both), dense)

    def _monitored(self, node: Node, grad: object, wanted: Edges, owned: bool) -> Sequence[Any]:
        if not mode.monitors or type(node) is Port:
            return self._run(node, grad, wanted, owned)

        def run() -> Sequence[Any]:
            grads = self._run(node, grad, wanted, owned)
            if self.is_spoiled is not None and self.is_spoiled(grads):
                raise Spoiled
            return grads

        for monitor in mode.monitors:
            run = functools.partial(monitor, node, run)
        return run()

    def _run(self, node: Node, grad: object, wanted: Edges, owned: bool) -> Sequence[Any]:
        if node.repeatable:
            return self._body(node, wanted, grad, owned)
        return self.once(node, "body", grad, lambda given: list(self._body(node, wanted, given)))

    def _body(self, node: Node, wanted: Edges, grad: Any, owned: bool = False) -> Sequence[Any]:
        values = saved.payloads(node)
        if self.tensors:
            found = self._in_place(node, wanted, grad, values) if self.keeps_sums else None
            if node.blockwise and (batch := boxes.batch.get()) and node.rule is not cones.marker:
                found = batch.short_body(node, grad, wanted, values)
            return found or self._on_tensors(node, grad, wanted, saved.tensors(node, values))
        if type(node) is CopySlices:
            grad = grad if owned else buffers.copy(grad)
        elif node.extras is not None and node.extras.needs_operators:
            grad = grad.mapped(wrap, tensors=True) if type(grad) is Gradients else wrap(grad)
            grads = self._on_tensors(node, grad, wanted, saved.tensors(node, values))
            return [g._array if isinstance(g, Tensor) else g for g in grads]
        elif node.blockwise and grad.size >= blocks.LARGE:
            return blocks.apply(
                lambda part, *parts: node.on_arrays(part, wanted, parts, node.options),
                (grad, *values),
                reuse=owned,
            )
        return node.on_arrays(grad, wanted, values, node.options)

    def _in_place(
        self, node: Node, wanted: Edges, grad: Any, values: Values
    ) -> Sequence[Any] | None:
        """The results of a small view, index or write on tensors, at the cost of that part alone."""
        own = self.accumulator.own
        is_own = own.pop(id(grad), None) is grad
        if node.blockwise or (node.extras is not None and node.extras.hooks):
            return None
        if type(node) is not CopySlices:
            patch = parts.as_patch(node, grad, values)
            return None if patch is None else [patch]
        if not parts.is_large(node.shape, grad) or (grad._box and grad._box.is_cheap_to_pad()):
            return None
        found = parts.through_write(node, grad if is_own else ops.clone(grad), wanted, values)
        if found is not None and wanted[0]:
            own[id(found[0])] = found[0]
        return found

    def _on_tensors(self, node: Node, grad: Any, wanted: Edges, values: Any) -> Sequence[Any]:
        if node.cone is not None or node.rule is cones.marker:
            return cones.body(node, grad, wanted, values)
        return node.on_tensors(grad, wanted, values, node.options)

    def _keep(self, node: Node, owned: bool, grad: Gradient) -> None:
        if type(node) is AccumulateGrad and self.accumulate:
            return self._into_leaf(node, grad, owned)
        target = None if self.targets is None else self.targets.get(node)
        retained = node.extras and node.extras.retained and node.extras.retained()
        if target is not None and self.accumulate:
            retained = target
        elif target is not None:
            self.captured[node] = leaves.kept(grad, owned, target)
        if isinstance(retained, Tensor):
            leaves.add_to_grad(retained, grad, owned=False)

    def _shown(self, grad: Any) -> Tensor:
        """A copy for a hook, which may keep it or write to it without reaching another branch."""
        return ops.clone(grad) if self.tensors else wrap(buffers.copy(grad))

    def _returned(self, value: object, shape: Shape, dtype: np.dtype) -> Any:
        """What a hook gave back, checked."""
        payload = value._payload if isinstance(value, Tensor) else None
        if payload is None or payload.shape != shape or payload.dtype != dtype:
            raise RuntimeError(
                f"a hook must return a tensor like its gradient, {dtype}{list(shape)}, or None; "
                f"got {describe(value)}"
            )
        return value if self.tensors else buffers.copy(payload)

    def _hooked(self, node: Node, grad: Gradient) -> Gradient:
        assert node.extras is not None
        for hook in node.extras.called("gradient"):
            shown = self._shown(grad)
            result = hook(shown)
            grad = self._returned(shown if result is None else result, node.shape, node.dtype)
        return grad

    def _replaced(self, result: object, shown: tuple[Any, ...], likes: Sequence[Any]) -> list[Any]:
        result = shown if result is None else result
        if not isinstance(result, tuple | list) or len(result) != len(shown):
            raise RuntimeError(f"a node's hook must return {len(shown)} gradients, or None")
        return [
            None if value is None or like is None else self._returned(value, *like)
            for value, like in zip(result, likes, strict=True)
        ]

    def _shown_all(self, grad: object) -> tuple[Any, ...]:
        grads = grad if isinstance(grad, list) else [grad]
        return tuple(None if item is None else self._shown(item) for item in grads)

    def _before(self, node: Node, grad: object) -> Any:
        assert node.extras is not None
        for hook in node.extras.called("before"):
            shown = self._shown_all(grad)
            if type(grad) is Gradients:
                grad[:] = self._replaced(hook(shown), shown, grad.likes)
            else:
                (grad,) = self._replaced(hook(shown), shown, [(node.shape, node.dtype)])
        return grad

    def _after(self, node: Node, grads: list[Any], grad: object) -> list[Any]:
        assert node.extras is not None
        likes = [edge and (edge.shape, edge.dtype) for edge in node.edges]
        for hook in node.extras.called("after"):
            shown = self._shown_all(grads)
            grads = self._replaced(hook(shown, self._shown_all(grad)), shown, likes)
        return grads

    def _dense(self, grad: object, edge: Node | None) -> Any:
        if edge is None or grad is None:
            return None
        if grad is not ZERO and not isinstance(grad, Patch):
            return fitted(grad, edge)
        total = zeros(edge.shape, edge.dtype, self.tensors)
        if isinstance(grad, Patch):
            grad.add_to(total)
        return total

    def _into_leaf(self, node: AccumulateGrad, grad: Gradient, owned: bool) -> None:
        extras = node.extend()
        if not extras.hooks:
            leaves.add_to_leaf(node, grad, owned)
            return
        grad = self._before(node, grad)
        if grad is None:
            return
        leaf = leaves.add_to_leaf(node, grad, owned and "after" not in extras.hooks)
        if leaf is not None:
            for hook in extras.called("accumulated"):
                if hook(leaf) is not None:
                    raise RuntimeError("a post-accumulate hook must return None")
            self._after(node, [], grad)
