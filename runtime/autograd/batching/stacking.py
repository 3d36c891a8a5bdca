"""The interpreter that runs an operator on a batch: by a rule if there is one, or else in a loop."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from runtime.autograd.batching import plans, terms, written
from runtime.autograd.batching.members import Batched, Members
from runtime.autograd.batching.plans import Stacks
from runtime.autograd.tangents.diagonals import NUMBERS
from runtime.dispatch import general, layouts, views
from runtime.dispatch.boxes import Box
from runtime.dispatch.saved import buffers_of, open_levels
from runtime.dtypes import NOT_COMPLEX, REAL
from runtime.errors import BadValue
from runtime.facts import Facts
from runtime.graph.nodes import Edges, Node, Refusal, Values
from runtime.graph.recording import mode, record_general
from runtime.kernels.blocks import LARGE
from runtime.operators.operator import Operator
from runtime.operators.registry import ops
from runtime.operators.saving import Picker
from runtime.tensor import Payload, Tensor, make, wrap

_MOST_REPEATS = 4096
_COPYING = frozenset({"pointwise", "linear", "copy"})


class _Repeat(NamedTuple):
    """What the calls of an operator with the same shapes, dtypes and options have in common."""

    options: list[tuple[int, Any]]  # Converted, each with its position.
    rule: plans.Rule | None
    wide: plans.Options | None  # The stacks' options, where the rule is just the operator on those.
    saver: Picker | None  # None if there is no node to record.


_repeats: dict[tuple[Any, ...], _Repeat | None] = {}


class Stacking(Members):
    def stack_of(self, tensor: Tensor) -> Tensor:
        """The stack of a batched tensor. Any other is returned as it is."""
        box, edge = tensor._box, tensor._edge
        if box is None or box.interpreter is not self:
            return tensor
        if box.pick is not None:
            box.pick.check()
        if type(edge) is Refusal:  # What has no derivative for a member has none for the stack.
            return make(box.payload, Refusal(edge.edges, box.payload, *edge.options))
        return make(box.payload, edge and box.edge)

    def expands(self, operator: Operator, arguments: Sequence[Any]) -> bool:
        if "pointwise" in operator.kind or written.written_rule(operator):
            return False
        return self._derived(operator, arguments) is None

    def call(self, operator: Operator, arguments: Sequence[Any]) -> list[Tensor]:
        is_recorded = operator.backward is not None and general.is_recorded(arguments)
        if is_recorded and "view" not in operator.kind:
            arguments = self._for_saving(operator, arguments)
        results = self._results(operator, list(arguments), None)
        outputs = general.recorded(operator, arguments, results)
        if is_recorded and (node := general.node_of(outputs)) is not None:
            node.extend().boxed = any(map(_is_sharded, results))
        if "view" not in operator.kind and any([len(box.shape) > 1 for box in results]):
            _lay_out(operator, outputs, general.tensors_in(arguments))
        return outputs

    def short_call(self, operator: Operator, given: Sequence[Any]) -> Tensor | None:
        """A call that is like an earlier one needs few of the steps of the general way."""
        if mode.interceptor is not None or mode.unrecorded is not None:
            return None
        key: list[Any] = [operator, self.size]
        enabled, values, is_batched = mode.enabled, [], False
        for kind, value in zip(operator.types, given, strict=True):
            if kind == "Tensor" and isinstance(value, Tensor):
                box, is_recorded = value._box, enabled and value._edge is not None
                if box is not None:
                    if box.interpreter is not self or (box.memory and box.memory.is_own):
                        return None
                    is_batched = True
                value = value._array if box is None else box
                key += value.shape, value.dtype, box is None, is_recorded
            elif kind == "Scalar" and type(value) in NUMBERS and "pointwise" in operator.kind:
                key.append(type(value))
            elif (plain := plans.literal(value)) is not NotImplemented:
                key.append(plain)
            else:
                return None
            values.append(value)
        if not is_batched:
            return None
        if (repeat := _repeats.get(name := tuple(key), NotImplemented)) is NotImplemented:
            if len(_repeats) >= _MOST_REPEATS:
                _repeats.clear()
            repeat = _repeats[name] = self._repeat(operator, given)
        if repeat is None:
            return None
        arguments = [*given]
        for at, option in repeat.options:
            arguments[at] = values[at] = option
        if repeat.wide is None or self.is_lazy:
            (box,) = self._results(operator, arguments, repeat.rule)
        else:
            stacks = [*arguments]
            for at in operator.tensor_positions:
                stacks[at] = self.stack_of(stacks[at])
            for at, option in repeat.wide:
                stacks[at] = option
            box = Batched(self, operator.call(stacks))
            if "view" in operator.kind:
                self._viewed(operator, arguments, [box])
        if repeat.saver is None:
            output = make(box)
        elif operator.backward and type(box.payload) is np.ndarray and box.dtype.kind == "f":
            edges = tuple([arguments[at]._edge for at in operator.input_positions])
            call = (*values, box, None)
            output = record_general(
                operator.backward, box, edges, repeat.saver(call), operator.noter(call)
            )
        else:
            (output,) = general.recorded(operator, arguments, [box])
            if output._edge is not None:
                output._edge.extend().boxed = _is_sharded(box)
        if "view" in operator.kind:
            return views.note_view(output, arguments[0], operator, tuple(arguments[1:]))
        if len(box.shape) > 1:
            _lay_out(operator, [output], general.tensors_in(arguments))
        return output

    def short_body(
        self, node: Node, grad: Tensor, wanted: Edges, saved: Values
    ) -> list[Tensor | None] | None:
        """The gradients from a pointwise node's NumPy body, where nothing follows them further."""
        if mode.enabled or mode.careful or mode.strong_zero or open_levels or node.cone:
            return None
        if mode.interceptor is not None or mode.unrecorded is not None or node.opaque_inputs:
            return None
        box, shape, dtype = grad._box, node.shape, node.dtype
        if dtype not in REAL or (node.extras is not None and node.extras.needs_operators):
            return None
        if not saved or (box and (box.interpreter is not self or box.memory is not None)):
            return None
        arrays, is_shared = [], True
        for value in saved:
            if isinstance(value, Batched):
                if value.interpreter is not self or value.pick or len(value.shape) != len(shape):
                    return None
                value, is_shared = value.payload, False
            if isinstance(value, Box) or type(value) is list:
                return None
            arrays.append(value)
        own = terms.terms_of(box) if box and is_shared and self.is_lazy else None
        flow: Any
        if own is not None:
            flow = np.ones(shape, dtype)
        elif box is not None:
            flow = box.payload
        else:
            flow = None if is_shared else np.broadcast_to(grad._array, (self.size, *shape))
        if type(flow) is not np.ndarray or flow.size >= LARGE:
            return None
        grads: list[Any] = list(node.on_arrays(flow, wanted, arrays, node.options))
        for at, found in enumerate(grads):
            if found is None:
                continue
            if getattr(found, "shape", None) != flow.shape or found.dtype != dtype:
                return None
            found = wrap(found)
            grads[at] = make(
                terms.combined(self, [(own, found)], box) if own else Batched(self, found)
            )
        return grads

    def _repeat(self, operator: Operator, given: Sequence[Any]) -> _Repeat | None:
        backward = operator.backward
        if operator.forward is None or operator.returns is not None or operator.is_random:
            return None
        if not all([isinstance(given[at], Tensor) for at in operator.tensor_positions]):
            return None
        arguments = general.prepared(operator, given)
        tensors = [arguments[at] for at in operator.tensor_positions]
        if any([arguments[at] is not given[at] for at in operator.tensor_positions]):
            return None
        if not all([tensor._payload.dtype in NOT_COMPLEX for tensor in tensors]):
            return None
        if operator.composite and (backward is None or self.expands(operator, arguments)):
            return None
        is_pointwise = "pointwise" in operator.kind
        rule: plans.Rule | None = None
        wide: plans.Options | None = None
        if is_pointwise and operator.axes is None:
            rank = max([tensor.ndim for tensor in tensors])
            if all([tensor.ndim == rank for tensor in tensors if self.holds(tensor)]):
                rule = functools.partial(_pointwise, operator)
                is_outer = len(operator.factors) == 2 and tensors[0].shape != tensors[-1].shape
                wide = None if is_outer or _is_copy(operator) else []
        elif not written.written_rule(operator):
            rule = self._derived(operator, arguments)
            wide = None if len(operator.factors) == 2 else getattr(rule, "options", None)
        options = [
            (at, arguments[at])
            for at, kind in enumerate(operator.types)
            if kind != "Tensor" and not (is_pointwise and kind == "Scalar")
        ]
        wanted = {operator.names[at] for at in operator.input_positions if given[at]._edge}
        if backward is None or not (wanted and mode.enabled):
            return _Repeat(options, rule, wide, None)
        return _Repeat(options, rule, wide, operator.saver(wanted))

    def _results(
        self, operator: Operator, members: list[Any], rule: plans.Rule | None
    ) -> list[Any]:
        """A box for each output."""
        results: Any
        if _is_copy(operator) and (box := members[0]._box).memory is None:
            if type(box) is terms.Sum and box.known is None:
                return [terms.Sum(self, box.terms, box.shape, box.dtype)]
            results = [Batched(self, self.stack_of(members[0]))]  # It never changes.
            results[0].is_sound = box.is_sound
        elif not (self.is_lazy and (results := terms.applied(self, operator, members))):
            stacks = general.each_tensor(members, self.stack_of)
            if operator.forward is np.multiply and (outer := self._outer(members, stacks)):
                return [outer]
            found = self._stacks(operator, members, stacks) if rule is None else rule(stacks)
            results = list(map(self._box, found))
        if "view" in operator.kind:
            self._viewed(operator, members, results)
        return list(results)

    def _outer(self, members: list[Tensor], stacks: list[Tensor]) -> Batched | None:
        if members[0].ndim != 2 or members[0] is stacks[0] or members[1] is stacks[1]:
            return None
        if (product := written.outer_product(*stacks)) is None:
            return None
        box = Batched(self, product)
        box.is_sound = True
        return box

    def _for_saving(self, operator: Operator, arguments: Sequence[Any]) -> list[Any]:
        """The arguments, with a copy of each that the call may save and a write may then change."""

        def private(tensor: Tensor) -> Tensor:
            box = tensor._box
            if not self.holds(tensor) or box.memory is None or not box.memory.is_own:
                return tensor
            stack, box = ops.clone(self.stack_of(tensor)), copy.copy(box)
            box.payload, box.edge, box.memory = stack._payload, stack._edge, None
            return make(box, tensor._edge)

        assert operator.backward is not None
        pairs, saves = zip(operator.names, arguments, strict=True), operator.backward.saves
        return [general.each_tensor([v], private)[0] if name in saves else v for name, v in pairs]

    def _box(self, stack: Tensor | None) -> Payload:
        if stack is None:
            return ops.zeros((0,))._payload
        return Batched(self, self.stack_of(stack))  # A written rule may have worked on members.

    def _stacks(self, operator: Operator, members: list[Any], stacks: list[Any]) -> Stacks:
        if "pointwise" in operator.kind and operator.axes is None:
            places = [at for at in operator.tensor_positions if members[at] is not None]
            rank, given = max([len(members[at]._payload.shape) for at in places]), list(stacks)
            for at in places:
                if stacks[at] is not members[at]:
                    given[at] = plans.padded(stacks[at], rank)
            return _pointwise(operator, given)
        if self.size and (by_hand := written.written_rule(operator)):
            if (found := by_hand(written.Call(operator, members, stacks, self))) is not None:
                return found
        if rule := self._derived(operator, members):
            return rule(stacks)
        return self.looped(operator, members)

    def _derived(self, operator: Operator, members: Sequence[Any]) -> plans.Rule | None:
        if operator.function is None or written.couples_members(operator, list(members)):
            return None
        batched = tuple(map(self.holds, general.tensors_in(members)))
        return plans.derived_rule(operator, members, batched, self.size)

    def looped(
        self,
        operator: Operator,
        members: list[Any],
        options: Callable[[int], list[Any]] = lambda _: [],
    ) -> Stacks:
        """One call for each member. `options` may give each its own last arguments."""
        if not self.size:
            raise BadValue("vmap: it runs once for each member, and the batch is empty")
        tensors = general.tensors_in(members)
        parts = [ops.unbind(self.stack_of(t), 0) if self.holds(t) else None for t in tensors]
        results = []
        for k in range(self.size):
            items = [t if part is None else part[k] for t, part in zip(tensors, parts, strict=True)]
            given, own = general.with_tensors(members, items), options(k)
            results.append(
                operator.unpacked(operator.call([*given[: len(given) - len(own)], *own]))
            )
        caches = Facts(operator, members).caches if operator.axes and "~" in operator.axes else ()
        shapes = [[t.shape for at, t in enumerate(r) if at not in caches] for r in results]
        if self.has_drawn and operator.axes and Facts(operator, members).depends_on_values:
            self.part()
        if other := next((found for found in shapes if found != shapes[0]), None):
            self.part(np.array([self.number(tuple(found)) for found in shapes]))
            raise RuntimeError(
                f"vmap: the members of the batch give results of different shapes, "
                f"{[*map(list, shapes[0])]} and {[*map(list, other)]}. In place of `x[mask]`, "
                "which keeps a different number of elements in each, write `where(mask, x, 0)`."
            )
        columns = enumerate(zip(*results, strict=True))
        return [None if at in caches else ops.stack(list(column), 0) for at, column in columns]

    def _viewed(self, operator: Operator, arguments: Sequence[Any], results: list[Any]) -> None:
        source = arguments[0]._box
        lying = source.strided()
        options = arguments[1:] if mode.interceptor is None else plans.examples(arguments[1:])
        try:
            found = operator.unpacked(operator.forward(lying, *options))
        except (AttributeError, IndexError, TypeError, ValueError):  # A size is a value of a graph.
            found = [None] * len(results)
        for box, outline in zip(results, found, strict=True):
            box.outline, box.memory, box.is_sound = outline, source.memory, source.is_sound
            box.is_alias = outline is None or views.shares_memory(outline, lying)
            box.pick = source.pick if box.is_alias else None
            if not box.is_alias and box.memory is not None:  # Its stack may be a view all the same.
                box.memory.is_own = False


def _is_copy(operator: Operator) -> bool:
    return operator.types == ("Tensor",) and operator.kind >= _COPYING


def _pointwise(operator: Operator, stacks: list[Any]) -> Stacks:
    return list(operator.unpacked(operator.call(stacks)))


def _is_sharded(payload: Payload) -> bool:
    return mode.interceptor is None and not buffers_of(payload)


def _lay_out(operator: Operator, outputs: list[Tensor], operands: list[Tensor]) -> None:
    """Give each result the strides that one member's would have, since they decide what is a view."""
    if not all(map(_is_row_major, operands)) or "columns" in operator.layout:
        for rule, output in zip(operator.layout * len(outputs), outputs, strict=False):
            layouts.lay_out(rule, output, *operands)


def _is_row_major(tensor: Tensor) -> bool:
    box = tensor._box
    if isinstance(box, Batched):
        return box.outline is None or box.outline.flags.c_contiguous
    return layouts.is_plainly_row_major(tensor)
