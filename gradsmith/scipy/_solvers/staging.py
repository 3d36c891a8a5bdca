"""SciPy's own call as a node of a trace. Its result object holds the node's outputs."""

from __future__ import annotations

import copy
import dataclasses
import functools
import types
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, sparse

from gradsmith._compiler.guards.sealing import Sealed
from gradsmith._compiler.ir import recipes
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.ir.recipes import Argument, Attribute, Invocation, Output, Recipe
from gradsmith._compiler.solvers import nodes
from gradsmith._compiler.solvers.callbacks import Closure, example_of
from gradsmith._compiler.solvers.closures import traced
from gradsmith._compiler.solvers.flows import EXPLICIT
from gradsmith.frontend import nests, rewritten
from gradsmith.numpy._array import lift, ndarray, unwrap, wrap
from gradsmith.numpy._promotion import at_least
from gradsmith.scipy._solvers.records import FIELDS, MARKS
from gradsmith.scipy._sparse.matrix import ours
from runtime.dtypes import PUBLIC
from runtime.kernels import callbacks
from runtime.tensor import Tensor

Path = tuple[int | str, ...]
# For a part of the result, and its example: its shape, with None where that depends on values.
Shapes = Callable[[Path, Any], tuple[int | None, ...]]
_VARIABLES = {
    ("dblquad", "func"): 2,
    ("tplquad", "func"): 3,
    ("tplquad", "qfun"): 2,
    ("tplquad", "rfun"): 2,
}
_LITERALS = (bool, int, float, complex, str, type(None))


@dataclasses.dataclass
class Stepped:
    """In place of the name of an explicit method, for this function of the same call."""

    name: str
    field: object


def stepped(name: str, field: Closure | None) -> Stepped | str:
    return Stepped(name, field) if field is not None and name in EXPLICIT else name


class _Lazy:
    """A callback that is traced on the first arguments that SciPy gives it."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name, self.function = name, function
        self.closure = function if isinstance(function, Closure) else None

    def __call__(self, *given: ArrayLike) -> Any:
        points = [np.array(x, at_least(float, x)) for x in given]
        closure = self.traced(points)
        kinds = [(x.shape, x.dtype) for x in closure.callback.examples[: closure.points]]
        if [(x.shape, x.dtype) for x in points] != kinds:
            raise Untraceable(f"SciPy calls `{self.name}` with arrays of several shapes or dtypes")
        return closure(*points)

    def traced(self, examples: Sequence[np.ndarray]) -> Closure:
        if self.closure is None:
            self.closure = traced(functools.partial(_on_arrays, self.function), *examples)
        return self.closure


def _on_arrays(function: Callable[..., Any], *points: ndarray) -> tuple[ndarray, ...]:
    """A tuple is a value with its derivatives, or else one vector, and SciPy knows which."""
    result = nests.all_seen(rewritten(function)(*[x.copy() if x.ndim else x for x in points]))
    return tuple(map(lift, result if type(result) is tuple and len(result) > 1 else [result]))


class _Writer:
    """Makes a recipe of a call's arguments: first to run on the example, and then to keep."""

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self.parts: dict[int, Any] = {}  # By the id of each array and function.

    def part(self, value: Any, name: str) -> Any:
        kind = type(value)
        if kind in _LITERALS or isinstance(value, np.generic):
            return value if kind in _LITERALS else value.item()
        if kind in (list, tuple, range):
            return (tuple if kind is tuple else list)([self.part(item, name) for item in value])
        if kind is dict:
            return {key: self.part(item, key) for key, item in value.items()}
        if kind is Stepped:
            return recipes.Method(value.name, self.part(value.field, name))
        if kind in FIELDS:
            fields = {field: getattr(value, field) for field in FIELDS[kind]}
            return Invocation(kind, (), self.part(fields, name))
        if kind is optimize.BFGS:
            options = value.exception_strategy, value.min_curvature, value.init_scale
            return Invocation(kind, self.part(options, name))
        if id(value) not in self.parts:
            self.parts[id(value)] = self._new(value, name)
        marks = {key: getattr(value, key) for key in MARKS if hasattr(value, key)}
        part = self.parts[id(value)]
        return Invocation(callbacks.event, (part,), self.part(marks, name)) if marks else part

    def _new(self, value: Any, name: str) -> object:
        if isinstance(value, ndarray | np.ndarray) and value.dtype.kind in "biufc":
            self.tensors.append(unwrap(value))
            return Argument(len(self.tensors) - 1)
        if sparse.issparse(value):
            rows, columns, data = (self._new(x, name) for x in ours(value).storage.entries())
            return Invocation(sparse.csc_array, ((data, (rows, columns)), value.shape))
        if not callable(value) or isinstance(value, type):
            raise Untraceable(f"a solver's `{name}` is a {type(value).__name__}")
        return _Lazy(name, value)

    def settle(self, solver: str) -> None:
        """Traces the functions that the example did not need.

        A Jacobian takes what the first function did, and over an empty range an integrand takes numbers.
        """
        lazy = {key: part for key, part in self.parts.items() if isinstance(part, _Lazy)}
        known = next((part.closure for part in lazy.values() if part.closure), None)
        for key, part in lazy.items():
            if known is None or "quad" in solver:
                examples = [np.array(0.5)] * _VARIABLES.get((solver, part.name), 1)
            else:
                examples = known.callback.examples[: known.points]
            closure = part.traced(examples)
            several = len(closure.callback.graph.outputs) > 1
            first = len(self.tensors)
            self.parts[key] = closure.callback.function(part.name, first, closure.points, several)
            self.tensors += closure.invariants


def result(
    function: Callable[..., object],
    arguments: Mapping[str, object],
    keywords: Mapping[str, object],
    shapes: Shapes | None,
) -> tuple[Any, list[Tensor]]:
    """What the call gives, and all that it reads. `arguments` are passed by position."""
    writer = _Writer()

    def call() -> Invocation:
        given = tuple(writer.part(value, name) for name, value in arguments.items())
        return Invocation(function, given, writer.part(dict(keywords), ""))

    first = call()
    with warnings.catch_warnings(action="ignore"):  # The graph will give them when it runs.
        example = nodes.result_of(first, [example_of(tensor)[()] for tensor in writer.tensors])
    writer.settle(function.__name__)
    if not writer.tensors:
        return example, []
    outputs: list[Output] = []

    def note(path: Path, leaf: ArrayLike) -> None:
        outputs.append(
            Output(shapes(path, leaf) if shapes else np.shape(leaf), np.asarray(leaf).dtype, path)
        )

    _rebuilt(example, (), note)
    solver = nodes.Solver(function.__name__, len(writer.tensors), Recipe(call(), tuple(outputs)))
    supply = iter(solver(*writer.tensors))
    found = _rebuilt(example, (), lambda _, leaf: wrap(next(supply), type(leaf) is not np.ndarray))
    return found, writer.tensors


def _rebuilt(value: Any, path: Path, change: Callable[[Path, Any], object]) -> object:
    """A result with each number and array changed. Anything else may not be read."""
    if isinstance(value, np.ndarray | np.generic | int | float | complex):
        if np.asarray(value).dtype in PUBLIC:
            return change(path, value)
    if isinstance(value, dict):
        step = Attribute if isinstance(value, optimize.OptimizeResult) else str
        found = copy.copy(value)
        found.update({key: _rebuilt(x, (*path, step(key)), change) for key, x in value.items()})
        return found
    if isinstance(value, list | tuple):
        items: list[Any] = [_rebuilt(item, (*path, at), change) for at, item in enumerate(value)]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if hasattr(value, "ts"):  # It is a dense solution.
        return types.SimpleNamespace(ts=change((*path, Attribute("ts")), value.ts))
    reason = f"it reads a solver's `{path[-1]}`, which can change between calls"
    return value if value is None else Sealed(reason, lambda: type(value))
