"""The rules that an entry's `axes` cannot imply, since they change the operator or its options.

Each takes a `Call`, and gives a stack for each output, or None to leave the call to other rules.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from runtime.autograd.batching.plans import Stacks, folded, padded, repeated, result_shape, unfolded
from runtime.dispatch import general
from runtime.dtypes import REAL
from runtime.facts import Facts
from runtime.graph.recording import mode
from runtime.kernels import buffers, threads
from runtime.kernels.blocks import LARGE
from runtime.memory import write_log
from runtime.operators.operator import Operator
from runtime.operators.registry import ops
from runtime.tensor import Tensor, wrap

_SHARE = 1 << 18  # Elements of a product that repay a thread.


class Call(NamedTuple):
    operator: Operator
    members: list[Any]  # The arguments as the function gave them.
    stacks: list[Any]  # The same objects, apart from a stack in place of each batched tensor.
    batch: Any  # The interpreter of `stacking`, which imports this module.

    @property
    def size(self) -> int:
        return self.batch.size

    def is_batched(self, at: int) -> bool:
        return self.stacks[at] is not self.members[at]

    def stack(self, at: int) -> Tensor:
        return self.stacks[at] if self.is_batched(at) else repeated(self.stacks[at], self.size)


def _product(call: Call) -> Stacks | None:
    """Any product of vectors and matrices, as one of stacks of matrices."""
    (first, second), (left, right) = call.members[:2], call.stacks[:2]
    if (shape := result_shape(call.operator, call.members)) is None:
        return None
    if not call.is_batched(1) and second.ndim <= 2:
        return [ops.matmul(left, right)]
    if not call.is_batched(0) and first.ndim <= 2 and second.ndim == 1:
        return [ops.matmul(right, ops.t(left))]
    rank = max(first.ndim, second.ndim, 2)
    left = padded(left, rank) if call.is_batched(0) else left
    right = ops.unsqueeze(right, -1) if second.ndim == 1 else right
    right = padded(right, rank) if call.is_batched(1) else right
    if not call.is_batched(1) or (product := outer_product(left, right)) is None:
        product = ops.matmul(left, right)
    return [ops.reshape(product, (call.size, *shape))]


def outer_product(left: Tensor, right: Tensor) -> Tensor | None:
    """Many finite columns times rows, as in a gradient for each sample, or else None.

    A broadcast is slow here. BLAS is not, but it needs two terms in each sum. So the rows of the
    result are made in pairs, from a matrix that has the row twice along its diagonal.
    """
    if left._box or right._box or mode.interceptor or general.is_recorded([left, right]):
        return None
    columns, rows = left._array, right._array
    rows = rows[:, None] if rows.ndim == 2 else rows
    if not columns.ndim == rows.ndim == 3 or columns.shape[2] != 1 or rows.shape[1] != 1:
        return None
    size, height, width = len(columns), columns.shape[1], rows.shape[2]
    if size != len(rows) or min(height, width) < 4 or size * height * width < LARGE:
        return None
    if columns.dtype not in REAL or columns.itemsize < 4:
        return None
    if not (np.isfinite(columns).all() and np.isfinite(rows).all()):
        return None
    product, half = buffers.empty((size, height, width), rows.dtype), height // 2
    if height % 2:
        np.multiply(columns[:, -1:], rows, product[:, -1:])
    pairs = np.ascontiguousarray(columns[:, : 2 * half]).reshape(size, half, 2)
    twice = np.zeros((size, 2, 2 * width), rows.dtype)
    twice[:, 0, :width] = twice[:, 1, width:] = rows[:, 0]
    results = product[:, : 2 * half].reshape(size, half, 2 * width)
    count = threads.count(product.size // _SHARE)
    step = -(-size // count)
    parts = [slice(start, start + step) for start in range(0, size, step)]
    threads.each(lambda part: np.matmul(pairs[part], twice[part], results[part]), parts, count)
    return wrap(product)


def _linear(call: Call) -> Stacks | None:
    input, weight, bias = call.members
    if not (call.is_batched(1) or call.is_batched(2)) or weight.ndim != 2:
        return None
    product = ops.matmul(input, ops.t(weight))
    return [product if bias is None else product + bias]


def _grouped(*axes: int) -> Callable[[Call], Stacks | None]:
    """A convolution in which each member is a group. `axes` are the channels of each tensor."""

    def rule(call: Call) -> Stacks | None:
        if axes[-1] and not any(map(call.is_batched, range(1, len(axes) - 1))):
            return None
        given = list(call.stacks)
        for at, axis in enumerate(axes[:-1]):
            given[at] = given[at] if given[at] is None else folded(call.stack(at), axis)
        given[-1] *= call.size
        result = call.operator.call(given)
        return [unfolded(result, axes[-1], call.size, result.shape[axes[-1]] // call.size)]

    return rule


def _cross_entropy(call: Call) -> Stacks | None:
    scores, labels, ignored, reduction = call.members
    if reduction == "none":
        return None
    total = ops.sum(ops._cross_entropy(scores, labels, ignored, "none")[0])
    return [total / ops.sum(labels != ignored) if reduction == "mean" else total, None]


def _indexed(call: Call) -> Stacks | None:
    """Each member has indices of its own, so one more index picks the member."""
    operator = call.operator
    place = operator.types.index("Tensor?[]")
    indices, stacks = call.members[place], call.stacks[place]
    picks = [at for at, index in enumerate(indices) if index is not None]
    if all(indices[at] is stacks[at] for at in picks) or any(
        indices[at].dtype.kind == "b" for at in picks
    ):
        return None
    try:
        facts = Facts(operator, call.members)
    except ValueError:
        return None
    if facts.match is None or operator.returns is not None:
        return None
    rank = max(indices[at].ndim for at in picks)
    # With the new index the picked axes come first, where a member may have some before them.
    before = picks[0] if picks[-1] - picks[0] < len(picks) else 0
    order = [*range(before + 1, before + rank + 1), *range(1, before + 1)]

    def reordered(stack: Tensor, order: list[int]) -> Tensor:
        return ops.permute(stack, [0, *order, *range(len(order) + 1, stack.ndim)])

    given = list(call.stacks)
    own = [s if s is index else padded(s, rank) for s, index in zip(stacks, indices, strict=True)]
    given[place] = [padded(ops.arange(call.size), rank), *own]
    operands = zip(facts.tensors, facts.match.operands, facts.match.padding, strict=True)
    for (at, _), (term, shape), ones in operands:
        if at != place:
            given[at] = call.stack(at)
        if at != place and term.key:
            if len(shape) > len(facts.match.runs["..."]) - len(picks) + rank:
                return None
            given[at] = reordered(padded(given[at], len(shape) + len(ones)), order)
    if facts.shape_option is not None:
        given[facts.shape_option] = (call.size, *given[facts.shape_option])
    result = operator.call(given)
    if facts.match.form.outputs[0].key:
        result = reordered(result, [order.index(axis) + 1 for axis in sorted(order)])
    return [result]


def _rows_picked(call: Call) -> Stacks | None:
    """`index_select`, where each member has an index of its own."""
    source, dim, index = call.members
    if not call.is_batched(2) or call.is_batched(0) or not source.ndim or index.ndim != 1:
        return None
    picked = ops.index_select(source, dim, folded(call.stacks[2], 0))
    return [unfolded(picked, dim % source.ndim, call.size, index.shape[0])]


def _rows_added(call: Call) -> Stacks | None:
    """The members' tables lie end to end, and each member's indices are moved to its own."""
    count, indices = call.members[2], call.stack(1)
    starts = padded(ops.arange(call.size) * count, indices.ndim - 1)
    rows = ops._add_rows(call.stack(0), indices % max(count, 1) + starts, call.size * count)
    return [unfolded(rows, 0, call.size, count)]


def _marked(call: Call) -> Stacks:
    """A marker's cotangent must have the shape of its cone: see `runtime.autograd.cones`."""
    if call.is_batched(2):
        return [call.operator.call([*map(call.stack, range(3)), *call.members[3:]])]

    def stamp(member: int) -> list[int]:
        """The members share the cone, so each is a first pass of its own."""
        return [call.batch.stamps.setdefault((call.members[-1], member), write_log.tick())]

    return call.batch.looped(call.operator, call.members, stamp)


_WRITTEN: dict[str, Callable[[Call], Stacks | None]] = {
    **dict.fromkeys(("matmul", "mm", "bmm", "mv", "dot"), _product),
    "linear": _linear,
    "_convolution": _grouped(1, 0, 0, 1),
    "_convolution_transposed": _grouped(1, 0, 1),
    "_convolution_weight": _grouped(1, 1, 0),
    "_cross_entropy": _cross_entropy,
    "index_select": _rows_picked,
    "_add_rows": _rows_added,
    "_at_tip": _marked,
}


def written_rule(operator: Operator) -> Callable[[Call], Stacks | None] | None:
    """A call with a list of indices has one rule, which reads its entry's `axes`."""
    is_indexed = "Tensor?[]" in operator.types and "[" in (operator.axes or "")
    return _indexed if is_indexed else _WRITTEN.get(operator.built_in)


def couples_members(operator: Operator, arguments: list[Any]) -> bool:
    """Whether the gradient, though not the value, would take the whole batch for one input."""
    return operator.built_in == "embedding" and bool(arguments[3])
