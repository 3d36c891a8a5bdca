"""Runs a user's own code on one member of a batch at a time, so that it never sees a batch.

The code becomes an operator that states no facts, and so loops. Its derivatives are those of the
code, member by member again, which takes a second call of it.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from runtime.autograd import engine, forward_mode
from runtime.autograd.batching.members import Outside
from runtime.autograd.planning import closed_over
from runtime.autograd.zeros.marks import unmarked
from runtime.dispatch import boxes, general
from runtime.dispatch.gradients import or_zeros
from runtime.graph.nodes import Edges, Node, Values
from runtime.graph.recording import mode, switched
from runtime.memory import write_log
from runtime.operators.arguments import edges_of
from runtime.operators.operator import Operator
from runtime.operators.registry import ops
from runtime.tensor import Tensor, make

Code = Callable[[list[Any]], list[Any]]  # Tensors stand among other values in both lists.


def memberwise(name: str, code: Code, values: Sequence[Any]) -> list[Any]:
    """`code(values)`, for each member if there is a batched tensor among them."""
    if not any(isinstance(v, Tensor) and boxes.is_batched(v) for v in values):
        return code(list(values))
    outlines: list[list[Any]] = []
    closed: list[Node] = []

    def on_members(tensors: list[Tensor]) -> Sequence[Tensor]:
        if any(map(boxes.is_batched, tensors)):
            return general.general_call(operator, [tensors])
        start = write_log.tick()
        results = code(_filled(outline, tensors))
        outlines.append(_outline(results))
        if [v is Tensor for v in outlines[0]] != [v is Tensor for v in outlines[-1]]:
            raise RuntimeError(f"vmap: {name} returns tensors for some members and not for others")
        found = [value for value in results if isinstance(value, Tensor)]
        closed.extend(closed_over(edges_of(found), edges_of(tensors), start))
        return found

    outline = _outline(values)
    operator = Operator(
        f"{name}(Tensor[] tensors) -> Tensor[]",
        on_members,
        {"tensors": "Tensor[]"},
        returns=list,
        forward=on_members,
        backward=_backward_of(name, on_members),
        complex=True,
        locally_constant=("result",),
    )
    outputs = on_members([value for value in values if isinstance(value, Tensor)])
    for output in outputs if closed and mode.enabled else ():
        if output.dtype.kind in "fc":
            output._edge = Outside([output._edge, *closed], output._payload)
    return _filled(outlines[0], outputs)


def _outline(values: Sequence[Any]) -> list[Any]:
    return [Tensor if isinstance(value, Tensor) else value for value in values]


def _filled(outline: Sequence[Any], tensors: Sequence[Tensor]) -> list[Any]:
    supply = iter(tensors)
    return [next(supply) if value is Tensor else value for value in outline]


def _backward_of(name: str, code: Callable[[list[Tensor]], Sequence[Tensor]]) -> type[Node]:
    def again(inputs: list[Tensor], outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        results = code(inputs)
        for new, old in zip(results, outputs, strict=True):
            same = ops.isclose(boxes.detach(new), boxes.detach(old), equal_nan=True).all()
            if mode.interceptor is None and not same:
                raise RuntimeError(
                    f"vmap: a derivative inside the batch calls {name} again, and that gave other "
                    "values. Draw its random numbers outside it, and pass them in."
                )
        return results

    def on_tensors(grads: Any, wanted: Edges, saved: Any, options: Values) -> list[Any]:
        count, outputs = len(saved[0]), len(saved[1])

        def pulled(values: list[Any]) -> list[Any]:
            keeps = mode.enabled
            with switched(enabled=True):
                inputs = [ops.clone(x if keeps else make(x._payload)) for x in values[:count]]
                for x in itertools.compress(inputs, wanted):
                    x.requires_grad_()
                results = again(list(map(ops.clone, inputs)), values[count : count + outputs])
            seeds = values[count + outputs :]
            found = engine.gradients(results, seeds, inputs, create_graph=keeps, retain_graph=keeps)
            pairs = zip(or_zeros(found, inputs), wanted, strict=True)
            return [edge and grad for grad, edge in pairs]

        return memberwise(name, pulled, [*saved[0], *map(boxes.detach, saved[1]), *grads])

    def tangent(tangents: Values, primals: Values, outputs: Sequence[Tensor]) -> list[Any]:
        count = len(primals[0])

        def pushed(values: list[Any]) -> list[Any]:
            with forward_mode.dual_level() as level:
                pairs = zip(values[:count], values[count : 2 * count], strict=True)
                duals = [level.dual(*general.each_tensor(pair, ops.clone)) for pair in pairs]
                results = again(duals, values[2 * count :])
                return or_zeros(list(map(level.tangent, results)), list(results))

        moving = general.each_tensor(tangents[0], unmarked)
        return memberwise(name, pushed, [*primals[0], *moving, *map(boxes.detach, outputs)])

    members = {
        "__slots__": (),
        "inputs": ("tensors",),
        "saves": {"tensors": ("tensors",), "result": ("tensors",)},
        "notes": ("len(tensors)",),
        "forward_mode": "formula",
        "repeatable": False,
        "on_tensors": staticmethod(on_tensors),
        "tangent": staticmethod(tangent),
    }
    return type(f"{name}Backward", (Node,), members)
