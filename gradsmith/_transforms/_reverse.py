"""Reverse mode: `vjp`, and the gradients of scalar functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from gradsmith._transforms import _staging, _trees
from gradsmith._transforms._boundary import Argnums, Boundary, Selection, Variable
from gradsmith._transforms._shipping import Shipped
from runtime.autograd import engine, planning
from runtime.dispatch.gradients import or_zeros
from runtime.errors import BadValue, describe
from runtime.graph.recording import mode
from runtime.operators.registry import ops
from runtime.scopes import ensured
from runtime.tensor import Tensor, make


def _close(starts: Sequence[Variable]) -> None:
    for start in starts:
        start.open = False


class Pullback:
    """One recorded call of a function, through which cotangents can be sent back.

    Each input gets a node of its own, and gradients are taken at those nodes. So nested transforms
    keep their variables apart, even when they are given the same tensor.
    """

    def __init__(
        self, boundary: Boundary, function: Callable[[Any], Any], inputs: object, has_aux: bool
    ) -> None:
        self.boundary = boundary
        tensors = boundary.inputs(inputs)
        starts = [Variable(tensor) for tensor in tensors if tensor._edge is None]
        # Writes give a tensor a new history, so what is wanted later is held by aliases.
        self.variables = [make(tensor._payload, tensor._edge) for tensor in tensors]
        with ensured(_close, starts), boundary.inside(enabled=True):
            result = function(boundary.shown(inputs, tensors))
        self.output, outputs, self.aux = boundary.split(result, has_aux)
        self.outputs = [make(tensor._payload, tensor._edge) for tensor in outputs]
        self.pruned = None
        edges = {variable._edge: None for variable in self.variables}
        if len(outputs) == 1 and outputs[0]._edge is not None and edges:
            self.pruned = planning.prune([outputs[0]._edge], edges)
        # If every path ends at an input, that walk has shown already that none leads outside.
        self.closed = self.pruned is not None and self.pruned[1] is None
        self.look_outside(_trees.leaves(self.aux))

    def look_outside(self, others: Sequence[Any]) -> None:
        self.boundary.look_outside(others if self.closed else [*self.outputs, *others])

    def __call__(self, seeds: Sequence[Tensor | None], retain_graph: bool) -> list[Tensor]:
        """The gradient of each input, given a cotangent, or None, for each output."""
        attached = self.boundary.attached
        found = engine.gradients(
            self.outputs,
            seeds,
            self.variables,
            create_graph=attached and mode.enabled,
            retain_graph=retain_graph or attached,
            pruned=self.pruned,
        )
        return or_zeros(found, self.variables)


class Pull:
    """What `vjp` returns. A graph cannot be pickled, so another process records it again."""

    def __init__(
        self,
        func: Callable[..., object],
        primals: Sequence[object],
        has_aux: bool,
        pullback: Pullback,
    ) -> None:
        self.func, self.has_aux, self.pullback = func, has_aux, pullback
        self.like = _trees.skeleton(pullback.output)
        self.inputs = _trees.rebuilt(primals, _trees.leaves(primals))

    def __call__(self, cotangents: object, retain_graph: bool = True) -> tuple[Any, ...]:
        pullback, boundary = self.pullback, self.pullback.boundary
        seeds = boundary.directions(self.like, cotangents, pullback.outputs, "cotangents")
        boundary.attached = False
        pullback.look_outside(seeds)
        return boundary.returned_like(self.inputs, pullback(seeds, retain_graph), fresh=True)

    def __reduce__(self) -> tuple[Any, ...]:
        outputs = [output.detach() for output in self.pullback.outputs]
        return _recorded_again, (Shipped(self.func), self.inputs, self.has_aux, outputs)


def _recorded_again(
    shipped: Shipped, primals: Sequence[object], has_aux: bool, outputs: list[Tensor]
) -> Pull:
    pull: Pull = vjp(shipped.function, *primals, has_aux=has_aux)[1]
    for old, new in zip(outputs, pull.pullback.outputs, strict=True):
        if old.shape != new.shape or not ops.isclose(old, new, equal_nan=True).all():
            raise RuntimeError(
                "vjp: a pickled pull-back calls its function again, and that gave other values. It "
                "draws random numbers or keeps state, or its arguments have been changed."
            )
    return pull


def vjp(func: Callable[..., Any], *primals: object, has_aux: bool = False) -> tuple[Any, ...]:
    """`(output, pull)`, and `aux` last if `has_aux`.

    `pull(cotangents)` gives a tuple with the product of the cotangents and each primal's Jacobian.
    """
    boundary = Boundary("vjp", primals)
    pullback = Pullback(boundary, functools.partial(boundary.call, func), primals, has_aux)
    pull = Pull(func, primals, has_aux, pullback)
    copies = [ops.clone(output) for output in pullback.outputs]
    output = boundary.returned_like(pullback.output, copies, fresh=True)
    return (output, pull, boundary.returned_aux(pullback.aux)) if has_aux else (output, pull)


def _value_and_gradient(call: Selection, has_aux: bool) -> Any:
    name, boundary = call.name, call.boundary
    pullback = Pullback(boundary, call, call.chosen, has_aux)
    output = pullback.outputs[0]
    nested = _trees.is_nest(pullback.output)
    if nested or output.numel() != 1 or output.is_complex():
        got = f"a {type(pullback.output).__name__}" if nested else describe(output)
        raise BadValue(
            f"{name}: the function must return a real scalar, got {got}. Use has_aux=True for "
            "further results, and jacrev or vjp for an array."
        )
    if mode.interceptor is None and not output.ndim:
        seed = make(output._payload.dtype.type(1))
    else:
        seed = ops.ones(output.shape, dtype=output.dtype)
    grads = pullback([seed], retain_graph=False)
    value: Any = None if name == "grad" else boundary.returned(output)
    if has_aux:
        value = value, boundary.returned_aux(pullback.aux)
    gradient = boundary.returned_like(call.chosen, grads, fresh=True)
    if name == "grad":
        return (gradient, value[1]) if value else gradient
    return (value, gradient) if name == "value_and_grad" else (gradient, value)


def derivative(
    transform: Callable[[Selection, bool], Any],
    name: str,
    func: Callable[..., Any],
    argnums: Argnums,
    has_aux: bool,
) -> Callable[..., Any]:
    """A function with the name and signature of `func`, but not a Module's attributes.

    It reads no global, so cloudpickle has only to send what it is given here.
    """
    if not callable(func):
        raise TypeError(f"expected a function to differentiate, got {describe(func)}")
    shipped, select = Shipped(func), Selection

    @functools.wraps(func, updated=())
    def differentiated(*arguments: object, **keywords: object) -> Any:
        return transform(select(name, shipped.function, argnums, arguments, keywords), has_aux)

    options = getattr(transform, "args", ())
    return _staging.derived(differentiated, func, name, argnums, has_aux, options)


def grad(
    func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """The function that gives the gradient of the scalar `func`, or `(gradient, aux)`."""
    return derivative(_value_and_gradient, "grad", func, argnums, has_aux)


def value_and_grad(
    func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """The function that gives `(value, gradient)`, or `((value, aux), gradient)`."""
    return derivative(_value_and_gradient, "value_and_grad", func, argnums, has_aux)


def grad_and_value(
    func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """The function that gives `(gradient, value)`, or `(gradient, (value, aux))`."""
    return derivative(_value_and_gradient, "grad_and_value", func, argnums, has_aux)
