"""`backward` and `grad`: the checks on a user's roots, seeds and inputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from runtime.autograd import engine
from runtime.errors import BadType, BadValue, describe
from runtime.graph import escapes
from runtime.graph.nodes import RemovableHandle, observed
from runtime.graph.recording import mode
from runtime.memory.ownership import as_array
from runtime.operators.arguments import plain_array
from runtime.operators.registry import ops
from runtime.tensor import Tensor, make, wrap

Tensors = Tensor | Sequence[Tensor]
Seeds = Tensor | Sequence[Tensor | None] | None


def backward(
    tensors: Tensors,
    grad_tensors: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | Mapping[Any, Tensor] | None = None,
) -> None:
    """Add the gradient of `tensors` to the `.grad` of every leaf, or of `inputs` alone."""
    if type(tensors) is Tensor and grad_tensors is None and inputs is None and not create_graph:
        if engine.run_alone(tensors, bool(retain_graph)):
            return escapes.note()
    roots, seeds = _roots_and_seeds("backward", tensors, grad_tensors)
    if grad_tensors is not None:  # A seed may be some leaf's `.grad`, which this pass adds to.
        seeds = [seed if seed._box else make(as_array(seed._array), seed._edge) for seed in seeds]
    if not create_graph:
        escapes.note()
    engine.run(
        roots,
        seeds,
        None if inputs is None else _inputs("backward", inputs),
        retain_graph=create_graph if retain_graph is None else retain_graph,
        create_graph=create_graph,
        accumulate=True,
    )


def grad(
    outputs: Tensors,
    inputs: Tensors | Mapping[Any, Tensor],
    grad_outputs: Seeds = None,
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
    if is_grads_batched:
        options = retain_graph, create_graph, only_inputs, allow_unused, False, materialize_grads
        return _in_batch(lambda seeds: grad(outputs, inputs, seeds, *options), grad_outputs)
    if not only_inputs:
        raise BadValue("grad: only_inputs=False is not supported; call backward()")
    if materialize_grads and allow_unused is False:
        raise BadValue("grad: materialize_grads=True contradicts allow_unused=False")
    roots, seeds = _roots_and_seeds("grad", outputs, grad_outputs)
    wanted = _inputs("grad", inputs)
    edges = [tensor._edge for tensor in wanted]
    if mode.interceptor is not None:
        mode.interceptor.differentiating(wanted)
    if not create_graph:
        escapes.note()
    captured = engine.run(
        roots,
        seeds,
        wanted,
        retain_graph=create_graph if retain_graph is None else retain_graph,
        create_graph=create_graph,
        accumulate=False,
    )
    grads: list[Any] = []
    seen = set()
    for position, (tensor, edge) in enumerate(zip(wanted, edges, strict=True)):
        found = captured.get(edge)
        if found is None and materialize_grads:
            found = ops.zeros(tensor.shape, dtype=tensor.dtype).requires_grad_(create_graph)
        elif found is None and not allow_unused:
            raise RuntimeError(
                f"grad: input {position} ({describe(tensor)}) appears not to have been used in the "
                "graph. Pass allow_unused=True to get None for it, or materialize_grads=True for zeros."
            )
        grads.append(ops.clone(found) if edge in seen and found is not None else found)
        seen.add(edge)
    return dict(zip(inputs, grads, strict=True)) if isinstance(inputs, Mapping) else tuple(grads)


def _in_batch(pull: Callable[[Seeds], Any], given: Seeds) -> Any:
    """What `pull` gives for each member of these stacks of seeds, from one pass."""
    from runtime.autograd.batching import batches  # Most programs never load it.

    stacks = list(given) if isinstance(given, list | tuple) else [given]
    tensors = [stack for stack in stacks if isinstance(stack, Tensor) and stack.ndim]
    if len(tensors) < len(stacks) or len(set(map(len, tensors))) != 1:
        raise BadValue(
            "grad: with is_grads_batched=True, grad_outputs must be tensors whose first axes have "
            f"one size, got {describe(given)}"
        )
    with batches.opened(len(tensors[0])) as batch:
        found = pull(list(map(batch.entered, tensors)))
        grads = found.values() if isinstance(found, dict) else found
        results = [grad if grad is None else batch.left(grad) for grad in grads]
    return dict(zip(found, results, strict=True)) if isinstance(found, dict) else tuple(results)


def queue_callback(callback: Callable[[], Any]) -> RemovableHandle:
    """From a hook or a Function's backward: call `callback()` when this pass has finished."""
    if mode.current_pass is None:
        raise RuntimeError("queue_callback can only be called during a backward pass")
    return RemovableHandle(mode.current_pass.callbacks, callback)


def _listed(call: str, name: str, value: Any) -> list[Tensor]:
    items = [value] if isinstance(value, Tensor) or not np.iterable(value) else list(value)
    for item in items:
        if not isinstance(item, Tensor):
            raise BadType(f"{call}: `{name}` must be tensors, got {describe(item)}")
    if not items:
        raise BadValue(f"{call}: `{name}` is empty")
    return items


def _inputs(call: str, value: object) -> list[Tensor]:
    inputs = _listed(call, "inputs", value.values() if isinstance(value, Mapping) else value)
    for position, tensor in enumerate(inputs):
        if tensor._edge is None:
            raise RuntimeError(
                f"{call}: input {position} ({describe(tensor)}) does not require grad. Call "
                "requires_grad_() on it before computing with it."
            )
        observed(tensor._edge, call)
    return inputs


def _roots_and_seeds(
    call: str, outputs: Tensors, given: Seeds
) -> tuple[list[Tensor], list[Tensor]]:
    roots = _listed(call, "outputs" if call == "grad" else "tensors", outputs)
    if given is None:
        given = [None] * len(roots)
    seeds = list(given) if isinstance(given, list | tuple) else [given]
    if len(seeds) != len(roots):
        raise BadValue(f"{call}: got {len(roots)} tensors and {len(seeds)} gradients for them")
    live = [(root, seed) for root, seed in zip(roots, seeds, strict=True) if root._edge]
    if not live:
        raise RuntimeError(
            f"{call}: the tensor does not require grad and does not have a grad_fn. It was "
            "computed under no_grad, or from nothing that has requires_grad=True."
        )
    return [root for root, _ in live], [_seed(call, root, seed) for root, seed in live]


def _seed(call: str, root: Tensor, seed: object) -> Tensor:
    like = root._payload
    if seed is None:
        if root.numel() != 1 or like.dtype.kind != "f":
            raise RuntimeError(
                f"{call}: a gradient can be implicitly created only for a real scalar output, and "
                f"this one is {describe(root)}. Reduce it, or pass a gradient of its shape."
            )
        if mode.interceptor is not None:
            return ops.ones(like.shape, dtype=like.dtype)
        return wrap(np.ones(like.shape, like.dtype) if like.shape else like.dtype.type(1))
    if isinstance(seed, np.ndarray):
        seed = wrap(plain_array(seed).copy())
    if not isinstance(seed, Tensor):
        raise BadType(f"{call}: a gradient must be a tensor or None, got {describe(seed)}")
    if seed._payload.shape != like.shape or seed.is_complex() != root.is_complex():
        raise BadValue(
            f"{call}: the gradient is {describe(seed)}, but its output is {describe(root)}"
        )
    return seed
