"""`func.scan` in a trace: nests, NumPy's arrays and Python's numbers as the tensors of a loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.trace.carried import Number
from gradsmith._compiler.trace.regions import looped
from gradsmith._compiler.trace.tracing import Tracer
from gradsmith._tensors import is_wrapped
from gradsmith._transforms import _trees
from gradsmith._transforms._boundary import for_numpy, is_scalar
from runtime.dtypes import NUMBERS
from runtime.operators.registry import ops
from runtime.tensor import Tensor, wrap

Body = Callable[[Any, Any], Any]  # From nests for the carry and the row, to the carry and `y`.


def scan(
    tracer: Tracer, func: Body, init: object, xs: object, length: int, reverse: bool
) -> tuple[object, object]:
    """The result of `func.scan`. After an error, its steps must be traced one by one."""
    first, sequences = _trees.leaves(init), _trees.leaves(xs)
    likes, probed = first, None
    if not all(isinstance(leaf, Tensor) or is_wrapped(leaf) for leaf in first):
        with tracer.inner():  # A number or an ndarray becomes whatever one step makes of it.
            copies = [
                leaf if is_scalar(leaf) else _shown(leaf, ops.clone(_tensor(leaf)))
                for leaf in first
            ]
            row = _trees.rebuilt(xs, [rows[-1 if reverse else 0] for rows in sequences])
            carry, y = func(_trees.rebuilt(init, copies), row)
            likes = _trees.leaves_like(init, carry, "carry")
            probed = [_tensor(leaf)._payload.dtype for leaf in (*likes, *_trees.leaves(y))]
    carries = [
        _tensor(leaf, _tensor(like)._payload.dtype if type(leaf) in (int, float) else None)
        for leaf, like in zip(first, likes, strict=True)
    ]
    pairs = [
        (leaf, carry) for leaf, carry in zip(first, carries, strict=True) if type(leaf) in NUMBERS
    ]
    if any(np.result_type(leaf, c._payload.dtype) != c._payload.dtype for leaf, c in pairs):
        raise Untraceable("a loop's first carry is of a higher kind than the next")
    last: list[Any] = []

    def step(carry: list[Tensor], rows: list[Tensor]) -> list[Tensor]:
        shown = [_shown(*pair) for pair in zip(likes, carry, strict=True)]
        row = [_shown(like, tensor, True) for like, tensor in zip(sequences, rows, strict=True)]
        result = func(_trees.rebuilt(init, shown), _trees.rebuilt(xs, row))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise Untraceable("a loop's body must return (carry, y)")
        last[:] = _trees.leaves_like(init, result[0], "carry"), result[1]
        for like, leaf in zip(likes, last[0], strict=True):
            if type(like) is int and type(leaf) not in (int, Number):  # Its overflow is unchecked.
                raise Untraceable("a Python integer in a loop's carry becomes one of NumPy's")
        return [_tensor(leaf) for leaf in (*last[0], *_trees.leaves(result[1]))]

    results = looped(tracer, step, carries, [*map(_tensor, sequences)], length, reverse)
    if probed not in (None, [tensor._payload.dtype for tensor in results]):
        raise Untraceable("a Python number in a loop's carry promotes unlike an array")
    leaves = [*last[0], *_trees.leaves(last[1])]
    shown = [
        _shown(like, result, at >= len(first))
        for at, (like, result) in enumerate(zip(leaves, results, strict=True))
    ]
    return _trees.rebuilt(init, shown[: len(first)]), _trees.rebuilt(last[1], shown[len(first) :])


def _tensor(leaf: Any, dtype: np.dtype[Any] | None = None) -> Tensor:
    if isinstance(leaf, Tensor):
        return leaf
    return leaf.__gradsmith_tensor__() if is_wrapped(leaf) else wrap(np.array(leaf, dtype))


def _shown(like: object, tensor: Tensor, is_row: bool = False) -> object:
    """A tensor in the spelling that `like` has."""
    if type(like) in (*NUMBERS, Number) and not is_row:
        return Number(tensor)
    return tensor if isinstance(like, Tensor) else for_numpy(tensor, is_row or is_scalar(like))
