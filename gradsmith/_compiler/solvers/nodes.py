"""The operator that runs a recipe, and has a rule for its derivative."""

from __future__ import annotations

import copy
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradsmith._compiler.ir import Array, recipes
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.ir.recipes import Argument, Invocation, Output, Recipe
from gradsmith._compiler.solvers.callbacks import Callback, bound
from runtime.autograd.zeros.marks import is_marked, marked, unmarked
from runtime.dispatch import general
from runtime.dispatch.gradients import Gradients, each_gradient
from runtime.graph.nodes import Edges, Node
from runtime.graph.recording import mode, switched
from runtime.kernels import callbacks
from runtime.operators.registry import ops
from runtime.tensor import Tensor, wrap


class Pass(NamedTuple):
    """What a rule is given. It returns the gradients of the chosen arguments, by position."""

    arguments: list[Tensor]
    results: list[Tensor]
    grads: list[Tensor]
    chosen: list[int]


Rule = Callable[[Pass], dict[int, Tensor]]
Stepper = Callable[[recipes.Method, list[Array]], object]


class Solver(recipes.Solver):
    """It takes `count` tensors. A rule is written in operators, so it serves every mode."""

    def __init__(self, name: str, count: int, recipe: Recipe, rule: Rule | None = None) -> None:
        inputs = tuple(f"x{at}" for at in range(count))
        outputs = tuple(f"r{at}" for at in range(len(recipe.outputs)))
        lengths = {axis for output in recipe.outputs for axis in output.shape}
        given = [f"(n{at} *_)" if Argument(at) in lengths else "(*_)" for at in range(count)]
        made = [f"({' '.join(map(_label, output.shape))})" for output in recipe.outputs]
        members = {
            "__slots__": (),
            "inputs": inputs,
            "outputs": outputs,
            "saves": dict.fromkeys((*inputs, *outputs), inputs),
            "derivative": staticmethod(rule),  # type: ignore[arg-type]
        }
        super().__init__(
            f"{name}({', '.join(f'Tensor {x}' for x in inputs)})",
            None,
            dict.fromkeys(inputs, "Tensor"),
            outputs=outputs,
            returns=tuple,
            forward=functools.partial(_run, recipe, None),
            backward=rule and type(f"{name.title()}Backward", (_Backward,), members),
            kind=("solver",),
            axes=f"{', '.join(given)} -> {', '.join(made)}",
            dtype=[output.dtype.name for output in recipe.outputs],
            complex=True,
        )
        self.recipe = recipe

    def __call__(self, *arguments: Tensor) -> list[Tensor]:
        return list(general.general_call(self, arguments))

    def stepped_by(self, stepper: Stepper) -> Solver:
        other = copy.copy(self)
        other.forward = functools.partial(_run, self.recipe, stepper)
        return other


def _label(axis: int | Argument | None) -> str:
    return "?" if axis is None else f"n{axis.at}" if isinstance(axis, Argument) else str(axis)


def result_of(call: object, arrays: Sequence[Array], stepper: Stepper | None = None) -> Any:
    def fill(part: Any) -> object:
        if isinstance(part, Argument):
            array = arrays[part.at]  # Some of SciPy's routines want to be able to write.
            return np.array(array) if np.ndim(array) and not array.flags.writeable else array
        if isinstance(part, recipes.Function):
            return bound(part, [arrays[at] for at in part.invariants])
        if isinstance(part, recipes.Method):
            return (
                stepper(part, [arrays[at] for at in part.field.invariants])
                if stepper
                else part.name
            )
        given, named = recipes.filled((part.arguments, dict(part.keywords)), fill)
        return part.function(*given, **named)

    with np.errstate(all="ignore"):
        return recipes.filled(call, fill)


def _run(recipe: Recipe, stepper: Stepper | None, *arrays: Array) -> list[Array]:
    result, found = result_of(recipe.call, arrays, stepper), []
    for output in recipe.outputs:
        part = result
        for step in output.path:
            part = getattr(part, step) if type(step) is recipes.Attribute else part[step]
        found.append(np.array(part, output.dtype, order="C").reshape(output.lengths)[()])
    return found


class _Backward(Node):
    __slots__ = ()
    derivative: Rule

    @classmethod
    def on_tensors(cls, grad: Any, wanted: Edges, saved: Any, options: object) -> list[Any]:
        grads = grad.all_filled() if type(grad) is Gradients else [grad]
        values, count = general.each_tensor(saved, unmarked), len(cls.inputs)
        chosen = [at for at, edge in enumerate(wanted) if edge is not None]
        try:
            found = cls.derivative(
                Pass(values[:count], values[count:], [*map(unmarked, grads)], chosen)
            )
        except Untraceable as refusal:
            raise RuntimeError(f"a solver's callback has no such derivative: {refusal}") from None
        parts = [found.get(at) if edge is not None else None for at, edge in enumerate(wanted)]
        return each_gradient(parts, marked, True) if any(map(is_marked, grads)) else parts

    @classmethod
    def on_arrays(cls, grad: Any, wanted: Edges, saved: Any, options: object) -> list[Any]:
        with switched(enabled=False):
            found = cls.on_tensors(each_gradient(grad, wrap, True), wanted, [*map(wrap, saved)], ())
        return each_gradient(found, lambda tensor: tensor._array, False)


def flattened(tensors: Sequence[Tensor]) -> Tensor:
    parts = []
    for is_scalar, run in itertools.groupby(tensors, lambda tensor: not tensor.dim()):
        doubles = [ops._cast(tensor, np.dtype(float)) for tensor in run]
        parts += [ops.stack(doubles)] if is_scalar else [ops.reshape(x, (-1,)) for x in doubles]
    return ops.cat(parts) if len(parts) > 1 else parts[0]


def unflattened(vector: Tensor, likes: Sequence[Tensor]) -> list[Tensor]:
    """The inverse of `flattened`, along the last axis."""
    parts = ops.split(vector, [tensor.numel() for tensor in likes], -1)
    return [
        ops._cast(ops.reshape(part, (*part.shape[:-1], *tensor.shape)), tensor.dtype)
        for part, tensor in zip(parts, likes, strict=True)
    ]


def each(callback: Callback, rows: int, stacked: int | None = None) -> Solver:
    """Applies a callback to each row of its first arguments.

    The first `stacked` outputs, which by default are all, are stacked. The others are summed.
    """
    graph = callback.graph
    count, first = len(graph.outputs), len(graph.outputs) if stacked is None else stacked

    def rule(given: Pass) -> dict[int, Tensor]:
        chosen = given.chosen
        pulled = callback.pulled(chosen)
        # The cotangent of a sum is the same for every row.
        length = given.arguments[0].shape[0]
        grads = [
            grad if at < first else ops.expand(grad, (length, *grad.shape))
            for at, grad in enumerate(given.grads)
        ]
        again = each(pulled, count + rows, sum(at < rows for at in chosen))
        return dict(zip(chosen, again(*grads, *given.arguments), strict=True))

    def made() -> Solver:
        shapes = [value.shape for value in graph.outputs]
        function = callback.function("row", rows, rows, True)
        call = Invocation(callbacks.each, (function, shapes, first, *map(Argument, range(rows))))
        outputs = tuple(
            Output((Argument(0),) * (at < first) + value.shape, value.dtype, (at,))
            for at, value in enumerate(graph.outputs)
        )
        return Solver("each", len(graph.inputs), Recipe(call, outputs), rule)

    return callback.once(("each", rows, first), made)


def undefined(x: Tensor, cause: Tensor, reason: str) -> Tensor:
    """`x` in a trace, where asking for its derivative is an error, and NaN in forward mode."""

    def rule(given: Pass) -> dict[int, Tensor]:
        if not mode.transposing:
            raise RuntimeError(reason)
        return {0: ops.expand(given.grads[0] * math.nan, cause.shape)}

    zero = Solver(
        "undefined", 1, Recipe(Invocation(float, ()), (Output((), x._payload.dtype),)), rule
    )
    return x + zero(cause)[0]
