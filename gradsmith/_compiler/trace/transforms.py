"""Loops and branches whose arguments are dual or batched.

A region is always traced on plain values. Its node is then transformed, one level at a time: the
region is replayed under a new transform of the same kind, and gives a node for the parts beneath.
Where the members of a batch may take different ways, the node runs once for each of them.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence

from gradsmith._compiler import ir
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.trace import regions
from gradsmith._compiler.trace.replay import Diverges, replay
from gradsmith._compiler.trace.tracing import Tracer
from runtime.autograd import forward_mode
from runtime.autograd.batching import batches
from runtime.autograd.batching.members import Batched
from runtime.autograd.batching.plans import moved
from runtime.autograd.zeros.marks import marked
from runtime.autograd.zeros.masks import spread
from runtime.dispatch.boxes import Interpreter
from runtime.operators.registry import ops
from runtime.tensor import Tensor, make


class _Tangents:
    def __init__(self, level: forward_mode.Level, has_masks: bool) -> None:
        self.level, self.has_masks = level, has_masks

    def has(self, tensor: Tensor) -> bool:
        return self.level.tangent(tensor) is not None

    def parts(self, tensor: Tensor, is_transformed: bool, axis: int = 0) -> list[Tensor]:
        primal, tangent = self.level.primal(tensor), self.level.tangent(tensor)
        if not is_transformed:
            return [primal]
        live = tangent is not None and tensor._box.live
        tangent = ops.zeros(primal.shape, dtype=primal.dtype) if tangent is None else tangent
        return [primal, tangent, *([ops.clone(spread(live, primal.shape))] * self.has_masks)]

    def whole(self, parts: Iterator[Tensor], axis: int = 0) -> Tensor:
        primal, tangent = next(parts), next(parts)
        tangent = marked(tangent, next(parts)) if self.has_masks else tangent
        return self.level.dual(primal, tangent, False)

    @contextlib.contextmanager
    def another(self) -> Iterator[_Tangents]:
        with forward_mode.dual_level() as level:
            yield _Tangents(level, self.has_masks)


class _Members:
    def __init__(self, batch: batches.Batch, is_new: bool = False) -> None:
        self.batch, self.is_new = batch, is_new

    def has(self, tensor: Tensor) -> bool:
        return self.batch.holds(tensor)

    def parts(self, tensor: Tensor, is_transformed: bool, axis: int = 0) -> list[Tensor]:
        if not is_transformed:
            return [tensor]
        stack = self.batch.stack_of(tensor) if self.has(tensor) else self.batch.left(tensor)
        return [moved(stack, 0, axis)]

    def whole(self, parts: Iterator[Tensor], axis: int = 0) -> Tensor:
        stack = moved(next(parts), axis, 0)
        return self.batch.entered(stack) if self.is_new else make(Batched(self.batch, stack))

    @contextlib.contextmanager
    def another(self) -> Iterator[_Members]:
        with batches.opened(self.batch.size) as batch:
            yield _Members(batch, True)


# Each takes a tensor apart and puts it together. `axis` is 1 for the rows of a loop, whose first
# axis counts the steps.
_Transform = _Tangents | _Members


class _More(BaseException):
    """A carry or a result turns out to be transformed too."""


def applied(
    tracer: Tracer, node: ir.Nested, arguments: Sequence[Tensor], top: Interpreter
) -> list[Tensor]:
    """The outputs. Only those parts of them have a history that are beneath `top`."""
    if isinstance(top, forward_mode.Level):
        return _retraced(tracer, node, arguments, _Tangents(top, tracer.careful))
    if not isinstance(top, batches.Batch):
        raise Untraceable("sharded tensors cannot enter a loop or a branch")
    refusal = tracer.refusal
    try:
        return _retraced(tracer, node, arguments, _Members(top))
    except Diverges:
        if isinstance(node, ir.While) and node.body.outputs[node.carries :]:
            raise
        tracer.refusal = refusal
    places = [at for at, tensor in enumerate(arguments) if top.holds(tensor)]

    def member(_: list[Tensor], rows: list[Tensor]) -> list[Tensor]:
        own = dict(zip(places, rows, strict=True))
        return tracer.apply(node, [own.get(at, tensor) for at, tensor in enumerate(arguments)])

    stacks = [top.stack_of(arguments[at]) for at in places]
    results = regions.looped(tracer, member, [], stacks, top.size, False)
    return [make(Batched(top, stack)) for stack in results]


def _retraced(
    tracer: Tracer, node: ir.Nested, arguments: Sequence[Tensor], outer: _Transform
) -> list[Tensor]:
    given = [*map(outer.has, arguments)]
    if not any(given):
        return tracer.apply(node, [outer.parts(tensor, False)[0] for tensor in arguments])
    count, split = node.carries, node.varying
    gives = [*given[:count], *[False] * (len(node.regions[0].outputs) - count)]

    def apart(start: int, stop: int | None, axis: int = 0) -> list[Tensor]:
        pairs = list(zip(arguments, given, strict=True))[start:stop]
        return [part for pair in pairs for part in outer.parts(*pair, axis)]

    def run(region: ir.Graph, *groups: list[Tensor]) -> list[Tensor]:
        with outer.another() as inner:
            parts = iter([part for group in (*groups, invariants) for part in group])
            results = replay(region, _wholes(inner, parts, given))
            more = [at for at, result in enumerate(results) if inner.has(result) > gives[at]]
            for at in more:
                gives[at] = True
            if any(at < count for at in more) or (more and region is not node.regions[0]):
                raise _More
            pairs = zip(results, gives, strict=True)
            return [part for pair in pairs for part in inner.parts(*pair)]

    invariants, rows = apart(split, None), apart(count, split, 1)
    step = functools.partial(run, node.regions[0])
    while True:
        given[:count] = gives[:count]
        if not isinstance(node, ir.Scan) and given[0]:
            raise Diverges
        with contextlib.suppress(_More):
            if isinstance(node, ir.Scan):
                course = node.length, node.reverse
                results = regions.looped(tracer, step, apart(0, count), rows, *course)
            elif isinstance(node, ir.While):
                results = regions.repeated(tracer, step, apart(0, count))
            else:
                otherwise = functools.partial(run, node.regions[1])
                results = regions.branched(tracer, invariants[0], step, otherwise)
            supply = iter(results)
            last = _wholes(outer, supply, gives[:count])
            return [*last, *_wholes(outer, supply, gives[count:], int(isinstance(node, ir.Loop)))]


def _wholes(
    transform: _Transform, parts: Iterator[Tensor], flags: Iterable[bool], axis: int = 0
) -> list[Tensor]:
    return [transform.whole(parts, axis) if flag else next(parts) for flag in flags]
