"""`grad`, which may send a whole batch of cotangents back in one pass."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from runtime.autograd import backward
from runtime.errors import BadValue, describe
from runtime.tensor import Tensor


def grad(
    outputs: backward.Tensors,
    inputs: backward.Tensors | Mapping[Any, Tensor],
    grad_outputs: backward.Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> Any:
    """The gradient of `outputs` for each of `inputs`. No leaf's `.grad` changes.

    An input that the outputs do not depend on is an error, unless `allow_unused` makes its gradient
    None or `materialize_grads` makes it zeros. A dict of inputs gives a dict of gradients. With
    `is_grads_batched`, each of `grad_outputs` has one more axis in front, and so has each result.
    """
    options = retain_graph, create_graph, only_inputs, allow_unused
    if not is_grads_batched:
        return backward.grad(
            outputs, inputs, grad_outputs, *options, materialize_grads=materialize_grads
        )
    from runtime.autograd.batching import batches

    stacks = list(grad_outputs) if isinstance(grad_outputs, list | tuple) else [grad_outputs]
    given = [stack for stack in stacks if isinstance(stack, Tensor) and stack.ndim]
    if len(given) < len(stacks) or len({len(stack) for stack in given}) != 1:
        raise BadValue(
            "grad: with is_grads_batched=True, grad_outputs must be tensors whose first axes have "
            f"one size, got {describe(grad_outputs)}"
        )
    with batches.opened(len(given[0])) as batch:
        seeds = list(map(batch.entered, given))
        found = backward.grad(outputs, inputs, seeds, *options, materialize_grads=materialize_grads)
        grads = found.values() if isinstance(found, dict) else found
        results = [grad if grad is None else batch.left(grad) for grad in grads]
    return dict(zip(found, results, strict=True)) if isinstance(found, dict) else tuple(results)
