"""A loop that carries a state and collects an output from each step."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from gradsmith._transforms import _trees
from gradsmith._transforms._boundary import is_scalar
from runtime.errors import BadType, BadValue, describe
from runtime.graph.recording import mode
from runtime.operators.registry import ops
from runtime.tensor import Tensor


def scan(
    func: Callable[[Any, Any], tuple[Any, Any]],
    init: object,
    xs: object = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Run `carry, y = func(carry, x)` along the first axis of `xs`. Returns `(carry, ys)`.

    `init`, `xs` and each `y` may be nests. The carry keeps its shapes. Without `xs`, `x` is None
    for `length` steps. With `reverse` the steps run from last to first, and `ys[i]` still belongs
    to `xs[i]`.
    """
    if mode.numpy:
        from gradsmith import frontend

        func = frontend.rewritten(func)
    sequences = _trees.leaves(xs)
    steps = range(_length(sequences, length))
    # A trace keeps the loop as a loop, where it can.
    if hasattr(mode.interceptor, "scan"):
        if traced := mode.interceptor.scan(func, init, xs, len(steps), bool(reverse)):
            return traced
    shapes = [_shape(leaf) for leaf in _trees.leaves(init)]
    carry = _trees.rebuilt(init, map(_copied, _trees.leaves(init)))
    like = None
    rows: list[list[Any]] = []
    for step in reversed(steps) if reverse else steps:
        result = func(carry, _trees.rebuilt(xs, [sequence[step] for sequence in sequences]))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise BadType(f"scan: the function must return (carry, y), got {describe(result)}")
        carry, y = result
        found = [_shape(leaf) for leaf in _trees.leaves_like(init, carry, "scan: the carry")]
        if found != shapes:
            raise BadValue(f"scan: the carry has shapes {found} after a step, and {shapes} before")
        if not rows:
            like = _trees.skeleton(y)
        # A later step may write to what this one returned.
        rows.append([_copied(leaf) for leaf in _trees.leaves_like(like, y, "scan: each y")])
    columns = zip(*(reversed(rows) if reverse else rows), strict=True)
    return carry, _trees.rebuilt(like, [_stacked(list(column)) for column in columns])


def _length(sequences: list[Any], length: int | None) -> int:
    if not all(_shape(sequence) for sequence in sequences):
        raise BadValue("scan: each leaf of xs must be an array with an axis to loop over")
    lengths = {len(sequence) for sequence in sequences}
    if length is not None:
        lengths.add(operator.index(length))
    if len(lengths) != 1:
        raise BadValue(f"scan: xs and length must give one number of steps, got {sorted(lengths)}")
    if min(lengths) < 1:
        raise BadValue("scan: there must be at least one step, or the shape of ys is not known")
    return lengths.pop()


def _shape(value: object) -> tuple[int, ...]:
    return tuple(getattr(value, "shape", ()))


def _copied(value: Any) -> Any:
    return (
        ops.clone(value)
        if isinstance(value, Tensor)
        else value if is_scalar(value) else value.copy()
    )


def _stacked(values: list[Any]) -> Any:
    return ops.stack(values) if any(isinstance(v, Tensor) for v in values) else np.stack(values)
