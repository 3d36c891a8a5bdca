"""Rows or columns of a Jacobian, in batches that bound the memory."""

from __future__ import annotations

import functools
import itertools
import math
import sys
from collections.abc import Callable, Sequence

import numpy as np

from runtime.autograd import forward_mode
from runtime.autograd.batching import batches, terms
from runtime.autograd.batching.batches import Batch
from runtime.autograd.batching.columns import Columns
from runtime.autograd.batching.members import Batched
from runtime.autograd.batching.plans import moved
from runtime.autograd.duals import TooWide
from runtime.autograd.forward_mode import Level
from runtime.autograd.planning import count_dependencies
from runtime.dispatch import boxes, views
from runtime.dispatch.gradients import has_nan
from runtime.dispatch.saved import open_levels
from runtime.errors import BadValue
from runtime.graph.nodes import Node
from runtime.graph.recording import mode
from runtime.kernels.blocks import LARGE
from runtime.operators.registry import ops
from runtime.tensor import Tensor

MOST_ELEMENTS = 1 << 23  # In the stack of any one value, unless a single member has more.
_BATCHED_NODE, _LARGE_NODE, _PASS = 15, 8, 20  # Their rough overheads, in small plain nodes.

Seeds = list[Tensor | None]
Pull = Callable[[Seeds], Sequence[Tensor]]
# Given a new level and a tangent or None for each input: the outputs, on that level.
Push = Callable[[Level, Seeds], Sequence[Tensor]]
Blocks = list[list[Tensor]]  # For each output, and for each input: the axes of both.


def check_chunk_size(name: str, chunk_size: object) -> None:
    if chunk_size is not None and (type(chunk_size) is not int or chunk_size < 1):
        raise BadValue(f"{name}: chunk_size must be None or a positive int, got {chunk_size!r}")


def by_rows(
    pull: Pull, outputs: Sequence[Tensor], inputs: Sequence[Tensor], chunk_size: int | None = None
) -> Blocks:
    """`pull` gives the gradient of each input, from a cotangent or None for each output."""
    blocks = []
    for at, output in enumerate(outputs):
        count, chunks = output.numel(), []
        chunk = chunk_size or rows_at_once([output], count)
        for start in range(0, count, chunk):
            stop = min(count, start + chunk)
            starts = [start if k == at else None for k in range(len(outputs))]
            chunks.append(pulled(pull, functools.partial(_units, outputs, starts), stop - start))
        chunks = chunks or [[ops.zeros((0, *x.shape), dtype=x.dtype) for x in inputs]]
        stacks = map(_joined, zip(*chunks, strict=True))
        blocks.append([_block(s, output, x) for s, x in zip(stacks, inputs, strict=True)])
    return blocks


def rows_at_once(outputs: Sequence[Tensor], count: int) -> int:
    """How many of `count` cotangents to send through this graph together."""
    if count < 2:
        return 1
    nodes = count_dependencies([output._edge for output in outputs if output._edge])
    if any(map(_is_watched, nodes)):
        return 1
    if mode.interceptor is not None:  # The size of a graph must not grow with its data.
        return MOST_ELEMENTS
    sizes = [math.prod(node.shape) for node in nodes if node.shape is not None]
    chunk = max(1, min(count, MOST_ELEMENTS // max([1, *sizes])))
    if open_levels or any(output._box is not None for output in outputs):
        return chunk
    plain = _PASS + sum([_LARGE_NODE if size >= LARGE else 1 for size in sizes])
    return chunk if len(nodes) * _BATCHED_NODE < chunk * plain else 1


def _is_watched(node: Node) -> bool:
    """A hook is shown one gradient at a time."""
    extras = node.extras
    return extras is not None and (any(extras.hooks.values()) or extras.retained is not None)


def pulled(pull: Pull, seeds: Callable[[Batch | None], Seeds], size: int) -> list[Tensor]:
    """The stack of gradients for each input. `seeds` is given their batch, unless that is of one."""
    if size == 1:
        return [ops.unsqueeze(grad, 0) for grad in pull(seeds(None))]
    with batches.opened(size) as batch:
        batch.is_lazy = not (mode.interceptor and mode.interceptor.careful)
        return list(map(batch.left, pull(seeds(batch))))


def by_columns(
    push: Push, inputs: Sequence[Tensor], randomness: str = "same"
) -> tuple[Blocks, list[Tensor]]:
    """The blocks and the outputs. One call of `push` serves all columns, memory permitting."""
    offsets = np.cumsum([0, *(x.numel() for x in inputs)]).tolist()
    count, start, chunks = offsets[-1], 0, []
    chunk = max(1, count if mode.interceptor else min(count, MOST_ELEMENTS // max(1, count)))
    first: list[Tensor] | None = None
    while start < count or first is None:
        stop = min(count, start + chunk)
        spans = itertools.pairwise(offsets)
        starts = [start - begin if begin < stop and start < end else None for begin, end in spans]
        seeds = functools.partial(_units, inputs, starts)
        try:
            outputs, slopes = _pushed(push, seeds, stop - start, randomness, hasty=True)
            if stop - start > 1 and mode.interceptor is None and has_nan(slopes):
                outputs, slopes = _pushed(push, seeds, stop - start, randomness, hasty=False)
        except TooWide as found:
            if found.level in open_levels:  # It is that of a Jacobian around this one.
                raise
            chunk = max(1, min(chunk // 2, int(MOST_ELEMENTS / found.width)))
            continue
        first = first or outputs
        if first is not outputs:
            _check_repeatable(first, outputs)
        chunks.append(slopes)
        start = stop
    blocks = []
    for output, parts in zip(first, zip(*chunks, strict=True), strict=True):
        stack = _joined(parts)
        pieces = ops.split_with_sizes(stack, np.diff(offsets).tolist()) if inputs[1:] else [stack]
        columns = [ops.clone(moved(piece, 0, output.ndim)) for piece in pieces]
        blocks.append([_block(part, output, x) for part, x in zip(columns, inputs, strict=True)])
    return blocks, first


def _pushed(
    push: Push, seeds: Callable[[Batch | None], Seeds], size: int, randomness: str, hasty: bool
) -> tuple[list[Tensor], list[Tensor]]:
    is_hasty = hasty and size > 1 and mode.interceptor is None
    with (
        batches.opened(max(size, 1), randomness) as batch,
        forward_mode.dual_level(lambda: Columns(batch) if is_hasty else Level()) as level,
    ):
        if size > 1:
            level.widest = sys.maxsize if mode.interceptor else MOST_ELEMENTS // size
        batch.is_lazy = is_hasty or bool(mode.interceptor and not mode.interceptor.careful)
        duals = push(level, seeds(batch if size > 1 else None))
        outputs, slopes = list(map(level.primal, duals)), []
        if randomness == "different" and any(map(batch.holds, outputs)):
            raise RuntimeError('randomness="different" would give each column another function')
        for output, slope in zip(outputs, map(level.tangent, duals), strict=True):
            if slope is None or not size:
                slopes.append(ops.zeros((size, *output.shape), dtype=output.dtype))
            else:
                slopes.append(batch.stack_of(slope) if batch.holds(slope) else batch.left(slope))
    return list(map(common_value, outputs)), slopes


def common_value(primal: Tensor) -> Tensor:
    """A value that the columns share. It is batched if each had exact zeros of its own to go by."""
    box = primal._box
    if type(box) is not Batched or box.interpreter.open:
        return primal
    return ops.clone(box.interpreter.stack_of(primal)[0])


def _check_repeatable(first: Sequence[Tensor], again: Sequence[Tensor]) -> None:
    """Columns from different functions would make a matrix that is the Jacobian of none."""
    for one, other in zip(map(boxes.detach, first), map(boxes.detach, again), strict=True):
        if one._box is None and other._box is None:
            if one.shape != other.shape or not ops.isclose(one, other, equal_nan=True).all():
                raise RuntimeError(
                    "jacfwd: this Jacobian takes several calls, and the function gave "
                    "different values on the same arguments. If it draws random numbers or keeps "
                    "state, use jacrev, which calls it once."
                )


def _units(likes: Sequence[Tensor], starts: Sequence[int | None], batch: Batch | None) -> Seeds:
    """Unit vectors like each of these, with their ones from that position on, or None."""

    def unit(like: Tensor, start: int) -> Tensor:
        if batch is not None:
            return terms.units(batch, like, start)
        if like.numel() == 1:
            return ops.ones(like.shape, dtype=like.dtype)
        return ops.reshape(ops._cast(ops.arange(like.numel()) == start, like.dtype), like.shape)

    return [at if at is None else unit(like, at) for like, at in zip(likes, starts, strict=True)]


def _joined(stacks: Sequence[Tensor]) -> Tensor:
    return stacks[0] if len(stacks) == 1 else ops.cat(list(stacks), 0)


def _block(values: Tensor, output: Tensor, x: Tensor) -> Tensor:
    """A tensor that is a view of nothing."""
    block = ops.reshape(values, (*output.shape, *x.shape))
    views.unlink(block)
    return block
