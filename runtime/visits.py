"""Everything that can happen at one node of a backward pass, in order.

The gradient passes its tensor's hooks, is kept if someone asked for it, passes the node's
pre-hooks, and goes through the node or into a leaf. The results pass the node's post-hooks.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from runtime import memory, saved, strong_zero
from runtime.accumulators import Eager
from runtime.errors import describe
from runtime.gradients import ZERO, Gradients, fitted, zeros
from runtime.graph import AccumulateGrad, Node, Port
from runtime.kernels import blocks, buffers
from runtime.kernels.patches import Patch
from runtime.ownership import unshared
from runtime.recording import mode, switched
from runtime.registry import ops
from runtime.tensor import Tensor, make, wrap
from runtime.writes import CopySlices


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
        self.captured: dict[Node, Tensor] = {}
        self.callbacks: dict[int, Any] = {}
        for target in targets or ():
            accumulator.wait_for(target)  # Keeps it off the short path.

    def finish(self) -> None:
        while self.callbacks:  # One may queue another.
            self.callbacks.pop(next(iter(self.callbacks)))()

    def visit(self, node: Node, wanted: tuple[Any, ...]) -> Sequence[Any]:
        grad = self.accumulator.take(node)
        extras = node.extras
        is_target = self.targets is not None and node in self.targets
        is_leaf = type(node) is AccumulateGrad
        if grad is ZERO and node.shape is not None:
            if is_leaf or is_target or (extras is not None and (extras.hooks or extras.retained)):
                grad = zeros(node.shape, node.dtype, self.tensors)
        if grad is None or grad is ZERO:
            return [grad] * len(wanted)
        if extras is not None and extras.hooks:
            for hook in extras.called("gradient"):
                grad = self._through_hook(hook, grad, node)
        owned = unshared(grad)
        if is_leaf and self.accumulate:
            self._into_leaf(node, grad, owned)
            return ()
        if is_target and not self.accumulate:
            assert self.targets is not None
            self.captured[node] = self._kept(grad, owned and not any(wanted), self.targets[node])
        retained = extras and extras.retained and extras.retained()
        if self.targets is not None and is_target and self.accumulate:
            retained = self.targets[node]
        if isinstance(retained, Tensor):
            self._add_to_grad(retained, grad, owned=False)
        if not any(wanted):
            return ()
        if extras is None or not extras.hooks:
            return self._monitored(node, grad, wanted, owned)
        grad = self._before(node, grad)
        if grad is None:
            return [None] * len(wanted)
        return self._after(node, self._monitored(node, grad, wanted, False), grad, wanted)

    def _monitored(self, node: Node, grad: Any, wanted: Any, owned: bool) -> Sequence[Any]:
        if not mode.monitors or type(node) is Port:
            return self._run(node, grad, wanted, owned)
        run = functools.partial(self._run, node, grad, wanted, owned)
        for monitor in mode.monitors:
            run = functools.partial(monitor, node, run)
        return run()

    def _run(self, node: Node, grad: Any, wanted: Any, owned: bool) -> Sequence[Any]:
        values = saved.payloads(node)
        if type(node) is CopySlices and not self.tensors:
            return node.on_arrays(
                grad if owned else buffers.copy(grad), wanted, values, node.options
            )
        marked = node.extras is not None and node.extras.strong_zero
        if not (marked or mode.strong_zero) or type(node) is Port:
            return self._body(node, wanted, grad, values, owned)
        # The nodes of a marked node's gradient save the same NaNs, so they inherit the mark.
        with switched(observers=(*mode.observers, strong_zero.mark) if marked else mode.observers):
            return strong_zero.run(node, grad, values, functools.partial(self._body, node, wanted))

    def _body(
        self, node: Node, wanted: Any, grad: Any, values: Any, owned: bool = False
    ) -> Sequence[Any]:
        if self.tensors:
            return node.on_tensors(grad, wanted, saved.tensors(node, values), node.options)
        if node.extras is not None and node.extras.needs_operators:
            grad = grad.mapped(wrap, tensors=True) if type(grad) is Gradients else wrap(grad)
            grads = node.on_tensors(grad, wanted, saved.tensors(node, values), node.options)
            return [g._array if isinstance(g, Tensor) else g for g in grads]
        if node.blockwise and grad.size >= blocks.LARGE:
            return blocks.apply(
                lambda part, *parts: node.on_arrays(part, wanted, parts, node.options),
                (grad, *values),
                reuse=owned,
            )
        return node.on_arrays(grad, wanted, values, node.options)

    def _shown(self, grad: Any) -> Tensor:
        """A copy for a hook, which may keep it or write to it without reaching another branch."""
        return ops.clone(grad) if self.tensors else wrap(buffers.copy(grad))

    def _returned(self, value: Any, shape: Any, dtype: Any) -> Any:
        """What a hook gave back, checked."""
        payload = value._payload if isinstance(value, Tensor) else None
        if payload is None or payload.shape != shape or payload.dtype != dtype:
            raise RuntimeError(
                f"a hook must return a tensor like its gradient, {dtype}{list(shape)}, or None; "
                f"got {describe(value)}"
            )
        return value if self.tensors else buffers.copy(payload)

    def _through_hook(self, hook: Any, grad: Any, node: Node) -> Any:
        shown = self._shown(grad)
        result = hook(shown)
        return self._returned(shown if result is None else result, node.shape, node.dtype)

    def _replaced(self, result: Any, shown: tuple[Any, ...], likes: Sequence[Any]) -> list[Any]:
        result = shown if result is None else result
        if not isinstance(result, tuple | list) or len(result) != len(shown):
            raise RuntimeError(f"a node's hook must return {len(shown)} gradients, or None")
        return [
            None if value is None or like is None else self._returned(value, *like)
            for value, like in zip(result, likes, strict=True)
        ]

    def _shown_all(self, grad: Any) -> tuple[Any, ...]:
        grads = grad if isinstance(grad, list) else [grad]
        return tuple(None if item is None else self._shown(item) for item in grads)

    def _before(self, node: Node, grad: Any) -> Any:
        assert node.extras is not None
        for hook in node.extras.called("before"):
            shown = self._shown_all(grad)
            if type(grad) is Gradients:
                grad[:] = self._replaced(hook(shown), shown, grad.likes)
            else:
                (grad,) = self._replaced(hook(shown), shown, [(node.shape, node.dtype)])
        return grad

    def _after(self, node: Node, grads: Sequence[Any], grad: Any, wanted: Any) -> Sequence[Any]:
        assert node.extras is not None
        for hook in node.extras.called("after"):
            dense = [self._dense(item, edge) for item, edge in zip(grads, wanted, strict=True)]
            shown = self._shown_all(dense)
            likes = [edge and (edge.shape, edge.dtype) for edge in wanted]
            grads = self._replaced(hook(shown, self._shown_all(grad)), shown, likes)
        return grads

    def _dense(self, grad: Any, edge: Node | None) -> Any:
        if edge is None or grad is None:
            return None
        if grad is not ZERO and not isinstance(grad, Patch):
            return fitted(grad, edge)
        total = zeros(edge.shape, edge.dtype, self.tensors)
        if isinstance(grad, Patch):
            grad.add_to(total)
        return total

    def _kept(self, grad: Any, owned: bool, tensor: Tensor) -> Tensor:
        """The gradient as a tensor that shares memory with no other."""
        if not self.tensors:
            return wrap(grad if owned and grad.flags.c_contiguous else buffers.copy(grad))
        box = tensor._box or grad._box
        return ops.clone(grad if box is None else box.as_gradient(grad, tensor))

    def _into_leaf(self, node: Any, grad: Any, owned: bool) -> None:
        leaf = node.tensor()
        if node.extras.hooks:
            grad = self._before(node, grad)
        if leaf is None or leaf._edge is not node or grad is None:
            return
        with node.lock:
            self._add_to_grad(leaf, grad, owned and "after" not in node.extras.hooks)
        if node.extras.hooks:
            for hook in node.extras.called("accumulated"):
                if hook(leaf) is not None:
                    raise RuntimeError("a post-accumulate hook must return None")
            self._after(node, (), grad, ())

    def _add_to_grad(self, tensor: Tensor, grad: Any, owned: bool) -> None:
        old = tensor._grad
        if old is None:
            tensor._grad = self._kept(grad, owned, tensor)
        elif self.tensors or old._edge or old._box or not memory.addressable(old).flags.writeable:
            new = self._kept(grad, owned, tensor)
            tensor._grad = ops.add(old if self.create_graph else make(old._payload), new)
        else:
            total = memory.writable(old)
            np.add(total, grad, out=total)
