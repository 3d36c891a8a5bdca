"""The sparse matrix of one function, with its pattern kept from one call to the next."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gradsmith._transforms._boundary import Selection
from gradsmith._transforms._linear import can_transpose, transposed
from gradsmith._transforms._reverse import Pullback
from gradsmith._transforms._sparse.colouring import Colouring, Indices, coloured
from gradsmith._transforms._sparse.patterns import Pattern, patterns_of
from gradsmith._transforms._sparse.tapes import NeedsValues, Step, Tape, outline_of, reads_values
from gradsmith.numpy._values import seeks_pattern
from runtime.autograd import engine
from runtime.autograd.batching import jacobians
from runtime.autograd.batching.batches import Batch
from runtime.errors import BadType
from runtime.graph.recording import mode
from runtime.kernels import buffers, indexing
from runtime.scopes import ensured
from runtime.tensor import Tensor, wrap

Kept = dict[object, jacobians.Seeds]
_MOST_KEPT = 1 << 22  # Elements of seeds.


class Known(NamedTuple):
    steps: list[Step]
    outline: object  # The sizes, and the flow that each input's gradient is.
    hides_flows: bool
    colouring: Colouring
    seeds: Kept
    graph: object  # Its outline, if the same one is sure to give the same steps.


def matrix(call: Selection, known: Known | None) -> tuple[sparse.csr_array, Known]:
    """The Jacobian of the function, which for `sparse_hessian` is a gradient, and what was learnt."""
    name, boundary = call.name, call.boundary
    with ensured(seeks_pattern.set, seeks_pattern.get()):
        seeks_pattern.set(True)
        pullback = Pullback(boundary, call, call.chosen, False)
    outputs, inputs = pullback.outputs, pullback.variables
    if any(t._box for t in (*inputs, *outputs)) or (boundary.attached and mode.transforms):
        raise BadType(
            f"{name}: a SciPy matrix cannot be differentiated, batched or traced. Use jacrev or "
            "hessian inside another transform."
        )
    if any(tensor.is_complex() for tensor in (*inputs, *outputs)):
        raise BadType(
            f"{name}: inputs and outputs must be real. Treat the two parts as two values."
        )
    boundary.attached, is_symmetric = False, name == "sparse_hessian"
    try:
        known = _known(pullback, known, bool(known and known.hides_flows), is_symmetric)
    except NeedsValues:
        known = _known(pullback, known, True, is_symmetric)
    pull = functools.partial(pullback, retain_graph=True)
    colouring, push = known.colouring, None
    if colouring.counts[1]:
        push = pull if is_symmetric else transposed(pullback)
        if push is None:
            colouring = coloured(colouring.pattern, may_push=False)
    chunk = jacobians.rows_at_once(outputs, max(1, *colouring.counts))
    kept = known.seeds if colouring is known.colouring else {}
    values = _passes(pull, colouring.rows, colouring.counts[0], outputs, inputs, chunk, kept)
    if push:
        values = np.concatenate(
            [
                values,
                _passes(push, colouring.columns, colouring.counts[1], inputs, outputs, chunk, {}),
            ]
        )
    pattern = colouring.pattern
    entries = indexing.take(values, colouring.places, 0)
    parts = entries, buffers.copy(pattern.indices), buffers.copy(pattern.indptr)
    return sparse.csr_array(parts, pattern.shape), known


def _known(pullback: Pullback, known: Known | None, hides_flows: bool, is_symmetric: bool) -> Known:
    """`known` if this call's backward pass does the same again, and otherwise what that shows."""
    outputs, inputs = pullback.outputs, pullback.variables
    graph = outline_of(outputs, inputs) if known is None or known.graph is not None else None
    if known and graph is not None and graph == known.graph:
        return known
    tape = Tape(known.steps if known else (), hides_flows)
    seeds = list(map(tape.seed, outputs))
    # With a graph, the coefficients that have none are known to be constants.
    found = engine.gradients(outputs, seeds, inputs, create_graph=True, is_part=True)
    flows = [None if grad is None else getattr(grad._box, "number", None) for grad in found]
    heights, widths = ([tensor.numel() for tensor in side] for side in (outputs, inputs))
    outline = heights, widths, flows, len(tape.steps)
    if known and not tape.is_new and outline == known.outline:
        return known
    blocks = [
        Pattern((width, sum(heights)), dtype=bool) if block is None else block
        for block, width in zip(patterns_of(tape.steps, heights, flows), widths, strict=True)
    ]
    pattern = sparse.vstack(blocks, "csr").T.tocsr()
    pattern.sum_duplicates()
    if max(pattern.nnz, *pattern.shape) < 2**31:  # Some of SciPy's solvers take no other indices.
        pattern.indices, pattern.indptr = (
            a.astype(np.int32) for a in (pattern.indices, pattern.indptr)
        )
    colouring = coloured(pattern, is_symmetric or can_transpose(pullback))
    graph = None if reads_values(tape.steps) else graph
    return Known(tape.steps, outline, hides_flows, colouring, {}, graph)


def _passes(
    pull: jacobians.Pull,
    colours: Indices,
    count: int,
    sources: Sequence[Tensor],
    targets: Sequence[Tensor],
    chunk: int,
    kept: Kept,
) -> np.ndarray:
    """The results for each colour, end to end."""
    tables = []
    for start in range(0, count, chunk):
        size = min(chunk, count - start)
        key = start, size, *((like.shape, like.dtype) for like in sources)
        seeds = kept.get(key) or _seeds(colours, range(start, start + size), sources)
        if count * len(colours) <= _MOST_KEPT:
            kept[key] = seeds
        stacks = zip(
            jacobians.pulled(pull, functools.partial(_members, seeds), size), targets, strict=True
        )
        tables.append(_joined([s._array.reshape(size, t.numel()) for s, t in stacks], 1))
    return _joined(tables, 0).ravel() if tables else np.zeros(0, targets[0]._array.dtype)


def _joined(arrays: list[np.ndarray], axis: int) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis)


def _members(stacks: Sequence[Any], batch: Batch | None) -> jacobians.Seeds:
    return [stack[0] if batch is None else batch.entered(stack) for stack in stacks]


def _seeds(colours: Indices, wanted: range, sources: Sequence[Tensor]) -> jacobians.Seeds:
    """For each source, a stack with ones where its elements have each of these colours."""
    ends = list(itertools.accumulate(source.numel() for source in sources))
    parts = np.split(np.array(wanted)[:, None] == colours, ends[:-1], axis=1)
    return [
        wrap(part.astype(like._array.dtype).reshape(len(wanted), *like.shape))
        for part, like in zip(parts, sources, strict=True)
    ]
