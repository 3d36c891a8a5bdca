"""Forward mode: a dual tensor's box holds its primal payload and its tangent.

Each level has an interpreter of its own and unwraps only its own boxes, so nested levels cannot
confuse their tangents. Tangents are computed by operators, so reverse mode can go through them;
and a level remembers the tangents of saved values, so that it can go through reverse mode.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from runtime.autograd import cones, engine
from runtime.autograd.duals import Dual, TooWide
from runtime.autograd.tangents import rules
from runtime.autograd.tangents.short_paths import ShortPaths
from runtime.autograd.zeros.marks import as_seed, is_marked, live_in, marked, unmarked
from runtime.autograd.zeros.masks import Mask, any_of, may_hold, spread
from runtime.autograd.zeros.motion import Motion
from runtime.dispatch import general, writes
from runtime.dispatch.boxes import detach, interpreter_for, is_batched
from runtime.dispatch.gradients import ZERO, each_gradient, has_nan, or_zeros
from runtime.dispatch.regions import Region
from runtime.dispatch.saved import allow_mutation_on_saved_tensors, buffers_of, open_levels
from runtime.graph.nodes import Node, Refusal
from runtime.graph.recording import mode, switched
from runtime.memory import write_log
from runtime.operators.operator import Operator
from runtime.operators.registry import ops
from runtime.scopes import ensured, errstate, scope
from runtime.tensor import Tensor, make

_BATCHED_TIP = (
    "vmap: a length is 0 inside forward mode, where its second derivative depends on the direction. "
    "Take the gradient inside vmap, or use func.hessian."
)


class Level(ShortPaths):
    """One perturbation."""

    def __init__(self) -> None:
        self.level = write_log.tick()
        self.open = True
        self.motion = Motion(None, (), 0, engine.gradients)
        self.saved_tangents: weakref.WeakKeyDictionary[Node, Any] = weakref.WeakKeyDictionary()

    def dual(self, primal: Tensor, tangent: Tensor | None, is_seed: bool = True) -> Tensor:
        """The zeros of a seed are exact. Those of any other tangent are as it is marked."""
        if tangent is None:
            return primal
        if is_seed and not self.hasty and _follows_zeros([tangent]):
            tangent = as_seed(tangent)
        live = tangent._box.live if is_marked(tangent) else True
        box = Dual(self, writes.alias(primal)._payload, unmarked(tangent), live)
        return make(box, primal._edge)

    def primal(self, tensor: Tensor) -> Tensor:
        box = tensor._box
        return make(box.primal, tensor._edge) if box and box.interpreter is self else tensor

    def tangent(self, tensor: Tensor) -> Tensor | None:
        box = self._box(tensor)
        return None if box is None else box.tangent

    def _box(self, tensor: Tensor) -> Dual | None:
        box = tensor._box
        return box if box and box.interpreter is self and self.open else None

    def expands(self, operator: Operator, arguments: Sequence[Any]) -> bool:
        return self.open and operator.backward is None

    def call(self, operator: Operator, arguments: Sequence[Any]) -> list[Tensor]:
        primals = general.each_tensor(arguments, self.primal)
        tangents = general.each_tensor(arguments, self.tangent)
        outputs = operator.unpacked(general.general_call(operator, primals))
        if operator.backward is None or not self.open:
            return outputs
        results: list[Any] = [None] * len(outputs)
        jumps, node = False, general.node_of(outputs)
        positions = operator.differentiable_outputs(len(outputs))
        moves = general.tensors_in([tangents[at] for at in operator.input_positions])
        if moves and any(outputs[at].dtype.kind in "fc" for at in positions):
            if self.widest < math.inf and (width := outputs[0].numel()) > self.widest:
                raise TooWide(self, width)
            with errstate(all="ignore"):
                found, jumps = self._pushed(operator, arguments, primals, tangents, outputs)
                for at, (tangent, live) in zip(positions, found, strict=True):
                    if operator.backward.cone is not None:
                        outputs[at], tangent = self._one_sided(
                            operator, primals, tangents, outputs[at], tangent
                        )
                    results[at] = _own(tangent, live, outputs[at], [*tangents, *results])
        if node is not None and node.saved:
            known = dict(zip(operator.names, arguments, strict=True))
            saved = general.each_tensor([known.get(name) for name in node.saves], self._marked)
            listed = [results] if operator.returns is list else results
            made = dict(zip(operator.outputs, listed, strict=True))
            pairs = zip(node.saves, saved, strict=True)
            self.remember(node, [value if name in known else made[name] for name, value in pairs])
        duals = [
            self.dual(out, tangent, False) for out, tangent in zip(outputs, results, strict=True)
        ]
        for box in filter(None, map(self._box, duals)) if jumps or "view" in operator.kind else ():
            box.jumps = jumps
            box.borrows_mask = "view" in operator.kind and not isinstance(box.live, bool)
            if outputs[0]._view is None:
                box.lasting_mask()
        return duals

    def _pushed(
        self,
        operator: Operator,
        arguments: Sequence[Any],
        primals: list[Any],
        tangents: list[Any],
        outputs: list[Tensor],
    ) -> tuple[list[tuple[Any, Mask]], bool]:
        """Each output's tangent with its mask, and whether the outputs may jump.

        Nothing is kept from which to learn later that a zero was exact, so it is learnt at once.
        """
        boxes = [box for box in map(self._box, general.tensors_in(arguments)) if box]
        jumps = any([box.jumps for box in boxes])
        plain: Sequence[Any] = ()
        if mode.interceptor is None or not mode.interceptor.careful:
            plain = rules.tangents(operator, primals, outputs, tangents)
            if "view" in operator.kind and not operator.dtype:
                masks = _viewed(operator, boxes[0], arguments[1:], len(plain))
            else:
                masks = (
                    [True] * len(plain) if self.hasty else _evident_masks(operator, plain, boxes)
                )
            if masks is not None:
                return list(zip(plain, masks, strict=True)), jumps
        if operator.backward is not None and operator.backward.forward_mode != "linear":
            primals = general.each_tensor(arguments, self._coefficient)
            outputs = [marked(output, flows=False) for output in outputs]
        tangents = general.each_tensor(arguments, lambda tensor: self._marked(tensor, True))
        with switched(careful=mode.interceptor is None):
            found = rules.tangents(operator, primals, outputs, tangents)
        jumps = jumps or any(isinstance(t, Tensor) and not is_marked(t) for t in found)
        values = plain
        if not plain or ("view" not in operator.kind and has_nan(plain)):
            values = each_gradient(list(found), _copy, True)
        masks = [isinstance(tangent, Tensor) and live_in(tangent) for tangent in found]
        return list(zip(values, masks, strict=True)), jumps

    def _one_sided(
        self,
        cone: Operator,
        primals: list[Any],
        tangents: list[Any],
        output: Tensor,
        tangent: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """A cone's output and tangent as `runtime.autograd.cones` needs them, if a derivative may follow."""
        is_nested = self in mode.levels[1:]
        if not (is_nested or output._edge) or not may_hold(tips := output == 0):
            return output, tangent
        if self.widest < math.inf:  # Each column of a Jacobian needs a cone of its own.
            raise TooWide(self, math.inf)
        along = list(primals)
        for at in cone.input_positions:
            along[at] = or_zeros(tangents[at], primals[at])
        tangent = ops.where(tips, cone.dispatch(*along), tangent)
        if not is_nested:
            cones.pushed(output._edge, self, [along[at] for at in cone.input_positions])
            if is_batched(output) and output._box.edge:  # Only the members' cone knows their sides.
                output._box.edge = Refusal([output._box.edge], output._box.payload, _BATCHED_TIP)
            return output, tangent
        # The outer level must see the same side: the plane that touches the cone along this line.
        along = general.each_tensor(along, detach)
        (plane,) = rules.tangents(cone, along, [cone.dispatch(*along)], primals)
        return ops.where(tips, plane, output), tangent

    def _marked(self, tensor: Tensor, always: bool = False) -> Tensor | None:
        box = self._box(tensor)
        if box is None or (box.live is True and not always):
            return None if box is None else box.tangent
        return marked(box.tangent, box.lasting_mask())

    def _coefficient(self, tensor: Tensor) -> Tensor:
        """A primal. A zero of it is exact where it stands still, for every derivative under way."""
        found = self.motion.coefficient(tensor if mode.enabled else make(tensor._payload))
        return marked(self.primal(tensor), found._box.live, False) if is_marked(found) else found

    def remember(self, node: Node, tangents: Sequence[Any]) -> None:
        """Keep a tangent, or None, for each saved value. They are copies, safe from writes."""
        kept = [None if value is None else t for value, t in zip(node.saved, tangents, strict=True)]
        self.saved_tangents[node] = general.each_tensor(kept, ops.clone)

    def restore(self, node: Node, values: Sequence[Any]) -> list[Any]:
        tangents = self.saved_tangents.get(node)
        return list(values) if tangents is None else self._joined(values, tangents)

    def _joined(self, values: Sequence[Any], tangents: Sequence[Any]) -> list[Any]:
        return [
            (
                self._joined(value, tangent)
                if type(value) is list
                else self.dual(value, tangent, False) if isinstance(value, Tensor) else value
            )
            for value, tangent in zip(values, tangents, strict=True)
        ]

    def overwrite(self, base: Tensor, region: Region, value: Tensor) -> Tensor:
        # Fresh aliases take the writes, so that `base` itself changes only once, in the caller.
        primal = writes.write_region(writes.alias(self.primal(base)), region, self.primal(value))
        tangent, moved = self.tangent(base), self.tangent(value)
        if base.dtype.kind not in "fc" or (moved is None and (tangent is None or region.is_whole)):
            return primal
        live = self._mask_after(base, region, value)
        if tangent is None:
            tangent = ops.zeros(base.shape, dtype=base.dtype)
        moved = ops.zeros((), dtype=base.dtype) if moved is None else moved
        written = self.dual(primal, marked(_written(tangent, region, moved), live))
        written._box.jumps = any(box.jumps for box in map(self._box, (base, value)) if box)
        written._box.owns_mask = True
        return written

    def _mask_after(self, base: Tensor, region: Region, value: Tensor) -> Mask:
        box, given = self._box(base), self._box(value)
        old, new = box.live if box else False, given.live if given else False
        tangents = [found.tangent for found in (box, given) if found]
        if (old is True and new is True) or self.hasty or not _follows_zeros(tangents):
            return True
        if base.dtype != value.dtype:  # It is a part of a complex number.
            return True
        if isinstance(old, bool) or not (box and box.owns_mask):
            old = ops.clone(spread(old, base.shape))
        return _written(old, region, spread(new, value.shape))


def _written(whole: Tensor, region: Region, part: Tensor) -> Tensor:
    if region.is_whole or not _can_write(whole, region, part):
        return region.replaced(whole, part)
    return writes.write_region(writes.alias(whole), region, part)


def _follows_zeros(tangents: Sequence[Any]) -> bool:
    """A trace follows them if it is told to. Looking into a sharded tensor would gather it."""
    if mode.interceptor is not None:
        mode.interceptor.saw_derivative = True
        return bool(mode.interceptor.careful)
    return all([buffers_of(t._payload) for t in tangents if isinstance(t, Tensor)])


def _viewed(operator: Operator, source: Dual, options: Sequence[Any], count: int) -> list[Mask]:
    if isinstance(source.live, bool):
        return [source.live] * count
    return [*operator.unpacked(operator.call([spread(source.live, source.shape), *options]))]


def _evident_masks(operator: Operator, plain: Sequence[Any], given: list[Dual]) -> Any:
    """The masks of plainly computed tangents, or None if it takes the rules to find them."""
    lives = [box.live for box in given]
    if not _follows_zeros(plain) or ("view" in operator.kind and lives[0] is True):
        return [True] * len(plain)
    arrays = [buffers_of(t._payload)[0] for t in plain if isinstance(t, Tensor)]
    if has_nan(arrays):
        return None
    if all([np.count_nonzero(array) == array.size for array in arrays]):
        return [True] * len(plain)
    if "pointwise" not in operator.kind or len(plain) > 1 or any([live is True for live in lives]):
        return None
    live = any_of([box.lasting_mask() for box in given])
    if is_batched(plain[0]) or (isinstance(live, Tensor) and is_batched(live)):
        return None
    if not np.array_equal(arrays[0] != 0, spread(live, arrays[0].shape)._array):
        return None
    return [live]


def _copy(tangent: Tensor) -> Tensor:
    return ops.clone(unmarked(tangent))


def _can_write(tangent: Tensor, region: Region, part: Tensor) -> bool:
    """Whether the tangent's layout lets the region be a view of it."""
    given = [tangent, part, *general.tensors_in(region.indices or ())]
    if any(map(is_batched, given)):
        return tangent._box is not None and tangent._box.interpreter is interpreter_for(given)
    arrays = buffers_of(tangent._payload)
    if not arrays or type(arrays[0]) is not np.ndarray:
        return False
    return region.view_of_array(arrays[0]) is not None


@scope
def dual_level(kind: Callable[[], Level] = Level) -> Iterator[Level]:
    """Open a level. Once it closes, its dual tensors act as their primals."""
    level = kind()
    # Tangents save values that the primal does not, and the user cannot know which.
    with ensured(_close, level), switched(levels=(*mode.levels, level)):
        with allow_mutation_on_saved_tensors():
            open_levels.append(level)
            yield level


def _close(level: Level) -> None:
    if level in open_levels:
        open_levels.remove(level)
    level.open = False
    level.saved_tangents.clear()
    level.motion.forget()


def _own(tangent: Any, live: Mask, output: Tensor, given: Sequence[Any]) -> Tensor | None:
    """A tangent like its output. It may be written in place, so only a view's shares memory."""
    if tangent is None or tangent is ZERO or output.dtype.kind not in "fc":
        return None
    if tangent._payload.dtype != output._payload.dtype:
        tangent = ops._cast(tangent, output.dtype)
    if tangent._payload.shape != output._payload.shape:
        tangent = ops.expand(tangent, output.shape)
    if output._view is not None:
        tangent = writes.alias(tangent)
    elif tangent._view is not None or any(tangent is t for t in general.tensors_in(given)):
        tangent = ops.clone(tangent)
    return tangent if live is True else marked(tangent, live)
