"""Forward mode: a dual tensor's box holds its primal payload and its tangent.

Each level has an interpreter of its own and unwraps only its own boxes, so nested levels cannot
confuse their tangents. Tangents are computed by operators, so reverse mode can go through them;
and a level remembers the tangents of saved values, so that it can go through reverse mode.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from runtime import dispatch, memory, tangent_rules, views, writes
from runtime.boxes import Box, Interpreter
from runtime.gradients import ZERO
from runtime.graph import Node
from runtime.operator import Operator
from runtime.recording import mode, switched
from runtime.regions import Region
from runtime.registry import ops
from runtime.saved import allow_mutation_on_saved_tensors, buffers_of, open_levels
from runtime.tensor import ARRAYS, Tensor, make


class Dual(Box):
    interpreter: Level

    def __init__(self, level: Level, primal: Any, tangent: Tensor) -> None:
        self.interpreter, self.primal, self.tangent = level, primal, tangent
        self.shape, self.dtype = primal.shape, primal.dtype

    def concrete(self, purpose: str) -> Any:
        return self.primal if isinstance(self.primal, ARRAYS) else self.primal.concrete(purpose)

    def detached(self) -> Any:
        return self.primal if isinstance(self.primal, ARRAYS) else self.primal.detached()

    def arrays(self) -> Iterable[Any]:
        return buffers_of(self.primal)

    def aliases(self, source: Any) -> bool:
        return views.shares_memory(self.primal, source.primal if type(source) is Dual else source)


def has_tangent(tensor: Tensor) -> bool:
    payload = tensor._box
    while type(payload) is Dual:
        if payload.interpreter.open:
            return True
        payload = payload.primal
    return False


class Level(Interpreter):
    """One perturbation."""

    def __init__(self) -> None:
        self.level = memory.tick()
        self.open = True
        self.saved_tangents: weakref.WeakKeyDictionary[Node, Any] = weakref.WeakKeyDictionary()

    def dual(self, primal: Tensor, tangent: Tensor | None) -> Tensor:
        if tangent is None:
            return primal
        return make(Dual(self, writes.alias(primal)._payload, tangent), primal._edge)

    def primal(self, tensor: Tensor) -> Tensor:
        box = tensor._box
        return make(box.primal, tensor._edge) if box and box.interpreter is self else tensor

    def tangent(self, tensor: Tensor) -> Tensor | None:
        box = tensor._box
        return box.tangent if box and box.interpreter is self and self.open else None

    def expands(self, operator: Operator, arguments: Sequence[Any]) -> bool:
        return self.open and operator.backward is None

    def call(self, operator: Operator, arguments: Sequence[Any]) -> list[Tensor]:
        primals = dispatch.each_tensor(arguments, self.primal)
        tangents = dispatch.each_tensor(arguments, self.tangent)
        outputs = operator.unpacked(dispatch.general_call(operator, primals))
        if operator.backward is None or not self.open:
            return outputs
        moving = {
            name: tangents[at]
            for name, at in zip(operator.backward.inputs, operator.input_positions, strict=True)
            if dispatch.tensors_in([tangents[at]])
        }
        results: list[Any] = [None] * len(outputs)
        positions = operator.differentiable_outputs(len(outputs))
        if moving and any(outputs[at].dtype.kind in "fc" for at in positions):
            with np.errstate(all="ignore"):
                found = tangent_rules.tangents(operator, primals, outputs, moving)
                for at, tangent in zip(positions, found, strict=True):
                    results[at] = _own(tangent, outputs[at], [*tangents, *results])
        node = dispatch.node_of(outputs)
        if node is not None and node.saved:
            known = dict(zip(operator.names, tangents, strict=True))
            listed = [results] if operator.returns is list else results
            known = dict(zip(operator.outputs, listed, strict=True)) | known
            self.remember(node, [known[name] for name in node.saves])
        return [self.dual(out, tangent) for out, tangent in zip(outputs, results, strict=True)]

    def remember(self, node: Node, tangents: Sequence[Any]) -> None:
        """Keep a tangent, or None, for each saved value. They are copies, safe from writes."""
        kept = [None if value is None else t for value, t in zip(node.saved, tangents, strict=True)]
        self.saved_tangents[node] = dispatch.each_tensor(kept, ops.clone)

    def restore(self, node: Node, values: Sequence[Any]) -> list[Any]:
        tangents = self.saved_tangents.get(node)
        return list(values) if tangents is None else self._joined(values, tangents)

    def _joined(self, values: Sequence[Any], tangents: Sequence[Any]) -> list[Any]:
        return [
            (
                self._joined(value, tangent)
                if type(value) is list
                else self.dual(value, tangent) if isinstance(value, Tensor) else value
            )
            for value, tangent in zip(values, tangents, strict=True)
        ]

    def overwrite(self, base: Tensor, region: Region, value: Tensor) -> Tensor:
        # Fresh aliases take the writes, so that `base` itself changes only once, in the caller.
        primal = writes.write_region(writes.alias(self.primal(base)), region, self.primal(value))
        tangent, moved = self.tangent(base), self.tangent(value)
        if base.dtype.kind not in "fc" or (moved is None and (tangent is None or region.is_whole)):
            return primal
        if tangent is None:
            tangent = ops.zeros(base.shape, dtype=base.dtype)
        moved = ops.zeros((), dtype=base.dtype) if moved is None else moved
        if region.is_whole or not _can_write(tangent, region):
            return self.dual(primal, region.replaced(tangent, moved))
        return self.dual(primal, writes.write_region(writes.alias(tangent), region, moved))


def _can_write(tangent: Tensor, region: Region) -> bool:
    """Whether the tangent's layout lets the region be a view of it."""
    arrays = buffers_of(tangent._payload)
    if not arrays or type(arrays[0]) is not np.ndarray:
        return False
    return region.view_of_array(arrays[0]) is not None


@contextlib.contextmanager
def dual_level() -> Iterator[Level]:
    """Open a level. Once it closes, its dual tensors act as their primals."""
    level = Level()
    open_levels.append(level)
    try:
        # Tangents save values that the primal does not, and the user cannot know which.
        with switched(levels=(*mode.levels, level)), allow_mutation_on_saved_tensors():
            yield level
    finally:
        open_levels.remove(level)
        level.open = False
        level.saved_tangents.clear()


def _own(tangent: Any, output: Tensor, given: Sequence[Any]) -> Tensor | None:
    """A tangent like its output. It may be written in place, so only a view's shares memory."""
    if tangent is None or tangent is ZERO or output.dtype.kind not in "fc":
        return None
    if tangent._payload.dtype != output._payload.dtype:
        tangent = ops._cast(tangent, output.dtype)
    if tangent._payload.shape != output._payload.shape:
        tangent = ops.expand(tangent, output.shape)
    if output._view is not None:
        return writes.alias(tangent)
    if tangent._view is not None or any(tangent is t for t in dispatch.tensors_in(given)):
        return ops.clone(tangent)
    return tangent
