"""One call of a solver that takes functions."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gradsmith._transforms._implicit import depth, limited, moves, undefined, values
from gradsmith.frontend import foreign, lifetime, nests, rewritten
from gradsmith.frontend.origins import name_of
from gradsmith.frontend.registry import Arguments, Callee, Keywords, implements
from gradsmith.numpy._array import lift, ndarray, unwrap, wrap
from gradsmith.numpy._values import NotDifferentiable, is_tracing
from gradsmith.scipy._solvers.memory import Memory
from gradsmith.scipy._solvers.records import FIELDS, MARKS
from gradsmith.scipy._sparse.matrix import Sparse
from runtime.dispatch.boxes import detach
from runtime.graph.recording import mode
from runtime.operators.registry import ops
from runtime.tensor import Tensor

_REACH = 3  # How many objects deep a callback is searched for what it closes over.
_FUNCTIONS = (types.FunctionType, types.MethodType, functools.partial)
_GIVEN_ARGS = frozenset("f func fun jac hess hessp fprime fprime2 Dfun events".split())
# Most solvers take anything but a tuple for one argument. These take any sequence.
_SPREADING = frozenset("solve_ivp least_squares newton fixed_point dblquad tplquad".split())
Derive = Callable[["Call"], Any]


def solver(*originals: Callable[..., Any]) -> Callable[[Derive], Derive]:
    """Registers a function of a `Call`. It gets every call, since a closure may hide a derivative."""

    def register(derive: Derive) -> Derive:
        for original in originals:
            start = functools.partial(_start, derive, original, inspect.signature(original))
            implements(original, always=True)(start)
        return derive

    return register


def _start(
    derive: Derive,
    original: Callee,
    signature: inspect.Signature,
    /,
    *given: object,
    **named: object,
) -> Any:
    return derive(Call(original, signature.bind(*given, **named)))


def _bound(function: Callee, args: Arguments, keywords: Keywords) -> Callable[..., Any]:
    def bound(*first: object) -> Any:
        return rewritten(function)(*first, *args, **keywords)

    vars(bound).update({k: getattr(function, k) for k in MARKS if hasattr(function, k)})
    return bound


def unprepared(order: int) -> str:
    return (
        f"derivatives were prepared up to order {order}, the depth of the transforms around the "
        "call. Take higher ones by nesting those of gradsmith.func"
    )


def pinned(value: ArrayLike, moving: ArrayLike) -> Any:
    """SciPy's value, with the derivatives of our own."""
    tensor = unwrap(moving)
    if not moves(tensor):
        return value
    return lift(value) + wrap(tensor - detach(tensor), True).reshape(np.shape(value))


def assumed_value(x: ArrayLike) -> Any:
    """A scalar's value. A trace checks it on each call, and one where it differs is made eagerly."""
    tensor = unwrap(x)
    if not (is_tracing() and tensor._box is not None and tensor._box.varies):
        return values(tensor)[()]
    from gradsmith._compiler.solvers.callbacks import example_of

    value = example_of(tensor)[()]
    why = "a limit or a point of an integral is not of the kind that it was when it was traced"
    mode.interceptor.check(tensor == value.item(), "ValueError", why)
    return value


def flat(value: ArrayLike, dtype: DTypeLike = np.float64) -> Tensor:
    """What a callback has returned, as a real vector. Imaginary parts follow the real ones."""
    array = lift(nests.all_seen(value))
    if np.dtype(dtype).kind == "c":
        return ops.cat([flat(array.real), flat(array.imag)])
    return ops.reshape(unwrap(lift(array, np.float64)), (-1,))


def shaped(vector: Tensor, shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> ndarray:
    """The inverse of `flat`, along the first axis, as an array that a callback may write to."""
    array = wrap(ops.clone(vector))
    if np.dtype(dtype).kind == "c":
        array = array[: len(array) // 2] + 1j * array[len(array) // 2 :]
    return wrap(unwrap(array.reshape(shape)), True)


class Call:
    """The arguments by name, SciPy's run on their values, and the ways to refuse a derivative."""

    def __init__(self, original: Callable[..., Any], bound: inspect.BoundArguments) -> None:
        self.original, self.bound, self.name = original, bound, name_of(original)
        self.order = depth()
        self.watched: Memory | None = None
        self.given: dict[str, Any] = {
            name: parameter.default for name, parameter in bound.signature.parameters.items()
        } | bound.arguments
        parameters = bound.signature.parameters.values()
        self._rest = next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), "")
        self.given |= self.given.pop(self._rest) if self._rest in bound.arguments else {}
        args = () if self["args"] is None else self["args"]
        is_spread = isinstance(args, tuple) or original.__name__ in _SPREADING
        self.args: Arguments = tuple(args) if is_spread else (args,)
        self.keywords: Keywords = (self._rest != "kwargs" and self["kwargs"]) or {}
        # The differentiated values that the answer may depend on. Callbacks may show more.
        self.sources = self._moving(list(bound.arguments.values()), _REACH)

    @staticmethod
    def _moving(given: list[Any], objects: int) -> list[ndarray]:
        return [array for array in nests.arrays_in(given, objects) if moves(array._tensor)]

    def __getitem__(self, name: str) -> Any:
        return self.given.get(name)

    def run(self, **changes: Any) -> Any:
        """SciPy's own result. With `args=None` it is given functions that need none."""
        if is_tracing():
            return self.staged(self.original, **changes)
        given, named = self.plain(self._arguments(changes))
        return self.original(*given.values(), **named)

    def staged(
        self,
        function: Callable[..., Any],
        /,
        *first: object,
        shapes: Callable[..., Any] | None = None,
        **changes: object,
    ) -> Any:
        """In a trace, the result of SciPy's function, or of one that takes more arguments first."""
        from gradsmith.scipy._solvers import staging

        given, named = self._arguments(changes | {"args": None})
        given = {f"argument {at}": value for at, value in enumerate(first)} | given
        found, inputs = staging.result(function, given, named, shapes)
        self.sources += [wrap(tensor) for tensor in inputs if moves(tensor)]
        return found

    def _arguments(self, changes: Keywords) -> tuple[Keywords, Keywords]:
        """Those that go by position, and the others."""
        bound = self.bound.signature.bind(*self.bound.args, **self.bound.kwargs)
        is_bound = changes.get("args", ()) is None
        if is_bound:
            bound.arguments = {
                name: self._with_args(name, value)
                for name, value in bound.arguments.items()
                if name not in ("args", "kwargs") or name == self._rest
            }
        for name, value in changes.items():
            if name in bound.signature.parameters and (name != "args" or not is_bound):
                bound.arguments[name] = value
            elif name != "args":
                bound.arguments[self._rest] = {**bound.arguments.get(self._rest, {}), name: value}
        if self.original.__name__ == "solve_ivp" and callable(self["jac"]):
            # SciPy then wraps the function. In 1.14, LSODA counts the parameters of its code.
            bound.arguments["args"] = () if is_bound else self.args
        return dict(zip(bound.signature.parameters, bound.args, strict=False)), bound.kwargs

    def _with_args(self, name: str, value: Any) -> Any:
        if name == self._rest:
            return {key: self._with_args(key, item) for key, item in value.items()}
        if name == "events" and isinstance(value, list | tuple):
            return [self._with_args(name, item) for item in value]
        if name == "constraints" and isinstance(value, list | tuple):
            return [self._with_args(name, item) for item in value]
        if name == "constraints" and isinstance(value, dict):
            return {
                key: _bound(item, value.get("args", ()), {}) if callable(item) else item
                for key, item in value.items()
                if key != "args"
            }
        is_given_args = name in _GIVEN_ARGS and callable(value)
        return _bound(value, self.args, self.keywords) if is_given_args else value

    def plain(self, value: object) -> Any:
        """A nest of values and callbacks, in the form that SciPy takes."""
        return nests.current_values(nests.mapped(value, self._on_values), self.name)

    def _on_values(self, leaf: object) -> Any:
        if isinstance(leaf, Sparse):
            return leaf.plain(self.name)
        if (kind := type(leaf)) in FIELDS:
            return kind(**self.plain({name: getattr(leaf, name) for name in FIELDS[kind]}))
        if not callable(leaf) or isinstance(leaf, type):
            return leaf
        if not isinstance(leaf, _FUNCTIONS) and not nests.holds([leaf], _REACH):
            return leaf
        inner = rewritten(leaf)

        @functools.wraps(leaf, (*functools.WRAPPER_ASSIGNMENTS, *MARKS))
        def on_values(*given: object, **named: object) -> Any:
            # SciPy's own memory must not take a differentiated value.
            first = [x.copy() if type(x) is np.ndarray else x for x in given[:2]]
            result = inner(*first, *given[2:], **named)
            self.sources = self.sources or self._moving([result], 0)
            result = result.plain(self.name) if isinstance(result, Sparse) else result
            result = nests.current_values(result, self.name)
            if self.watched is not None and self.watched.function is leaf:
                self.watched.note(on_values, given, result)
            return result

        return on_values

    def callback(self, function: Callee) -> Callable[..., Any]:
        """A function of the call, with `args` bound, for differentiable values."""
        return _bound(function, self.args, self.keywords)

    def refuse(self, what: str) -> NotDifferentiable:
        return foreign.refusal(self.original, (), f"{what} is not supported.")

    def cause(self, *others: Tensor) -> Tensor:
        """A tensor that depends on all that the answer does."""
        parts = [ops.real(part) for part in (*map(unwrap, self.sources), *others)]
        return ops.cat([ops.reshape(part, (-1,))[:1] for part in parts])

    def failed(self, value: ArrayLike, why: object, *others: Tensor) -> ndarray:
        """`value`, whose derivative is an error."""
        return self.limited(value, 0, f"there is no derivative, since {why}", *others)

    def limited(self, value: ArrayLike, order: int, why: str | None, *others: Tensor) -> ndarray:
        why = why or unprepared(order)
        tensor = limited(unwrap(value), self.cause(*others), order, f"{self.name}: {why}.")
        return wrap(tensor, True)

    def deliver(
        self, result: dict[str, Any], x: ArrayLike, /, *by_products: str, **fields: object
    ) -> Any:
        """Stores differentiable fields in a result, and marks those that have no derivative."""
        for name in by_products:
            if issubclass(type(result.get(name)), np.ndarray | ndarray | float):
                fields[name] = self.by_product(result[name], name, x)
        result.update(fields)
        lifetime.note_item(result, lifetime.ALL)
        return result

    def by_product(self, value: ArrayLike, name: str, x: ArrayLike) -> ndarray:
        reason = f"{self.name}: `{name}` has no derivative. Compute it from the answer."
        if is_tracing():
            from gradsmith._compiler.solvers import nodes

            return wrap(nodes.undefined(unwrap(value), unwrap(x), reason), True)
        return wrap(undefined(unwrap(value), unwrap(x), reason), True)

    def require(self, holds: ArrayLike, why: str) -> None:
        """In a trace: a call on which this does not hold is made eagerly."""
        mode.interceptor.check(unwrap(holds), "RuntimeError", f"{self.name}: {why}")
